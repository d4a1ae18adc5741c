package limits

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// crowd sends many requests at once, over few HTTP/2 connections.
type crowd struct {
	sent    sync.WaitGroup
	mu      sync.Mutex
	answers map[string]int // by status and code
}

func newCrowd(c caller, count int, path string) *crowd {
	const perConnection = 200 // the server takes 250
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	all := &crowd{answers: map[string]int{}}
	var client *http.Client
	for i := range count {
		if i%perConnection == 0 {
			client = &http.Client{Timeout: 4 * soon, Transport: &http.Transport{Protocols: &protocols}}
			c.t.Cleanup(client.CloseIdleConnections)
			// Requests that find no connection each dial their own.
			_, err := rig.Send(client, c.node.URL, rig.Request{Method: http.MethodGet, Path: "/readyz"})
			rig.Must(c.t, err)
		}
		client := client
		all.sent.Go(func() {
			answer, err := rig.Send(client, c.node.URL, rig.Request{Key: c.key, Path: path})
			outcome := fmt.Sprint(err)
			if err == nil {
				outcome = strings.TrimSpace(fmt.Sprint(answer.Status, " ", answer.Code()))
			}
			all.mu.Lock()
			defer all.mu.Unlock()
			all.answers[outcome]++
		})
	}
	return all
}

// got waits for every answer.
func (c *crowd) got(t *testing.T, want map[string]int) {
	t.Helper()
	c.sent.Wait()
	if !maps.Equal(c.answers, want) {
		t.Errorf("got the answers %v, want %v", c.answers, want)
	}
}

// grow adds requests that will wait, in steps that a busy machine admits within the ledger's time.
func grow(c caller, count int, path, metric string) (crowds []*crowd) {
	const step = 1000
	for waiting := step; waiting <= count; waiting += step {
		crowds = append(crowds, newCrowd(c, step, path))
		c.awaitMetric(metric, float64(waiting))
	}
	return crowds
}

func TestCrowdsAreBounded(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	n := rig.Start(t, rig.Config{
		Global:  "servers {\nprotocols h1 h2 h2c\n}",
		App:     "plan one {\nscans 1\n}\nplan narrow {\nconcurrency 1\nqueue 30\n}\nplan wide {\nconcurrency 1000\n}",
		Handler: "reserve_wait 5m\njobs /edits",
		Backend: b.Address,
	})
	other := n.Account("other", "wide")
	awaitRunning := func(t *testing.T, want int64) {
		t.Helper()
		rig.Eventually(t, soon, fmt.Sprint("the backend has ", want, " requests"), func() bool { return b.Running() == want })
	}

	t.Run("10,000 requests wait for a hold", func(t *testing.T) {
		c := customer(t, n, "waiters", "one")
		first := newCrowd(c, 1, "/extract?hold=waiters")
		awaitRunning(t, 1)
		waiting := grow(c, 10_000, "/extract", "scanmeter_waiting_requests")
		c.post("/extract").is(503, "service_unavailable", "10000 more wait")
		newCrowd(c, 1000, "/extract").got(t, map[string]int{"503 service_unavailable": 1000})
		caller{t, n, other}.post("/extract").is(200, "")

		b.Release("waiters")
		first.got(t, map[string]int{"200": 1})
		for _, step := range waiting {
			step.got(t, map[string]int{"429 quota_exhausted": 1000})
		}
		c.awaitMetric("scanmeter_waiting_requests", 0)
		rig.Equal(t, "scans charged", n.Used(c.key), 1)
	})

	t.Run("a full queue refuses a flood", func(t *testing.T) {
		c := customer(t, n, "queue", "narrow")
		placed := newCrowd(c, 31, "/extract?hold=queue")
		c.awaitMetric("scanmeter_queue_depth", 30)
		newCrowd(c, 1000, "/extract").got(t, map[string]int{"503 queue_full": 1000})
		b.Release("queue")
		placed.got(t, map[string]int{"200": 31})
		c.keepsServing(31)
	})

	t.Run("a node runs 512 jobs", func(t *testing.T) {
		const jobs = 600
		c := customer(t, n, "jobs", "wide")
		rig.Parallel(jobs, 32, func(int) { reply{n.Post(c.key, "/edits?hold=jobs"), t}.is(202, "") })
		awaitRunning(t, 512)
		c.post("/extract").is(200, "")
		awaitRunning(t, 512)
		b.Release("jobs")
		c.keepsServing(1 + jobs)
	})
}
