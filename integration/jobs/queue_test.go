package jobs_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func (u customer) awaitInFlight(count int64) {
	u.t.Helper()
	rig.Eventually(u.t, patience, fmt.Sprintf("%d requests are in flight", count), func() bool { return u.quota("in_flight") == count })
}

func TestTenJobsRunThirtyWaitInOrderAndTheNextIsRefused(t *testing.T) {
	t.Parallel()
	u, other := shared().customer(t, "open"), shared().customer(t, "open")
	jobs := make([]job, 40)
	for i := range jobs {
		jobs[i] = u.submit(u.held("/edits", i))
		status, position := "processing", "null"
		if i >= 10 {
			status, position = "queued", fmt.Sprint(i-10)
		}
		rig.Equal(t, "status", jobs[i].JSON("status").String(), status)
		rig.Equal(t, "position", jobs[i].JSON("queue_position").Raw, position)
	}
	refused := u.post("/edits")
	expect(t, refused, http.StatusServiceUnavailable, "queue_full", "10 running", "30 waiting")
	rig.Equal(t, "Retry-After", refused.Header.Get("Retry-After"), "5")

	u.awaitCalls(10)
	other.await(other.submit("/edits"), "succeeded")
	rig.Equal(t, "calls while ten are held", len(u.calls()), 10)

	for i := range jobs {
		u.release(i)
		if next := i + 10; next < len(jobs) {
			rig.Equal(t, "the next job to start", u.awaitCalls(next + 1)[next].id, jobs[next].id)
		}
		if i < 29 {
			rig.Equal(t, "the last job's position", u.get(jobs[39].location).JSON("queue_position").Int(), int64(28-i))
		}
	}
	u.awaitInFlight(0)
	rig.Equal(t, "most at once", u.peak(), 10)
	rig.Equal(t, "calls", len(u.calls()), 40)
	rig.Equal(t, "used", u.quota("used"), 40)
}

func TestParallelSubmissionsGetEachPositionOnce(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "open")
	answers := make([]*rig.Response, 41)
	rig.Parallel(len(answers), len(answers), func(i int) { answers[i] = u.post(u.held("/edits", 0)) })
	seen := map[string]int{}
	for _, answer := range answers {
		seen[answer.Code()+answer.JSON("queue_position").Raw]++
	}
	rig.Equal(t, "refused", seen["queue_full"], 1)
	rig.Equal(t, "running", seen["null"], 10)
	for position := range 30 {
		rig.Equal(t, fmt.Sprintf("jobs at position %d", position), seen[fmt.Sprint(position)], 1)
	}
	u.awaitCalls(10)
	u.release(0)
	u.awaitInFlight(0)
	rig.Equal(t, "most at once", u.peak(), 10)
	rig.Equal(t, "used", u.quota("used"), 40)
}

// It runs alone, since tests that start beside it would slow only its first ten jobs.
func TestTheEstimateIsWithinAQuarterOnceTenJobsHaveRun(t *testing.T) {
	u := shared().customer(t, "steady")
	var last job
	for range 10 {
		last = u.submit("/steady?sleep=6s")
	}
	u.await(last, "succeeded")
	u.awaitInFlight(0)
	for range 20 {
		last = u.submit("/steady?sleep=6s")
	}
	promised, asked := u.get(last.location).JSON("estimated_seconds").Float(), time.Now()
	took := u.await(last, "succeeded").JSON("ended_at").Time().Sub(asked).Seconds()
	if math.Abs(promised-took) > took/4 {
		t.Errorf("the estimate was %v s, and the job took %.1f s", promised, took)
	}
}

func TestOrdinaryRequestsWaitInOrderAndOneThatLeavesGivesUpItsPlace(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "single")
	var waiting sync.WaitGroup
	document := bytes.Repeat([]byte("page "), 200_000)
	start := func(path string, place int64) {
		waiting.Go(func() { expect(t, u.do(rig.Request{Path: path, Body: document}), http.StatusOK, "") })
		u.awaitInFlight(place)
	}
	start(u.held("/first", 0), 1)
	start("/second", 2)
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	waiting.Go(func() {
		if _, err := u.send(rig.Request{Path: "/leaver", Body: document, Context: ctx}); err == nil {
			t.Error("the request that left got an answer")
		}
	})
	u.awaitInFlight(3)
	start("/third", 4)
	expect(t, u.post("/extract"), http.StatusServiceUnavailable, "queue_full")

	leave()
	u.awaitInFlight(3)
	start("/fourth", 4)
	u.release(0)
	waiting.Wait()
	var order []string
	for _, call := range u.calls() {
		path, _, _ := strings.Cut(call.uri, "?")
		order = append(order, path)
		rig.Equal(t, "the body of "+path+" is whole", bytes.Equal(call.body, document), true)
	}
	rig.Equal(t, "order", strings.Join(order, " "), "/first /second /third /fourth")
	rig.Equal(t, "most at once", u.peak(), 1)
	rig.Equal(t, "used", u.quota("used"), 4)
}

func TestWithConcurrencyAloneNothingWaits(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "alone")
	running := u.submit(u.held("/edits", 0))
	for _, path := range []string{"/extract", "/edits"} {
		refused := u.post(path)
		expect(t, refused, http.StatusServiceUnavailable, "queue_full")
		rig.Equal(t, "Retry-After", refused.Header.Get("Retry-After"), "5")
	}
	u.release(0)
	u.await(running, "succeeded")
	expect(t, u.post("/extract"), http.StatusOK, "")
}
