package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// This file has the auditor's checks of windows and places.

// window is the auditor's list of an account's admitted requests. It forgets none.
type window struct {
	slots []slot
	// met is when a request that named each rate was last admitted.
	met map[quota.Rate]time.Duration
}

type slot struct {
	at time.Duration
	// keptFor are the rates that the ledger knew of at the time, and so must count this request by.
	keptFor []quota.Rate
}

func (a *auditor) window(account quota.AccountID) *window {
	if a.windows[account] == nil {
		a.windows[account] = &window{met: map[quota.Rate]time.Duration{}}
	}
	return a.windows[account]
}

// count returns how many requests are within a rate's span, and how many of them the ledger must know of.
func (w *window) count(rate quota.Rate, now time.Duration) (all, kept int64) {
	covers := func(known quota.Rate) bool { return known.Per == rate.Per && known.Limit >= rate.Limit }
	for _, s := range slices.Backward(w.slots) {
		if now-s.at >= rate.Per {
			break
		}
		all++
		if slices.ContainsFunc(s.keptFor, covers) {
			kept++
		}
	}
	return all, kept
}

func (w *window) take(terms *quota.Terms, now time.Duration) {
	w.met[terms.Rate] = now
	for _, rate := range terms.LongerRates {
		w.met[rate] = now
	}
	s := slot{at: now}
	for rate, at := range w.met { // the order does not matter
		if now-at < rate.Per {
			s.keptFor = append(s.keptFor, rate)
		}
	}
	w.slots = append(w.slots, s)
}

// checkWindow checks that a request is refused exactly when its window is full, by its own rate.
func (a *auditor) checkWindow(r *request, outcome quota.Outcome) {
	w, rate := a.window(r.Account), r.Terms.Rate
	if rate.Limit == 0 {
		check(outcome != quota.RateLimited, "promise 5: %v is rate limited, and has no rate", r)
		return
	}
	all, kept := w.count(rate, a.elapsed)
	if outcome != quota.RateLimited {
		check(kept < rate.Limit, "promise 5: %v is admitted with %d of %d in its window", r, kept, rate.Limit)
		w.take(r.Terms, a.elapsed)
		return
	}
	check(all >= rate.Limit, "promise 5: %v is refused with %d of %d in its window", r, all, rate.Limit)
	if all > rate.Limit {
		a.w.note("admit: window filled under another rate", r)
	}
}

// refusedWithoutWriting checks a node's own refusal against the log's clock,
// unless that has leapt ahead since the node last measured it.
func (a *auditor) refusedWithoutWriting(r *request) {
	a.w.note("admit: refused without writing", r)
	all, _ := a.window(r.Account).count(r.Terms.Rate, a.elapsed+max(0, time.Duration(a.w.log.clock()-a.rec.Time)))
	check(all >= r.Terms.Rate.Limit || a.w.log.leaptAt >= r.node.confirmedAt,
		"promise 5: %v is refused by its node with %d of %d in its window", r, all, r.Terms.Rate.Limit)
}

// raisePlaces gives a request that has yet to run the higher concurrency, where 0 is no limit, and the longer queue.
func (r *request) raisePlaces(terms *quota.Terms) {
	r.queue = max(r.queue, terms.Queue)
	if r.Job != nil {
		terms = plan.ForJobs(terms)
	}
	if r.concurrency == 0 || terms.Concurrency == 0 {
		r.concurrency = 0
	} else {
		r.concurrency = max(r.concurrency, terms.Concurrency)
	}
}

// checkPlaces checks, after an entry, an account's concurrency and the order and length of its queue.
func (a *auditor) checkPlaces(account quota.AccountID, open []*request) {
	running, queued := make([]*request, 0, 32), make([]*request, 0, 32) // with room on the stack
	mostRunning, mostQueued := 0, 0
	for _, r := range open {
		switch {
		case r.hold == 0 || r.vacated:
		case !r.placed:
			queued, mostQueued = append(queued, r), max(mostQueued, r.queue)
		case r.concurrency > 0:
			running, mostRunning = append(running, r), max(mostRunning, r.concurrency)
		}
	}
	check(len(running) <= mostRunning, "%s has %d running, at a concurrency of %d", account, len(running), mostRunning)
	check(len(queued) <= mostQueued, "%s has %d queued, at a limit of %d", account, len(queued), mostQueued)
	if len(queued) == 0 {
		return
	}
	next := slices.MinFunc(queued, func(a, b *request) int { return cmp.Compare(a.hold, b.hold) })
	check(next.concurrency > 0 && len(running) >= next.concurrency, "%v is queued while %d of its %d places are taken", next, len(running), next.concurrency)
	for _, r := range running {
		check(r.hold < next.hold, "%v has overtaken %v in the queue", r, next)
	}
}
