package rules

import (
	"context"
	"net/http"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const tenScans = `
	plan ten {
		scans 10
	}
	plan single {
		scans 10
		concurrency 1
		queue 10
	}`

// holdFive starts five calls that hold a scan each until the backend lets them go.
func (c *customer) holdFive(query string) (answers []func() *rig.Response) {
	c.t.Helper()
	for range 5 {
		answers = append(answers, c.postLater("/extract?hold="+c.id+query))
	}
	c.awaitRunning(5)
	return answers
}

func (c *customer) expectAllDelivered(answers []func() *rig.Response) {
	c.t.Helper()
	for _, answer := range answers {
		c.expect(answer(), http.StatusOK, "")
	}
}

func TestASuccessThatCostsMoreThanItsHoldWaitsForOtherHolds(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: tenScans, Handler: perPage + "reserve_wait 1m"})

	t.Run("and is charged when they fail", func(t *testing.T) {
		c := s.customer(t, "lucky", "ten")
		others := c.holdFive("&fail")
		large := c.postLater("/extract?pages=8")
		c.awaitHeld(5 + 8)
		c.backend.Release(c.id)
		c.expect(large(), http.StatusOK, "")
		c.expectAllDelivered(others)
		c.expectStatement(statementLine{Plan: "ten", Scans: 8})
	})
	t.Run("and gets 402 when their charges leave too few", func(t *testing.T) {
		c := s.customer(t, "unlucky", "ten")
		others := c.holdFive("")
		large := c.postLater("/extract?pages=8")
		c.awaitHeld(5 + 8)
		c.backend.Release(c.id)
		c.expect(large(), http.StatusPaymentRequired, "insufficient_scans")
		c.expectAllDelivered(others)
		c.expectStatement(statementLine{Plan: "ten", Scans: 5})
	})
	t.Run("and not for another such success", func(t *testing.T) {
		c := s.customer(t, "rivals", "ten")
		others := c.holdFive("&fail")
		first := c.postLater("/extract?pages=10&hold=first")
		second := c.postLater("/extract?pages=10&hold=second")
		c.awaitRunning(7)
		c.backend.Release("first")
		c.awaitHeld(5 + 10 + 1)
		c.backend.Release("second")
		c.awaitHeld(5 + 10 + 10)
		c.backend.Release(c.id)
		c.expect(first(), http.StatusOK, "")
		c.expect(second(), http.StatusPaymentRequired, "insufficient_scans")
		c.expectAllDelivered(others)
	})
	t.Run("and lets those that are queued behind it run", func(t *testing.T) {
		c := s.customer(t, "queued", "single")
		large := c.postLater("/extract?pages=8&hold=" + c.id)
		c.awaitRunning(1)
		jobs := c.submit(5, "fail")
		c.backend.Release(c.id)
		c.expect(large(), http.StatusOK, "")
		c.awaitHeld(0)
		c.expectJobs("failed extraction_failed", jobs...)
	})
	t.Run("and is free if its client leaves", func(t *testing.T) {
		c := s.customer(t, "impatient", "ten")
		others := c.holdFive("&fail")
		ctx, leave := context.WithCancel(t.Context())
		go func() { _, _ = c.Send(rig.Request{Path: "/extract?pages=8", Key: c.key, Context: ctx}) }()
		c.awaitHeld(5 + 8)
		leave()
		c.awaitHeld(5)
		c.backend.Release(c.id)
		c.expectAllDelivered(others)
		c.expectStatement(statementLine{Plan: "ten"})
	})
}

func TestWhenReserveWaitRunsOut(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{App: tenScans, Handler: perPage + "reserve_wait 50ms"})

	t.Run("a request gets 503", func(t *testing.T) {
		c := s.customer(t, "request", "ten")
		others := c.holdFive("&fail")
		answer := c.post("/extract?pages=8")
		c.expect(answer, http.StatusServiceUnavailable, "service_unavailable")
		rig.Equal(t, "Retry-After", answer.Header.Get("Retry-After"), "1")
		c.expect(c.post("/extract?pages=11"), http.StatusPaymentRequired, "insufficient_scans")
		c.backend.Release(c.id)
		c.expectAllDelivered(others)
		c.expectStatement(statementLine{Plan: "ten"})
	})
	t.Run("a job waits on, through a crash, and is not run again", func(t *testing.T) {
		c := s.customer(t, "job", "ten")
		others := c.submit(5, "fail&hold="+c.id)
		c.awaitRunning(5)
		large := c.submit(1, "pages=8")
		c.awaitHeld(5 + 8)
		c.expectJobs("processing", large...)
		c.expect(c.get(large[0]+"/result"), http.StatusConflict, "conflict")

		calls := c.backend.Calls()
		c.Kill()
		c.backend.Release(c.id)
		c.Start()
		c.awaitHeld(0)
		c.expectJobs("failed extraction_failed", others...)
		c.expectJobs("succeeded", large...)
		rig.Equal(t, "the result's pages", c.get(large[0]+"/result").JSON("pages").Int(), 8)
		rig.Equal(t, "calls since the crash", c.backend.Calls()-calls, 5)
		c.expectStatement(statementLine{Plan: "ten", Scans: 8})
	})
}
