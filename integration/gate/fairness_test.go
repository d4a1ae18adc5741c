package gate

import (
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// sharedFairly checks the runs of a backend with one place. From when both accounts have had a run until one
// has had its last, their times differ by at most a few runs, once the first's is divided by its weight.
// Times are as they turned out. Between two runs the place is with one account and then with the
// next, and the backend cannot see for how long. So that time is allowed as a difference too.
func sharedFairly(t *testing.T, runs []run, first caller, weight time.Duration, second caller) {
	t.Helper()
	both := func(runs []run) bool {
		return slices.ContainsFunc(runs, func(r run) bool { return r.account == first.id }) &&
			slices.ContainsFunc(runs, func(r run) bool { return r.account == second.id })
	}
	var lead, widest, longest, between time.Duration
	compared := 0
	for i := 0; both(runs[i:]); i++ {
		took := runs[i].ended.Sub(runs[i].begun)
		longest = max(longest, took)
		between += runs[i+1].begun.Sub(runs[i].ended)
		if !both(runs[:i+1]) {
			continue
		}
		if runs[i].account == first.id {
			lead += took / weight
		} else {
			lead -= took
		}
		widest = max(widest, lead.Abs())
		compared++
	}
	if compared < 2 || widest > 3*longest+between {
		t.Errorf("over %d runs of at most %v, with %v between them, one account was ahead by %v", compared, longest, between, widest)
	}
}

func TestWaitingAccountsShareTheBackendsTime(t *testing.T) {
	t.Parallel()
	sites := startThree(t, rig.Config{
		App:  "plan heavy {\nweight 3\n}",
		Site: "route {\nscanmeter {\ncapacity 1\njobs /jobs/work\n}\nuri strip_prefix /jobs\nreverse_proxy BACKEND\n}",
	})
	s, e := sites[0], newExtractor(t, sites[0].backend)

	// compete lines up the requests of two accounts on two nodes, and returns their runs.
	compete := func(t *testing.T, a caller, aCount int, aPath string, b caller, bCount int, bPath string) []run {
		vacate, before := s.occupy(t, "/x"), len(e.history())
		aAnswers := a.at(sites[1]).crowd(aCount, aPath)
		s.awaitLoad(t, 1, float64(aCount))
		bAnswers := b.at(sites[2]).crowd(bCount, bPath)
		s.awaitLoad(t, 1, float64(aCount+bCount))
		vacate()
		aAnswers()
		bAnswers()
		a.owes(int64(aCount))
		b.owes(int64(bCount))
		return e.history()[before:]
	}

	t.Run("by time, not by count", func(t *testing.T) {
		slow, quick := s.customer(t, "open"), s.customer(t, "open")
		sharedFairly(t, compete(t, slow, 10, "/work?sleep=150ms", quick, 30, "/work?sleep=20ms"), slow, 1, quick)
	})

	t.Run("in proportion to their weights", func(t *testing.T) {
		heavy, light := s.customer(t, "heavy"), s.customer(t, "open")
		sharedFairly(t, compete(t, heavy, 30, "/work?sleep=40ms", light, 15, "/work?sleep=40ms"), heavy, 3, light)
	})

	t.Run("a flood delays another account by one run", func(t *testing.T) {
		flood, other := s.customer(t, "heavy"), s.customer(t, "open")
		runs := compete(t, flood, 30, "/work?sleep=5ms", other, 1, "/work")
		if ahead := slices.IndexFunc(runs, func(r run) bool { return r.account == other.id }); ahead > 1 {
			t.Errorf("%d of the flood's requests came first", ahead)
		}
	})

	t.Run("between one account's jobs and another's requests", func(t *testing.T) {
		queuing, calling := s.customer(t, "open"), s.customer(t, "open").at(sites[1])
		vacate, before := s.occupy(t, "/x"), len(e.history())
		for range 12 {
			queuing.post("/jobs/work?sleep=100ms").is(202)
		}
		answers := calling.crowd(30, "/work?sleep=20ms")
		s.awaitLoad(t, 1, 10+30) // an account runs 10 jobs at once
		vacate()
		answers()
		queuing.owes(12)
		sharedFairly(t, e.history()[before:], queuing, 1, calling)
	})

	t.Run("idle time earns no credit", func(t *testing.T) {
		busy, idle := s.customer(t, "open"), s.customer(t, "open").at(sites[1])
		idle.post("/work").is(200)
		before := len(e.history())
		busyAnswers := busy.crowd(30, "/work?sleep=60ms")
		e.awaitCalls(t, before+10)
		rig.Equal(t, "answers", idle.crowd(15, "/work?sleep=60ms")(), "map[200:15]")
		rig.Equal(t, "answers", busyAnswers(), "map[200:30]")
		sharedFairly(t, e.history()[before:], busy, 1, idle)
	})
}
