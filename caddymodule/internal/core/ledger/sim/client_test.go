package sim

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	reserveWait = 10 * time.Second
	// maxCost is the most that a success costs, and so the most that a request holds.
	maxCost = 8
)

// reply is what a client was told.
type reply string

const (
	nothing        reply = ""
	refused        reply = "refused"
	unavailable    reply = "unavailable"
	failure        reply = "failure delivered"
	delivered      reply = "success delivered"
	withheld       reply = "success withheld"
	gaveUp         reply = "gave up waiting"
	gaveUpSettling reply = "gave up settling"
	accepted       reply = "job accepted"
	repeated       reply = "job repeated"
)

// request is a client's request, and its way through a gate.
type request struct {
	*quota.Admit
	node  *node
	began time.Duration
	reply reply

	// successes are the costs of the backend's successes, by attempt; an ordinary request's is attempt 0.
	successes map[int]quota.Scans
	failed    bool // the backend failed it
	attempts  int
	cancelled bool // its client asked for that
	reported  bool // a client has its id as that of an accepted job

	audited
}

func (r *request) String() string {
	return fmt.Sprintf("request %d of %s", binary.BigEndian.Uint64(r.Request[8:]), r.Account)
}

func (w *world) request(id quota.RequestID) *request {
	return w.requests[binary.BigEndian.Uint64(id[8:])-1]
}

// arrive sends a new request or job to some node.
func (w *world) arrive() {
	n, a := pick(w, w.nodes...), pick(w, w.accounts...)
	r := &request{Admit: &quota.Admit{Account: a.id, Terms: a.termsOnSomeNode(w), Reserve: pick[quota.Scans](w, 1, 1, 1, 3, 0)}, node: n, successes: map[int]quota.Scans{}}
	w.requests = append(w.requests, r)
	binary.BigEndian.PutUint64(r.Request[8:], uint64(len(w.requests)))
	if r.Reserve > 0 && w.chance(0.3) {
		r.Terms = plan.ForJobs(r.Terms)
		r.Job = &quota.Submission{Route: "/edits", Size: 1, MaxKept: 100, MaxBytes: 1 << 20}
		if w.chance(0.6) { // a few keys at a time, so that submissions race for them
			r.Key = quota.IdempotencyKey{1, byte(w.now / (5 * time.Second)), byte(w.rand.IntN(2))}
		}
	}
	n.after(0, func() {
		if !n.draining {
			r.admit()
		}
	})
}

func (r *request) answer(reply reply) {
	r.reply = reply
	r.node.clients--
	r.node.w.note("client: "+string(reply), r, r.node)
	r.node.w.digest.Write(append(r.Request[:], reply...))
}

// release ends the hold, and does not wait for that.
func (r *request) release(reason quota.Reason, reply reply) {
	r.node.submit(&quota.Release{Request: r.Request, Reason: reason}, ledger.AdmitWithin)
	r.answer(reply)
}

func (r *request) admit() {
	n := r.node
	n.clients++
	r.began = n.w.now
	call := n.submit(r.Admit, pick(n.w, ledger.OutageWait, 1+n.w.upTo(ledger.OutageWait))) // or what is left of an outage's wait
	if call.IsDone() && call.Result().Outcome == quota.RateLimited {
		n.w.auditor.refusedWithoutWriting(r)
	}
	if n.w.chance(0.1) { // the client leaves, before the result or just as it comes
		n.after(n.w.upTo(pick(n.w, 50*time.Millisecond, 3*time.Second)), func() {
			n.replica.TakeBack(call, n.clock())
			r.answer(unavailable)
		})
		return
	}
	n.await(call, func(result quota.Result) { r.follow(call, result) })
}

// follow acts on the result of an admission, or on a notice after it, as the gate does.
func (r *request) follow(call *ledger.Call, result quota.Result) {
	n := r.node
	outcome := result.Outcome
	switch {
	case outcome == quota.Repeat:
		r.awaitOriginal(n.w.request(result.Job))
	case r.Job != nil && (outcome == quota.Admitted || outcome == quota.Queued):
		if outcome == quota.Queued {
			n.await(call.Next(), func(quota.Result) {}) // it must end, or the replica has kept it
		}
		n.after(n.w.upTo(500*time.Millisecond), r.accept)
	case outcome.Pending():
		next, patience := call.Next(), reserveWait
		if outcome == quota.Queued {
			patience = n.w.upTo(40 * time.Second)
		}
		n.await(next, func(result quota.Result) {
			if r.reply == nothing {
				r.follow(next, result)
			}
		})
		n.after(patience, func() {
			if !next.IsDone() {
				r.release(quota.ReasonClientLeft, gaveUp)
			}
		})
	case outcome == quota.Admitted && r.Reserve > 0:
		check(r.placed, "%v reaches the backend, though the log gave it no place", r)
		r.callBackend(n, 0, r.settle)
	case outcome == quota.Admitted:
		r.answer(failure)
	case outcome == quota.Unknown || outcome == quota.Gone:
		r.answer(unavailable)
	default:
		r.answer(refused)
	}
}

// callBackend takes some time, and then succeeds at some cost or fails.
func (r *request) callBackend(n *node, attempt int, then func(success bool, cost quota.Scans)) {
	w := n.w
	n.after(w.upTo(pick(w, 200*time.Millisecond, time.Second, 6*time.Second)), func() {
		success, cost := w.chance(0.7), pick[quota.Scans](w, 1, 1, 1, 2, 4, maxCost, 0)
		if success {
			r.successes[attempt] = cost
		} else {
			r.failed = true
		}
		then(success, cost)
	})
}

// settle ends the hold of a request that the backend has answered.
func (r *request) settle(success bool, cost quota.Scans) {
	if !success {
		r.release(quota.ReasonNotSuccess, failure)
		return
	}
	call := r.node.submit(&quota.Settle{Request: r.Request, Cost: cost, Wait: true}, ledger.SettleWithin)
	r.node.await(call, func(result quota.Result) { r.followSettle(call, result, cost) })
}

// followSettle acts on the result of a Settle, or on the notice after it, as Ledger.Settle does.
func (r *request) followSettle(call *ledger.Call, result quota.Result, cost quota.Scans) {
	n := r.node
	switch result.Outcome {
	case quota.Charged:
		check(r.charged, "promise 1: the success of %v is delivered before its charge is in the log", r)
		r.answer(delivered)
	case quota.Insufficient:
		r.answer(refused)
	case quota.Done:
		r.settle(true, cost)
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
			other.after(n.w.upTo(time.Second), func() {
				r.cancelled = true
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
		if n.working[job.ID] || n.draining {
			continue
		}
		n.working[job.ID] = true
		n.await(n.submit(&quota.Claim{Job: job.ID}, ledger.AdmitWithin), func(claim quota.Result) {
			// Its lease may lapse, and the job be offered again, while this attempt still runs.
			delete(n.working, job.ID)
			if claim.Outcome != quota.Done {
				return
			}
			n.w.request(job.ID).callBackend(n, claim.Attempt, func(success bool, cost quota.Scans) {
				finish := &quota.Finish{Job: job.ID, Attempt: claim.Attempt, Cost: cost, HasResult: true, ResultSize: 1, Wait: true}
				if !success {
					finish.Reason = quota.ReasonNotSuccess
				}
				n.awaitEnd(n.submit(finish, ledger.SettleWithin))
			})
		})
	}
}

// awaitEnd follows a call through all its notices, so that the run fails if the last never comes.
func (n *node) awaitEnd(call *ledger.Call) {
	n.await(call, func(result quota.Result) {
		if result.Outcome.Pending() {
			n.awaitEnd(call.Next())
		}
	})
}
