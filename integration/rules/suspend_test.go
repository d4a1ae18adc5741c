package rules

import (
	"io"
	"net/http"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestSuspendingAnAccountCancelsItsJobsFree(t *testing.T) {
	t.Parallel()
	nats := rig.StartNATS(t, 1)
	js := nats.JetStream()
	s := start(t, rig.Config{Store: nats.Store(), App: sizes, Handler: perPage})
	storedFiles := func() int {
		stream, err := js.Stream(t.Context(), "OBJ_scanmeter_jobs")
		rig.Must(t, err)
		return int(stream.CachedInfo().State.NumSubjects)
	}
	expectCancelled := func(c *customer, jobs ...string) {
		c.t.Helper()
		c.Run("account", "set", c.id, "--suspended=false")
		c.expectJobs("cancelled", jobs...)
		c.expectStatement(statementLine{Plan: "large"})
		rig.Eventually(c.t, soon, "the uploads are dropped", func() bool { return storedFiles() == 0 })
	}

	t.Run("those that are queued or running", func(t *testing.T) {
		c := s.customer(t, "queued", "large")
		jobs := c.submit(4, "hold="+c.id)
		c.awaitRunning(1)
		c.Run("account", "set", c.id, "--suspended")
		rig.Equal(t, "holds once the command has returned", c.Metric("scanmeter_holds"), 0)
		rig.Equal(t, "files once the command has returned", storedFiles(), 0)
		c.awaitRunning(0)
		expectCancelled(c, jobs...)
		rig.Equal(t, "calls", c.backend.Calls(), 1)
	})

	t.Run("one whose upload is on its way", func(t *testing.T) {
		c := s.customer(t, "uploading", "large")
		calls, appends := c.backend.Calls(), c.Metric("scanmeter_ledger_appends_total")
		body, upload := io.Pipe()
		answers := make(chan *rig.Response, 1)
		go func() { answers <- c.Do(rig.Request{Path: "/edits", Key: c.key, Stream: body}) }()
		rig.Eventually(t, soon, "the submission has taken its window slot", func() bool { return c.Metric("scanmeter_ledger_appends_total") > appends })
		c.Run("account", "set", c.id, "--suspended")
		rig.Must(t, upload.Close())

		// It may be refused or accepted, but it never runs.
		var jobs []string
		if answer := <-answers; answer.Status == http.StatusAccepted {
			jobs = append(jobs, answer.Header.Get("Location"))
		} else {
			c.expect(answer, http.StatusForbidden, "account_suspended")
		}
		c.awaitHeld(0)
		rig.Equal(t, "calls", c.backend.Calls(), calls)
		c.Run("account", "set", c.id, "--suspended=false")
		c.expectJobs("cancelled", jobs...)
		rig.Equal(t, "used", c.Used(c.key), 0)
	})
}
