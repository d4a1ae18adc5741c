package quota

import "time"

// DeliveryID numbers a webhook in the outbox.
type DeliveryID uint64

// DeliveryKind says what a webhook reports, and to whom. The values are stored.
type DeliveryKind uint8

// The kinds of webhook.
const (
	JobCallback DeliveryKind = iota + 1
	AlertToOperator
	AlertToCustomer
)

// dispatchLease is how long an attempt may take before another node makes the next.
const dispatchLease = 15 * time.Second

// retryAfter is the wait after each failed attempt. It adds up to less than JobRetention.
var retryAfter = [...]time.Duration{
	2 * time.Second, 10 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute,
	30 * time.Minute, time.Hour, 2 * time.Hour, 4 * time.Hour, 8 * time.Hour,
}

// MaxDispatches is how often a webhook is tried.
const MaxDispatches = len(retryAfter) + 1

// Delivery is a webhook that its receiver has not yet taken.
type Delivery struct {
	ID       DeliveryID   `cbor:"1,keyasint,omitzero"`
	Kind     DeliveryKind `cbor:"2,keyasint,omitzero"`
	Account  AccountID    `cbor:"3,keyasint,omitzero"`
	Job      RequestID    `cbor:"4,keyasint,omitzero"`
	Alert    Event        `cbor:"5,keyasint,omitzero"`
	Attempts int          `cbor:"6,keyasint,omitzero"`

	Due time.Duration `cbor:"7,keyasint,omitzero"`
}

// post queues a webhook, which is due at once.
func (s *State) post(d Delivery) {
	s.serial++
	d.ID, d.Due = DeliveryID(s.serial), s.elapsed
	s.deliveries[d.ID] = &d
	s.effects.Work = true
}

// Due returns, in no order, up to limit deliveries that are due and that keep accepts.
// ahead is the time that has passed since the last entry.
func (s *State) Due(ahead time.Duration, limit int, keep func(*Delivery) bool) []Delivery {
	var due []Delivery
	for _, d := range s.deliveries {
		if len(due) >= limit {
			break
		}
		if d.Due <= s.elapsed+ahead && keep(d) {
			due = append(due, *d)
		}
	}
	return due
}

// Dispatch claims the next attempt at a delivery for its author. Of several nodes
// that ask, one gets Done and the others Gone.
type Dispatch struct {
	Delivery DeliveryID `cbor:"1,keyasint,omitzero"`
	Attempt  int        `cbor:"2,keyasint,omitzero"` // from 1
}

func (c *Dispatch) apply(s *State, _ *NodeState) Result {
	d := s.deliveries[c.Delivery]
	if d == nil || d.Attempts+1 != c.Attempt || d.Due > s.elapsed {
		return Result{Outcome: Gone}
	}
	d.Attempts, d.Due = c.Attempt, s.elapsed+dispatchLease
	if d.Attempts >= MaxDispatches {
		delete(s.deliveries, d.ID)
	}
	return Result{Outcome: Done}
}

// Dispatched reports how an attempt went. With Retry it failed, and another is due later.
type Dispatched struct {
	Delivery DeliveryID `cbor:"1,keyasint,omitzero"`
	Attempt  int        `cbor:"2,keyasint,omitzero"`
	Retry    bool       `cbor:"3,keyasint,omitzero"`
}

func (c *Dispatched) apply(s *State, _ *NodeState) Result {
	d := s.deliveries[c.Delivery]
	switch {
	case d == nil:
		return Result{Outcome: Gone}
	case !c.Retry:
		delete(s.deliveries, d.ID)
	case d.Attempts == c.Attempt && c.Attempt >= 1 && c.Attempt <= len(retryAfter):
		d.Due = s.elapsed + retryAfter[c.Attempt-1]
	}
	return Result{Outcome: Done}
}
