package jobs_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func withCapacity(places string) func(*rig.Config) {
	return func(c *rig.Config) { c.Handler = "jobs /edits\njobs /counted/edits\ncapacity " + places }
}

func TestJobsAndLiveRequestsShareACapacityOverTwoNodes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, withCapacity("2"))
	var running, excess atomic.Int64
	var lastPath atomic.Pointer[string]
	c.backend.HandleFunc("/counted/", func(w http.ResponseWriter, r *http.Request) {
		lastPath.Store(&r.URL.Path)
		if running.Add(1) > 2 {
			excess.Add(1)
		}
		defer running.Add(-1)
		c.backend.Extract(w, r)
	})
	batcher, caller := c.customer(t, "open"), c.customer(t, "open")
	var jobs []job
	for range 12 {
		jobs = append(jobs, batcher.submit("/counted/edits?hold=all&sleep=200ms"))
	}
	rig.Eventually(t, patience, "jobs have both places", func() bool { return running.Load() == 2 })
	var live sync.WaitGroup
	for range 4 {
		live.Go(func() { expect(t, caller.post("/counted/extract?sleep=200ms"), http.StatusOK, "") })
	}
	caller.awaitInFlight(4)
	rig.Equal(t, "a job that waits for a place", batcher.get(jobs[2].location).JSON("status").String(), "queued")
	c.backend.Release("all")
	live.Wait()
	for _, j := range jobs {
		batcher.await(j, "succeeded")
	}
	rig.Equal(t, "the last call, since requests do not wait for all jobs", *lastPath.Load(), "/counted/edits")
	rig.Equal(t, "calls beyond the capacity", excess.Load(), 0)
	rig.Equal(t, "used", [2]int64{batcher.quota("used"), caller.quota("used")}, [2]int64{12, 4})
}

func TestAJobHasItsPlaceAtTheBackendForAsLongAsItsCallLasts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, withCapacity("1"))
	u, other := c.customer(t, "open"), c.customer(t, "open")

	u.submit("/edits?first=503-600")
	u.awaitCalls(1)
	expect(t, other.post("/extract"), http.StatusOK, "")

	cancelled := u.submit(u.held("/edits", 0))
	u.awaitCalls(2)
	expect(t, u.cancel(cancelled), http.StatusOK, "", "cancelled")
	next := other.submit("/edits")
	time.Sleep(runnerTick)
	rig.Equal(t, "the cancelled job's calls at the backend", u.running(), 1)
	rig.Equal(t, "the next job's calls", other.callsOf(next), 0)
	u.release(0)
	other.await(next, "succeeded")
	c.expectCancelled(u, cancelled)
	rig.Equal(t, "used", u.quota("used"), 0)
}

func TestACapacityAppliesToJobsThatWereQueuedBeforeItWasSet(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, nil)
	node, u := c.nodes[0], c.customer(t, "steady")
	for range 5 {
		u.submit(u.held("/edits", 0))
	}
	var queued []job
	for range 3 {
		queued = append(queued, u.submit(u.held("/edits", 1)))
	}
	u.awaitCalls(5)
	config := node.Config
	withCapacity("1")(&config)
	rig.Must(t, node.Reload(config))
	u.release(0)
	u.awaitCalls(6)
	time.Sleep(runnerTick)
	rig.Equal(t, "calls", len(u.calls()), 6)
	u.release(1)
	for _, j := range queued {
		u.await(j, "succeeded")
	}
}

func TestJobsThatCostTooMuchPauseTheKeyThatSubmittedThem(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "small")
	for range 3 {
		expect(t, u.await(u.submit("/edits?pages=50"), "failed"), http.StatusOK, "insufficient_scans")
	}
	refused := u.post("/edits?pages=50")
	expect(t, refused, http.StatusPaymentRequired, "insufficient_scans")
	rig.Equal(t, "there is a Retry-After", refused.Header.Get("Retry-After") != "", true)
	rig.Equal(t, "calls", len(u.calls()), 3)
	u = u.withNewKey()
	u.await(u.submit("/edits"), "succeeded")
}
