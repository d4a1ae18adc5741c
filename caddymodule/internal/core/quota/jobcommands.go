package quota

import (
	"maps"
	"slices"
)

// Accept hands a job whose upload is stored from its author to the ledger.
// From here on it outlives any node. Its result is Done or Gone.
type Accept struct {
	Job RequestID
}

func (c *Accept) apply(s *State, author *incarnation) Result {
	t := s.tickets[c.Job]
	if t == nil || t.job == nil || t.isAcceptedJob() || t.owner != author.id || t.stage == Waiting {
		return Result{Outcome: Gone}
	}
	t.owner, t.job.Status = 0, JobQueued
	if t.stage == Admitted {
		s.offer(t)
	}
	return Result{Outcome: Done, Usage: t.usage(), Charge: t.charge(0)}
}

// Withdraw undoes an [Accept] whose client was told that it had failed: the job
// is forgotten, and refunded if it has run. A job that a repeat has since
// reported to the client stays.
type Withdraw struct {
	Job    RequestID
	Charge Charge // all but its Scans
}

func (c *Withdraw) apply(s *State, author *incarnation) Result {
	job := s.jobs[c.Job]
	if job == nil || job.repeated {
		return Result{Outcome: Gone}
	}
	if t := s.tickets[c.Job]; t != nil {
		job.Status = JobStoring
		s.release(t, ReasonWithheld)
		s.advance(t.account)
		return Result{Outcome: Done}
	}
	s.ended = slices.DeleteFunc(s.ended, func(other *Job) bool { return other == job })
	s.dropJob(job)
	maps.DeleteFunc(s.deliveries, func(_ DeliveryID, d *Delivery) bool { return d.Kind == JobCallback && d.Job == job.ID })
	if job.Status == JobSucceeded {
		refund := Refund{Request: job.ID, Charge: c.Charge, Reason: ReasonWithheld}
		refund.Charge.Scans = job.Scans
		refund.apply(s, author)
	}
	return Result{Outcome: Done}
}

// Claim starts the next attempt of a runnable job. Its result is Done with the attempt's number, or Gone.
type Claim struct {
	Job RequestID
}

func (c *Claim) apply(s *State, author *incarnation) Result {
	t := s.tickets[c.Job]
	if t == nil || t.job == nil || t.job.Status != JobProcessing || t.owner != 0 {
		return Result{Outcome: Gone}
	}
	s.runnable = without(s.runnable, t)
	t.owner, t.since = author.id, s.elapsed
	t.job.Attempt++
	return Result{Outcome: Done, Attempt: t.job.Attempt}
}

// Finish ends a job's current attempt. Its result is Charged, Insufficient,
// Done for a failure, or Gone if the attempt is no longer the current one.
type Finish struct {
	Job     RequestID
	Attempt int
	// Reason is "" for a success. ReasonNodeLost hands the job to another node.
	Reason     Reason
	Cost       Scans
	HasResult  bool
	ResultSize int64
}

func (c *Finish) apply(s *State, author *incarnation) Result {
	t := s.tickets[c.Job]
	if t == nil || !t.isAcceptedJob() || t.owner != author.id || t.job.Attempt != c.Attempt {
		return Result{Outcome: Gone}
	}
	job, result := t.job, Result{Outcome: Done}
	switch c.Reason {
	case "":
		if result = s.settle(t, c.Cost); result.Outcome == Charged {
			job.Scans = c.Cost
			s.endJob(job, JobSucceeded, "")
		}
	case ReasonNodeLost:
		s.interrupt(t)
	default:
		s.release(t, c.Reason)
	}
	if c.HasResult && job.Status.Ended() && result.Outcome != Insufficient {
		job.HasResult = true
		s.resize(job, c.ResultSize)
		s.measure(job.Route, s.elapsed-t.since)
	}
	s.advance(t.account)
	return result
}

// Cancel ends a queued job, free. Its result is Done, Conflict if the job has
// left the queue, or Gone if the account has no such job.
type Cancel struct {
	Account AccountID
	Job     RequestID
}

func (c *Cancel) apply(s *State, _ *incarnation) Result {
	switch job := s.jobs[c.Job]; {
	case job == nil || job.Account != c.Account || job.Status == JobStoring:
		return Result{Outcome: Gone}
	case job.Status == JobCancelled:
		return Result{Outcome: Done}
	case job.Status != JobQueued:
		return Result{Outcome: Conflict}
	}
	t := s.tickets[c.Job]
	s.release(t, ReasonCancelled)
	s.advance(t.account)
	return Result{Outcome: Done}
}
