package gate

import (
	"errors"
	"net/http"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// call sends a request that has its hold to the backend, and returns the answer unjudged.
func (g *Gate) call(r *Request, m *metering, held *hold, body *body) *backend.Answer {
	g.prepare(r, m.who.account)
	begun, client := time.Now(), &waitingClient{gate: g, r: r, held: held, body: body}
	callWith := func(handlers backend.Func) *backend.Answer {
		return g.Backend.Call(handlers, backend.Request{
			Request: r.Request, Context: r.onward(), Account: m.who.account, Judge: &m.judge, Timeout: g.timeLeft(r), Client: client,
		})
	}
	answer := callWith(r.Next)
	if r.shadow && body.overLimit() {
		g.enforce(r, body.tooLarge())
	} else if r.shadow && time.Since(begun) > g.Timeout {
		g.enforce(r, refusal.Explain(quota.ReasonTimeout))
	}

	// An error that we do not answer ourselves goes to the site's error handlers. They run here,
	// under the hold, because they may send the request to a spare backend whose success must be charged.
	failed, ok := errors.AsType[*backend.StatusError](answer.Err)
	if !ok || answer.Spilled {
		return answer
	}
	refused := g.enforce(r, failureRefusal(answer.Reason, body))
	if refused != nil {
		return answer
	}
	answer.Close()
	handled := callWith(func(w http.ResponseWriter, request *http.Request) error {
		r.OnError(w, request, failed.Err)
		return nil
	})
	if handled.Reason == "" && handled.Status == failed.Status { // an error page, so the call's own failure stands
		handled.Reason, handled.Err = answer.Reason, answer.Err
	} else if failed.Status >= http.StatusInternalServerError {
		g.Backend.LogFailure(answer.Reason, failed)
	}
	return handled
}

// timeLeft is how long a call to the backend may take, or 0 for no limit.
func (g *Gate) timeLeft(r *Request) time.Duration {
	switch {
	case r.shadow:
		return 0
	case r.Deadline.IsZero():
		return g.Timeout
	}
	return max(1, min(g.Timeout, time.Until(r.Deadline)*9/10))
}

// failureRefusal says why no answer came. It is nil for a status that a handler chose, such as a 404.
func failureRefusal(reason quota.Reason, body *body) *refusal.Refusal {
	switch {
	case reason == quota.ReasonClientLeft:
		return clientLeft
	case body.overLimit():
		return body.tooLarge()
	case reason == quota.ReasonBackendStatus:
		return nil
	}
	return refusal.Explain(reason)
}

// settle ends the hold as the judged answer calls for. It returns the refusal that
// the client is to get in place of the answer, or nil.
func (g *Gate) settle(r *Request, held *hold, answer *backend.Answer, body *body) *refusal.Refusal {
	report := &r.Visit.report
	report.Outcome = metrics.Uncharged
	if answer.Reason == quota.ReasonUnreadable {
		g.Metrics.Unreadable()
	}
	if answer.Reason != "" {
		held.release(answer.Reason)
		if answer.Deliverable || answer.Spilled {
			return nil
		}
		return failureRefusal(answer.Reason, body)
	}
	result := held.charge(answer.Cost)
	if result.Outcome == quota.Charged {
		report.Outcome, report.Scans = metrics.Charged, answer.Cost
		g.Metrics.Charge(report.Plan, answer.Cost)
	}
	return g.refusalFor(r, held.who, result)
}

// waitingClient is a live request as the backend's Caller sees it.
type waitingClient struct {
	gate *Gate
	r    *Request
	held *hold
	body *body
}

func (c *waitingClient) Writer() http.ResponseWriter { return c.r.Writer }

func (c *waitingClient) UploadFailure() quota.Reason { return c.body.watched.failure() }

func (c *waitingClient) Spill(status int, reason quota.Reason, withheld bool) bool {
	if withheld {
		if refused := c.gate.enforce(c.r, refusal.Explain(reason)); refused != nil {
			return false
		}
	}
	c.held.release(reason)
	c.r.stamp()
	c.r.Writer.WriteHeader(status)
	return true
}
