package quota

import (
	"slices"
	"strconv"
)

// EventNumber orders usage events. It counts from 1 and goes on across a restore.
type EventNumber uint64

// EventKind says what an event reports. The values are stored.
type EventKind uint8

// The kinds of event.
const (
	EventCharged EventKind = iota + 1
	EventReleased
	EventRefunded
	EventGranted
	EventImported
	EventAlert
	// EventUndelivered and EventDelivered follow a charge: see [Delivered].
	EventUndelivered
	EventDelivered
)

// Event is one thing that happened to an account's usage.
type Event struct {
	Epoch    Nonce       `cbor:"1,keyasint,omitzero"`
	Number   EventNumber `cbor:"2,keyasint,omitzero"`
	Kind     EventKind   `cbor:"3,keyasint,omitzero"`
	At       Instant     `cbor:"4,keyasint,omitzero"`
	Account  AccountID   `cbor:"5,keyasint,omitzero"`
	Plan     PlanName    `cbor:"6,keyasint,omitzero"`
	Month    Month       `cbor:"7,keyasint,omitzero"`
	Trial    bool        `cbor:"8,keyasint,omitzero"`
	Scans    Scans       `cbor:"9,keyasint,omitzero"`  // what it adds to the usage: negative for a refund
	Overage  Scans       `cbor:"10,keyasint,omitzero"` // what it adds to the overage
	Granted  Scans       `cbor:"11,keyasint,omitzero"`
	Used     Scans       `cbor:"12,keyasint,omitzero"` // of the period, after it
	Included Scans       `cbor:"13,keyasint,omitzero"`

	Request   RequestID `cbor:"14,keyasint,omitzero"`
	ClientID  string    `cbor:"15,keyasint,omitzero"`
	Admitted  Instant   `cbor:"16,keyasint,omitzero"`
	Reason    Reason    `cbor:"17,keyasint,omitzero"`
	Threshold Threshold `cbor:"18,keyasint,omitzero"`
	Sent      int64     `cbor:"19,keyasint,omitzero"` // bytes of a charged answer's body
}

// ID is the same on every node, and unlike that of any other event.
func (e *Event) ID() string {
	return e.Epoch.String() + "-" + strconv.FormatUint(uint64(e.Number), 10)
}

// event starts an event with what all kinds have. emit completes it.
func (a *account) event(kind EventKind, month Month, terms *Terms) Event {
	return Event{
		Kind: kind, Account: a.ID, Plan: terms.Plan, Month: month, Trial: terms.Once,
		Used: a.usage(month, terms).Used, Included: terms.Included,
	}
}

func (t *ticket) event(kind EventKind, scans Scans, reason Reason) Event {
	e := t.account.event(kind, t.Admitted.Month(), t.Terms)
	e.Scans, e.Request, e.ClientID, e.Admitted, e.Reason = scans, t.ID, t.ClientID, t.Admitted, reason
	return e
}

// emit gives an event its number and time, and keeps it until it is published.
func (s *State) emit(e Event) Event {
	s.lastEvent++
	e.Epoch, e.Number, e.At = s.epoch, s.lastEvent, s.now
	s.pending = append(s.pending, e)
	return e
}

// Published records that the events up to a number are on the usage stream.
type Published struct {
	Through EventNumber `cbor:"1,keyasint,omitzero"`
}

func (c *Published) apply(s *State, _ *NodeState) Result {
	done := int64(min(c.Through, s.lastEvent)) - int64(s.PublishedThrough())
	if done > 0 {
		// Readers may still hold the old slice, so no event moves within it. The rest
		// is copied to free the published ones, but only when it is the smaller part.
		s.pending = s.pending[done:]
		if len(s.pending) <= int(done) {
			s.pending = append(make([]Event, 0, len(s.pending)+min(int(done), 1<<14)), s.pending...)
		}
	}
	return Result{Outcome: Done}
}

// LastEvent is the number of the newest event.
func (s *State) LastEvent() EventNumber { return s.lastEvent }

// PublishedThrough is the number up to which all events are known to be published.
func (s *State) PublishedThrough() EventNumber { return s.lastEvent - EventNumber(len(s.pending)) }

// Unpublished returns the events after PublishedThrough, oldest first. The
// state never changes them, so they may be read while it moves on.
func (s *State) Unpublished() []Event { return slices.Clip(s.pending) }
