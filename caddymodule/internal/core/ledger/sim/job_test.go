package sim

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// This file has what clients and nodes do with jobs.

// makeJob turns a new request into the submission of a job.
func (r *request) makeJob(w *world, queue int) {
	r.Terms, r.poisonous = plan.ForJobs(r.Terms), w.chance(0.02)
	r.Job = &quota.Submission{Route: "/edits", Size: 1, MaxKept: 100, MaxBytes: 1 << 20}
	r.Capacity = w.jobBackend.onSomeNode(w).capacityFor(w, r.account, queue)
	if w.chance(0.6) { // a few keys at a time, so that submissions race for them
		r.Key = quota.IdempotencyKey{1, byte(w.now / (5 * time.Second)), byte(w.rand.IntN(2))}
	}
}

// accept follows the storing of a job's upload.
func (r *request) accept() {
	n := r.node
	if n.w.chance(0.05) {
		r.release(quota.ReasonUnavailable, unavailable)
		return
	}
	n.await(n.submit(&quota.Accept{Job: r.Request}, ledger.AdmitWithin), func(result quota.Result) {
		if result.Outcome != quota.Done {
			r.answer(unavailable)
			return
		}
		n.w.auditor.report(r)
		r.answer(accepted)
		other := pick(n.w, n.w.nodes...)
		if n.w.chance(0.2) {
			other.after(n.w.upTo(pick(n.w, time.Second, 8*time.Second)), func() {
				other.submit(&quota.Cancel{Account: r.Account, Job: r.Request}, ledger.AdmitWithin)
			})
		}
	})
}

// awaitOriginal answers a repeat once the job that has its key is accepted or gone.
func (r *request) awaitOriginal(original *request) {
	n := r.node
	job, found := n.replica.State().Job(original.Request)
	switch {
	case found && job.Status != quota.JobStoring:
		check(original.Account == r.Account && original.Key == r.Key, "%v is answered with %v, which has another key", r, original)
		n.w.auditor.report(original)
		r.answer(repeated)
	case !found || n.w.now-r.began > reserveWait:
		r.answer(unavailable)
	default:
		n.w.note("client: repeat waited", r)
		n.after(100*time.Millisecond, func() { r.awaitOriginal(original) })
	}
}

// claimJobs races the other nodes for every runnable job.
func (n *node) claimJobs() {
	for job := range n.replica.State().Runnable() {
		if !n.working[job.ID] && !n.draining {
			n.claim(n.w.request(job.ID))
		}
	}
}

// claim runs one attempt of a job, if the node gets it. The attempt runs to its end even if the job is cancelled.
func (n *node) claim(r *request) {
	b := n.w.jobBackend.onSomeNode(n.w)
	n.working[r.Request] = true
	n.await(n.submit(&quota.Claim{Job: r.Request, Capacity: b.capacityFor(n.w, r.account, 0)}, ledger.AdmitWithin), func(claim quota.Result) {
		// Its lease may lapse, and the job be offered again, while this attempt still runs.
		delete(n.working, r.Request)
		if claim.Outcome == quota.Done {
			r.callBackend(n, b, claim.Attempt, func() { n.awaitEnd(n.submit(r.finish(n.w, claim.Attempt), ledger.SettleWithin)) })
		}
	})
}

// finish decides how an attempt ends.
func (r *request) finish(w *world, attempt int) *quota.Finish {
	finish := &quota.Finish{Job: r.Request, Attempt: attempt}
	switch {
	case r.toldToStayAway && w.chance(0.7):
		finish.Reason, finish.Retry = quota.ReasonBackendBusy, quota.RetryBusy
	case w.stormy() && (w.now < w.busyUntil || w.chance(0.08)):
		finish.Reason, finish.Retry = quota.ReasonBackendBusy, quota.RetryBusy
		finish.RetryIn = pick(w, 0, 0, 0, time.Millisecond, 3*time.Second)
		if w.longOutage && w.chance(0.2) {
			finish.RetryIn, r.toldToStayAway = 2*time.Hour, true
		}
	case r.poisonous || w.chance(0.04):
		finish.Reason, finish.Retry = quota.ReasonUpstreamError, quota.RetryBroken
	case w.chance(0.04):
		finish.Reason = quota.ReasonNodeLost // a handover
	default:
		success, cost := r.extract(w, attempt)
		finish.Cost, finish.HasResult, finish.ResultSize, finish.Wait = cost, true, 1, true
		if !success {
			finish.Reason = quota.ReasonNotSuccess
		}
	}
	return finish
}

// awaitEnd follows a call through all its notices, so that the run fails if the last never comes.
func (n *node) awaitEnd(call *ledger.Call) {
	n.await(call, func(result quota.Result) {
		if result.Outcome.Pending() {
			n.awaitEnd(call.Next())
		}
	})
}
