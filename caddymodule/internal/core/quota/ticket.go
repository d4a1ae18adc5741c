package quota

import (
	"slices"
	"time"
)

// ticket is an open request. Past the Waiting stage it has a hold.
type ticket struct {
	TicketState
	account *account
}

// TicketState is the part of a ticket that a snapshot stores.
type TicketState struct {
	ID        RequestID     `cbor:"1,keyasint,omitzero"`
	Serial    uint64        `cbor:"2,keyasint,omitzero"` // orders all tickets
	Turn      uint64        `cbor:"3,keyasint,omitzero"` // orders a queue
	AccountID AccountID     `cbor:"4,keyasint,omitzero"`
	Owner     Incarnation   `cbor:"5,keyasint,omitzero"` // 0 for an accepted job that no node runs
	Terms     *Terms        `cbor:"6,keyasint,omitzero"`
	Stage     Outcome       `cbor:"7,keyasint,omitzero"` // Waiting, Queued or Admitted
	Reserve   Scans         `cbor:"8,keyasint,omitzero"`
	Held      Scans         `cbor:"9,keyasint,omitzero"`
	Admitted  Instant       `cbor:"10,keyasint,omitzero"` // when the hold was taken, which fixes its month
	Shadow    bool          `cbor:"11,keyasint,omitzero"`
	ClientID  string        `cbor:"12,keyasint,omitzero"`
	Job       *Job          `cbor:"13,keyasint,omitzero"`
	Since     time.Duration `cbor:"14,keyasint,omitzero"` // of a job: the lease time when it was offered, then the elapsed time when it was claimed
}

func (t *ticket) usage() Usage { return t.account.usage(t.Admitted.Month(), t.Terms) }

func (t *ticket) book() *Book { return t.account.book(t.Admitted.Month(), t.Terms.Once) }

func (t *ticket) charge(scans Scans) Charge {
	return Charge{Account: t.account.ID, Admitted: t.Admitted, Trial: t.Terms.Once, Scans: scans}
}

func without(list []*ticket, t *ticket) []*ticket {
	switch i := slices.Index(list, t); {
	case i < 0:
		return list
	case i == 0:
		list[0] = nil
		return list[1:]
	default:
		return slices.Delete(list, i, i+1)
	}
}

// place puts a ticket that has no hold into the given stage.
func (s *State) place(t *ticket, stage Outcome) {
	a := t.account
	t.Stage = stage
	if stage == Waiting {
		a.waiting = append(a.waiting, t)
		return
	}
	t.Admitted, t.Held = s.now, t.Reserve
	if u := t.usage(); u.Limited() {
		t.Held = min(t.Reserve, u.Free())
	}
	b := t.book()
	if b == nil {
		b = a.openBook(s.now.Month(), t.Terms)
	}
	b.Held += t.Held
	if stage == Queued {
		s.serial++
		t.Turn = s.serial
		a.queue = append(a.queue, t)
		return
	}
	s.run(t)
}

func (s *State) run(t *ticket) {
	t.Stage = Admitted
	t.takePlace()
	if t.isAcceptedJob() {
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

// advance gives what has come free to the account's queue and waiters, in order.
func (s *State) advance(a *account) {
	if a.activity == nil {
		return
	}
	for len(a.queue) > 0 && a.running < a.queue[0].Terms.Concurrency {
		t := a.queue[0]
		a.queue = without(a.queue, t)
		s.run(t)
		s.notify(t, Result{Outcome: Admitted, Usage: t.usage()})
	}
	for len(a.waiting) > 0 {
		t := a.waiting[0]
		outcome := a.judge(a.usage(s.now.Month(), t.Terms), t.Terms, false)
		switch outcome {
		case Waiting:
			return
		case Admitted, Queued:
			a.waiting = without(a.waiting, t)
			s.place(t, outcome)
		default:
			s.release(t, "")
		}
		s.notify(t, Result{Outcome: outcome, Usage: a.usage(s.now.Month(), t.Terms)})
	}
}

func (s *State) notify(t *ticket, result Result) {
	result.At = s.now
	s.effects.Notices = append(s.effects.Notices, Notice{Request: t.ID, Result: result})
}

// remove frees a ticket's hold and place. The caller advances its account.
func (s *State) remove(t *ticket) {
	a := t.account
	delete(s.tickets, t.ID)
	a.open--
	if b := t.book(); b != nil {
		b.Held -= t.Held
	}
	switch t.Stage {
	case Waiting:
		a.waiting = without(a.waiting, t)
	case Queued:
		a.queue = without(a.queue, t)
	default:
		if t.Terms.Concurrency > 0 {
			a.running--
		}
		if t.Job != nil {
			a.runningJobs = without(a.runningJobs, t)
			s.runnable = without(s.runnable, t)
		}
	}
}

// release ends a ticket without a charge. The caller advances its account.
func (s *State) release(t *ticket, reason Reason) {
	s.remove(t)
	if t.Stage != Waiting {
		s.emit(t.event(EventReleased, 0, reason))
	}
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

// settle ends a running ticket as a success of the given cost. The caller advances its account.
func (s *State) settle(t *ticket, cost Scans) Result {
	result := Result{Outcome: Charged, Charge: t.charge(cost)}
	// Its own hold is among the held, and is at its disposal.
	u := t.usage()
	if !cost.inRange() || u.Limited() && cost > t.Held && cost > u.Limit-u.Used-(u.Held-t.Held) {
		if !t.Shadow || !cost.inRange() {
			s.release(t, ReasonInsufficient)
			result.Outcome, result.Usage = Insufficient, t.usage()
			return result
		}
		result.Would = Insufficient
	}
	s.remove(t)
	b := t.account.openBook(t.Admitted.Month(), t.Terms)
	b.add(t.Admitted, cost)
	result.Usage = t.usage()
	e := t.event(EventCharged, cost, "")
	e.Overage = t.account.bookOverage(b, cost)
	s.emit(e)
	s.alert(t, result.Usage)
	return result
}

// Settle charges a request's success. Its result is Charged, Insufficient, or
// Gone if the hold has ended.
type Settle struct {
	Request RequestID `cbor:"1,keyasint,omitzero"`
	Cost    Scans     `cbor:"2,keyasint,omitzero"`
}

func (c *Settle) apply(s *State, author *NodeState) Result {
	t := s.tickets[c.Request]
	if t == nil || t.Owner != author.ID || t.Stage != Admitted || t.Job != nil {
		return Result{Outcome: Gone}
	}
	result := s.settle(t, c.Cost)
	s.advance(t.account)
	return result
}

// Release ends a request without a charge, at whatever stage. Its result is Done or Gone.
type Release struct {
	Request RequestID `cbor:"1,keyasint,omitzero"`
	Reason  Reason    `cbor:"2,keyasint,omitzero"`
}

func (c *Release) apply(s *State, author *NodeState) Result {
	t := s.tickets[c.Request]
	if t == nil || t.Owner != author.ID || t.isAcceptedJob() {
		return Result{Outcome: Gone}
	}
	s.release(t, c.Reason)
	result := Result{Outcome: Done, Usage: t.usage()}
	s.advance(t.account)
	return result
}

// Progress is what a [Notice] would say of a request now. A node that missed
// entries asks it for those that it still awaits.
func (s *State) Progress(id RequestID) Result {
	t := s.tickets[id]
	if t == nil {
		return Result{Outcome: Gone, At: s.now}
	}
	return Result{Outcome: t.Stage, At: s.now, Usage: t.usage()}
}

// Hold describes a hold that has not ended.
type Hold struct {
	Request  RequestID
	Account  AccountID
	Owner    Incarnation
	ClientID string
	Admitted Instant
	Scans    Scans
}

// Holds returns, in no order, the open holds that keep accepts.
func (s *State) Holds(keep func(Hold) bool) []Hold {
	var holds []Hold
	for _, t := range s.tickets {
		h := Hold{Request: t.ID, Account: t.account.ID, Owner: t.Owner, ClientID: t.ClientID, Admitted: t.Admitted, Scans: t.Held}
		if t.Stage != Waiting && keep(h) {
			holds = append(holds, h)
		}
	}
	return holds
}
