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
	// EventRevoked takes back the rest of a grant.
	EventRevoked
	// EventChanged records a change of the account's settings.
	EventChanged
	EventDeleted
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

	KeyID KeyID `cbor:"20,keyasint,omitzero"`
	// Previous is the account's event before this one, or 0 if it has had none since version 4.
	Previous EventNumber `cbor:"21,keyasint,omitzero"`
	// PreviousKept is the same, but passes over released holds, whose events the size cap drops first.
	PreviousKept EventNumber `cbor:"33,keyasint,omitzero"`
	Bounds       Bounds      `cbor:"22,keyasint,omitzero"` // of the period

	Credited Scans   `cbor:"23,keyasint,omitzero"`  // what it adds to the scans that grants paid for
	Draws    []Draw  `cbor:"24,keyasint,omitempty"` // the part of that for each prepaid grant
	Grant    GrantID `cbor:"25,keyasint,omitzero"`
	Expires  Instant `cbor:"26,keyasint,omitzero"` // of a prepaid grant
	Credits  Scans   `cbor:"27,keyasint,omitzero"` // left after a grant, a revocation or an alert of a low balance

	// Billable and BillableOverage are what an export tells a billing system, for its customer BillingID.
	BillingID       BillingID `cbor:"28,keyasint,omitzero"`
	Billable        Scans     `cbor:"29,keyasint,omitzero"`
	BillableOverage Scans     `cbor:"30,keyasint,omitzero"`

	By     Actor  `cbor:"31,keyasint,omitzero"`
	Change Change `cbor:"32,keyasint,omitzero"`
}

// Charge returns what a refund needs to know of the charge that the event reports.
func (e *Event) Charge() Charge {
	charge := Charge{
		Account: e.Account, Admitted: e.Admitted, Trial: e.Trial, Scans: e.Scans,
		Month: e.Month, KeyID: e.KeyID, Overage: e.Overage, Credited: e.Credited, Draws: e.Draws,
	}
	if e.Billable != 0 {
		charge.BilledTo = e.BillingID
	}
	return charge
}

// ID is the same on every node, and unlike that of any other event.
func (e *Event) ID() string { return string(e.AppendID(nil)) }

// AppendID appends the event's ID, which has only hexadecimal digits and a hyphen.
func (e *Event) AppendID(to []byte) []byte {
	return strconv.AppendUint(append(e.Epoch.appendHex(to), '-'), uint64(e.Number), 10)
}

// event starts an event with what all kinds have. emit completes it.
func (a *account) event(kind EventKind, month Month, terms *Terms) Event {
	return Event{
		Kind: kind, Account: a.ID, Plan: terms.Plan, Month: month, Trial: terms.Once,
		Used: a.booked(month, terms).Used, Included: terms.Included, Bounds: a.profile().Calendar.Bounds(month),
	}
}

func (t *ticket) event(kind EventKind, scans Scans, reason Reason) Event {
	e := t.account.event(kind, t.month(), t.Terms)
	e.Scans, e.Request, e.ClientID, e.Admitted, e.Reason = scans, t.ID, t.ClientID, t.Admitted, reason
	e.KeyID = t.KeyID
	return e
}

// emit gives an event its number and time, and keeps it until it is published.
func (s *State) emit(e Event) Event {
	s.lastEvent++
	e.Epoch, e.Number, e.At = s.epoch, s.lastEvent, s.now
	if s.beforeVersion4() {
		e.KeyID = ""
	} else {
		s.link(&e)
	}
	s.pending = append(s.pending, e)
	s.noteUnread()
	return e
}

// Published records that the events up to a number are on the usage stream.
type Published struct {
	Through EventNumber `cbor:"1,keyasint,omitzero"`
}

func (c *Published) apply(s *State, _ *NodeState) Result {
	done := int64(min(c.Through, s.lastEvent)) - int64(s.PublishedThrough())
	if done > 0 {
		s.notePublished(s.pending[:done])
		// Readers may still hold the old slice, so no event moves within it. The rest
		// is copied to free the published ones, but only when it is the smaller part. The copy
		// has room for somewhat more than were published, so that a steady load does not outgrow it.
		s.pending = s.pending[done:]
		if len(s.pending) <= int(done) {
			s.pending = append(make([]Event, 0, len(s.pending)+min(int(done+done/4), 1<<14)), s.pending...)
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
