package jobs_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func (u customer) callsOf(j job) int { return len(withID(u.calls(), j.id)) }

// claimAllOn leaves one node with the job route, calls submit, and gives the others the route back.
func (c *cluster) claimAllOn(t *testing.T, node *rig.Node, submit func()) {
	setOthers := func(handler string) {
		for _, other := range c.nodes {
			if config := other.Config; other != node {
				config.Handler = handler
				rig.Must(t, other.Reload(config))
			}
		}
	}
	setOthers("")
	submit()
	setOthers(node.Config.Handler)
}

func TestTheJobsOfAKilledNodeFinishAndAreChargedOnce(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	u := c.customer(t, "steady")
	var jobs []job
	c.claimAllOn(t, c.nodes[0], func() {
		for range 12 {
			jobs = append(jobs, accepted(t, u.at(c.nodes[0]).do(rig.Request{Path: u.held("/edits", 0), Body: []byte("scan")})))
		}
		u.awaitCalls(5)
	})
	c.nodes[0].Kill()
	u = u.at(c.nodes[1:]...)
	u.release(0)
	for i, j := range jobs {
		u.await(j, "succeeded")
		expect(t, u.get(j.location+"/result"), http.StatusOK, "", `"success": true`)
		want := 1
		if i < 5 {
			want = 2
		}
		rig.Equal(t, "calls under the job's id", u.callsOf(j), want)
	}
	for _, call := range u.calls() {
		rig.Equal(t, "body", string(call.body), "scan")
	}
	rig.Equal(t, "used", u.quota("used"), 12)
	rig.Slowly(t, patience, "the charges are published", func() bool { return len(c.events(t, u.account, "scanmeter.charged")) == 12 })
}

func TestAPausedNodeCannotSettleAJobThatWasTakenOver(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, nil)
	u := c.customer(t, "open")
	var j job
	c.claimAllOn(t, c.nodes[0], func() {
		j = u.at(c.nodes[0]).submit(u.held("/edits", 0))
		u.awaitCalls(1)
	})
	c.nodes[0].Pause()
	u.release(0)
	u.at(c.nodes[1]).await(j, "succeeded")
	c.nodes[0].Resume()
	rig.Slowly(t, patience, "the first attempt has ended", func() bool { return c.nodes[0].Metric("scanmeter_job_attempts_total", "node_lost") == 1 })
	rig.Slowly(t, patience, "only the second attempt's result is stored", func() bool { return strings.Join(c.files(t, j.id), " ") == j.id+"_result_2" })
	rig.Equal(t, "used", u.at(c.nodes[1]).quota("used"), 1)
}

func TestJobsSurviveAReloadAndAGracefulStop(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, nil)
	node, u := c.nodes[0], c.customer(t, "single")
	reloaded, drained, queued := u.submit(u.held("/edits", 0)), u.submit(u.held("/edits", 1)), u.submit("/edits")
	u.awaitCalls(1)
	rig.Must(t, node.Reload(node.Config))
	u.release(0)
	u.awaitCalls(2)

	node.Terminate(t)
	u.release(1)
	rig.Equal(t, "exit code", node.Wait(), 0)
	node.Start()
	for _, j := range []job{reloaded, drained, queued} {
		u.await(j, "succeeded")
		expect(t, u.get(j.location+"/result"), http.StatusOK, "", `"success": true`)
		rig.Equal(t, "calls", u.callsOf(j), 1)
	}
	rig.Equal(t, "used", u.quota("used"), 3)
}

func TestAStoppingNodeHandsOverWhatItCannotFinish(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, nil)
	node, u := c.nodes[0], c.customer(t, "open")
	j := u.submit(u.held("/edits", 0))
	u.awaitCalls(1)
	rig.Equal(t, "exit code", node.Stop(), 0)
	u.release(0)
	node.Start()
	u.await(j, "succeeded")
	rig.Equal(t, "calls", u.callsOf(j), 2)
	rig.Equal(t, "used", u.quota("used"), 1)
}

func TestJobsSurviveKillsOfAnEmbeddedNodeUpToFiveAttempts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, nil)
	node, u := c.nodes[0], c.customer(t, "single")
	keyed := accepted(t, u.once("k", u.held("/edits", 0), "scan"))
	doomed, queued := u.submit(u.held("/edits", 1)), u.submit("/edits")
	crash := func(calls int) {
		u.awaitCalls(calls)
		node.Kill()
		node.Start()
	}
	crash(1)
	u.release(0)
	for attempt := range 5 {
		crash(3 + attempt)
	}
	rig.Equal(t, "after five attempts", u.await(doomed, "failed").JSON("[scans,error.code]").Raw, `[0,"service_unavailable"]`)
	u.await(keyed, "succeeded")
	u.await(queued, "succeeded")
	rig.Equal(t, "calls", [3]int{u.callsOf(keyed), u.callsOf(doomed), u.callsOf(queued)}, [3]int{2, 5, 1})
	rig.Equal(t, "a repeat", accepted(t, u.once("k", "/edits", "scan")).id, keyed.id)
	rig.Equal(t, "used", u.quota("used"), 2)
}

func TestTimeoutRunsFromLeavingTheQueue(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, func(c *rig.Config) { c.Handler += "\ntimeout 3s" })
	u := c.customer(t, "single")
	slow, slower, patient := u.submit(u.held("/edits", 0)), u.submit(u.held("/edits", 0)), u.submit("/edits")
	u.await(patient, "succeeded")
	for _, j := range []job{slow, slower} {
		rig.Equal(t, "a job that outran it", u.await(j, "failed").JSON("[scans,error.code]").Raw, `[0,"upstream_timeout"]`)
		rig.Equal(t, "its calls", u.callsOf(j), 1)
	}
	rig.Eventually(t, patience, "the backend's calls are cancelled", func() bool { return c.backend.Running() == 0 })
	rig.Equal(t, "used", u.quota("used"), 1)
}
