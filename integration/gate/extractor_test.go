package gate

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// extractor is the backend's route /work. It does what rig.Backend does, but as most extractors
// do, it works on when its call is cancelled. It records who had its time.
type extractor struct {
	mu            sync.Mutex
	running, peak int
	cancelled     int
	runs          []run
}

// run is one call of an extractor.
type run struct {
	account      string
	begun, ended time.Time
}

func newExtractor(t *testing.T, b *rig.Backend) *extractor {
	e := new(extractor)
	b.HandleFunc("/work", func(w http.ResponseWriter, r *http.Request) {
		e.mu.Lock()
		e.running++
		own := len(e.runs)
		e.peak, e.runs = max(e.peak, e.running), append(e.runs, run{account: r.Header.Get(accountHeader), begun: time.Now()})
		e.mu.Unlock()
		b.Extract(w, r.WithContext(t.Context())) // whose short answer stays in a buffer until this function returns
		e.mu.Lock()
		defer e.mu.Unlock()
		e.running--
		e.runs[own].ended = time.Now()
		if r.Context().Err() != nil {
			e.cancelled++
		}
	})
	return e
}

// String sums up what the extractor has seen.
func (e *extractor) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return fmt.Sprintf("calls %d, at once %d, cancelled %d", len(e.runs), e.peak, e.cancelled)
}

func (e *extractor) history() []run {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.runs)
}

func (e *extractor) awaitCalls(t *testing.T, least int) {
	t.Helper()
	rig.Eventually(t, soon, fmt.Sprint("the extractor has had ", least, " calls"), func() bool { return len(e.history()) >= least })
}

// crowd makes the same request many times at once, in the background. The function that it returns waits, and counts the answers.
func (c caller) crowd(count int, path string) func() string {
	var answers tally
	var running sync.WaitGroup
	for range count {
		running.Go(func() { answers.add(c.post(path)) })
	}
	return func() string {
		running.Wait()
		return answers.String()
	}
}

// awaitLoad waits until so many have a place in the site's capacities, and so many wait for one.
func (s site) awaitLoad(t *testing.T, running, waiting float64) {
	t.Helper()
	s.awaitMetric(t, "scanmeter_capacity_running", running)
	s.awaitMetric(t, "scanmeter_capacity_waiting", waiting)
}

// occupy takes a place for an account of its own, until the function that it returns is called.
func (s site) occupy(t *testing.T, path string) (vacate func()) {
	t.Helper()
	c, before := s.customer(t, "open"), s.backend.Calls()
	answer := c.later(rig.Request{Path: path + "?hold=" + c.id})
	rig.Eventually(t, soon, "the place is taken", func() bool { return s.backend.Calls() > before })
	return func() {
		s.backend.Release(c.id)
		answer().is(200)
	}
}
