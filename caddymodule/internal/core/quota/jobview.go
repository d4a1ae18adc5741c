package quota

import (
	"iter"
	"maps"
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
		view.Position = slices.Index(t.account.queue, t)
		view.Estimate = s.timeToPlace(t, view.Position) + s.runTime(job.Route)
	}
	return view, true
}

// timeLeft estimates how much longer a job that has its place will run.
func (s *State) timeLeft(t *ticket) time.Duration {
	left := s.runTime(t.Job.Route)
	if t.isAcceptedJob() && t.Owner != 0 {
		left -= s.elapsed - t.Since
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

// KeptBytes is the size of an account's uploads and results.
func (s *State) KeptBytes(id AccountID) int64 {
	if a := s.accounts[id]; a != nil && a.activity != nil {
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

// Jobs returns all jobs, in no order.
func (s *State) Jobs() []Job {
	jobs := make([]Job, 0, len(s.jobs))
	for job := range maps.Values(s.jobs) {
		jobs = append(jobs, *job)
	}
	return jobs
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
