package gate

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
)

// admitForBackend runs the checks from maintenance on. A refusal that it returns
// in shadow mode is one that kept the request from being counted.
func (v *Visit) admitForBackend() *dialect.Refusal {
	// The window comes before the request's own checks, and the hold after them.
	// Both are one command unless those checks refuse, or must read the body.
	if v.route.Free || len(v.route.Uploads) > 0 || v.checkHead() != nil {
		if _, refusal := v.admit(&quota.Admit{}); refusal != nil {
			return refusal
		}
		if refusal := v.checkRequest(); v.stands(refusal) {
			return refusal
		}
	}
	v.watchBody()
	if v.route.Free || v.shadow && isUpgrade(v.r) {
		return nil
	}
	_, refusal := v.admit(&quota.Admit{Reserve: v.gate.Reserve})
	return refusal
}

// admit completes a command for this request, sends it, and waits as long as it must.
func (v *Visit) admit(command *quota.Admit) (quota.Result, *dialect.Refusal) {
	l := v.gate.node.Ledger
	command.Request, command.Account, command.Terms, command.Shadow = v.id, v.account, v.plan.Terms, v.shadow
	if command.Reserve > 0 {
		command.ClientID = v.clientID
	}
	begun := time.Now()
	within := max(1, v.deadline.Sub(begun))
	if v.counted {
		command.Lane, within = quota.Counted, v.patience()
	}
	if v.shadow {
		if err := l.Ready(); err != nil {
			return quota.Result{}, v.unavailable("its ledger", err)
		}
	}
	call := l.Submit(command, ledger.Options{Within: within})
	result := call.Result()
	v.gate.node.Metrics.LedgerWait(time.Since(begun))
	if result.Outcome != quota.Maintenance {
		v.standing.Private = true
	}
	if result.Window.Limit > 0 {
		v.standing.Window, v.standing.WindowAt = result.Window, result.At
	}
	v.counted = true
	if result.Outcome.Pending() {
		v.holding = true
		var refusal *dialect.Refusal
		if result, refusal = v.await(call, command.Job != nil); refusal != nil {
			return result, refusal
		}
	}
	if command.Reserve > 0 {
		v.noteHold(result)
	}
	if result.Would != quota.Unknown {
		v.stands(v.refusal(result.Would, result))
	}
	return result, v.refusal(result.Outcome, result)
}

func (v *Visit) noteHold(result quota.Result) {
	switch result.Outcome {
	case quota.Admitted, quota.Queued:
		v.holding, v.metered = true, true
		v.noteUsage(result.Usage)
	case quota.Exhausted, quota.QueueFull, quota.JobsFull, quota.Repeat:
		v.holding, v.standing.Exhausted = false, result.Outcome == quota.Exhausted
		v.noteUsage(result.Usage)
	}
}

func (v *Visit) noteUsage(usage quota.Usage) { v.standing.Metered, v.standing.Usage = true, usage }

// await follows a pending admission to its end. A job needs only its hold, not its place.
func (v *Visit) await(call *ledger.Call, job bool) (quota.Result, *dialect.Refusal) {
	expired := time.After(v.gate.ReserveWait)
	for result := call.Result(); ; result = call.Result() {
		switch {
		case result.Outcome == quota.Unknown || result.Outcome == quota.Gone:
			v.abandon(quota.ReasonUnavailable)
			return result, nil
		case !result.Outcome.Pending() || result.Outcome == quota.Queued && job:
			return result, nil
		case result.Outcome == quota.Queued:
			expired = nil
			v.noteUsage(result.Usage)
		}
		call = call.Next()
		// An HTTP/1 server notices that a client has left only once its body is read.
		if refusal := v.holdBody(); refusal != nil {
			v.abandon(reasonOf(refusal))
			return result, refusal
		}
		select {
		case <-call.Done():
			continue
		default:
		}
		select {
		case <-call.Done():
		case <-v.r.Context().Done():
			v.abandon(quota.ReasonClientLeft)
			return result, clientLeft
		case <-expired:
			v.abandon(quota.ReasonUnavailable)
			return result, dialect.Refuse(dialect.Unavailable,
				"Requests in progress hold all %d remaining scans, and none ended within %v. Nothing was charged. Try again shortly.",
				result.Usage.Remaining(), v.gate.ReserveWait).After(time.Second)
		}
	}
}

func reasonOf(refusal *dialect.Refusal) quota.Reason {
	switch {
	case refusal == clientLeft:
		return quota.ReasonClientLeft
	case refusal.Code == dialect.TooLarge:
		return quota.ReasonTooLarge
	}
	return quota.Reason(refusal.Code)
}

// abandon ends the request's ticket without waiting to hear of it.
func (v *Visit) abandon(reason quota.Reason) *ledger.Call {
	v.holding = false
	return v.gate.node.Ledger.Submit(&quota.Release{Request: v.id, Reason: reason}, ledger.Options{Within: v.patience()})
}

// release ends the hold and waits, so that the client's next request, on any node, finds it ended.
func (v *Visit) release(reason quota.Reason) {
	if result := v.abandon(reason).Result(); result.Outcome == quota.Done {
		v.noteUsage(result.Usage)
	}
}
