package jobs_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// listed returns the ids on a page of the list.
func listed(page *rig.Response) (ids []string) {
	for _, id := range page.JSON("jobs.#.id").Array() {
		ids = append(ids, id.String())
	}
	return ids
}

func TestTheListHasTheAccountsJobsOfOneRouteNewestFirst(t *testing.T) {
	t.Parallel()
	u, stranger := shared().customer(t, "single"), shared().customer(t, "open")
	rig.Equal(t, "an empty list", u.get("/edits").JSON("@ugly").Raw, `{"jobs":[],"next_cursor":null}`)
	failed, elsewhere := u.submit("/edits?fail"), accepted(t, u.do(rig.Request{Path: "/checked-job", Header: typed("application/json"), Body: []byte(`{"image_id":"7"}`)}))
	u.await(elsewhere, "succeeded")
	stranger.submit("/edits")
	running, queued := u.submit(u.held("/edits", 0)), u.submit("/edits")
	for range u.nodes {
		page := u.get("/edits")
		rig.Equal(t, "ids", fmt.Sprint(listed(page)), fmt.Sprint([]string{queued.id, running.id, failed.id}))
		rig.Equal(t, "stages", page.JSON("jobs.#.status").Raw, `["queued","processing","failed"]`)
		rig.Equal(t, "an entry", page.JSON("jobs.2").Raw, u.get(failed.location).JSON("@ugly").Raw)
	}
	rig.Equal(t, "the other route's", fmt.Sprint(listed(u.get("/checked-job/"))), fmt.Sprint([]string{elsewhere.id}))
	rig.Equal(t, "HEAD", u.do(rig.Request{Method: http.MethodHead, Path: "/edits"}).Status, http.StatusOK)
	u.release(0)
	u.await(queued, "succeeded")
	rig.Equal(t, "calls", len(u.calls()), 4)
}

func TestPagesSkipAndRepeatNothingWhileJobsAreAdded(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "open")
	var want []string
	for range 24 {
		want = slices.Insert(want, 0, u.submit("/edits").id)
	}
	rig.Equal(t, "a page's usual size", len(listed(u.get("/edits"))), 20)
	rig.Equal(t, "the largest page", len(listed(u.get("/edits?limit=100"))), 24)
	cursor := ""
	for part := range slices.Chunk(want, 8) {
		page := u.get("/edits?limit=8&cursor=" + cursor)
		rig.Equal(t, "page", strings.Join(listed(page), " "), strings.Join(part, " "))
		cursor = page.JSON("next_cursor").String()
		u.submit("/edits")
	}
	rig.Equal(t, "the last page's cursor", cursor, "")
}

func TestTheListRefusesBadParameters(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "open")
	for query, mention := range map[string]string{
		"limit=0": "1 to 100", "limit=101": "1 to 100", "limit=-1": "1 to 100", "limit=1.5": "1 to 100", "limit=99999999999999999999": "1 to 100",
		"cursor=2": "next_cursor", "cursor=%zz": "malformed", "limit=1;cursor=2": "malformed",
	} {
		expect(t, u.get("/edits?"+query), http.StatusBadRequest, "invalid_request", mention)
	}
	u.key = ""
	expect(t, u.get("/edits"), http.StatusUnauthorized, "unauthorized")
}

func TestTheListCountsAsAPollAndAPageOnAnotherOriginMayReadIt(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "polled")
	const origin = "https://app.example"
	preflight := u.do(rig.Request{Method: http.MethodOptions, Path: "/edits", Header: http.Header{"Origin": {origin}, "Access-Control-Request-Method": {"GET"}}})
	rig.Equal(t, "the preflight", fmt.Sprint(preflight.Status, " ", preflight.Header.Get("Access-Control-Allow-Methods")), "204 GET")
	for _, left := range []string{"2", "1", "0"} {
		page := u.do(rig.Request{Method: http.MethodGet, Path: "/edits", Header: http.Header{"Origin": {origin}}})
		rig.Equal(t, "polls left", page.Header.Get("X-RateLimit-Remaining"), left)
		rig.Equal(t, "who may read it", page.Header.Get("Access-Control-Allow-Origin"), "*")
	}
	expect(t, u.get("/edits"), http.StatusTooManyRequests, "rate_limited")
	rig.Equal(t, "requests left", u.get("/account").Header.Get("X-RateLimit-Remaining"), "4")
}
