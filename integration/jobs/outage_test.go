package jobs_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// startWithoutBackend starts a cluster whose backend refuses connections until comeUp is called.
func startWithoutBackend(t *testing.T, nodes int) (c *cluster, comeUp func()) {
	address := rig.Address(t)
	c = startCluster(t, nodes, func(c *rig.Config) { c.Backend = address })
	return c, func() {
		listener, err := net.Listen("tcp", address)
		rig.Must(t, err)
		server := &http.Server{Handler: c.backend, ReadHeaderTimeout: time.Minute}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })
	}
}

// busyAttempts counts the attempts at which the nodes found the backend down or busy.
func busyAttempts(nodes ...*rig.Node) (count int) {
	for _, node := range nodes {
		count += int(node.Metric("scanmeter_job_attempts_total", "backend_busy"))
	}
	return count
}

func TestFiveJobsOutliveNinetySecondsWithoutTheBackendAndAKilledNode(t *testing.T) {
	t.Parallel()
	c, comeUp := startWithoutBackend(t, 2)
	outage := time.After(90 * time.Second)
	u := c.customer(t, "steady")
	var jobs []job
	for range 5 {
		jobs = append(jobs, accepted(t, u.do(rig.Request{Path: "/edits", Body: []byte("scan")})))
	}
	rig.Slowly(t, patience, "the jobs have been tried again", func() bool { return busyAttempts(c.nodes...) >= 10 })
	c.nodes[0].Kill()
	u = u.at(c.nodes[1])
	<-outage
	if tries := busyAttempts(c.nodes[1]); tries > 100 {
		t.Errorf("5 jobs were tried %d times in 90 s", tries)
	}
	rig.Equal(t, "held", u.quota("in_flight"), 5)
	comeUp()
	for _, j := range jobs {
		u.await(j, "succeeded")
		rig.Equal(t, "calls", u.callsOf(j), 1)
	}
	rig.Equal(t, "body", string(u.calls()[0].body), "scan")
	rig.Equal(t, "used", u.quota("used"), 5)
}

func TestJobsKeepTheirTurnThroughAnOutageAndAKillOfTheOnlyNode(t *testing.T) {
	t.Parallel()
	c, comeUp := startWithoutBackend(t, 1)
	node, u := c.nodes[0], c.customer(t, "single")
	jobs := []job{u.submit("/edits"), u.submit("/edits"), u.submit("/edits")}
	rig.Slowly(t, patience, "the first job has been tried twice", func() bool { return busyAttempts(node) >= 2 })
	node.Kill()
	comeUp()
	node.Start()
	u.await(jobs[2], "succeeded")
	for i, call := range u.calls() {
		rig.Equal(t, "the next at the backend", call.id, jobs[i].id)
	}
	rig.Equal(t, "used", u.quota("used"), 3)
}

func TestAJobOutlivesABusyBackend(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		steps []string
		pause time.Duration // the least between two calls
	}{
		"one 503":                {[]string{"503"}, 100 * time.Millisecond},
		"more than five":         {[]string{"503-1", "429-1", "503-1", "429-1", "503-1", "429-1"}, time.Second},
		"Retry-After in seconds": {[]string{"429-4"}, 4 * time.Second},
		"Retry-After as a date":  {[]string{"503-5s"}, 4 * time.Second},
		"Retry-After is no wait": {[]string{"503-soon", "503--9s"}, 100 * time.Millisecond},
		"four broken, and busy":  {[]string{"break", "503-1", "502", "504", "break", "429-1"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := shared().customer(t, "open")
			j := accepted(t, u.do(rig.Request{Path: "/edits?first=" + strings.Join(want.steps, "&first="), Body: []byte("scan")}))
			u.await(j, "succeeded")
			expect(t, u.get(j.location+"/result"), http.StatusOK, "", `"success": true`)
			calls := u.calls()
			rig.Equal(t, "calls", len(calls), len(want.steps)+1)
			for i, call := range calls[1:] {
				rig.Equal(t, "body", string(call.body), "scan")
				if pause := call.at.Sub(calls[i].at); pause < want.pause {
					t.Errorf("the call after %s came in %v", want.steps[i], pause)
				}
			}
			rig.Equal(t, "used", u.quota("used"), 1)
		})
	}
}

func TestFiveBrokenAttemptsFailAJobWhichKeepsTheLastAnswer(t *testing.T) {
	t.Parallel()
	for last, want := range map[string]struct {
		code         string
		resultStatus int
		result       string
	}{
		"502":   {"extraction_failed", http.StatusBadGateway, "the backend says 502"},
		"504":   {"extraction_failed", http.StatusGatewayTimeout, "the backend says 504"},
		"break": {"upstream_error", http.StatusNotFound, "broke off"},
	} {
		t.Run(last, func(t *testing.T) {
			t.Parallel()
			u := shared().customer(t, "open")
			j := u.submit("/edits?first=502&first=break&first=504&first=502&first=" + last)
			status := u.await(j, "failed")
			expect(t, status, http.StatusOK, want.code, "All 5 attempts", "Nothing was charged")
			result := u.get(j.location + "/result")
			rig.Equal(t, "the result's status", result.Status, want.resultStatus)
			rig.Contains(t, "the result", string(result.Body), want.result)
			rig.Equal(t, "calls", u.callsOf(j), 5)
			rig.Equal(t, "used and held", u.quota("used")+u.quota("in_flight"), 0)
		})
	}
}

func TestANodeWithoutItsBackendLeavesJobsToTheOthers(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, nil)
	broken := c.nodes[0].Config
	broken.Backend = rig.Address(t)
	rig.Must(t, c.nodes[0].Reload(broken))
	u := c.customer(t, "open").at(c.nodes[0])
	var first job
	c.claimAllOn(t, c.nodes[0], func() {
		first = u.submit("/edits")
		rig.Slowly(t, patience, "the node has tried", func() bool { return busyAttempts(c.nodes[0]) > 0 })
	})
	u.await(first, "succeeded")
	before := busyAttempts(c.nodes[0])
	for range 20 {
		u.await(u.submit("/edits"), "succeeded")
	}
	if taken := busyAttempts(c.nodes[0]) - before; taken > 3 {
		t.Errorf("the node without a backend took %d of 20 jobs", taken)
	}
	rig.Equal(t, "calls", len(u.calls()), 21)
}

func TestMoreThanFiveHandoversUseNoAttempt(t *testing.T) {
	t.Parallel()
	// The backend stops together with its node, so no stop has to wait for the call.
	arrived, drop := make(chan struct{}, 10), make(chan struct{})
	c := startCluster(t, 2, func(c *rig.Config) { c.Handler = "jobs /long/edits" })
	c.backend.HandleFunc("/long/edits", func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		if _, dropped := <-drop; dropped {
			panic(http.ErrAbortHandler)
		}
		c.backend.Extract(w, r)
	})
	finish := sync.OnceFunc(func() { close(drop) })
	defer finish()
	u := c.customer(t, "open")
	awaitArrival := func() {
		rig.Eventually(t, patience, "the job is at the backend", func() bool { return len(arrived) > 0 })
		<-arrived
	}
	var j job
	c.claimAllOn(t, c.nodes[0], func() {
		j = u.at(c.nodes[0]).submit("/long/edits")
		awaitArrival()
	})
	for turn := range 6 {
		node := c.nodes[turn%2]
		node.Terminate(t)
		drop <- struct{}{}
		rig.Equal(t, fmt.Sprint("exit code of stop ", turn+1), node.Wait(), 0)
		awaitArrival()
		node.Start()
	}
	finish()
	u.await(j, "succeeded")
	rig.Equal(t, "calls", c.backend.Calls(), 7)
	rig.Equal(t, "used", u.quota("used"), 1)
}
