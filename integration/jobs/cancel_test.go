package jobs_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// runnerTick is longer than a node takes to notice a cancellation, or a job that it may run.
const runnerTick = 1500 * time.Millisecond

// running counts the account's calls that are at the backend.
func (u customer) running() int {
	u.backend.mu.Lock()
	defer u.backend.mu.Unlock()
	return u.backend.running[u.account]
}

// expectCancelled checks that nothing is left of a job but its status.
func (c *cluster) expectCancelled(u customer, j job) {
	u.t.Helper()
	rig.Equal(u.t, "status", u.get(j.location).JSON("[status,scans]").Raw, `["cancelled",0]`)
	expect(u.t, u.get(j.location+"/result"), http.StatusNotFound, "not_found", "cancelled")
	rig.Slowly(u.t, patience, "its receipt is written", func() bool {
		return u.get("/v1/receipts/"+j.id).JSON("data.[outcome,reason]").Raw == `["free","cancelled"]`
	})
	rig.Slowly(u.t, patience, "its files are deleted", func() bool { return len(c.files(u.t, j.id)) == 0 })
	rig.Equal(u.t, "its calls", u.callsOf(j), 1)
}

func TestCancellingARunningJobEndsItsCallWhicheverNodeIsAsked(t *testing.T) {
	t.Parallel()
	c := shared()
	u := c.customer(t, "open")
	for i, node := range c.nodes {
		j := u.at(c.nodes[0]).submit(u.held("/edits", 0))
		u.awaitCalls(i + 1)
		rig.Equal(t, "after DELETE", u.at(node).cancel(j).JSON("[status,scans]").Raw, `["cancelled",0]`)
		rig.Eventually(t, patience, "the backend's call is cancelled", func() bool { return u.running() == 0 })
		c.expectCancelled(u, j)
	}
	rig.Equal(t, "used and held", u.quota("used")+u.quota("in_flight"), 0)
}

func TestACancelledJobKeepsItsAccountsPlaceAndItsLateSuccessIsDropped(t *testing.T) {
	t.Parallel()
	c := shared()
	for name, cancel := range map[string]func(customer, job){
		"DELETE": func(u customer, j job) { expect(u.t, u.cancel(j), http.StatusOK, "", "cancelled") },
		"a suspension": func(u customer, _ job) {
			for _, flag := range []string{"--suspended=true", "--suspended=false"} {
				_, err := c.nodes[0].Try("account", "set", u.account, flag)
				rig.Must(u.t, err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := c.customer(t, "single")
			j := u.submit(u.held("/edits", 0) + "&pages=7")
			u.awaitCalls(1)
			cancel(u, j)
			rig.Slowly(t, patience, "the hold has ended", func() bool { return u.get("/v1/quota").JSON("data.in_flight").Raw == "0" })
			next := u.at(c.nodes[0]).submit("/edits")
			time.Sleep(runnerTick)
			rig.Equal(t, "at the backend", u.running(), 1)
			rig.Equal(t, "the next job", u.get(next.location).JSON("status").String(), "queued")

			u.release(0)
			u.await(next, "succeeded")
			c.expectCancelled(u, j)
			rig.Equal(t, "most at once", u.peak(), 1)
			rig.Equal(t, "used", u.quota("used"), 1)
		})
	}
}

func TestCancellingAJobThatWaitsForABusyBackendFreesItsTurnAtOnce(t *testing.T) {
	t.Parallel()
	c := shared()
	u := c.customer(t, "single")
	j, next := u.submit("/edits?first=503-600"), u.submit("/edits")
	u.awaitCalls(1)
	time.Sleep(runnerTick)
	rig.Equal(t, "calls of the job behind it", u.callsOf(next), 0)
	expect(t, u.cancel(j), http.StatusOK, "", "cancelled")
	u.await(next, "succeeded")
	c.expectCancelled(u, j)
}
