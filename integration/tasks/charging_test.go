package tasks

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestATaskIsChargedOnceHoweverOftenItIsPolledAndFetched(t *testing.T) {
	t.Parallel()
	c := start(t, track("reserve 2")).customer(t, "acme", "large")
	id, request := c.submit()
	c.backend.setResult(id, pages(5))
	for range 20 {
		c.gets("/status/"+id, running)
	}
	c.has(scans{held: 2})
	c.hasReceipt(request, "pending 0 in_progress")

	for range 3 {
		answer := c.gets("/result/"+id, pages(5))
		rig.Equal(t, "the scans used, by the headers", answer.Header.Get("X-IDParse-Scans-Used"), "5")
	}
	c.backend.setStatus(id, failed)
	c.gets("/status/"+id, failed)

	c.has(scans{used: 5})
	c.hasReceipt(request, "charged 5 success")
	c.isBilled(5)
	rig.Equal(t, "charged decisions", c.Metric("scanmeter_decisions_total", `outcome="charged"`), 1)
	rig.Equal(t, "uncharged decisions, which are failures", c.Metric("scanmeter_decisions_total", `outcome="uncharged"`), 1)
}

func TestOnlyASuccessOrAFailureEndsATasksHold(t *testing.T) {
	t.Parallel()
	c := start(t, track(`pending 'json("state") == "running"'`)).customer(t, "acme", "large")
	id, _ := c.submit()
	path := "/result/" + id
	for _, notYet := range []reply{
		running,
		{status: http.StatusAccepted},
		{status: http.StatusNotFound, body: "not ready"},
		{status: http.StatusInternalServerError, body: `{"success": true, "pages": 1}`},
		{status: http.StatusSeeOther, header: http.Header{"Location": {"/status/" + id}}},
		{status: http.StatusSeeOther, header: http.Header{"Location": {c.URL + "/status/" + id}}},
	} {
		c.backend.setResult(id, notYet)
		c.gets(path, notYet)
	}
	for _, unreadable := range []reply{
		{body: text},
		{body: `{"success": true, "text": "no pages"}`},
		{status: http.StatusFound, header: http.Header{"Location": {"https://files.example.com/result"}}},
		{status: http.StatusTemporaryRedirect, header: http.Header{"Location": {"//files.example.com/result"}}},
	} {
		c.backend.setResult(id, unreadable)
		c.refused(c.get(path), http.StatusBadGateway, "upstream_unreadable")
	}
	c.backend.setResult(id, pages(2))
	rig.Equal(t, "HEAD", c.do(rig.Request{Method: http.MethodHead, Path: path}).Status, http.StatusOK)
	rig.Equal(t, "a conditional request", c.do(rig.Request{Path: path, Header: http.Header{"If-None-Match": {`"1"`}}}).Status, http.StatusNotModified)
	c.refused(c.do(rig.Request{Path: path, Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}}), http.StatusBadRequest, "invalid_request")
	c.has(scans{held: 1})

	part := c.do(rig.Request{Path: path, Header: http.Header{"Range": {"bytes=20-"}}})
	rig.Equal(t, "the answer to a Range", string(part.Body), pages(2).body)
	c.has(scans{used: 2})
}

func TestAFailedTaskIsReleasedAndALateResultIsCharged(t *testing.T) {
	t.Parallel()
	s := start(t, track())
	c, other := s.customer(t, "acme", "three"), s.customer(t, "other", "large")
	byStatus, first := c.submit()
	byResult, second := c.submit()
	noSuccess := reply{body: `{"success": false}`}
	s.backend.setStatus(byStatus, failed)
	s.backend.setResult(byResult, noSuccess)
	c.gets("/status/"+byStatus, failed)
	c.gets("/result/"+byResult, noSuccess)
	c.has(scans{})
	c.hasReceipt(first, "free 0 task_failed")
	c.hasReceipt(second, "free 0 task_failed")
	other.findsNothing(rig.Request{Path: "/result/" + byStatus})

	s.backend.setResult(byStatus, pages(3))
	s.backend.setResult(byResult, pages(1))
	fetch := c.gets("/result/"+byStatus, pages(3))
	c.hasReceipt(fetch.Header.Get("X-Request-ID"), "charged 3 success")

	// No scan is left, which stops all but the status and what is paid for.
	c.refused(c.get("/result/"+byResult), http.StatusPaymentRequired, "insufficient_scans")
	c.refused(c.post("/submit"), http.StatusTooManyRequests, "quota_exhausted")
	c.gets("/status/"+byResult, running)
	c.gets("/result/"+byStatus, pages(3))
	c.isBilled(3)
}

func TestAnExpiredTaskIsReleasedAndALateResultIsCharged(t *testing.T) {
	t.Parallel()
	s := start(t, track("expire 1s"))
	c, other := s.customer(t, "acme", "large"), s.customer(t, "other", "large")
	id, request := c.submit()
	c.awaits(scans{})
	c.hasReceipt(request, "free 0 task_expired")

	other.findsNothing(rig.Request{Path: "/result/" + id})
	rig.Parallel(8, 8, func(int) { c.gets("/result/"+id, pages(1)) })
	c.has(scans{used: 1})
	c.isBilled(1)
}

func TestAResultThatCostsTooMuchIsWithheldUntilThereAreScans(t *testing.T) {
	t.Parallel()
	c := start(t, track()).customer(t, "acme", "three")
	id, _ := c.submit()
	c.backend.setResult(id, pages(4))
	c.refused(c.get("/result/"+id), http.StatusPaymentRequired, "insufficient_scans")
	c.has(scans{})

	c.Run("account", "set", c.id, "--plan", "large")
	rig.Eventually(t, soon, "the result is delivered", func() bool { return c.get("/result/"+id).Status == http.StatusOK })
	c.has(scans{used: 4})
}

func TestASubmissionThatStartsNoTaskIsReleased(t *testing.T) {
	t.Parallel()
	c := start(t, strings.Replace(track(), "/submit", "/submit /slow/submit", 1)+"on_unreadable free").customer(t, "acme", "large")
	for _, body := range []string{"", text, `{"id": "7001"}`, `{"task_id": "../7001"}`, pages(1).body} {
		c.backend.acceptWith(&reply{status: http.StatusAccepted, header: http.Header{"X-Task": {"7001"}}, body: body})
		c.refused(c.post("/submit"), http.StatusBadGateway, "upstream_unreadable")
	}
	c.backend.acceptWith(&reply{status: http.StatusServiceUnavailable, body: `{"task_id": "7001"}`})
	busy := c.post("/submit")
	rig.Equal(t, "the backend's refusal", string(busy.Body), `{"task_id": "7001"}`)
	c.hasReceipt(busy.Header.Get("X-Request-ID"), "free 0 backend_status")
	c.findsNothing(rig.Request{Path: "/result/7001"})
	c.has(scans{})

	ctx, leave := context.WithCancel(t.Context())
	go func() { _, _ = c.Send(rig.Request{Path: "/slow/submit?hold=forever", Key: c.key, Context: ctx}) }()
	c.awaits(scans{held: 1})
	leave()
	c.awaits(scans{})
}

func TestAResultThatIsGivenAwayEndsItsTask(t *testing.T) {
	t.Parallel()
	c := start(t, track()+"on_unreadable free\nmax_response_size 1KB").customer(t, "acme", "large")
	for _, unreadable := range []reply{{body: text}, {body: pages(1).body + strings.Repeat(" ", 2000)}} {
		id, _ := c.submit()
		c.backend.setStatus(id, unreadable)
		c.backend.setResult(id, unreadable)
		c.gets("/status/"+id, unreadable)
		c.has(scans{held: 1})
		c.gets("/result/"+id, unreadable)
		c.awaits(scans{})
	}
}

func TestAnAccountsOpenTasksAreLimited(t *testing.T) {
	t.Parallel()
	s := start(t, track())
	c, other := s.customer(t, "acme", "unlimited"), s.customer(t, "other", "unlimited")
	first, _ := c.submit()
	rig.Parallel(10_000-1, 100, func(int) { c.submit() })
	c.refused(c.post("/submit"), http.StatusServiceUnavailable, "queue_full")
	other.submit()
	c.gets("/extract/"+first, pages(1))

	c.gets("/result/"+first, pages(1))
	c.submit()
}

func TestATaskKeepsItsAccountsPlaceButNoneAtTheBackend(t *testing.T) {
	t.Parallel()
	s := start(t, track()+"capacity 1\ntimeout 3s")
	c, other := s.customer(t, "acme", "narrow"), s.customer(t, "other", "large")
	id, _ := c.submit()
	other.submit()
	other.gets("/extract/7001", pages(1))
	c.refused(c.post("/submit"), http.StatusServiceUnavailable, "queue_full") // once timeout has passed
	c.has(scans{held: 1})

	waiting := make(chan *rig.Response, 1)
	go func() { waiting <- c.post("/submit") }()
	c.awaits(scans{held: 2})
	c.gets("/result/"+id, pages(1))
	rig.Equal(t, "the submission that waited", (<-waiting).Status, http.StatusAccepted)
}

func TestStatusAndResultUseThePollRate(t *testing.T) {
	t.Parallel()
	c := start(t, track()).customer(t, "acme", "slow")
	id, _ := c.submit()
	c.gets("/status/"+id, running)
	c.findsNothing(rig.Request{Path: "/status/7099"})
	c.gets("/result/"+id, pages(1))
	c.refused(c.get("/status/"+id), http.StatusTooManyRequests, "rate_limited")
	c.submit()
	c.refused(c.post("/submit"), http.StatusTooManyRequests, "rate_limited")
}

func TestOtherShapesOfTaskAPI(t *testing.T) {
	t.Parallel()
	s := start(t, strings.ReplaceAll(`
		track POST /one-path/submit {
			id 'json("number")'
			result /one-path/{id}
			pending 'json("state") == "running"'
			failed 'json("state") == "failed"'
			success true
		}
		track POST /query/submit {
			id 'header("X-Task")'
			result /query/result?task={id}
			cost 'files("urls")'
		}
		track POST /both/submit {
			id 'header("Location").split("/")[2]'
			result /both/status/{id} /both/{id}.json
			pending 'json("state") == "running"'
		}
		upload /query/submit {
			refuse callback
		}`, "'", "`"))

	c := s.customer(t, "one-path", "large").under("/one-path")
	good, _ := c.submit()
	bad, _ := c.submit()
	s.backend.setResult(good, running)
	s.backend.setResult(bad, failed)
	c.gets("/"+good, running)
	c.gets("/"+bad, failed)
	c.has(scans{held: 1})
	s.backend.setResult(good, reply{body: text})
	c.gets("/"+good, reply{body: text})
	c.has(scans{used: 1})

	c = s.customer(t, "query", "large").under("/query")
	submit := func(body string) *rig.Response {
		return c.do(rig.Request{Method: http.MethodPost, Path: "/submit", Header: http.Header{"Content-Type": {"application/json"}}, Body: []byte(body)})
	}
	c.refused(submit(`{"callback": "a"}`), http.StatusUnprocessableEntity, "invalid_upload")
	id := submit(`{"urls": ["a", "b", "c"]}`).Header.Get("X-Task")
	for _, query := range []string{"", "task=" + good, "task=" + id + "&task=" + good, "task=" + id + "&Task[]=" + good, "task=" + id + ";task=" + good} {
		c.findsNothing(rig.Request{Path: "/result?" + query})
	}
	c.gets("/result?format=md&task="+id, pages(1))
	c.has(scans{used: 3})

	// The status answer has the result in it, so it is a result path too.
	c = s.customer(t, "both", "large").under("/both")
	id, _ = c.submit()
	c.gets("/status/"+id, running)
	s.backend.setStatus(id, pages(1))
	c.gets("/status/"+id, pages(1))
	c.has(scans{used: 1})
	c.gets("/"+id+".json", pages(1))
	c.has(scans{used: 1})
}

func TestALaterFetchMendsAResultWhoseDeliveryBrokeOff(t *testing.T) {
	t.Parallel()
	c := start(t, track()).customer(t, "acme", "large")
	id, request := c.submit()
	moreThanAConnectionHolds := reply{body: pages(1).body + strings.Repeat(" ", 32<<20)}
	c.backend.setResult(id, moreThanAConnectionHolds)
	awaitDelivered := func(want bool) {
		rig.Eventually(t, soon, fmt.Sprint("the receipt's delivered is ", want), func() bool {
			return c.get("/v1/receipts/"+request).JSON("data.delivered").Raw == fmt.Sprint(want)
		})
	}

	c.Abandon(rig.Request{Method: http.MethodGet, Path: "/result/" + id, Key: c.key})
	awaitDelivered(false)

	rig.Equal(t, "the bytes of the second fetch", len(c.get("/result/"+id).Body), len(moreThanAConnectionHolds.body))
	awaitDelivered(true)
	c.isBilled(1)
}
