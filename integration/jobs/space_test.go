package jobs_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestSpaceAndJobsKeptAreCapped(t *testing.T) {
	t.Parallel()
	const quarter = 256 << 10
	c := startCluster(t, 2, func(c *rig.Config) { c.App += "\njob_space 1MiB\njobs_kept 3" })
	rig.Eventually(t, patience, "the cap is in force", func() bool {
		stream, err := c.js.Stream(context.Background(), "OBJ_scanmeter_jobs")
		return err == nil && stream.CachedInfo().Config.MaxBytes == 1<<20
	})
	u := c.customer(t, "open")
	status := u.await(u.submit("/edits?huge"), "failed")
	rig.Equal(t, "a result that has no room", status.JSON("[scans,error.code]").Raw, `[0,"service_unavailable"]`)
	rig.Equal(t, "its calls", len(u.calls()), 1)

	upload := func(who customer, size int) *rig.Response {
		return who.do(rig.Request{Path: u.held("/edits", 0), Body: make([]byte, size)})
	}
	expect(t, upload(u, quarter+1), http.StatusRequestEntityTooLarge, "payload_too_large", "262145", "262144")
	first := accepted(t, upload(u, quarter))
	expect(t, upload(u, 1), http.StatusServiceUnavailable, "queue_full", "262144 bytes")

	accepted(t, upload(c.customer(t, "open"), quarter))
	accepted(t, upload(c.customer(t, "open"), quarter))
	late := c.customer(t, "open")
	refused := upload(late, quarter-1000)
	expect(t, refused, http.StatusServiceUnavailable, "service_unavailable", "no room")
	rig.Equal(t, "Retry-After", refused.Header.Get("Retry-After"), "60")
	rig.Equal(t, "held for the refused job", late.quota("in_flight"), 0)

	u.release(0)
	u.await(first, "succeeded")
	rig.Eventually(t, patience, "uploads have made room", func() bool { return upload(late, quarter-1000).Status == http.StatusAccepted })
	u.await(u.submit("/edits"), "succeeded")
	expect(t, u.post("/edits"), http.StatusServiceUnavailable, "queue_full", "3 jobs")
}

func TestAnOrphanIsSwept(t *testing.T) {
	t.Parallel()
	c := shared()
	u := c.customer(t, "open")
	ended, open := u.submit("/edits"), u.submit(u.held("/edits", 0))
	u.await(ended, "succeeded")
	const unknown = "01900000-0000-7000-8000-000000000000"
	// What crashes leave: the start of a write for no job, and of an attempt that was lost.
	for _, name := range []string{unknown + "_upload", ended.id + "_result_2"} {
		_, err := c.js.Publish(context.Background(), "$O.scanmeter_jobs.C."+name, []byte("part of a document"))
		rig.Must(t, err)
	}
	var left []string
	rig.Slowly(t, patience, "only two files are left", func() bool {
		left = c.files(t, unknown, ended.id, open.id)
		return len(left) <= 2
	})
	want := []string{ended.id + "_result_1", open.id + "_upload"}
	slices.Sort(want)
	rig.Equal(t, "files", fmt.Sprint(left), fmt.Sprint(want))
	u.release(0)
}

func TestOneAccountsResultsLeaveRoomForOthers(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, func(c *rig.Config) { c.App += "\njob_space 9MiB" })
	rig.Eventually(t, patience, "the cap is in force", func() bool {
		stream, err := c.js.Stream(context.Background(), "OBJ_scanmeter_jobs")
		return err == nil && stream.CachedInfo().Config.MaxBytes == 9<<20
	})
	// Each result has 2 MiB, and all are submitted while the account holds nothing.
	u := c.customer(t, "open")
	var jobs []job
	for i := range 4 {
		jobs = append(jobs, u.submit(u.held("/edits", i)+"&huge"))
	}
	for i, want := range []string{"succeeded", "succeeded", "failed", "failed"} {
		u.release(i)
		u.await(jobs[i], want)
	}
	rig.Equal(t, "used", u.quota("used"), 2)
	other := c.customer(t, "open")
	other.await(other.submit("/edits?huge"), "succeeded")
}
