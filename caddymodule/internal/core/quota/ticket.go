package quota

import (
	"slices"
	"time"
)

// ticket is an open request. Past the Waiting stage it has a hold.
type ticket struct {
	id       RequestID
	serial   uint64 // orders all tickets
	turn     uint64 // orders a queue
	account  *account
	owner    Incarnation // 0 for an accepted job that no node runs
	terms    *Terms
	stage    Outcome // Waiting, Queued or Admitted
	reserve  Scans
	held     Scans
	admitted Instant // when the hold was taken, which fixes its month
	shadow   bool
	clientID string
	job      *Job
	since    time.Duration // of a job: the lease time when it was offered, then the elapsed time when it was claimed
}

func (t *ticket) usage() Usage { return t.account.usage(t.admitted.Month(), t.terms) }

func (t *ticket) book() *Book { return t.account.book(t.admitted.Month(), t.terms.Once) }

func (t *ticket) charge(scans Scans) Charge {
	return Charge{Account: t.account.id, Admitted: t.admitted, Trial: t.terms.Once, Scans: scans}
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
	t.stage = stage
	if stage == Waiting {
		a.waiting = append(a.waiting, t)
		return
	}
	t.admitted, t.held = s.now, t.reserve
	if u := t.usage(); u.Limited() {
		t.held = min(t.reserve, u.Free())
	}
	b := t.book()
	if b == nil {
		b = a.openBook(s.now.Month(), t.terms)
	}
	b.Held += t.held
	if stage == Queued {
		s.serial++
		t.turn = s.serial
		a.queue = append(a.queue, t)
		return
	}
	s.run(t)
}

func (s *State) run(t *ticket) {
	t.stage = Admitted
	t.takePlace()
	if t.isAcceptedJob() {
		s.offer(t)
	}
}

func (t *ticket) takePlace() {
	if t.terms.Concurrency > 0 {
		t.account.running++
	}
	if t.job != nil {
		t.account.runningJobs = append(t.account.runningJobs, t)
	}
}

// advance gives what has come free to the account's queue and waiters, in order.
func (s *State) advance(a *account) {
	if a.activity == nil {
		return
	}
	for len(a.queue) > 0 && a.running < a.queue[0].terms.Concurrency {
		t := a.queue[0]
		a.queue = without(a.queue, t)
		s.run(t)
		s.notify(t, Result{Outcome: Admitted, Usage: t.usage()})
	}
	for len(a.waiting) > 0 {
		t := a.waiting[0]
		outcome := a.judge(a.usage(s.now.Month(), t.terms), t.terms, false)
		switch outcome {
		case Waiting:
			return
		case Admitted, Queued:
			a.waiting = without(a.waiting, t)
			s.place(t, outcome)
		default:
			s.release(t, "")
		}
		s.notify(t, Result{Outcome: outcome, Usage: a.usage(s.now.Month(), t.terms)})
	}
}

func (s *State) notify(t *ticket, result Result) {
	result.At = s.now
	s.effects.Notices = append(s.effects.Notices, Notice{Request: t.id, Result: result})
}

// remove frees a ticket's hold and place. The caller advances its account.
func (s *State) remove(t *ticket) {
	a := t.account
	delete(s.tickets, t.id)
	a.open--
	if b := t.book(); b != nil {
		b.Held -= t.held
	}
	switch t.stage {
	case Waiting:
		a.waiting = without(a.waiting, t)
	case Queued:
		a.queue = without(a.queue, t)
	default:
		if t.terms.Concurrency > 0 {
			a.running--
		}
		if t.job != nil {
			a.runningJobs = without(a.runningJobs, t)
			s.runnable = without(s.runnable, t)
		}
	}
}

// release ends a ticket without a charge. The caller advances its account.
func (s *State) release(t *ticket, reason Reason) {
	s.remove(t)
	if t.stage != Waiting {
		s.emit(t.event(EventReleased, 0, reason))
	}
	switch {
	case t.job == nil:
	case !t.isAcceptedJob():
		s.dropJob(t.job)
	case reason == ReasonCancelled:
		s.endJob(t.job, JobCancelled, reason)
	default:
		s.endJob(t.job, JobFailed, reason)
	}
}

// settle ends a running ticket as a success of the given cost. The caller advances its account.
func (s *State) settle(t *ticket, cost Scans) Result {
	result := Result{Outcome: Charged, Charge: t.charge(cost)}
	// Its own hold is among the held, and is at its disposal.
	u := t.usage()
	if !cost.inRange() || u.Limited() && cost > t.held && cost > u.Limit-u.Used-(u.Held-t.held) {
		if !t.shadow || !cost.inRange() {
			s.release(t, ReasonInsufficient)
			result.Outcome, result.Usage = Insufficient, t.usage()
			return result
		}
		result.Would = Insufficient
	}
	s.remove(t)
	b := t.account.openBook(t.admitted.Month(), t.terms)
	b.add(t.admitted, cost)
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
	Request RequestID
	Cost    Scans
}

func (c *Settle) apply(s *State, author *incarnation) Result {
	t := s.tickets[c.Request]
	if t == nil || t.owner != author.id || t.stage != Admitted || t.job != nil {
		return Result{Outcome: Gone}
	}
	result := s.settle(t, c.Cost)
	s.advance(t.account)
	return result
}

// Release ends a request without a charge, at whatever stage. Its result is Done or Gone.
type Release struct {
	Request RequestID
	Reason  Reason
}

func (c *Release) apply(s *State, author *incarnation) Result {
	t := s.tickets[c.Request]
	if t == nil || t.owner != author.id || t.isAcceptedJob() {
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
	return Result{Outcome: t.stage, At: s.now, Usage: t.usage()}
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
		h := Hold{Request: t.id, Account: t.account.id, Owner: t.owner, ClientID: t.clientID, Admitted: t.admitted, Scans: t.held}
		if t.stage != Waiting && keep(h) {
			holds = append(holds, h)
		}
	}
	return holds
}
