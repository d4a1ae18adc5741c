package quota

import (
	"slices"
	"time"
)

// checkDeadlinesEvery is how often, at most, all tickets are looked through for a Due that has come.
const checkDeadlinesEvery = 250 * time.Millisecond

// checkDeadlines acts on the tickets whose Due has come. before is the lease time of the entry before this one.
func (s *State) checkDeadlines(before time.Duration) {
	if before/checkDeadlinesEvery == s.leaseTime/checkDeadlinesEvery {
		return
	}
	var due []*ticket
	for _, t := range s.tickets {
		if t.Due != 0 && t.Due <= s.leaseTime {
			due = append(due, t)
		}
	}
	slices.SortFunc(due, bySerial)
	for _, t := range due {
		t.Due = 0
		switch {
		case t.Job == nil:
			s.release(t, ReasonTaskExpired)
		case t.Job.Resting:
			t.Job.Resting = false
			s.start(t)
		default: // no node has claimed the job, so it asks for the backend's place again when one does
			s.leaveBackend(t)
		}
	}
	for _, t := range due {
		s.advance(t.account)
	}
}
