package gate

import (
	"context"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// hold is a request's claim on scans in the ledger. It ends once: as a charge,
// as a release, or by passing to a job or a backend's task.
type hold struct {
	gate *Gate
	r    *Request
	who  caller
	open bool // the ledger has a record of the request that nothing has ended
	// hasPlace says that the request counts towards its account's concurrency or its backend's capacity.
	hasPlace bool
	// answerSize is the room that the answer takes, if it is kept for repeats.
	answerSize int64
}

// newHold returns a hold that is not yet taken.
func (g *Gate) newHold(r *Request, who caller) *hold { return &hold{gate: g, r: r, who: who} }

// take sends command, and waits as long as it must for scans and for a place to run.
func (h *hold) take(command *quota.Admit) (quota.Result, *refusal.Refusal) {
	command.ClientID = h.r.Visit.clientID
	if !command.Task { // a backend has a queue of its own for tasks
		command.Capacity = h.who.plan.At(h.gate.Capacity)
	}
	call, refused := h.gate.sendAdmit(h.r, h.who, command)
	if refused != nil {
		return quota.Result{}, refused
	}
	defer call.Recycle()
	h.open = call.Result().Outcome.Pending()
	result, refused := h.await(call, command)
	if refused != nil {
		h.abandon(refused.Reason())
		return result, refused
	}
	switch result.Outcome {
	case quota.Admitted, quota.Queued:
		h.open, h.hasPlace = true, h.who.plan.Terms.Concurrency > 0 || command.Capacity != nil
		h.show(result.Usage)
	case quota.Exhausted, quota.QueueFull, quota.JobsFull, quota.TasksFull, quota.Paused, quota.Repeat, quota.InProgress, quota.KeyReused:
		h.open = false
		h.show(result.Usage)
		h.r.Visit.facts.Exhausted = result.Outcome == quota.Exhausted
	default:
		h.abandon(quota.ReasonUnavailable)
	}
	return result, h.gate.refusalFor(h.r, h.who, result)
}

// await follows an admission to its last result. A job waits only for its scans, and not for its place.
func (h *hold) await(call *ledger.Call, command *quota.Admit) (quota.Result, *refusal.Refusal) {
	for {
		result := call.Result()
		var waitedEnough <-chan time.Time
		switch {
		case !result.Outcome.Pending(), result.Outcome == quota.Queued && command.Job != nil:
			return result, nil
		case result.Outcome == quota.Waiting:
			waitedEnough = time.After(h.gate.ReserveWait)
		default:
			h.show(result.Usage)
			// Any other request waits for its account's place until its context ends.
			if command.Capacity != nil || command.Task {
				waitedEnough = time.After(h.gate.timeLeft(h.r))
			}
		}
		call = call.Next()
		if call.IsDone() { // a result that is there counts, even if the wait is over too
			continue
		}
		select {
		case <-call.Done():
		case <-h.r.Context().Done():
			return result, clientLeft
		case <-waitedEnough:
			return result, h.waitedInVain(result)
		}
	}
}

// waitedInVain is the refusal for a request that has waited too long since the given result, for a place or for scans.
func (h *hold) waitedInVain(result quota.Result) *refusal.Refusal {
	if result.Outcome == quota.Queued {
		return refusal.Explain(quota.ReasonQueueFull).After(queueRetry)
	}
	return allHeld(result.Usage, h.who, h.gate.ReserveWait)
}

// show makes usage what the answer's headers report.
func (h *hold) show(usage quota.Usage) {
	h.r.Visit.facts.Scans = h.who.scans(usage)
}

// abandon ends the hold without a charge, and does not wait for the ledger. It returns nil if the hold is not open.
func (h *hold) abandon(reason quota.Reason) *ledger.Call {
	if !h.open {
		return nil
	}
	h.open = false
	return h.gate.Ledger.Submit(&quota.Release{Request: h.r.Visit.id, Reason: reason}, ledger.Options{Within: h.r.patience(ledger.AdmitWithin)})
}

// keepPlace is for a client that leaves while the backend works on. It frees the scans at
// once. The places stay taken until release. Any goroutine may call it.
func (h *hold) keepPlace() {
	h.gate.Ledger.Submit(&quota.Release{Request: h.r.Visit.id, Reason: quota.ReasonClientLeft, KeepPlace: true}, ledger.Options{Within: ledger.AdmitWithin})
}

// release is abandon, but it waits, so that the client's next request finds the hold ended on any node.
func (h *hold) release(reason quota.Reason) {
	call := h.abandon(reason)
	if call != nil && call.Result().Outcome == quota.Done {
		h.show(call.Result().Usage)
	}
}

// charge ends the hold as a charge for a success. It is the payment of an ordinary request.
func (h *hold) charge(answer *backend.Answer) quota.Result {
	return h.payWith(func(ctx context.Context, wait time.Duration, options ledger.Options) (quota.Result, time.Duration) {
		return h.gate.Ledger.Settle(ctx, quota.Settle{Request: h.r.Visit.id, Cost: answer.Cost, AnswerSize: h.answerSize}, wait, options)
	})
}

// payWith ends the hold by calling settle, which is Ledger.Settle or one like it, with the times
// that this request has. If other requests hold scans that it needs, it waits for them to end.
//
// If the ledger's result comes too late, the client is told 503 and the ledger refunds the
// charge. In shadow mode the client gets the success whatever happens, so a late charge stands.
func (h *hold) payWith(settle func(context.Context, time.Duration, ledger.Options) (result quota.Result, waited time.Duration)) quota.Result {
	ctx, wait := h.r.Context(), h.gate.ReserveWait
	options := ledger.Options{Within: h.r.patience(ledger.SettleWithin), Binding: h.r.shadow}
	if !h.r.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, h.r.Deadline)
		defer cancel()
		wait = min(wait, time.Until(h.r.Deadline)/2) // the rest is for sending the answer
	}
	begun := time.Now()
	h.open = false
	result, waited := settle(ctx, wait, options)
	h.gate.Metrics.LedgerWait(time.Since(begun) - waited)
	switch result.Outcome {
	case quota.Charged, quota.Repeat, quota.Insufficient, quota.Settling:
		h.show(result.Usage)
	}
	return result
}

// passToJob hands the hold to the job whose upload has been stored.
func (h *hold) passToJob() quota.Result {
	h.open = false
	return h.gate.Ledger.Submit(&quota.Accept{Job: h.r.Visit.id}, ledger.Options{Within: ledger.SettleWithin}).Result()
}
