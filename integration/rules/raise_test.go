package rules

import (
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const sizes = `
	plan small {
		scans 2
		overage 5
		concurrency 1
		queue 10
	}
	plan trial {
		scans 4 once
		concurrency 1
		queue 10
	}
	plan long_trial {
		scans 50 once
		concurrency 1
		queue 10
	}
	plan metered {
		scans 0
		overage 1000
	}
	plan large {
		scans 100
		concurrency 1
		queue 10
	}
	plan wide {
		scans 100
		concurrency 4
		queue 10
	}`

// finishFourJobs queues four jobs of three pages, makes a change while the first
// runs, and checks that all succeed and are billed as want says.
func (c *customer) finishFourJobs(change func(), want statementLine) {
	c.t.Helper()
	jobs := c.submit(4, "pages=3&hold="+c.id)
	c.awaitRunning(1)
	change()
	c.backend.Release(c.id)
	c.awaitNoHolds()
	c.expectStatement(want)
	c.expectJobs("succeeded", jobs...)
}

func TestAChangeOfPlanAndQueuedJobs(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: sizes, Handler: perPage + "upload /checked {\nmax_items pages 10\n}"})
	onLarge := statementLine{Plan: "large", Scans: 12}

	t.Run("a larger plan helps", func(t *testing.T) {
		c := s.customer(t, "moved", "small")
		c.finishFourJobs(func() { c.Run("account", "set", c.id, "--plan", "large") }, onLarge)
	})
	t.Run("more scans for the account help", func(t *testing.T) {
		c := s.customer(t, "overridden", "small")
		c.finishFourJobs(func() { c.Run("account", "set", c.id, "--scans", "100") }, statementLine{Plan: "small", Scans: 12})
	})
	t.Run("a larger plan from an import helps", func(t *testing.T) {
		c := s.customer(t, "imported", "small")
		c.finishFourJobs(func() { c.importFile("account,plan\nimported,large\n") }, onLarge)
	})
	t.Run("a paid plan after a trial helps", func(t *testing.T) {
		c := s.customer(t, "converted", "trial")
		jobs := c.submit(4, "pages=5&hold="+c.id)
		c.awaitRunning(1)
		c.Run("account", "set", c.id, "--plan", "large")
		c.backend.Release(c.id)
		c.awaitNoHolds()
		c.expectJobs("succeeded", jobs...)
		c.expectStatement(statementLine{Plan: "large", Scans: 20})
	})
	t.Run("a trial that has the scans is not turned into overage", func(t *testing.T) {
		c := s.customer(t, "metered", "long_trial")
		c.finishFourJobs(func() { c.Run("account", "set", c.id, "--plan", "metered") }, statementLine{Plan: "long_trial", Scans: 12, Trial: true})
	})
	t.Run("a smaller plan does not hurt", func(t *testing.T) {
		c := s.customer(t, "cut", "large")
		c.finishFourJobs(func() {
			c.Run("account", "set", c.id, "--plan", "small")
			c.expect(c.get("/v1/quota"), http.StatusOK, "")
		}, onLarge)
		c.expect(c.post("/extract"), http.StatusTooManyRequests, "quota_exhausted")
	})
	t.Run("a raise that is taken back does not hurt", func(t *testing.T) {
		c := s.customer(t, "undecided", "small")
		c.finishFourJobs(func() {
			c.Run("account", "set", c.id, "--plan", "large")
			c.Run("account", "set", c.id, "--plan", "small")
		}, onLarge)
	})
	t.Run("more places start queued jobs", func(t *testing.T) {
		c := s.customer(t, "widened", "small")
		c.finishFourJobs(func() {
			c.Run("account", "set", c.id, "--plan", "wide")
			c.awaitRunning(4)
		}, statementLine{Plan: "wide", Scans: 12})
	})
	t.Run("a running request is helped too", func(t *testing.T) {
		c := s.customer(t, "waiting", "small")
		answer := c.postLater("/extract?pages=12&hold=" + c.id)
		c.awaitRunning(1)
		c.Run("account", "set", c.id, "--plan", "large")
		c.backend.Release(c.id)
		c.expect(answer(), http.StatusOK, "")
		c.expectStatement(onLarge)
	})
	t.Run("and one whose upload is on its way", func(t *testing.T) {
		c := s.customer(t, "uploading", "small")
		c.expect(c.uploadDuring("/checked?pages=12", func() { c.Run("account", "set", c.id, "--plan", "large") }), http.StatusOK, "")
		c.expectStatement(onLarge)
	})
}

func TestAPlanThatTheConfigurationRaisesHelpsWorkInFlight(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: sizes, Handler: perPage})
	plain, raised := s.Config, s.Config
	raised.App = strings.Replace(strings.Replace(sizes, "scans 2\n", "scans 100\n", 1), "concurrency 1", "concurrency 2", 1)
	want := statementLine{Plan: "small", Scans: 12}

	t.Run("by a reload", func(t *testing.T) {
		c := s.customer(t, "reloaded", "small")
		c.finishFourJobs(func() {
			rig.Must(t, c.Reload(raised))
			c.awaitRunning(2)
		}, want)
	})
	t.Run("by a restart", func(t *testing.T) {
		rig.Must(t, s.Reload(plain))
		c := s.customer(t, "restarted", "small")
		c.finishFourJobs(func() {
			c.Kill()
			c.Write(raised)
			c.Start()
		}, want)
	})
}

func TestAnOutsideIdentityThatNamesALargerPlanHelpsQueuedJobs(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: sizes, Handler: perPage + "account {header.X-User} {header.X-Plan}"})
	c := &customer{site: s, t: t, id: "outside", header: http.Header{"X-User": {"outside"}, "X-Plan": {"small"}}}
	c.finishFourJobs(func() {
		c.header.Set("X-Plan", "large")
		c.expect(c.get("/v1/quota"), http.StatusOK, "")
	}, statementLine{Plan: "large", Scans: 12})
}
