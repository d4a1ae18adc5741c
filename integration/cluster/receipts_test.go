package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestAnyNodeHasTheReceiptStraightAfterTheAnswer(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	backend.HandleFunc("/csv", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a,b") })
	backend.HandleFunc("/broken", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	settings := config(nats.Store(), backend, "plan three {\nscans 3\n}")
	settings.Handler += "timeout 5s\ncost `json(\"pages\")`"
	nodes := rig.StartAll(t, 2, settings)
	here, there := nodes[0], nodes[1]
	run := func(name string, test func(*testing.T, customer)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, customer{account: name, plan: "three"})
		})
	}

	for path, want := range map[string]string{
		"/extract": "charged success", "/extract?fail": "free not_a_success", "/extract?status=500": "free backend_status",
		"/csv": "free upstream_unreadable", "/broken": "free upstream_error", "/extract?hold=never": "free upstream_timeout",
		"/extract?pages=4": "free insufficient_scans",
	} {
		run(want, func(t *testing.T, c customer) {
			id := (<-c.start(here, path, "order 1")).Header.Get("X-Request-ID")
			for range 2 { // in the ledger, and then on the stream
				rig.Equal(t, "by our id", c.verdict(there, id), want)
				rig.Equal(t, "by the client's", c.verdict(there, url.PathEscape("order 1")), want)
				rig.Equal(t, "for another account", acme.verdict(there, id), "not_found")
				rig.Eventually(t, patience, "the events are published", func() bool { return there.Metric("scanmeter_events_unpublished") == 0 })
			}
		})
	}

	run("without a pause", func(t *testing.T, c customer) {
		c.plan = "open"
		for begun, i := time.Now(), 0; time.Since(begun) < 1500*time.Millisecond; i++ { // several rounds of publishing
			rig.Equal(t, "receipt", c.verdict(nodes[i%2], c.post(nodes[1-i%2], "/extract?sleep=5ms").Header.Get("X-Request-ID")), "charged success")
		}
	})

	run("after a lost connection", func(t *testing.T, c customer) {
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		request := c.request(http.MethodPost, "/extract?hold=never")
		request.Context = ctx
		request.Header.Set("X-Request-ID", "lost")
		go func() { _, _ = here.Send(request) }()
		rig.Eventually(t, patience, "it is pending", func() bool { return c.verdict(there, "lost") == "pending in_progress" })
		leave()
		rig.Eventually(t, patience, "it is free", func() bool { return c.verdict(there, "lost") == "free client_left" })
	})

	run("at a time, and refunded", func(t *testing.T, c customer) {
		id := (<-c.start(here, "/extract?pages=2", "disputed")).Header.Get("X-Request-ID")
		at := func(offset time.Duration) string {
			return c.verdict(there, "disputed?at="+url.QueryEscape(time.Now().Add(offset).In(time.FixedZone("", 7200)).Format(time.RFC3339)))
		}
		rig.Equal(t, "near its time", at(25*time.Minute), "charged success")
		rig.Equal(t, "at another", at(-35*time.Minute), "not_found")
		rig.Equal(t, "at no time", c.verdict(there, "disputed?at=yesterday"), "invalid_request")
		rig.Equal(t, "scans", c.get(there, "/v1/receipts/"+id).JSON("data.scans").Int(), 2)
		rig.Contains(t, "the command", there.Run("receipt", id), "charged", c.account)

		here.Run("refund", id, "--reason", "blank page")
		rig.Equal(t, "after the refund", c.verdict(there, id), "refunded blank page")
	})
}

func TestASubscriberReadsEveryKindOfEventWithTheCloudEventsSDK(t *testing.T) {
	t.Parallel()
	nats, backend := startNATS(t, 1, ""), rig.NewBackend(t)
	nodes := rig.StartAll(t, 2, config(nats.Store(), backend, "plan ten {\nscans 10\nalert 50%\n}"))
	c := customer{account: "Müller & Söhne.>", plan: "ten"}
	nodes[0].Run("import", writeFile(t, []byte("account,plan,used\n"+c.account+",ten,4\n")))
	id := c.post(nodes[1], "/extract").Header.Get("X-Request-ID")
	c.post(nodes[0], "/extract?fail")
	nodes[1].Run("refund", id, "--reason", "blank page")
	nodes[0].Run("grant", c.account, "5", "--reason", "goodwill")
	awaitQuiet(t, nodes...)

	var story []string
	for _, e := range readEvents(t, nats.JetStream(), "scanmeter") {
		rig.Equal(t, "source and subject", e.Source()+" "+e.Subject(), "/scanmeter "+c.account)
		story = append(story, fmt.Sprintf("%s %+d=%d", strings.TrimPrefix(e.Type(), "scanmeter."), e.data.Scans, e.data.Used))
	}
	rig.Equal(t, "events", strings.Join(story, ", "), "imported +4=4, charged +1=5, alert +0=5, released +0=5, refunded -1=4, granted +0=4")
	rig.Equal(t, "standing", c.standing(t, nodes[1]), standing{used: 4})
}
