package rules

import (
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

	t.Run("those that are queued or running", func(t *testing.T) {
		c := s.customer(t, "queued", "large")
		jobs := c.submit(4, "hold="+c.id)
		c.awaitRunning(1)
		c.Run("account", "set", c.id, "--suspended")
		rig.Equal(t, "holds once the command has returned", c.Metric("scanmeter_holds"), 0)
		rig.Equal(t, "files once the command has returned", storedFiles(), 0)
		c.backend.Release(c.id) // the plan sets concurrency, so the call has run on
		c.awaitRunning(0)
		c.Run("account", "set", c.id, "--suspended=false")
		c.expectJobs("cancelled", jobs...)
		c.expectStatement(statementLine{Plan: "large"})
		rig.Equal(t, "calls", c.backend.Calls(), 1)
	})

	t.Run("one whose upload is on its way", func(t *testing.T) {
		c := s.customer(t, "uploading", "large")
		calls := c.backend.Calls()
		answer := c.uploadDuring("/edits", func() { c.Run("account", "set", c.id, "--suspended") })
		c.expect(answer, http.StatusForbidden, "account_suspended")
		rig.Equal(t, "calls", c.backend.Calls(), calls)
		rig.Equal(t, "holds", c.Metric("scanmeter_holds"), 0)
	})
}
