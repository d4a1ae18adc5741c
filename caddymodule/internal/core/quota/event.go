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
)

// Event is one thing that happened to an account's usage.
type Event struct {
	Epoch    Nonce
	Number   EventNumber
	Kind     EventKind
	At       Instant
	Account  AccountID
	Plan     PlanName
	Month    Month
	Trial    bool
	Scans    Scans // what it adds to the usage: negative for a refund
	Overage  Scans // what it adds to the overage
	Granted  Scans
	Used     Scans // of the period, after it
	Included Scans

	Request   RequestID
	ClientID  string
	Admitted  Instant
	Reason    Reason
	Threshold Threshold
}

// ID is the same on every node, and unlike that of any other event.
func (e *Event) ID() string {
	return e.Epoch.String() + "-" + strconv.FormatUint(uint64(e.Number), 10)
}

func (a *account) event(kind EventKind, month Month, terms *Terms) Event {
	return Event{
		Kind: kind, Account: a.id, Plan: terms.Plan, Month: month, Trial: terms.Once,
		Used: a.usage(month, terms).Used, Included: terms.Included,
	}
}

func (t *ticket) event(kind EventKind, scans Scans, reason Reason) Event {
	e := t.account.event(kind, t.admitted.Month(), t.terms)
	e.Scans, e.Request, e.ClientID, e.Admitted, e.Reason = scans, t.id, t.clientID, t.admitted, reason
	return e
}

func (s *State) emit(e Event) Event {
	s.lastEvent++
	e.Epoch, e.Number, e.At = s.epoch, s.lastEvent, s.now
	s.pending = append(s.pending, e)
	return e
}

// maxOwnAlerts bounds a period's alerts for a customer who keeps moving its thresholds.
const maxOwnAlerts = 100

// alert fires each threshold that a charge has reached, once in its period.
func (s *State) alert(t *ticket, u Usage) {
	for i := range len(t.terms.Alerts) + len(t.terms.OwnAlerts) {
		own := i - len(t.terms.Alerts)
		var threshold Threshold
		if own < 0 {
			threshold = t.terms.Alerts[i]
		} else if threshold = t.terms.OwnAlerts[own]; len(t.book().fired) >= maxOwnAlerts {
			return
		}
		if !threshold.reached(u) || t.account.hasFired(u, threshold) {
			continue
		}
		t.book().fired = append(t.book().fired, threshold)
		e := t.account.event(EventAlert, u.Month, t.terms)
		e.Threshold = threshold
		e = s.emit(e)
		if t.terms.NotifyOperator {
			s.post(Delivery{Kind: AlertToOperator, Account: e.Account, Alert: e})
		}
		if t.terms.NotifyCustomer {
			s.post(Delivery{Kind: AlertToCustomer, Account: e.Account, Alert: e})
		}
	}
}

func (a *account) hasFired(u Usage, threshold Threshold) bool {
	for b := range a.period(u.Month, u.Trial) {
		if slices.Contains(b.fired, threshold) {
			return true
		}
	}
	return false
}

// Published records that the events up to a number are on the usage stream.
type Published struct {
	Through EventNumber
}

func (c *Published) apply(s *State, _ *incarnation) Result {
	if done := int64(min(c.Through, s.lastEvent)) - int64(s.PublishedThrough()); done > 0 {
		// Readers may still hold the old slice, so nothing moves within it. A long
		// backlog is not copied for each batch that leaves it.
		if s.pending = s.pending[done:]; len(s.pending) <= int(done) {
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
