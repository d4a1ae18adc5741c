package quota

import (
	"bytes"
	"slices"
	"time"
)

const (
	// JobRetention is how long a job is kept after it has ended, and an idempotency key after its submission.
	JobRetention = 24 * time.Hour
	// maxUnclaimed is how long a job with a place waits for a node that serves its route.
	maxUnclaimed = time.Hour
	// claimWithin is how long such a job keeps others from its place at the backend.
	claimWithin = 5 * time.Second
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
	Route    Route  `cbor:"1,keyasint,omitzero"`
	Path     string `cbor:"2,keyasint,omitzero"` // of the route, as the client knows it
	Callback string `cbor:"3,keyasint,omitzero"` // a URL, or ""
	Size     int64  `cbor:"4,keyasint,omitzero"` // of the upload
	MaxKept  int    `cbor:"5,keyasint,omitzero"` // jobs of the account, ended ones included
	MaxBytes int64  `cbor:"6,keyasint,omitzero"` // of the account's uploads and results
}

// Job is a queued request, or what is kept of it once it has ended.
type Job struct {
	ID       RequestID `cbor:"1,keyasint,omitzero"`
	Account  AccountID `cbor:"2,keyasint,omitzero"`
	Route    Route     `cbor:"3,keyasint,omitzero"`
	Path     string    `cbor:"4,keyasint,omitzero"`
	Callback string    `cbor:"5,keyasint,omitzero"`
	Status   JobStatus `cbor:"6,keyasint,omitzero"`
	Attempt  int       `cbor:"7,keyasint,omitzero"` // the current or last one, from 1
	Created  Instant   `cbor:"8,keyasint,omitzero"`
	Ended    Instant   `cbor:"9,keyasint,omitzero"`
	Scans    Scans     `cbor:"10,keyasint,omitzero"`
	Reason   Reason    `cbor:"11,keyasint,omitzero"` // why it failed
	// HasResult means that the answer stored by Attempt may be read.
	HasResult bool `cbor:"12,keyasint,omitzero"`

	Key      IdempotencyKey `cbor:"13,keyasint,omitzero"`
	KeyUntil time.Duration  `cbor:"14,keyasint,omitzero"` // the elapsed time at which the key is free again
	Expires  time.Duration  `cbor:"15,keyasint,omitzero"` // the elapsed time at which an ended job is forgotten
	Size     int64          `cbor:"16,keyasint,omitzero"` // of the upload, and then of the result
	Repeated bool           `cbor:"17,keyasint,omitzero"` // a client has learnt its id through its key

	// Settling means that the attempt has succeeded and stored its answer, and that the
	// charge waits for other holds of the account to end. The status is JobProcessing meanwhile.
	Settling bool `cbor:"18,keyasint,omitzero"`
	// Moved means that the job has moved between a trial and a monthly plan since it was accepted.
	Moved bool `cbor:"19,keyasint,omitzero"`

	// Failures counts the attempts that broke off or lost their node.
	Failures int `cbor:"20,keyasint,omitzero"`
	// Resting means that the job waits to be tried again. The status is JobProcessing meanwhile.
	Resting bool `cbor:"21,keyasint,omitzero"`
	// Rest is the length of its last back-off.
	Rest time.Duration `cbor:"22,keyasint,omitzero"`
	// BusyUntil is the lease time up to which it waits for a backend that is down or busy, or 0 until it meets one.
	BusyUntil time.Duration `cbor:"23,keyasint,omitzero"`

	// Family is that of the key which submitted it: see [KeyLimits].
	Family KeyID `cbor:"24,keyasint,omitzero"`
	// Charge is set once it has been charged, under version 4 or later. It is shared, and never changed.
	Charge *Charge `cbor:"25,keyasint,omitzero"`
}

// isAcceptedJob reports whether the ticket is that of a job whose upload is stored, and which so outlives its node.
func (t *ticket) isAcceptedJob() bool { return t.Job != nil && t.Job.Status != JobStoring }

// isRunnable reports whether the ticket is that of a job which a node may claim.
func (t *ticket) isRunnable() bool {
	return t.isAcceptedJob() && t.progress() == Admitted && t.Owner == 0 && !t.Job.Resting
}

// hasRoomFor reports whether the account may keep one more job, and its upload.
func (a *account) hasRoomFor(job *Submission) bool {
	return len(a.jobs) < job.MaxKept && a.keptBytes+job.Size <= job.MaxBytes
}

// jobOfKey finds the job that an idempotency key still belongs to, or nil.
func (s *State) jobOfKey(a *account, key IdempotencyKey) *Job {
	if key == (IdempotencyKey{}) {
		return nil
	}
	job := s.jobKeys[jobKey{a.ID, key}]
	if job == nil || s.elapsed >= job.KeyUntil {
		return nil
	}
	return job
}

// addJob makes a new ticket a job's.
func (s *State) addJob(t *ticket, c *Admit) {
	t.Job = &Job{
		ID: t.ID, Account: t.account.ID, Route: c.Job.Route, Path: c.Job.Path, Callback: c.Job.Callback, Created: s.now,
		Key: c.Key, KeyUntil: s.elapsed + JobRetention, Size: c.Job.Size,
	}
	if !s.beforeVersion4() {
		t.Job.Family = t.family()
	}
	s.indexJob(t.Job)
}

// indexJob makes a job known by its id and its key, and counts it towards what its account keeps.
func (s *State) indexJob(job *Job) {
	s.jobs[job.ID] = job
	key := jobKey{job.Account, job.Key}
	other := s.jobKeys[key]
	if job.Key != (IdempotencyKey{}) && (other == nil || other.KeyUntil < job.KeyUntil) {
		s.jobKeys[key] = job
	}
	a := s.find(job.Account)
	a.activate()
	a.jobs = slices.Insert(a.jobs, a.jobIndex(job.ID), job)
	a.keptBytes += job.Size
}

// jobIndex is the number of the account's jobs that have a lower id, and so are older.
func (a *account) jobIndex(id RequestID) int {
	at, _ := slices.BinarySearchFunc(a.jobs, id, func(job *Job, id RequestID) int { return bytes.Compare(job.ID[:], id[:]) })
	return at
}

// dropJob undoes indexJob.
func (s *State) dropJob(job *Job) {
	delete(s.jobs, job.ID)
	key := jobKey{job.Account, job.Key}
	if s.jobKeys[key] == job {
		delete(s.jobKeys, key)
	}
	s.resize(job, 0)
	a := s.find(job.Account)
	a.jobs = without(a.jobs, job)
}

// resize records the size of the file that a job keeps.
func (s *State) resize(job *Job, size int64) {
	s.find(job.Account).keptBytes += size - job.Size
	job.Size = size
}

// offer lets any node claim a job that has its place.
func (s *State) offer(t *ticket) {
	t.Owner, t.Since, t.Job.Status = 0, s.leaseTime, JobProcessing
	if t.Backend == BackendTaken {
		t.Due = s.leaseTime + claimWithin
	}
	s.runnable = append(s.runnable, t)
	s.effects.Work = true
}

// endJob records how a job ended, and queues its callback.
func (s *State) endJob(job *Job, status JobStatus, reason Reason) {
	job.Status, job.Reason, job.Ended, job.Expires = status, reason, s.now, s.elapsed+JobRetention
	job.Settling, job.Resting = false, false
	s.resize(job, 0)
	s.ended = append(s.ended, job)
	s.effects.Work = true
	if job.Callback != "" {
		s.post(Delivery{Kind: JobCallback, Account: job.Account, Job: job.ID})
	}
}

// expireJobs forgets the ended jobs whose time is up, and fails those that no node has claimed in time.
func (s *State) expireJobs() {
	for len(s.ended) > 0 && s.ended[0].Expires <= s.elapsed {
		s.dropJob(s.ended[0])
		s.ended[0], s.ended = nil, s.ended[1:]
	}
	for len(s.runnable) > 0 && s.leaseTime-s.runnable[0].Since > maxUnclaimed {
		t := s.runnable[0]
		s.release(t, ReasonNoRoute)
		s.advance(t.account)
	}
}
