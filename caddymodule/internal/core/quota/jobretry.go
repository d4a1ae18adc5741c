package quota

import "time"

const (
	// MaxAttempts is how many of a job's attempts may break off, or lose their node, before it fails.
	MaxAttempts = 5
	// MaxBusy is how long a job is tried again after its backend was first down or busy.
	MaxBusy = time.Hour
	// The rest before a job's next attempt starts at minRest, and doubles up to maxRest.
	minRest, maxRest = time.Second, 30 * time.Second
)

// RetryCause is why an attempt ended without the backend's verdict on the document. The values are stored.
type RetryCause uint8

// The causes.
const (
	// RetryBusy means that the backend is down, or says that it is busy. That uses no attempt.
	RetryBusy RetryCause = iota + 1
	// RetryBroken means that the call broke off, and uses one of MaxAttempts.
	RetryBroken
)

// IsLastAttempt reports whether the job fails if its present attempt breaks off.
func (j *Job) IsLastAttempt() bool { return j.Failures+1 >= MaxAttempts }

// retry lets a job rest before its next attempt, or fails it if its time or its attempts are used up.
// It keeps its account's place meanwhile, and leaves the backend's to others. The caller advances its account.
func (s *State) retry(t *ticket, c *Finish) {
	job := t.Job
	usedUp := job.IsLastAttempt()
	if c.Retry == RetryBusy {
		if job.BusyUntil == 0 {
			job.BusyUntil = s.leaseTime + MaxBusy
		}
		usedUp = s.leaseTime >= job.BusyUntil
	} else {
		job.Failures++
	}
	if usedUp {
		s.release(t, c.Reason)
		return
	}
	job.Rest = min(max(2*job.Rest, minRest), maxRest)
	rest := job.Rest
	if c.Retry == RetryBusy && c.RetryIn > 0 {
		rest = max(min(c.RetryIn, job.BusyUntil-s.leaseTime), minRest)
	}
	s.leaveBackend(t)
	t.Owner, t.Due, job.Resting = 0, s.leaseTime+rest, true
}

// interrupt ends an attempt whose node has died, or with handedOver has given the job up. It offers
// the job again unless that was its last attempt. The caller advances its account.
func (s *State) interrupt(t *ticket, handedOver bool) {
	usedUp := false
	switch {
	case s.beforeVersion3():
		usedUp = t.Job.Attempt >= MaxAttempts
	case !handedOver: // the job may be what kills its nodes
		usedUp = t.Job.IsLastAttempt()
		t.Job.Failures++
	}
	if usedUp {
		s.release(t, ReasonNodeLost)
		return
	}
	s.offer(t)
}
