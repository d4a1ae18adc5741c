package quota

import (
	"iter"
	"slices"
	"time"
)

// assumedRunTime stands in until a job of the route has been measured.
const assumedRunTime = 30 * time.Second

// measure keeps a moving average of a route's run time.
func (s *State) measure(route Route, took time.Duration) {
	if average, ok := s.runTimes[route]; ok {
		took = average + (took-average)/4
	}
	s.runTimes[route] = took
}

func (s *State) runTime(route Route) time.Duration {
	if average, ok := s.runTimes[route]; ok {
		return average
	}
	return assumedRunTime
}

// JobView is a copy of a job, with its place in the queue and the time that it still needs.
type JobView struct {
	Job
	Position int           // while queued: those waiting ahead
	Estimate time.Duration // until it has finished
}

// Job finds a job, at any stage.
func (s *State) Job(id RequestID) (JobView, bool) {
	job := s.jobs[id]
	if job == nil {
		return JobView{}, false
	}
	view := JobView{Job: *job}
	t := s.tickets[id]
	switch job.Status {
	case JobProcessing:
		view.Estimate = s.timeLeft(t)
	case JobQueued:
		var wait time.Duration
		view.Position, wait = s.placeInQueue(t)
		view.Estimate = wait + s.runTime(job.Route)
	}
	return view, true
}

// placeInQueue returns how many of the account's tickets wait ahead of a queued job, and estimates its wait.
func (s *State) placeInQueue(t *ticket) (ahead int, wait time.Duration) {
	if t.Stage == Queued {
		ahead = slices.Index(t.account.queue, t)
		wait = s.timeToPlace(t, ahead)
	}
	if t.Capacity == nil {
		return ahead, wait
	}
	c := s.findCapacity(t.Capacity.Name)
	if c == nil || c.inLine[t.AccountID] == nil {
		return ahead, wait
	}
	earlier, _ := slices.BinarySearchFunc(c.inLine[t.AccountID].waiting, t, bySerial)
	ahead += earlier
	// Each waiting account is taken to get an equal part of the backend's places.
	return ahead, max(wait, s.runTime(t.Job.Route)*time.Duration((ahead+1)*len(c.inLine))/time.Duration(c.Places))
}

// timeLeft estimates how much longer a job that has its place will run.
func (s *State) timeLeft(t *ticket) time.Duration {
	left := s.runTime(t.Job.Route)
	if t.isAcceptedJob() && t.Owner != 0 {
		left -= s.elapsed - t.Since
	}
	if t.Job.Resting {
		left += t.Due - s.leaseTime
	}
	return max(0, left)
}

// timeToPlace estimates when the job at a position of the queue will get a place. Each
// place comes free when its present job ends, and again after every further run time.
func (s *State) timeToPlace(t *ticket, position int) time.Duration {
	a, runTime := t.account, s.runTime(t.Job.Route)
	free := make([]time.Duration, 0, a.running)
	for _, running := range a.runningJobs {
		free = append(free, s.timeLeft(running))
	}
	for len(free) < max(1, a.running) {
		free = append(free, runTime/2) // an ordinary request, whose progress is unknown
	}
	slices.Sort(free)
	return free[position%len(free)] + time.Duration(position/len(free))*runTime
}

// JobsOf returns, newest first, up to limit of an account's jobs of a route that are older
// than before. With the zero id it starts at the newest. Jobs that are still being submitted are left out.
func (s *State) JobsOf(id AccountID, route Route, before RequestID, limit int) (views []JobView) {
	a := s.find(id)
	if a == nil || a.activity == nil {
		return nil
	}
	older := a.jobs
	if before != (RequestID{}) {
		older = older[:a.jobIndex(before)]
	}
	for _, job := range slices.Backward(older) {
		if len(views) >= limit {
			break
		}
		if job.Status != JobStoring && job.Route == route {
			view, _ := s.Job(job.ID)
			views = append(views, view)
		}
	}
	return views
}

// FamilyOfJobKey returns the [Job.Family] of the account's job that has an idempotency key, or "" if none has.
func (s *State) FamilyOfJobKey(id AccountID, key IdempotencyKey) KeyID {
	if job := s.jobKeys[jobKey{id, key}]; job != nil && s.elapsed < job.KeyUntil {
		return job.Family
	}
	return ""
}

// KeptBytes is the size of an account's uploads and results.
func (s *State) KeptBytes(id AccountID) int64 {
	if a := s.find(id); a != nil && a.activity != nil {
		return a.keptBytes
	}
	return 0
}

// Runnable yields the jobs that a node may claim, in order.
func (s *State) Runnable() iter.Seq[Job] {
	return func(yield func(Job) bool) {
		for _, t := range s.runnable {
			if !yield(*t.Job) {
				return
			}
		}
	}
}

// Jobs yields all jobs, in no order. The state may move on between two of them.
func (s *State) Jobs() iter.Seq[Job] {
	return func(yield func(Job) bool) {
		for _, job := range s.jobs {
			if !yield(*job) {
				return
			}
		}
	}
}

// JobExpired reports whether the next entry would forget an ended job. ahead is the
// time that has passed since the last entry.
func (s *State) JobExpired(ahead time.Duration) bool {
	return len(s.ended) > 0 && s.ended[0].Expires <= s.elapsed+ahead
}

// Attempting reports whether a node still runs the given attempt of a job.
func (s *State) Attempting(job RequestID, attempt int) bool {
	t := s.tickets[job]
	return t != nil && t.isAcceptedJob() && t.Owner != 0 && t.Job.Attempt == attempt
}

// KeepsPlace reports whether a request or job has ended, and keeps its places until the backend has answered.
func (s *State) KeepsPlace(id RequestID) bool {
	t := s.tickets[id]
	return t != nil && t.Stage == Draining
}
