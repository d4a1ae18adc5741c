package quota

import "time"

const (
	// JobRetention is how long an ended job, and from its submission an idempotency key, lasts.
	JobRetention = 24 * time.Hour
	// MaxAttempts is how often a job is started before the loss of its node fails it.
	MaxAttempts = 5
	// maxUnclaimed is how long a job with a place waits for a node that serves its route.
	maxUnclaimed = time.Hour
)

// IdempotencyKey is a digest of the client's key. The zero value is no key.
type IdempotencyKey [16]byte

type jobKey struct {
	account AccountID
	key     IdempotencyKey
}

// JobStatus is a job's stage. The values are stored.
type JobStatus uint8

// The stages of a job.
const (
	// JobStoring has its hold, but its upload is not yet durable and no client knows of it.
	JobStoring JobStatus = iota
	JobQueued
	JobProcessing
	JobSucceeded
	JobFailed
	JobCancelled
)

// Ended reports whether the status is final.
func (s JobStatus) Ended() bool { return s >= JobSucceeded }

// Submission is what an [Admit] needs to make a job.
type Submission struct {
	Route    Route
	Path     string // of the route, as the client knows it
	Callback string // a URL, or ""
	Size     int64  // of the upload
	MaxKept  int    // jobs of the account, ended ones included
	MaxBytes int64  // of the account's uploads and results
}

// Job is a queued request, or what is kept of it once it has ended.
type Job struct {
	ID       RequestID
	Account  AccountID
	Route    Route
	Path     string
	Callback string
	Status   JobStatus
	Attempt  int // the current or last one, from 1
	Created  Instant
	Ended    Instant
	Scans    Scans
	Reason   Reason // why it failed
	// HasResult means that the answer stored by Attempt may be read.
	HasResult bool

	key      IdempotencyKey
	keyUntil time.Duration
	expires  time.Duration
	size     int64 // of the upload, and then of the result
	repeated bool  // a client has learnt its id through its key
}

func (t *ticket) isAcceptedJob() bool { return t.job != nil && t.job.Status != JobStoring }

func (a *account) hasRoomFor(job *Submission) bool {
	return a.keptJobs < job.MaxKept && a.keptBytes+job.Size <= job.MaxBytes
}

func (s *State) repeated(a *account, key IdempotencyKey) *Job {
	if key == (IdempotencyKey{}) {
		return nil
	}
	job := s.jobKeys[jobKey{a.id, key}]
	if job == nil || s.elapsed >= job.keyUntil {
		return nil
	}
	job.repeated = true
	return job
}

func (s *State) addJob(t *ticket, c *Admit) {
	t.job = &Job{
		ID: t.id, Account: t.account.id, Route: c.Job.Route, Path: c.Job.Path, Callback: c.Job.Callback, Created: s.now,
		key: c.Key, keyUntil: s.elapsed + JobRetention, size: c.Job.Size,
	}
	s.indexJob(t.job)
}

func (b *books) indexJob(job *Job) {
	b.jobs[job.ID] = job
	key := jobKey{job.Account, job.key}
	if other := b.jobKeys[key]; job.key != (IdempotencyKey{}) && (other == nil || other.keyUntil < job.keyUntil) {
		b.jobKeys[key] = job
	}
	a := b.accounts[job.Account]
	a.activate()
	a.keptJobs++
	a.keptBytes += job.size
}

func (s *State) dropJob(job *Job) {
	delete(s.jobs, job.ID)
	if key := (jobKey{job.Account, job.key}); s.jobKeys[key] == job {
		delete(s.jobKeys, key)
	}
	s.resize(job, 0)
	s.accounts[job.Account].keptJobs--
}

func (s *State) resize(job *Job, size int64) {
	s.accounts[job.Account].keptBytes += size - job.size
	job.size = size
}

// offer lets any node claim a job that has its place.
func (s *State) offer(t *ticket) {
	t.owner, t.since, t.job.Status = 0, s.leaseTime, JobProcessing
	s.runnable = append(s.runnable, t)
	s.effects.Work = true
}

// interrupt ends a job's attempt without a result. The caller advances its account.
func (s *State) interrupt(t *ticket) {
	if t.job.Attempt >= MaxAttempts {
		s.release(t, ReasonNodeLost)
		return
	}
	s.offer(t)
}

func (s *State) endJob(job *Job, status JobStatus, reason Reason) {
	job.Status, job.Reason, job.Ended, job.expires = status, reason, s.now, s.elapsed+JobRetention
	s.resize(job, 0)
	s.ended = append(s.ended, job)
	s.effects.Work = true
	if job.Callback != "" {
		s.post(Delivery{Kind: JobCallback, Account: job.Account, Job: job.ID})
	}
}

func (s *State) expireJobs() {
	for len(s.ended) > 0 && s.ended[0].expires <= s.elapsed {
		s.dropJob(s.ended[0])
		s.ended[0], s.ended = nil, s.ended[1:]
	}
	for len(s.runnable) > 0 && s.leaseTime-s.runnable[0].since > maxUnclaimed {
		t := s.runnable[0]
		s.release(t, ReasonNoRoute)
		s.advance(t.account)
	}
}
