package gate

import (
	"cmp"
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// admit takes a request as far as its hold: it checks the request, and reads its upload whole unless
// the route is free. It returns the caller with the plan that applies after the upload, and
// the number of documents in the upload if the route's rule counts them.
//
// A request that passes with a small body takes its window slot later, in the same ledger command
// as its hold. Any other takes it here, so that a refusal comes before a large upload. So does one
// whose account has many small bodies arriving already, or its rate would not bound stalled uploads.
func (g *Gate) admit(r *Request, to route.Route, who caller, body *body) (_ caller, files verdict.FileCounts, refused *refusal.Refusal) {
	slotLater := to.Kind != route.Free && isSmall(r.Request) && checkHead(r, to, who, body.limit) == nil
	if slotLater {
		tooMany := g.withoutSlot.enter(who.Account)
		slotLater = tooMany == nil
	}
	if slotLater {
		defer g.withoutSlot.leave(who.Account)
	} else if refused := g.admitHead(r, to, who, body.limit); refused != nil {
		return who, nil, refused
	}
	files, refused = g.check(r, to, who, body)
	if refused == nil && to.Kind != route.Free && !isUpgrade(r.Request) {
		refused = g.enforce(r, body.read())
	}
	if body.held != nil {
		var changed *refusal.Refusal
		who, changed = g.rereadAccount(r, who)
		if changed != nil {
			return who, nil, changed
		}
	}
	if refused != nil && !r.Visit.hasSlot { // a refused request counts too, and a full window comes first
		_, full := g.takeSlot(r, who, &quota.Admit{})
		refused = cmp.Or(full, refused)
	}
	return who, files, refused
}

// admitHead gives a request its window slot before its body is read. If all that is wrong
// with it is that the account or the key has no scan left, it says so, which saves the client the upload.
func (g *Gate) admitHead(r *Request, to route.Route, who caller, bodyLimit int64) *refusal.Refusal {
	result, refused := g.takeSlot(r, who, &quota.Admit{})
	noneLeft := result.Usage.Bounded() && result.Usage.Available() == 0
	mayBeFree := to.Kind == route.Free || g.Replay > 0 && len(r.Header[idempotencyHeader]) > 0 // a repeat needs no scan
	if refused != nil || !noneLeft || mayBeFree || checkHead(r, to, who, bodyLimit) != nil {
		return refused
	}
	refused = g.enforce(r, exhausted(result, who))
	if refused != nil {
		r.Visit.facts.Scans, r.Visit.facts.Exhausted = who.scans(result.Usage), true
	}
	return refused
}

// takeSlot sends a command that counts the request in one of the account's windows, and holds no scans.
func (g *Gate) takeSlot(r *Request, who caller, command *quota.Admit) (quota.Result, *refusal.Refusal) {
	call, refused := g.sendAdmit(r, who, command)
	if refused != nil {
		return quota.Result{}, refused
	}
	defer call.Recycle()
	return call.Result(), g.refusalFor(r, who, call.Result())
}

// sendAdmit completes a command for this request, and waits for the ledger's first result.
// The command takes a window slot unless the request has one.
func (g *Gate) sendAdmit(r *Request, who caller, command *quota.Admit) (*ledger.Call, *refusal.Refusal) {
	v, begun := r.Visit, time.Now()
	command.Request, command.Account, command.Terms, command.Shadow = v.id, who.Account, who.plan.Terms, r.shadow
	command.KeyID, command.KeyLimits = who.keyID(), who.keyLimits()
	if g.wasDeleted(r, who) {
		return nil, deleted
	}
	if v.hasSlot {
		command.Lane, who.admitBy = quota.Counted, r.admitBy()
	}
	call, refused := g.submitAndWait(r, who, command)
	g.Metrics.LedgerWait(time.Since(begun))
	if refused != nil {
		return nil, refused
	}
	if err := call.Err(); err != nil {
		return nil, upgrading(err)
	}

	result := call.Result()
	v.hasSlot, v.admitted = true, cmp.Or(v.admitted, result.At)
	if result.Outcome != quota.Maintenance {
		v.facts.Private = true
	}
	if result.Window.Limit > 0 {
		v.facts.Window, v.facts.WindowAt = result.Window, result.At
	}
	return call, nil
}

// refusalFor returns the refusal that a result of the ledger stands for, or nil if the request may go on.
// In shadow mode the ledger refuses nothing and says what it would have refused, which is noted here.
func (g *Gate) refusalFor(r *Request, who caller, result quota.Result) *refusal.Refusal {
	if result.Would != quota.Unknown {
		g.enforce(r, g.explain(result.Would, result, who))
	}
	if result.Outcome == quota.Settling && r.Context().Err() != nil {
		return clientLeft
	}
	if result.Outcome == quota.Gone && g.wasDeleted(r, who) {
		return deleted
	}
	return g.explain(result.Outcome, result, who)
}

// wasDeleted reports whether the account was deleted after the ledger had counted the request. It may have been created again since.
// A deletion that seems to lie ahead came before the clock was set back, and so before the request.
func (g *Gate) wasDeleted(r *Request, who caller) bool {
	if r.Visit.admitted == 0 {
		return false
	}
	deletedAt := g.Ledger.Profile(who.Account).DeletedAt
	return r.Visit.admitted <= deletedAt && deletedAt <= g.Ledger.Now()
}

// queueRetry is the Retry-After of a full queue.
const queueRetry = 5 * time.Second

// explain puts an outcome of the ledger into words, with the figures in result.
func (g *Gate) explain(outcome quota.Outcome, result quota.Result, who caller) *refusal.Refusal {
	switch outcome {
	case quota.Admitted, quota.Queued, quota.Repeat, quota.Charged, quota.Done:
		return nil
	case quota.Maintenance:
		return refusal.New(refusal.Maintenance, "The service is under maintenance. Nothing was charged. Try again later.").After(time.Minute)
	case quota.Deleted:
		return deleted
	case quota.RateLimited:
		return rateLimited(result.Window, who)
	case quota.Exhausted:
		return exhausted(result, who)
	case quota.Insufficient:
		return insufficient(result, who)
	case quota.Settling:
		return heldByOthers(result, who)
	case quota.Paused:
		return paused(result, who)
	case quota.InProgress:
		return refusal.New(refusal.Conflict, "An earlier request for the same answer is still in progress. Nothing was charged. Try again shortly.").After(time.Second)
	case quota.KeyReused:
		return refusal.New(refusal.KeyReused, "This Idempotency-Key belongs to a request with another method, URL or body. Nothing was charged. Send a new key with a new request.")
	case quota.TasksFull:
		return refusal.New(refusal.QueueFull, "An account may have %d tasks and requests open, and this one has no room for more. Fetch a result, or try again when a task has expired.",
			quota.MaxOpenTasks).After(time.Minute)
	case quota.QueueFull:
		return refusal.New(refusal.QueueFull, "%s Nothing was charged. Try again when a request has ended.", g.queueLimits(who.plan)).After(queueRetry)
	case quota.JobsFull:
		return refusal.New(refusal.QueueFull, "An account may keep %s and %d bytes of uploads and results, and this one has no room for more. Jobs are dropped 24 hours after they end.",
			words.Count(g.JobsKept, "job"), g.JobBytes()).After(time.Minute)
	case quota.Crowded:
		return refusal.New(refusal.Unavailable, "Requests in progress hold all remaining scans, and %d more wait for them. Nothing was charged. Try again shortly.", quota.MaxWaiters)
	}
	return g.ledgerFailed(fmt.Errorf("the outcome of a request was: %v", outcome))
}

// queueLimits words the limits that can make an account's queue full.
func (g *Gate) queueLimits(p plan.Plan) string {
	switch {
	case p.Terms.Concurrency == 0:
		return fmt.Sprintf("The extraction service is busy, and the account may have %d waiting for it.", p.Queue)
	case g.Capacity == nil || p.Queue == p.Terms.Queue:
		return fmt.Sprintf("The account may have %d running and %d waiting, and has no place left.", p.Terms.Concurrency, p.Terms.Queue)
	}
	return fmt.Sprintf("The account may have %d in progress, of which up to %d may wait for the extraction service, and has no place left.",
		p.Terms.Concurrency+p.Terms.Queue, min(p.Queue, p.Terms.Concurrency+p.Terms.Queue))
}

// ledgerFailed is the refusal for a request that the ledger did not decide. It logs
// why the ledger is not ready, or else the given error.
func (g *Gate) ledgerFailed(err error) *refusal.Refusal {
	return refusal.Outage("its ledger", cmp.Or(g.Ledger.Ready(), err))
}

// upgrading is the refusal for a command that some node cannot read yet. The log names that node.
func upgrading(inactive error) *refusal.Refusal {
	refused := refusal.New(refusal.Unavailable, "The service is being upgraded, and this route is not available until that ends. Nothing was charged. Try again later.")
	refused.Fault = inactive
	return refused.After(time.Minute)
}

// all gives "the 1 scan" or "all 2 scans".
func all[N ~int | ~int64](n N, noun string) string {
	return words.Agree(n, "the ", "all ") + words.Count(n, noun)
}
