package quota

import (
	"cmp"
	"slices"
	"time"
)

// ticket is the ledger's record of an open request, job or task. Its stages are, in order:
//
//   - Waiting: holds cover all remaining scans, so it has no hold yet.
//   - Queued: it has a hold, and waits for one of its account's places.
//   - Admitted: it has a hold and such a place. It runs, once it also has a place at its backend if it needs one.
//   - Settling: it has succeeded at a cost above its hold, and has given up its places.
//   - Draining: it was released while it ran, and keeps its places until the backend has answered.
//
// It may skip any stage but Admitted. It ends once, as a charge or a release.
type ticket struct {
	TicketState
	account *account
}

// TicketState is the part of a ticket that a snapshot stores.
type TicketState struct {
	ID        RequestID     `cbor:"1,keyasint,omitzero"`
	Serial    uint64        `cbor:"2,keyasint,omitzero"` // orders all tickets
	Turn      uint64        `cbor:"3,keyasint,omitzero"` // orders the queued tickets, and the settling ones
	AccountID AccountID     `cbor:"4,keyasint,omitzero"`
	Owner     Incarnation   `cbor:"5,keyasint,omitzero"` // 0 for a task, and for an accepted job that no node runs
	Terms     *Terms        `cbor:"6,keyasint,omitzero"` // those of its admission, and of each raise since
	Stage     Outcome       `cbor:"7,keyasint,omitzero"`
	Reserve   Scans         `cbor:"8,keyasint,omitzero"` // the hold that it asked for
	Held      Scans         `cbor:"9,keyasint,omitzero"`
	Admitted  Instant       `cbor:"10,keyasint,omitzero"` // when the hold was taken, which fixes its period and its grants
	Shadow    bool          `cbor:"11,keyasint,omitzero"`
	ClientID  string        `cbor:"12,keyasint,omitzero"`
	Job       *Job          `cbor:"13,keyasint,omitzero"`
	Since     time.Duration `cbor:"14,keyasint,omitzero"` // the lease time when it began to wait for its backend or, as a job, for a node; the elapsed time when a job was claimed
	Covered   bool          `cbor:"15,keyasint,omitzero"` // of a settling request: its wait is over, and the scans of its hold are its own

	// OtherTerms, if set, are the best that raises have offered for the other kind of period:
	// monthly if Terms are a trial's, and the reverse. See move.go.
	OtherTerms *Terms `cbor:"16,keyasint,omitzero"`

	KeyID    KeyID        `cbor:"17,keyasint,omitzero"`
	Capacity *Capacity    `cbor:"18,keyasint,omitzero"` // nil if it needs no place at a backend
	Backend  BackendStage `cbor:"19,keyasint,omitzero"`
	Purchase Digest       `cbor:"20,keyasint,omitzero"` // what it is to pay for, if that is a purchase
	// Due is 0, or the lease time when a task expires, a resting job is tried again,
	// or a job that no node claims gives up its place at the backend.
	Due time.Duration `cbor:"21,keyasint,omitzero"`

	KeyLimits KeyLimits `cbor:"22,keyasint,omitzero"`
	// Month names its period. It is 0 if that is the calendar month of Admitted.
	Month Month `cbor:"23,keyasint,omitzero"`
	// HoldSerial is set if it waited for its hold in an account with grants. It places that hold among the serials.
	HoldSerial uint64 `cbor:"24,keyasint,omitzero"`
}

// hasHold reports whether the ticket has taken its hold, and has not been released.
func (t *TicketState) hasHold() bool { return t.Stage != Waiting && t.Stage != Draining }

// progress is the ticket's stage as its node sees it, to which a wait for either kind of place is Queued.
func (t *ticket) progress() Outcome {
	if t.Backend == BackendAwaited {
		return Queued
	}
	return t.Stage
}

// addTicket makes a new ticket known.
func (s *State) addTicket(t *ticket) {
	s.serial++
	t.Serial, s.tickets[t.ID] = s.serial, t
	t.account.open = append(t.account.open, t)
}

// admitAt fixes the ticket's time and period.
func (t *ticket) admitAt(now Instant) {
	t.Admitted, t.Month = now, 0
	if month := t.account.monthAt(now); month != now.Month() {
		t.Month = month
	}
}

// month names the period that the ticket counts in.
func (t *ticket) month() Month { return cmp.Or(t.Month, t.Admitted.Month()) }

func (t *ticket) viewpoint() viewpoint {
	return viewpoint{month: t.month(), admitted: t.Admitted, serial: max(t.Serial, t.HoldSerial)}.withKey(t.KeyID, t.KeyLimits)
}

// usage is that of the period which the ticket counts in.
func (t *ticket) usage() Usage { return t.account.usage(t.viewpoint(), t.Terms) }

// presentUsage is what a ticket would find if it took its hold now.
func (s *State) presentUsage(t *ticket) Usage {
	return t.account.usage(t.account.newcomer(s.now).withKey(t.KeyID, t.KeyLimits), t.Terms)
}

func (t *ticket) book() *Book { return t.account.book(t.month(), t.Terms.Once) }

func (t *ticket) charge(scans Scans) Charge {
	return Charge{Account: t.account.ID, Admitted: t.Admitted, Month: t.Month, Trial: t.Terms.Once, Scans: scans, Purchase: t.Purchase}
}

// setHold changes the ticket's hold, in the ticket and in its book.
func (t *ticket) setHold(scans Scans) {
	t.account.bookOrOpen(t.month(), t.Terms).Held += scans - t.Held
	t.addKeyHold(scans - t.Held)
	t.Held = scans
}

// without takes an item out of a list. That is quick for the first, which is the usual case.
func without[T any](list []*T, item *T) []*T {
	i := slices.Index(list, item)
	switch {
	case i < 0:
		return list
	case i == 0 && len(list) > 1:
		list[0] = nil
		return list[1:]
	default:
		return slices.Delete(list, i, i+1)
	}
}

// enter puts a ticket that has no hold into a stage: Waiting, Queued or Admitted.
func (s *State) enter(t *ticket, stage Outcome) {
	a := t.account
	t.Stage = stage
	if stage == Waiting {
		a.waiting = append(a.waiting, t)
		return
	}
	t.admitAt(s.now)
	u := s.presentUsage(t)
	t.setHold(min(t.Reserve, u.mostFree()))
	s.countOverruns(t, u, 0)
	if stage == Queued {
		s.serial++
		t.Turn = s.serial
		a.queue = append(a.queue, t)
		return
	}
	s.run(t)
}

// run gives a ticket one of its account's places.
func (s *State) run(t *ticket) {
	t.Stage = Admitted
	t.takePlace()
	s.start(t)
}

// start gets a ticket its place at the backend, or lines it up for one. A job that has both places is offered to the nodes.
func (s *State) start(t *ticket) {
	hasPlace := s.seekBackend(t)
	if hasPlace && t.isAcceptedJob() {
		s.offer(t)
	}
}

func (t *ticket) takePlace() {
	if t.Terms.Concurrency > 0 {
		t.account.running++
	}
	if t.Job != nil {
		t.account.runningJobs = append(t.account.runningJobs, t)
	}
}

func (t *ticket) leavePlace() {
	if t.Terms.Concurrency > 0 {
		t.account.running--
	}
	if t.Job != nil {
		t.account.runningJobs = without(t.account.runningJobs, t)
	}
}

// hasPlaceUnder reports whether one more ticket with these terms may run.
func (a *account) hasPlaceUnder(terms *Terms) bool {
	return terms.Concurrency == 0 || a.running < terms.Concurrency
}

// advance gives the scans and places that have come free to those who wait for them: first to
// settling tickets, then to the queue, then to those without a hold. The backends' places are
// filled after the queue has moved, so that the account's next ticket competes for them too.
func (s *State) advance(a *account) {
	if a.activity == nil {
		return
	}
	s.advanceSettling(a)
	for len(a.queue) > 0 && a.hasPlaceUnder(a.queue[0].Terms) {
		t := a.queue[0]
		a.queue = without(a.queue, t)
		s.run(t)
		if t.progress() == Admitted {
			s.notify(t, Result{Outcome: Admitted, Usage: t.usage()})
		}
	}
	s.fillCapacities()
	s.advanceWaiting(a)
}

func (s *State) fillCapacities() {
	for _, c := range s.capacities {
		s.fill(c)
	}
}

// advanceWaiting gives holds to the tickets that wait for scans, or refuses them. One
// that waits only for its key's scans lets those of other keys go ahead.
func (s *State) advanceWaiting(a *account) {
	stuck := map[KeyID]bool{}
	for next := 0; next < len(a.waiting); {
		t := a.waiting[next]
		if t.KeyLimits.Capped && stuck[t.family()] {
			next++
			continue
		}
		if s.gainsByMoving(t, 1, s.presentUsage(t).hasFree(1), true) {
			t.move()
		}
		outcome, retryIn := s.judge(t)
		switch outcome {
		case Waiting:
			u := s.presentUsage(t)
			if u.Limited() && u.Free() == 0 {
				return
			}
			stuck[t.family()] = true
			continue
		case Admitted, Queued:
			a.waiting = without(a.waiting, t)
			if len(a.credits()) > 0 { // it must not use a grant that was revoked while it waited
				s.serial++
				t.HoldSerial = s.serial
			}
			s.enter(t, outcome)
			outcome = t.progress()
		default:
			s.release(t, "")
		}
		s.notify(t, Result{Outcome: outcome, RetryIn: retryIn, Usage: s.presentUsage(t)})
	}
}

// notify tells the node that waits for a ticket what has become of it.
func (s *State) notify(t *ticket, result Result) {
	result.At = s.now
	s.effects.Notices = append(s.effects.Notices, Notice{Request: t.ID, Result: result})
}

// remove frees a ticket's hold and places. The caller advances its account.
func (s *State) remove(t *ticket) {
	a := t.account
	delete(s.tickets, t.ID)
	a.open = without(a.open, t)
	if b := t.book(); b != nil {
		b.Held -= t.Held
	}
	t.addKeyHold(-t.Held)
	switch t.Stage {
	case Waiting:
		a.waiting = without(a.waiting, t)
	case Queued:
		a.queue = without(a.queue, t)
	case Settling:
		t.leaveLine()
	default:
		t.leavePlace()
		s.leaveBackend(t)
		if t.Job != nil {
			s.runnable = without(s.runnable, t)
		}
	}
}

// release ends a ticket without a charge. The caller advances its account.
func (s *State) release(t *ticket, reason Reason) {
	s.remove(t)
	if t.Stage != Draining {
		s.recordRelease(t, reason)
	}
}

// drain releases a running ticket, but leaves it its places, since most backends
// work on when their client has gone. The caller advances its account.
func (s *State) drain(t *ticket, reason Reason) {
	t.setHold(0)
	t.account.runningJobs = without(t.account.runningJobs, t)
	s.recordRelease(t, reason)
	t.Stage, t.Job, t.Purchase = Draining, nil, Digest{}
}

// endDraining frees the places of a request that was released while it ran, now that its node has the backend's answer.
func (s *State) endDraining(id RequestID, author *NodeState) {
	t := s.tickets[id]
	if t != nil && t.Stage == Draining && t.Owner == author.ID && !s.beforeVersion4() {
		s.remove(t)
		s.advance(t.account)
	}
}

// recordRelease makes a released ticket's event, and ends its job or its purchase.
func (s *State) recordRelease(t *ticket, reason Reason) {
	if t.Stage != Waiting {
		s.emit(t.event(EventReleased, 0, reason))
	}
	s.leaveUnpaid(s.purchaseOf(t.Purchase, t.ID))
	switch {
	case t.Job == nil:
	case !t.isAcceptedJob():
		s.dropJob(t.Job)
	case reason == ReasonCancelled:
		s.endJob(t.Job, JobCancelled, reason)
	default:
		s.endJob(t.Job, JobFailed, reason)
	}
}

// abort releases a ticket whose node did not ask for that, and may be waiting
// for a notice. The caller advances its account.
func (s *State) abort(t *ticket, reason Reason) {
	if t.progress().Pending() {
		s.notify(t, Result{Outcome: Gone})
	}
	s.release(t, reason)
}

// Release ends a request without a charge, at whatever stage. Its result is Done or Gone.
type Release struct {
	Request RequestID `cbor:"1,keyasint,omitzero"`
	Reason  Reason    `cbor:"2,keyasint,omitzero"`
	// KeepPlace lets a running request keep its places, until a Release without it.
	KeepPlace bool `cbor:"3,keyasint,omitzero" since:"3"`
}

func (c *Release) apply(s *State, author *NodeState) Result {
	t := s.tickets[c.Request]
	if t == nil || t.Owner != author.ID || t.isAcceptedJob() {
		return Result{Outcome: Gone}
	}
	switch {
	case c.KeepPlace && t.progress() == Admitted:
		s.drain(t, c.Reason)
	case !c.KeepPlace || t.Stage != Draining:
		s.release(t, c.Reason)
	}
	result := Result{Outcome: Done, Usage: t.usage()}
	s.advance(t.account)
	return result
}

// Progress is what a [Notice] would say of a request now. A node that missed
// entries asks it for those that it still awaits.
func (s *State) Progress(id RequestID) Result {
	t := s.tickets[id]
	switch {
	case t == nil || t.Stage == Draining:
		return Result{Outcome: Gone, At: s.now}
	case t.Covered:
		return Result{Outcome: Done, At: s.now, Usage: t.usage()}
	}
	return Result{Outcome: t.progress(), At: s.now, Usage: t.usage()}
}
