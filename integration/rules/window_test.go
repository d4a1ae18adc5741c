package rules

import (
	"net/http"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestEachWindowKeepsItsLimitInTheMiddleOfARollout(t *testing.T) {
	t.Parallel()
	config := rig.Config{Store: rig.StartNATS(t, 1).Store(), Backend: rig.NewBackend(t).Address}
	config.App = "plan starter {\nrate 20 1m\n}"
	perMinute := rig.Start(t, config)
	config.App = "plan starter {\nrate 2 1s\n}"
	perSecond := rig.Start(t, config)
	key := perMinute.Account("acme", "starter")

	// The ledger counted each admitted request at some time between these two.
	type admission struct{ sent, answered time.Time }
	var admitted []admission
	send := func(n *rig.Node, limit int, span time.Duration) {
		sent := time.Now()
		status := n.Post(key, "/extract").Status
		answered := time.Now()
		surely, possibly := 0, 0
		for _, earlier := range admitted {
			if answered.Sub(earlier.sent) < span {
				surely++
			}
			if sent.Sub(earlier.answered) < span {
				possibly++
			}
		}
		switch {
		case status == http.StatusOK && surely < limit:
			admitted = append(admitted, admission{sent, answered})
		case status == http.StatusTooManyRequests && possibly >= limit:
		default:
			t.Fatalf("the window of %d in %v answered %d with %d to %d in it", limit, span, status, surely, possibly)
		}
	}
	for begun := time.Now(); time.Since(begun) < 9*time.Second; time.Sleep(50 * time.Millisecond) {
		send(perMinute, 20, time.Minute)
		send(perSecond, 2, time.Second)
	}
	t.Logf("%d admitted", len(admitted))
}

func TestAWindowKeepsItsLimitThroughChangesOfPlan(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: "plan slow {\nrate 3 1h\n}\nplan fast {\nrate 1 10ms\n}"})
	// Each of these requests is admitted only once the one before has left the short window.
	sendThree := func(c *customer) {
		for range 3 {
			rig.Eventually(c.t, soon, "a request is admitted", func() bool { return c.post("/extract").Status == http.StatusOK })
		}
	}

	t.Run("there and back", func(t *testing.T) {
		c := s.customer(t, "back", "slow")
		sendThree(c)
		c.Run("account", "set", c.id, "--plan", "fast")
		sendThree(c)
		c.Run("account", "set", c.id, "--plan", "slow")
		c.expect(c.post("/extract"), http.StatusTooManyRequests, "rate_limited")
	})
	t.Run("with a rate of the account's own", func(t *testing.T) {
		c := s.customer(t, "own", "fast")
		c.Run("account", "set", c.id, "--rate", "6")
		for range 6 {
			c.expect(c.post("/extract"), http.StatusOK, "")
			time.Sleep(15 * time.Millisecond) // so that the short window needs none of them
		}
		c.Run("account", "set", c.id, "--plan", "slow")
		c.expect(c.post("/extract"), http.StatusTooManyRequests, "rate_limited")
	})
	t.Run("to a longer window for the first time", func(t *testing.T) {
		c := s.customer(t, "first", "fast")
		sendThree(c)
		c.Run("account", "set", c.id, "--plan", "slow")
		c.expect(c.post("/extract"), http.StatusTooManyRequests, "rate_limited")
	})
}
