package quota

import (
	"maps"
	"slices"
	"time"
)

// Accept hands a job whose upload is stored from its author to the ledger.
// From here on it outlives any node. Its result is Done or Gone.
type Accept struct {
	Job RequestID `cbor:"1,keyasint,omitzero"`
}

func (c *Accept) apply(s *State, author *NodeState) Result {
	t := s.tickets[c.Job]
	if t == nil || t.Job == nil || t.isAcceptedJob() || t.Owner != author.ID || t.Stage == Waiting {
		return Result{Outcome: Gone}
	}
	t.Owner, t.Job.Status = 0, JobQueued
	if t.progress() == Admitted {
		s.offer(t)
	}
	return Result{Outcome: Done, Usage: t.usage(), Charge: t.charge(0)}
}

// Withdraw undoes an [Accept] whose client was told that it had failed: the job
// is forgotten, and refunded if it has run. A job that a repeat has since
// reported to the client stays.
type Withdraw struct {
	Job    RequestID `cbor:"1,keyasint,omitzero"`
	Charge Charge    `cbor:"2,keyasint,omitzero"` // all but its Scans
}

func (c *Withdraw) apply(s *State, author *NodeState) Result {
	job := s.jobs[c.Job]
	if job == nil || job.Repeated {
		return Result{Outcome: Gone}
	}
	if t := s.tickets[c.Job]; t != nil && t.Job != nil {
		job.Status = JobStoring
		s.stopJob(t, ReasonWithheld)
		s.advance(t.account)
		return Result{Outcome: Done}
	}
	s.ended = slices.DeleteFunc(s.ended, func(other *Job) bool { return other == job })
	s.dropJob(job)
	maps.DeleteFunc(s.deliveries, func(_ DeliveryID, d *Delivery) bool { return d.Kind == JobCallback && d.Job == job.ID })
	if job.Status == JobSucceeded {
		refund := Refund{Request: job.ID, Charge: c.Charge, Reason: ReasonWithheld}
		refund.Charge.Scans = job.Scans
		if job.Moved {
			refund.Charge.Trial = !refund.Charge.Trial
		}
		if job.Charge != nil {
			refund.Charge = *job.Charge
		}
		refund.apply(s, author)
	}
	return Result{Outcome: Done}
}

// Claim starts the next attempt of a runnable job. Its result is Done with the attempt's
// number, or Gone. It is Gone too if the job must first wait for a place at the backend.
type Claim struct {
	Job RequestID `cbor:"1,keyasint,omitzero"`
	// Capacity has the name and places of the backend that the author would send the job
	// to, or is nil. The configuration may have changed since the job was submitted.
	Capacity *Capacity `cbor:"2,keyasint,omitzero" since:"3"`
}

func (c *Claim) apply(s *State, author *NodeState) Result {
	t := s.tickets[c.Job]
	if t == nil || !t.isRunnable() {
		return Result{Outcome: Gone}
	}
	s.runnable, t.Due = without(s.runnable, t), 0
	s.redirect(t, c.Capacity)
	result := Result{Outcome: Gone}
	hasPlace := s.seekBackend(t)
	if hasPlace {
		t.Owner, t.Since = author.ID, s.elapsed
		t.Job.Attempt++
		result = Result{Outcome: Done, Attempt: t.Job.Attempt}
	}
	s.fillCapacities()
	return result
}

// redirect makes a job's ticket need the given capacity, which may be nil. The account's weight stays.
func (s *State) redirect(t *ticket, to *Capacity) {
	from := t.Capacity
	if from == nil || to == nil || from.Name != to.Name {
		s.leaveBackend(t)
		t.Capacity = to
		if from != nil && to != nil {
			t.Capacity = &Capacity{Name: to.Name, Places: to.Places, Weight: from.Weight}
		}
	}
	s.setPlaces(to)
}

// Finish ends a job's current attempt. Its result is Charged, Insufficient, Settling,
// Done for a failure, or Gone if the attempt is no longer the current one. The places
// that a cancelled job has kept come free with it.
type Finish struct {
	Job     RequestID `cbor:"1,keyasint,omitzero"`
	Attempt int       `cbor:"2,keyasint,omitzero"`
	// Reason is "" for a success. ReasonNodeLost hands the job to another node.
	Reason     Reason `cbor:"3,keyasint,omitzero"`
	Cost       Scans  `cbor:"4,keyasint,omitzero"`
	HasResult  bool   `cbor:"5,keyasint,omitzero"`
	ResultSize int64  `cbor:"6,keyasint,omitzero"`
	// Wait lets a success with a result wait if other holds cover the scans that it needs.
	// The result is then Settling, and the job needs no node any more: the ledger ends it
	// when it can, however long that takes, and a [Notice] says how.
	Wait bool `cbor:"7,keyasint,omitzero"`

	// Retry, if set, asks for another attempt. The job fails with Reason only if it can have none.
	Retry RetryCause `cbor:"8,keyasint,omitzero" since:"3"`
	// RetryIn is how long a busy backend has asked to be left alone, which MaxBusy may cut short. With 0 the ledger backs off by itself.
	RetryIn time.Duration `cbor:"9,keyasint,omitzero" since:"3"`
}

func (c *Finish) apply(s *State, author *NodeState) Result {
	t := s.tickets[c.Job]
	if t == nil || t.Owner != author.ID || s.jobs[c.Job] != nil && s.jobs[c.Job].Attempt != c.Attempt {
		return Result{Outcome: Gone}
	}
	if t.Stage == Draining {
		s.remove(t)
		s.advance(t.account)
	}
	if !t.isAcceptedJob() {
		return Result{Outcome: Gone}
	}
	job, result := t.Job, Result{Outcome: Done}
	switch {
	case c.Retry != 0:
		s.retry(t, c)
	case c.Reason == "":
		result = s.settle(t, c.Cost, c.Wait && c.HasResult)
	case c.Reason == ReasonNodeLost:
		s.interrupt(t, true)
	default:
		s.release(t, c.Reason)
	}
	if result.Outcome == Settling {
		t.Owner, job.Settling = 0, true
	}
	job.HasResult = c.HasResult && job.Status.Ended() && result.Outcome != Insufficient
	if job.HasResult || job.Settling {
		s.resize(job, c.ResultSize)
		s.measure(job.Route, s.elapsed-t.Since)
	}
	s.advance(t.account)
	return result
}

// Cancel ends a job, free. Its result is Done, Conflict if the job has
// succeeded or failed, or Gone if the account has no such job.
type Cancel struct {
	Account AccountID `cbor:"1,keyasint,omitzero"`
	Job     RequestID `cbor:"2,keyasint,omitzero"`
}

func (c *Cancel) apply(s *State, _ *NodeState) Result {
	job := s.jobs[c.Job]
	switch {
	case job == nil || job.Account != c.Account || job.Status == JobStoring:
		return Result{Outcome: Gone}
	case job.Status == JobCancelled:
		return Result{Outcome: Done}
	case job.Status.Ended(), job.Status != JobQueued && s.beforeVersion3():
		return Result{Outcome: Conflict}
	}
	t := s.tickets[c.Job]
	s.stopJob(t, ReasonCancelled)
	s.advance(t.account)
	return Result{Outcome: Done}
}

// stopJob releases a job at any stage. One that a node is running keeps its places until
// that node's [Finish]. The caller advances its account.
func (s *State) stopJob(t *ticket, reason Reason) {
	if t.Job.Attempt > 0 && t.Owner != 0 && !s.beforeVersion3() {
		s.drain(t, reason)
	} else {
		s.abort(t, reason)
	}
}

// CancelJobs ends all of an account's open jobs, free: those that are being
// submitted, are queued or run. It is for an account that is suspended, which
// could not fetch their results. Its result is Done.
type CancelJobs struct {
	Account AccountID `cbor:"1,keyasint,omitzero"`
}

func (c *CancelJobs) apply(s *State, _ *NodeState) Result {
	jobs := slices.DeleteFunc(slices.Clone(s.openTickets(c.Account)), func(t *ticket) bool { return t.Job == nil })
	for _, t := range jobs {
		s.stopJob(t, ReasonCancelled)
	}
	if len(jobs) > 0 {
		s.advance(s.find(c.Account))
	}
	return Result{Outcome: Done}
}

// HasOpenJobs reports whether [CancelJobs] would find any.
func (s *State) HasOpenJobs(id AccountID) bool {
	return slices.ContainsFunc(s.openTickets(id), func(t *ticket) bool { return t.Job != nil })
}
