package jobs

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
)

func always(serve backend.Func) func(*node) backend.Func {
	return func(*node) backend.Func { return serve }
}

// succeedAfter is a backend during whose call the store changes.
func succeedAfter(change func(*memory)) func(*node) backend.Func {
	return func(n *node) backend.Func {
		n.change(func() { change(n.memory) })
		return succeed
	}
}

func refuse(http.ResponseWriter, *http.Request) error {
	return &net.OpError{Op: "dial", Err: errors.New("connection refused")}
}

func hang(_ http.ResponseWriter, r *http.Request) error {
	<-r.Context().Done()
	return nil
}

func TestTheUploadGoesWhenAJobEndsAndTheResultWhenItExpires(t *testing.T) {
	withNode(t, always(succeed), func(n *node) {
		id := n.submit(time.Minute)
		n.expect(2*time.Second, id, quota.JobSucceeded, "", 1)
		n.expectFiles(resultName(id, 1))

		n.change(func() { n.skipped = quota.JobRetention - 2*time.Minute })
		n.must(n.store.Ledger.Barrier())
		time.Sleep(time.Minute)
		n.expectFiles(resultName(id, 1))
		time.Sleep(time.Minute + sweepEvery + 2*time.Second)
		n.expectFiles()
	})
}

func TestAResultOutlastsTroubleInTheStoreWithoutASecondCall(t *testing.T) {
	for name, c := range map[string]struct {
		trouble func(*memory)
		lasts   time.Duration
	}{
		"no room":               {func(m *memory) { m.limit = 50 }, storeWithin / 2},
		"writes that break off": {func(m *memory) { m.failPuts = 3 }, 5 * time.Second},
		"a long outage":         {func(m *memory) { m.down = true }, 10 * storeWithin},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, succeedAfter(c.trouble), func(n *node) {
				id := n.submit(time.Minute)
				time.Sleep(c.lasts)
				n.change(func() { n.limit, n.down = 0, false })
				n.expect(5*time.Second, id, quota.JobSucceeded, "", 1)
				file, err := n.store.OpenResult(t.Context(), new(n.job(id)))
				n.must(err)
				if body, err := io.ReadAll(file.Body); err != nil || string(body) != success || n.calls.Load() != 1 {
					n.t.Errorf("the result is %q, %v, after %d calls", body, err, n.calls.Load())
				}
			})
		})
	}
}

func TestAResultThatCannotBeStoredFailsItsJobAfterOneCall(t *testing.T) {
	for name, c := range map[string]struct {
		trouble func(*memory)
		after   time.Duration
	}{
		"no room":                {func(m *memory) { m.limit = 50 }, storeWithin},
		"larger than all":        {func(m *memory) { m.limit = 5 }, 0},
		"every write breaks off": {func(m *memory) { m.failPuts = 1000 }, storeWithin},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, succeedAfter(c.trouble), func(n *node) {
				n.expect(c.after+3*time.Second, n.submit(time.Minute), quota.JobFailed, quota.ReasonUnavailable, 1)
				n.expectFiles()
				if calls := n.calls.Load(); calls != 1 {
					n.t.Errorf("%d calls", calls)
				}
			})
		})
	}
}

func TestAResultCountsOnceWhileItsUploadIsBeingDeleted(t *testing.T) {
	const size = 10_000
	large := func(w http.ResponseWriter, _ *http.Request) error {
		_, err := io.WriteString(w, success+strings.Repeat(" ", size))
		return err
	}
	withNode(t, always(large), func(n *node) {
		n.change(func() { n.limit, n.deleteTakes = 5*size, 10*time.Second }) // an account may keep half: two results, not three
		n.expect(2*time.Second, n.submit(time.Minute), quota.JobSucceeded, "", 1)
		n.expect(2*time.Second, n.submit(time.Minute), quota.JobSucceeded, "", 1)
		n.expect(2*time.Second, n.submit(time.Minute), quota.JobFailed, quota.ReasonUnavailable, 1)
	})
}

func TestACallThatBreaksWhileTheProcessFinishesItsRequestsIsNoFailure(t *testing.T) {
	stopsTogether := func(n *node) backend.Func {
		return func(w http.ResponseWriter, r *http.Request) error {
			n.exiting.Store(true)
			return breakOff(w, r)
		}
	}
	withNode(t, stopsTogether, func(n *node) {
		id := n.submit(time.Hour)
		time.Sleep(2 * time.Second)
		if job := n.job(id); job.Failures != 0 || job.Attempt != 1 || n.store.Ledger.Attempting(id, 1) {
			n.t.Errorf("the job was not handed over: %+v", job)
		}
	})
}

func TestATimeOutOrAPanicFailsAJobAtItsFirstAttemptAndLeavesNoFile(t *testing.T) {
	for name, c := range map[string]struct {
		serve          backend.Func
		timeout, after time.Duration
		reason         quota.Reason
		attempts       int
	}{
		"no answer":             {hang, time.Minute, 62 * time.Second, quota.ReasonTimeout, 1},
		"a handler that panics": {func(http.ResponseWriter, *http.Request) error { panic("a bug") }, time.Hour, 2 * time.Second, quota.ReasonUpstreamError, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, always(c.serve), func(n *node) {
				n.expect(c.after, n.submit(c.timeout), quota.JobFailed, c.reason, c.attempts)
				n.expectFiles()
			})
		})
	}
}

func TestAJobWhoseUploadIsLostFails(t *testing.T) {
	withNode(t, always(refuse), func(n *node) {
		id := n.submit(time.Hour)
		time.Sleep(time.Minute)
		attempts := n.job(id).Attempt
		n.must(n.Delete(t.Context(), uploadName(id)))
		n.expect(time.Minute, id, quota.JobFailed, quota.ReasonUnavailable, attempts+1)
	})
}

func TestAStoppingNodeHandsOverWhatDidNotEndByItself(t *testing.T) {
	slowly := func(then backend.Func) backend.Func {
		return func(w http.ResponseWriter, r *http.Request) error {
			time.Sleep(DrainWithin / 2)
			return then(w, r)
		}
	}
	for name, c := range map[string]struct {
		serve  backend.Func
		takes  time.Duration
		status quota.JobStatus
	}{
		"a job that ends in time":     {slowly(succeed), DrainWithin / 2, quota.JobSucceeded},
		"a job that does not":         {hang, DrainWithin, quota.JobProcessing},
		"a backend that stops too":    {slowly(breakOff), DrainWithin / 2, quota.JobProcessing},
		"a backend that says it does": {slowly(answering(http.StatusServiceUnavailable, "")), DrainWithin / 2, quota.JobProcessing},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, always(c.serve), func(n *node) {
				id := n.submit(time.Hour)
				time.Sleep(2 * time.Second)
				begun := time.Now()
				n.stop()
				if time.Since(begun) > c.takes {
					n.t.Errorf("stopping took %v", time.Since(begun))
				}
				n.expect(0, id, c.status, "", 1)
				if n.store.Ledger.Attempting(id, 1) {
					n.t.Error("the node still has the job")
				}
				if failures := n.job(id).Failures; failures != 0 {
					n.t.Errorf("the handover counts as %d failures", failures)
				}
				n.expectFiles(FileOf(new(n.job(id))))
			})
		})
	}
}
