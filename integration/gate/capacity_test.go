package gate

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestCapacityIsExactOverAccountsHandlersJobsAndNodes(t *testing.T) {
	t.Parallel()
	sites := startThree(t, rig.Config{Site: below(map[string]string{
		"a":   "scanmeter {\ncapacity 2 ocr\nfree /free/*\n}",
		"b":   "scanmeter {\ncapacity 2 ocr\njobs /work\n}",
		"own": "scanmeter {\ncapacity 1\n}",
	})})
	first, e := sites[0], newExtractor(t, sites[0].backend)
	var customers []caller
	var crowds []func() string
	for _, s := range sites {
		c := first.customer(t, "open").at(s)
		customers, crowds = append(customers, c), append(crowds, c.crowd(5, "/a/work?hold=all&sleep=10ms"))
		c.post("/b/work?hold=all&sleep=10ms").is(http.StatusAccepted)
	}
	for _, s := range sites {
		s.awaitLoad(t, 2, 16)
	}
	rig.Contains(t, "status", strings.Join(strings.Fields(first.Run("status")), " "), "RUNNING WAITING", "ocr 2 of 2 16")
	customers[0].post("/own/x").is(200)
	customers[0].post("/a/free/x").is(200)

	first.backend.Release("all")
	for _, answers := range crowds {
		rig.Equal(t, "answers", answers(), "map[200:5]")
	}
	customers[0].owes(7)
	customers[1].owes(6)
	customers[2].owes(6)
	rig.Equal(t, "the backend", e.String(), "calls 18, at once 2, cancelled 0")
	for _, s := range sites {
		s.awaitLoad(t, 0, 0)
		s.awaitMetric(t, "scanmeter_capacity_waits_total", 16)
		rig.Equal(t, "some time was waited", s.Metric("scanmeter_capacity_waited_seconds_total") > 0, true)
	}
}

func TestAnIdleCapacityShowsItsConfiguredSize(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Handler: "capacity 1"})
	s.customer(t, "open").post("/x").is(200)
	s.reload(t, rig.Config{Handler: "capacity 8"})
	s.awaitMetric(t, "scanmeter_capacity_places", 8)
}

func TestAKilledNodesPlacesComeFreeWithItsLease(t *testing.T) {
	t.Parallel()
	sites := startThree(t, rig.Config{Handler: "capacity 1"})
	doomed, survivor := sites[0], sites[1]
	lost, patient := doomed.customer(t, "open"), survivor.customer(t, "open")
	lost.open(http.MethodPost, "/x?hold=never", "Content-Length: 0")
	doomed.awaitRunning(t, 1)
	lost.open(http.MethodPost, "/x", "Content-Length: 0")
	survivor.awaitLoad(t, 1, 1)
	answers := patient.crowd(3, "/x")
	survivor.awaitLoad(t, 1, 4)

	doomed.Kill()
	patient.at(sites[2]).get("/v1/quota").is(200)
	rig.Equal(t, "calls while the lease lasts", survivor.backend.Calls(), 1)
	rig.Equal(t, "answers", answers(), "map[200:3]")
	survivor.awaitLoad(t, 0, 0)
	lost.at(survivor).owes(0)
	rig.Equal(t, "calls", survivor.backend.Calls(), 4)
}

func TestTheWaitForTheBackendIsBounded(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{
		App: "plan short {\nqueue 2\n}\nplan none {\nqueue 0\n}\nplan wide {\nconcurrency 50\n}",
		Site: below(map[string]string{
			"patient": "scanmeter {\ncapacity 1 ocr\n}", "hasty": "scanmeter {\ncapacity 1 ocr\ntimeout 200ms\n}", "shadow": "scanmeter {\ncapacity 1 ocr\nshadow\n}",
		}),
	})

	for plan, want := range map[string]struct {
		queue int
		says  string
	}{"open": {30, "may have 30 waiting"}, "short": {2, "may have 2 waiting"}, "none": {0, "may have 0 waiting"}, "wide": {30, "up to 30 may wait"}} {
		t.Run("by the queue of plan "+plan, func(t *testing.T) {
			c, vacate := s.customer(t, plan), s.occupy(t, "/patient/x")
			answers := c.crowd(want.queue, "/patient/x")
			s.awaitLoad(t, 1, float64(want.queue))
			c.post("/patient/x").refused(503, "queue_full").has(retryAfter, "5").says(want.says)
			vacate()
			answers()
			c.post("/patient/x").is(200)
			c.owes(int64(want.queue) + 1)
		})
	}

	t.Run("by the timeout", func(t *testing.T) {
		c := s.customer(t, "five")
		defer s.occupy(t, "/patient/x")()
		calls := s.backend.Calls()
		id := c.post("/hasty/x").refused(503, "queue_full").has(retryAfter, "5", used, "0").Header.Get(requestID)
		c.owes(0)
		c.get("/patient/v1/receipts/" + id).says(`"reason":"queue_full"`)
		rig.Equal(t, "calls", s.backend.Calls(), calls)
	})

	t.Run("by the client", func(t *testing.T) {
		c := s.customer(t, "five")
		defer s.occupy(t, "/patient/x")()
		leaver := c.open(http.MethodPost, "/patient/x", "Content-Length: 4")
		leaver.write("page")
		s.awaitLoad(t, 1, 1)
		rig.Must(t, leaver.Close())
		s.awaitLoad(t, 1, 0)
		c.owes(0)
	})

	t.Run("in shadow mode there is none, and a client that leaves cancels its call", func(t *testing.T) {
		c := s.customer(t, "none")
		running := c.open(http.MethodPost, "/shadow/x?hold=never", "Content-Length: 0")
		s.awaitRunning(t, 1)
		c.post("/shadow/x").is(200).has(shadowHeader, "queue_full")
		s.customer(t, "open").post("/shadow/x").is(200).lacks(shadowHeader)
		rig.Must(t, running.Close())
		s.awaitRunning(t, 0)
		c.owes(1)
	})
}

func TestAPlaceIsKeptUntilTheBackendHasAnswered(t *testing.T) {
	t.Parallel()
	config := rig.Config{
		Global: "servers {\nprotocols h1 h2c\n}",
		App:    "plan pair {\nconcurrency 2\nqueue 10\nscans 100\n}",
		Site: below(map[string]string{
			"plain": "scanmeter", "limited": "scanmeter {\ncapacity 2 ocr\n}", "hasty": "scanmeter {\ncapacity 2 ocr\ntimeout 5s\n}",
		}),
	}
	http2 := &http.Transport{Protocols: new(http.Protocols)}
	http2.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(http2.CloseIdleConnections)

	for _, each := range []struct {
		name, plan, prefix string
		transport          http.RoundTripper
	}{
		{"concurrency", "pair", "/plain", http.DefaultTransport},
		{"capacity, over HTTP/2", "roomy", "/limited", http2},
	} {
		t.Run(each.name, func(t *testing.T) {
			s := start(t, config)
			e, c := newExtractor(t, s.backend), s.customer(t, each.plan)
			for i := range 10 { // the first two leave at the backend, and the others while they wait
				ctx, leave := context.WithCancel(t.Context())
				go func() {
					_, _ = rig.Send(&http.Client{Transport: each.transport}, s.URL, rig.Request{
						Key: c.key, Path: each.prefix + "/work?hold=work", Header: header(requestID, fmt.Sprint("try-", i)), Body: []byte("page"), Context: ctx,
					})
				}()
				s.awaitMetric(t, "scanmeter_holds", 1)
				e.awaitCalls(t, min(i+1, 2))
				leave()
				c.owes(0) // the scans are free at once
			}
			s.reload(t, config)
			next := c.later(rig.Request{Path: each.prefix + "/work"})
			s.awaitMetric(t, "scanmeter_holds", 1)
			rig.Equal(t, "the backend", e.String(), "calls 2, at once 2, cancelled 0")

			s.backend.Release("work")
			next().is(200).has(used, "1")
			s.awaitRunning(t, 0)
			rig.Equal(t, "the backend", e.String(), "calls 3, at once 2, cancelled 0")
			c.get("/plain/v1/receipts/try-0").says(`"outcome":"free"`, `"reason":"client_left"`)
			c.owes(1)
		})
	}

	t.Run("or until the timeout", func(t *testing.T) {
		s := start(t, config)
		c := s.customer(t, "five")
		leaver := c.open(http.MethodPost, "/hasty/x?hold=never", "Content-Length: 0")
		s.awaitRunning(t, 1)
		rig.Must(t, leaver.Close())
		s.awaitRunning(t, 0)
		s.awaitLoad(t, 0, 0)
		c.owes(0)
	})
}

func TestALaterHandlersCapacityHoldsOrIsRefused(t *testing.T) {
	t.Parallel()
	nested := func(outer, inner string) string {
		return "route {\nscanmeter {\n" + outer + "\n}\nroute {\nscanmeter {\n" + inner + "\n}\n}\n}"
	}
	s := start(t, rig.Config{Site: below(map[string]string{
		"same":    nested("capacity 1 ocr", "capacity 1 ocr"),
		"passed":  nested("free /*", "capacity 1 ocr"),
		"missing": nested("", "capacity 1 ocr\nfree /models"),
		"other":   nested("capacity 5 front", "capacity 1 ocr"),
		"shadow":  nested("", "capacity 1 ocr\nshadow"),
	})})
	c, vacate := s.customer(t, "five"), s.occupy(t, "/same/x")
	same, passed := c.later(rig.Request{Path: "/same/x"}), c.later(rig.Request{Path: "/passed/x"})
	s.awaitLoad(t, 1, 2)
	c.post("/missing/x").refused(503, "service_unavailable")
	c.post("/other/x").refused(503, "service_unavailable")
	s.awaitLog(t, "give both handlers the same capacity and name")
	rig.Equal(t, "calls", s.backend.Calls(), 1)
	c.post("/missing/models").is(200)
	c.post("/shadow/x").is(200).has(shadowHeader, "service_unavailable")
	vacate()
	same().is(200)
	passed().is(200)
	c.owes(3)
}

func TestAKeyWhoseResultsKeepCostingTooMuchIsPaused(t *testing.T) {
	t.Parallel()
	sites := startThree(t, rig.Config{Handler: `cost json("pages")`})
	c, backend := sites[0].customer(t, "one"), sites[0].backend
	callers := []caller{c, c.at(sites[1]), c.at(sites[2])}
	for i := range 200 {
		answer := callers[i%3].post("/x?pages=50").refused(402, "insufficient_scans").has(remaining, "1")
		if i >= 3 {
			answer.within(retryAfter, 1, 60).says("last 3 results cost more than the 1 scan left")
		}
	}
	rig.Equal(t, "calls", backend.Calls(), 3)

	other := c.withNewKey()
	rig.Equal(t, "answers to another key, all at once", other.crowd(20, "/x?pages=50")(), "map[402 insufficient_scans:20]")
	rig.Equal(t, "calls", backend.Calls(), 6)

	sites[0].Run("grant", c.id, "49", "--reason", "goodwill")
	callers[1].post("/x?pages=50").is(200)
	c.owes(50)
}
