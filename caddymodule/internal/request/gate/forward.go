package gate

import (
	"errors"
	"net/http"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
)

// forward sends a request that has its hold to the backend, ends the hold, and only then answers.
func (v *Visit) forward() error {
	answer := v.call()
	defer answer.Close()
	if answer.Reason == quota.ReasonUnreadable {
		v.gate.node.Metrics.Unreadable()
	}

	var refusal *dialect.Refusal
	switch v.outcome = metrics.Uncharged; {
	case answer.Spilled:
		if answer.Err != nil {
			panic(http.ErrAbortHandler)
		}
		return nil
	case answer.Reason == "":
		refusal = v.settle(answer.Cost)
	case answer.Deliverable:
		v.release(answer.Reason)
	default:
		refusal = v.failure(answer.Reason)
		v.release(answer.Reason)
	}

	var failed *backend.StatusError
	switch {
	case v.stands(refusal):
		answer.Discard()
		return v.conclude(refusal)
	case errors.As(answer.Err, &failed):
		v.stamp()
		return failed.Err
	case answer.Status == 0:
		panic(http.ErrAbortHandler)
	}
	v.stamp()
	_ = answer.Deliver() // it fails only for a client that has left, whose receipt says what it owes
	if errors.Is(answer.Err, backend.ErrCutOff) {
		_ = http.NewResponseController(v.w).Flush()
		panic(http.ErrAbortHandler)
	}
	return nil
}

// call asks the backend. In shadow mode it notes the limits that would have ended the call.
func (v *Visit) call() *backend.Answer {
	v.prepare()
	request := backend.Request{Request: v.r, Context: v.context(), Account: v.account, Timeout: v.gate.Timeout, Client: (*client)(v)}
	if v.shadow {
		request.Timeout = 0
		defer v.notePassedLimits(time.Now())
	} else if !v.route.Deadline.IsZero() {
		request.Timeout = max(1, min(request.Timeout, time.Until(v.route.Deadline)*9/10))
	}
	return v.gate.Caller.Call(v.next, request, v.gate.node.Answers)
}

func (v *Visit) notePassedLimits(begun time.Time) {
	if v.body.overLimit() {
		v.stands(v.bodyTooLarge())
	} else if time.Since(begun) > v.gate.Timeout {
		v.stands(dialect.Explain(quota.ReasonTimeout))
	}
}

// failure words why no answer came. It is nil for a handler's own error, such as
// a 404, which is left to Caddy.
func (v *Visit) failure(reason quota.Reason) *dialect.Refusal {
	switch {
	case reason == quota.ReasonClientLeft:
		return clientLeft
	case v.body.overLimit():
		return v.bodyTooLarge()
	case reason == quota.ReasonBackendStatus:
		return nil
	}
	return dialect.Explain(reason)
}

// settle charges a success. If its outcome comes too late, the client is told 503
// and the ledger refunds it; in shadow mode the client has the success, so the charge stands.
func (v *Visit) settle(cost quota.Scans) *dialect.Refusal {
	options := ledger.Options{Within: ledger.SettleWithin}
	if v.shadow {
		options = ledger.Options{Within: shadowWithin, Binding: true}
	} else if !v.route.Deadline.IsZero() {
		options.Within = max(1, min(options.Within, time.Until(v.route.Deadline)))
	}
	n, begun := v.gate.node, time.Now()
	v.holding = false
	result := n.Ledger.Submit(&quota.Settle{Request: v.id, Cost: cost}, options).Result()
	n.Metrics.LedgerWait(time.Since(begun))
	switch result.Outcome {
	case quota.Charged:
		v.outcome, v.scans = metrics.Charged, cost
		n.Metrics.Charge(v.planName(), cost)
		v.noteUsage(result.Usage)
	case quota.Insufficient:
		v.noteUsage(result.Usage)
	}
	if result.Would != quota.Unknown {
		return v.refusal(result.Would, result)
	}
	return v.refusal(result.Outcome, result)
}

// client is a Visit as the backend call sees it.
type client Visit

func (c *client) Writer() http.ResponseWriter { return c.w }

func (c *client) UploadFailure() quota.Reason { return c.body.watched.failure() }

func (c *client) Judge(given *backend.Caller) *backend.Caller { return (*Visit)(c).judge(given) }

func (c *client) Spill(status int, reason quota.Reason, withheld bool) bool {
	v := (*Visit)(c)
	if withheld && v.stands(dialect.Explain(reason)) {
		return false
	}
	v.release(reason)
	v.stamp()
	v.w.WriteHeader(status)
	return true
}
