package jobs_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func (u customer) cancel(j job) *rig.Response {
	u.t.Helper()
	return u.do(rig.Request{Method: http.MethodDelete, Path: j.location})
}

func TestAJobReportsEachStageOnEveryNode(t *testing.T) {
	t.Parallel()
	c := shared()
	u, stranger := c.customer(t, "single"), c.customer(t, "single")
	running, next, cancelled, last := u.submit(u.held("/edits", 0)+"&pages=3"), u.submit("/edits"), u.submit("/edits"), u.submit("/edits")
	rig.Equal(t, "Location", running.location, "/edits/"+running.id)
	rig.Equal(t, "X-Request-ID", running.Header.Get("X-Request-ID"), running.id)
	for range c.nodes {
		for j, want := range map[job]string{
			running: `["processing",null]5`, next: `["queued",0]5`, cancelled: `["queued",1]30`, last: `["queued",2]30`,
		} {
			status := u.get(j.location)
			rig.Equal(t, "status, position and Retry-After", status.JSON("[status,queue_position]").Raw+status.Header.Get("Retry-After"), want)
			rig.Equal(t, "there is an estimate", status.JSON("estimated_seconds").Int() > 0, true)
			rig.Equal(t, "what only an ended job has", status.JSON("[scans,result_url,error]").Raw, "[]")
		}
	}
	expect(t, u.get(running.location+"/result"), http.StatusConflict, "conflict", "no result yet")
	rig.Equal(t, "receipt", u.get("/v1/receipts/"+next.id).JSON("data.outcome").String(), "pending")

	expect(t, stranger.cancel(cancelled), http.StatusNotFound, "not_found")
	for range 2 {
		rig.Equal(t, "after DELETE", u.cancel(cancelled).JSON("[status,scans]").Raw, `["cancelled",0]`)
	}
	rig.Equal(t, "files of a cancelled job", len(c.files(t, cancelled.id)), 0)
	rig.Equal(t, "position behind a cancelled job", u.get(last.location).JSON("queue_position").Int(), 1)

	u.release(0)
	u.await(last, "succeeded")
	ended := u.await(running, "succeeded")
	rig.Equal(t, "ended", ended.JSON("[scans,result_url,error]").Raw, `[3,"`+running.location+`/result"]`)
	expect(t, u.cancel(running), http.StatusConflict, "conflict", "succeeded")
	rig.Equal(t, "Retry-After", ended.Header.Get("Retry-After"), "")
	for range c.nodes {
		result := u.get(running.location + "/result")
		rig.Equal(t, "result", string(result.Body), `{"success": true, "pages": 3}`)
		rig.Equal(t, "its headers", result.Header.Get("Content-Type")+" "+result.Header.Get("X-Engine")+" "+result.Header.Get("Cache-Control"), "application/json stand-in no-store")
	}
	for _, path := range []string{running.location, running.location + "/result", "/edits/none"} {
		expect(t, stranger.get(path), http.StatusNotFound, "not_found")
	}
	expect(t, u.get("/steady/"+running.id), http.StatusNotFound, "not_found")
	expect(t, u.get(cancelled.location+"/result"), http.StatusNotFound, "not_found", "cancelled")
	rig.Equal(t, "receipt", u.get("/v1/receipts/"+running.id).JSON("data.[outcome,scans]").Raw, `["charged",3]`)
	rig.Equal(t, "used", u.quota("used"), 5)
	rig.Equal(t, "calls", len(u.calls()), 3)
	rig.Eventually(t, patience, "only the result is stored", func() bool { return slices.Equal(c.files(t, running.id), []string{running.id + "_result_1"}) })
}

func TestPollsHaveTheirOwnWindow(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "polled")
	j := u.submit(u.held("/edits", 0))
	rig.Equal(t, "the submission's headers", j.Header.Get("X-RateLimit-Remaining")+" "+j.Header.Get("X-IDParse-Scans-Remaining"), "4 50")
	for _, want := range []string{"2", "1"} {
		rig.Equal(t, "polls left", u.get(j.location).Header.Get("X-RateLimit-Remaining"), want)
	}
	expect(t, u.get(j.location+"/result"), http.StatusConflict, "conflict")
	expect(t, u.get(j.location), http.StatusTooManyRequests, "rate_limited")

	account := u.get("/account")
	rig.Equal(t, "requests left", account.Header.Get("X-RateLimit-Remaining"), "3")
	rig.Equal(t, "account", account.JSON("@ugly").Raw, `{"id":"`+u.account+`","plan":"polled","limits":{"rate":5,"poll_rate":3,"concurrency":10,"queue":30,"scans":50}}`)
	u.release(0)
}

func TestAJobThatFailsIsFreeAndSaysWhy(t *testing.T) {
	t.Parallel()
	c := shared()
	u := c.customer(t, "small")
	cases := []struct {
		query, code  string
		resultStatus int
		result       string
	}{
		{"fail", "extraction_failed", http.StatusOK, `"success": false`},
		{"status=422", "extraction_failed", http.StatusUnprocessableEntity, `"pages": 1`},
		{"status=500", "extraction_failed", http.StatusInternalServerError, `"pages": 1`},
		{"csv", "upstream_unreadable", http.StatusNotFound, "withheld"},
		{"pages=4", "insufficient_scans", http.StatusNotFound, "withheld"},
	}
	for _, want := range cases {
		j := u.submit("/edits?" + want.query)
		status := u.await(j, "failed")
		rig.Equal(t, want.query, status.JSON("[scans,error.code]").Raw, `[0,"`+want.code+`"]`)
		result := u.get(status.JSON("result_url").String())
		rig.Equal(t, want.query+": the result's status", result.Status, want.resultStatus)
		rig.Contains(t, want.query+": the result", string(result.Body), want.result)
		if result.Status == http.StatusNotFound {
			rig.Eventually(t, patience, "nothing of the job is stored", func() bool { return len(c.files(t, j.id)) == 0 })
		}
	}
	rig.Equal(t, "calls", len(u.calls()), len(cases))
	rig.Equal(t, "used and held", u.quota("used")+u.quota("in_flight"), 0)
}

func TestNoSpellingOfAJobRouteSkipsTheQueue(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "open")
	for _, path := range []string{"/edits/", "/EDITS", "//edits", "/x/../edits", "/edits;v=1", "/%65dits"} {
		j := accepted(t, u.do(rig.Request{Path: path, Header: typed("application/json"), Body: []byte(`{"image_id":"7"}`)}))
		rig.Equal(t, "Location after "+path, j.location, "/edits/"+j.id)
	}
}
