package sim

import (
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// This file has the auditor's checks of work that is paid once: requests with an idempotency key, and tasks.

// purchase is the auditor's own record of a key or a task.
type purchase struct {
	digest   quota.Digest
	request  *request // the one that pays for it
	lifetime time.Duration
	expires  time.Duration // in elapsed time; 0 until its first hold has ended

	undelivered bool
}

// isPaid reports whether its answer may be had again. An operator's refund does not change that.
func (p *purchase) isPaid() bool {
	return p.request.charged && (!p.request.refunded || p.request.disputed)
}

// livePurchase returns the one that a digest names, or nil.
func (a *auditor) livePurchase(digest quota.Digest) *purchase {
	p := a.purchases[digest]
	if p != nil && p.expires != 0 && p.expires <= a.elapsed {
		return nil
	}
	return p
}

// paysForLivePurchase reports whether the ledger must still know what a request pays for.
func (a *auditor) paysForLivePurchase(r *request) bool {
	return r.purchase != nil && r.purchase.request == r && a.livePurchase(r.purchase.digest) == r.purchase
}

func (a *auditor) openPurchase(r *request, digest quota.Digest, lifetime time.Duration) {
	r.purchase = &purchase{digest: digest, request: r, lifetime: lifetime}
	a.purchases[digest] = r.purchase
}

// endPurchase follows the end of a request's hold, or its refund. A key that is not paid for is free again.
func (a *auditor) endPurchase(r *request) {
	p := r.purchase
	if p == nil || a.purchases[p.digest] != p {
		return
	}
	if p.expires == 0 {
		p.expires = a.elapsed + p.lifetime
	}
	if r.Retry != nil && !p.isPaid() {
		a.w.note("key: freed", r)
		delete(a.purchases, p.digest)
	}
}

// checkRetry checks that a request runs exactly when no other has its idempotency key.
func (a *auditor) checkRetry(r *request, result quota.Result) {
	p, outcome := a.livePurchase(r.Retry.Key), result.Outcome
	if p == nil {
		if a.purchases[r.Retry.Key] != nil {
			a.w.note("key: expired", r)
		}
		check(outcome != quota.Repeat && outcome != quota.InProgress && outcome != quota.KeyReused, "%v is answered %v, though its key is free", r, outcome)
		if outcome == quota.Admitted || outcome.Pending() {
			a.openPurchase(r, r.Retry.Key, r.Retry.For)
		}
		return
	}
	want := quota.InProgress
	switch {
	case p.request.Retry.Fingerprint != r.Retry.Fingerprint:
		want = quota.KeyReused
	case p.isPaid():
		want = quota.Repeat
	}
	check(outcome == want && result.Job == p.request.Request, "%v is answered %v, not %v, and its key belongs to %v", r, outcome, want, p.request)
	if want == quota.Repeat && result.Usage.Limited() && result.Usage.Remaining() == 0 {
		a.w.note("key: repeated with no scan left", r)
	}
}

// track follows a task's start. The task takes its id from any earlier one.
func (a *auditor) track(r *request, c *quota.Track, outcome quota.Outcome) {
	a.endDraining(r)
	check((outcome == quota.Done) == r.isOpen(), "the task of %v is answered %v", r, outcome)
	if outcome != quota.Done {
		return
	}
	if earlier := a.purchases[c.Task]; earlier != nil {
		a.w.note("task: id used again", r)
		// A fetch that still pays for an expired task may go on, if the ledger has forgotten that task.
		mayGoOn := a.livePurchase(c.Task) == nil && a.stepper.state.Progress(earlier.request.Request).Outcome != quota.Gone
		if earlier.request.isOpen() && !mayGoOn {
			earlier.request.mustEnd = quota.ReasonTaskReplaced
		}
	}
	a.openPurchase(r, c.Task, day)
	r.owner, r.deadline = 0, a.leaseTime+c.Expire
}

// awaitsFetch reports whether the request is a task that has its hold, and that no fetch is paying for.
func (r *request) awaitsFetch() bool { return r.isOpen() && r.owner == 0 }

func (a *auditor) failTask(r *request, reason quota.Reason, outcome quota.Outcome) {
	check((outcome == quota.Done) == r.awaitsFetch(), "the failure of %v is answered %v", r, outcome)
	if outcome == quota.Done {
		r.mustEnd = reason
	}
}

// collect checks that a fetched result is charged exactly when it is the account's own and is not paid for.
func (a *auditor) collect(fetch *request, result quota.Result) {
	p, outcome := a.livePurchase(fetch.fetches.digest), result.Outcome
	if p == nil && a.purchases[fetch.fetches.digest] != nil {
		a.w.note("task: fetched after its retention", fetch)
	}
	if p == nil || p.request.Account != fetch.Account {
		a.w.note("task: not the account's", fetch)
		check(outcome == quota.Gone, "promise 6: %v is answered %v for a task that is not its account's", fetch, outcome)
		return
	}
	a.w.note("collect: "+outcome.String(), fetch)
	r := p.request
	switch {
	case p.isPaid():
		check(outcome == quota.Repeat, "promise 2: %v is answered %v for a task that is paid", fetch, outcome)
		r.named = true
	case r.isOpen() && !r.awaitsFetch():
		check(outcome == quota.InProgress, "promise 2: %v is answered %v while another fetch pays", fetch, outcome)
	default:
		check(outcome == quota.Charged || outcome == quota.Settling || outcome == quota.Insufficient, "promise 6: %v is answered %v for a task that is not paid", fetch, outcome)
		if !r.isOpen() {
			r = a.payLate(p, fetch)
		}
		r.payer, r.owner, r.deadline = fetch, a.author(), 0
		r.succeed(0, fetch.successes[0])
		a.settle(r, result)
	}
	check(result.Job == r.Request, "%v is told of another receipt than that of %v", fetch, r)
}

// payLate makes a fetch pay for a task whose hold has ended.
func (a *auditor) payLate(p *purchase, fetch *request) *request {
	a.w.note("task: fetched late", fetch)
	p.request, p.undelivered, fetch.purchase = fetch, false, p
	a.open(fetch)
	a.takeHold(fetch)
	fetch.placed, fetch.seated = true, true
	return fetch
}

// checkRefundOutcome checks that a late charge is taken back, unless another request has relied on it.
func (a *auditor) checkRefundOutcome(r *request, c *quota.Refund, outcome quota.Outcome, caused effects) {
	if c.Reason == reasonDisputed {
		a.w.note("refund: "+outcome.String(), r)
		check(outcome == quota.Done && !r.refunded || outcome == quota.Conflict && r.refunded, "the operator's refund of %v is answered %v", r, outcome)
	} else if r.named && a.paysForLivePurchase(r) {
		a.w.note("unrefunded: another request relied on it", r)
		check(outcome == quota.Gone, "the charge of %v is refunded, though another request has had its answer", r)
	}
	if outcome != quota.Done {
		return
	}
	a.refund(r, caused.first(quota.EventRefunded))
	switch {
	case r.disputed:
	case r.Retry != nil:
		a.w.note("refunded: a key", r)
	case r.purchase != nil:
		a.w.note("refunded: a task", r)
	}
}

// delivered checks that a broken delivery is always recorded, and a whole one only after that.
func (a *auditor) delivered(r *request, c *quota.Delivered, outcome quota.Outcome) {
	// The ledger may remember an expired purchase for a while, so only a live one says what it must do.
	live := a.paysForLivePurchase(r)
	if !c.Whole || live {
		check((outcome == quota.Done) == (!c.Whole || r.purchase.undelivered), "the delivery of %v is answered %v", r, outcome)
	}
	if live {
		r.purchase.undelivered = !c.Whole
	}
	if outcome == quota.Done {
		a.dueDelivery = c
	}
}

func (a *auditor) checkDeliveryEvent(e *quota.Event) {
	due, r := a.dueDelivery, a.w.request(e.Request)
	check(due != nil && due.Request == e.Request && due.Sent == e.Sent && due.Whole == (e.Kind == quota.EventDelivered), "the delivery of %v has a wrong event", r)
	check(r.charged && e.Account == r.Account && e.Admitted == r.heldAt && e.Scans == 0, "the event of the delivery of %v does not match its charge", r)
	if due.Whole {
		a.w.note("delivery: made good", r)
	} else {
		a.w.note("delivery: broke off", r)
	}
	a.dueDelivery = nil
}

// checkPurchases checks, at the end of a run, what the ledger knows of keys and tasks, and of stored answers.
func (a *auditor) checkPurchases() {
	var least, most int64 // an expired answer may count for a minute more
	answers := 0
	for digest, p := range a.purchases { // the order does not matter
		r, size := p.request, int64(0)
		if p.isPaid() {
			size = r.answerSize
		}
		if p.expires+time.Minute > a.elapsed {
			most += size
		}
		got, found := a.witness.Purchase(digest, 0)
		check(found == (p.expires > a.elapsed), "the purchase of %v is kept for the wrong time", r)
		if !found {
			continue
		}
		check(got.Request == r.Request && got.Account == r.Account && got.Paid == p.isPaid() && got.AnswerSize == size && got.Undelivered == p.undelivered,
			"the ledger has a wrong record of the purchase of %v", r)
		least += size
		if size > 0 {
			answers++
		}
	}
	_, all := a.witness.AnswerBytes("")
	check(least <= all && all <= most, "the ledger counts %d bytes of answers, and the auditor %d to %d", all, least, most)
	check(len(slices.Collect(a.witness.KeptAnswers(0))) == answers, "the ledger lists other answers than the %d that are kept", answers)
}
