package jobs

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
)

// answering is a backend that answers with a status and a Retry-After.
func answering(status int, retryAfter string) backend.Func {
	return func(w http.ResponseWriter, _ *http.Request) error {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
		return nil
	}
}

// failing is a proxy that fails with a status, and writes nothing.
func failing(status int) backend.Func {
	return func(http.ResponseWriter, *http.Request) error {
		return &backend.StatusError{Status: status, Err: errors.New(http.StatusText(status))}
	}
}

func breakOff(http.ResponseWriter, *http.Request) error { panic(http.ErrAbortHandler) }

func (n *node) expectMessage(id quota.RequestID, want string) {
	n.t.Helper()
	view, _ := n.store.Ledger.Job(id)
	if got := StatusOf(&view).Error; got == nil || !strings.HasPrefix(got.Message, want) {
		n.t.Errorf("the job's error is %+v; want %q", got, want)
	}
}

func TestABackendThatStaysDownOrBusyIsTriedForAnHour(t *testing.T) {
	for name, c := range map[string]struct {
		serve       backend.Func
		least, most int64 // calls
	}{
		"refused connections":     {refuse, 110, 260},
		"no upstream":             {failing(http.StatusServiceUnavailable), 110, 260},
		"429 with Retry-After: 0": {answering(http.StatusTooManyRequests, "0"), 110, 260},
		"503 for ten minutes":     {answering(http.StatusServiceUnavailable, "600"), 6, 7},
		"503 for ever":            {answering(http.StatusServiceUnavailable, "99999999999999999999"), 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, always(c.serve), func(n *node) {
				id := n.submit(3 * time.Second)
				time.Sleep(59 * time.Minute)
				if job := n.job(id); job.Status.Ended() || job.Failures != 0 {
					n.t.Errorf("before the hour is over: %+v", job)
				}
				time.Sleep(3 * time.Minute)
				n.expectMessage(id, "The extraction service was down or busy for an hour.")
				n.expectFiles()
				if calls := n.calls.Load(); calls < c.least || calls > c.most {
					n.t.Errorf("%d calls; want %d to %d", calls, c.least, c.most)
				}
			})
		})
	}
}

func TestABrokenCallUsesOneOfFiveAttemptsAndAVerdictIsFinal(t *testing.T) {
	for name, c := range map[string]struct {
		serve     backend.Func
		reason    quota.Reason
		attempts  int
		hasResult bool
		message   string
	}{
		"an answer that breaks off": {breakOff, quota.ReasonUpstreamError, 5, false, "All 5 attempts failed. The connection"},
		"the proxy's 502":           {failing(http.StatusBadGateway), quota.ReasonUpstreamError, 5, false, "All 5 attempts failed. The connection"},
		"the proxy's 504":           {failing(http.StatusGatewayTimeout), quota.ReasonTimeout, 5, false, "All 5 attempts failed. The extraction service did not answer"},
		"the backend's 502":         {answering(http.StatusBadGateway, ""), quota.ReasonBackendStatus, 5, true, "All 5 attempts failed."},
		"the backend's 500":         {answering(http.StatusInternalServerError, "1"), quota.ReasonBackendStatus, 1, true, "The extraction did not succeed."},
		"a handler's 404":           {failing(http.StatusNotFound), quota.ReasonBackendStatus, 1, false, "The extraction did not succeed."},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, always(c.serve), func(n *node) {
				id := n.submit(time.Minute)
				n.expect(3*time.Minute, id, quota.JobFailed, c.reason, c.attempts)
				n.expectMessage(id, c.message)
				if job := n.job(id); job.HasResult != c.hasResult {
					n.t.Errorf("HasResult is %t", job.HasResult)
				}
			})
		})
	}
}

func TestAJobThatCannotBeStartedFailsAfterFiveAttempts(t *testing.T) {
	withNode(t, always(succeed), func(n *node) {
		n.unreadable.Store(true)
		id := n.submit(time.Minute)
		n.expect(10*storeWithin, id, quota.JobFailed, quota.ReasonNodeLost, quota.MaxAttempts)
		n.expectMessage(id, "All 5 attempts failed. The job could not be run.")
	})
}

func TestAStoppingNodeEndsTheCallOfAJobThatIsCancelled(t *testing.T) {
	withNode(t, always(hang), func(n *node) {
		id := n.submit(time.Hour)
		time.Sleep(2 * time.Second)
		time.AfterFunc(time.Second, func() { n.command(&quota.Cancel{Account: "acme", Job: id}) })
		begun := time.Now()
		n.stop()
		if took := time.Since(begun); took > 3*time.Second {
			n.t.Errorf("stopping took %v", took)
		}
	})
}

func TestRetryAfterIsReadAsSecondsOrAsADate(t *testing.T) {
	now := time.Date(2027, time.January, 12, 9, 0, 0, int(900*time.Millisecond), time.UTC)
	for text, want := range map[string]time.Duration{
		"": 0, "0": 0, "-5": 0, "1.5": 0, "soon": 0, "7": 7 * time.Second, "86400": time.Hour, "99999999999999999999": time.Hour,
		"Tue, 12 Jan 2027 08:59:00 GMT":   0,
		"Tuesday, 12-Jan-27 09:01:00 GMT": 59100 * time.Millisecond,
		"Fri, 31 Dec 9999 23:59:59 GMT":   time.Hour,
	} {
		if got := retryAfter(http.Header{"Retry-After": {text}}, now); got != want {
			t.Errorf("Retry-After: %s is %v; want %v", text, got, want)
		}
	}
}
