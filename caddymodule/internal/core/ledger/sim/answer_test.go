package sim

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// This file has what a node does with a backend's answer: it charges it, delivers it, and replays it.

// judge ends the hold of a request that the backend has answered.
func (r *request) judge(success bool, cost quota.Scans) {
	if !success {
		r.release(quota.ReasonNotSuccess, failure)
		return
	}
	if r.Retry != nil {
		r.answerSize = pick[int64](r.node.w, 0, 100, 200, 300) // 0 if there is no room
	}
	r.settle(cost)
}

// settleWithin is how long a request waits for its charge. Now and then its time is all but over, and the result comes too late.
func (w *world) settleWithin() time.Duration {
	if w.chance(0.1) {
		return time.Millisecond
	}
	return ledger.SettleWithin
}

func (r *request) settle(cost quota.Scans) {
	call := r.node.submit(&quota.Settle{Request: r.paidBy.Request, Cost: cost, Wait: true, AnswerSize: r.answerSize}, r.node.w.settleWithin())
	r.node.await(call, func(result quota.Result) { r.followSettle(call, result, cost) })
}

// followSettle acts on the result of a Settle or a Collect, or on the notice after it, as Ledger.Settle does.
func (r *request) followSettle(call *ledger.Call, result quota.Result, cost quota.Scans) {
	n := r.node
	switch result.Outcome {
	case quota.Charged:
		r.deliver(result.Charge)
	case quota.Insufficient:
		r.answer(refused)
	case quota.Done:
		r.settle(cost)
	case quota.Settling:
		next := call.Next()
		n.await(next, func(result quota.Result) {
			if r.reply == nothing {
				r.followSettle(next, result, cost)
			}
		})
		n.after(n.w.upTo(reserveWait), func() {
			if !next.IsDone() {
				r.release(quota.ReasonUnavailable, gaveUpSettling)
			}
		})
	default:
		r.answer(withheld)
	}
}

// deliver sends the client a success that has just been charged. Now and then that breaks off.
func (r *request) deliver(charge quota.Charge) {
	n := r.node
	check(r.paidBy.charged, "promise 1: the success of %v is delivered before its charge is in the log", r)
	if n.w.chance(0.15) {
		n.submit(&quota.Delivered{Request: r.paidBy.Request, Charge: charge, Sent: n.w.rand.Int64N(100)}, ledger.AdmitWithin)
	}
	r.answer(delivered)
}

// deliverAgain sends the client a success that another request has paid for.
func (r *request) deliverAgain(digest quota.Digest) {
	n := r.node
	check(r.paidBy.charged && r.paidBy.Account == r.Account, "promise 1: %v gets a success that its account has not paid for", r)
	p, found := n.replica.State().Purchase(digest, 0)
	if found && p.Request == r.paidBy.Request && p.Undelivered {
		n.submit(&quota.Delivered{Request: p.Request, Charge: p.Charge, Sent: 100, Whole: true}, ledger.AdmitWithin)
	}
	r.answer(deliveredAgain)
}

// replay answers a request whose idempotency key has been charged.
func (r *request) replay(original *request) {
	r.paidBy = original
	p, found := r.node.replica.State().Purchase(r.Retry.Key, 0)
	switch {
	case !found || p.Request != original.Request: // it has expired since
		r.answer(unavailable)
	case p.AnswerSize == 0:
		check(original.answerSize == 0, "the stored answer of %v is lost", original)
		r.answer(notKept)
	default:
		r.node.w.note("key: replayed", r)
		r.deliverAgain(r.Retry.Key)
	}
}
