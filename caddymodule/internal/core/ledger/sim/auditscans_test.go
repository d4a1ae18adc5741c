package sim

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// This file has the auditor's checks of limits, charges and alerts.

// period is a month of an account, or with month 0 its trial.
type period struct {
	account quota.AccountID
	month   int // counted from year 0
}

func periodAt(account quota.AccountID, trial bool, at quota.Instant) period {
	if trial {
		return period{account: account}
	}
	year, month, _ := time.Unix(0, int64(at)).UTC().Date()
	return period{account, 12*year + int(month)}
}

// book is the auditor's own count of a period.
type book struct {
	used, granted quota.Scans
	alertedFor    quota.Scans // the most included scans for which the alert has fired
}

func (a *auditor) book(p period) *book {
	if a.books[p] == nil {
		a.books[p] = &book{}
	}
	return a.books[p]
}

// allowance is the scans that terms give, before grants. No limit counts as quota.MaxScans.
type allowance struct {
	trial           bool
	included, limit quota.Scans
}

func allowanceOf(terms *quota.Terms) allowance {
	if terms.Included == quota.Unlimited {
		return allowance{terms.Once, quota.MaxScans, quota.MaxScans}
	}
	return allowance{terms.Once, terms.Included, terms.Included + terms.Overage}
}

// limits are those that a request has a right to: the best that it was admitted under or offered since.
type limits struct {
	allowance                     // of the period that it was last seen in
	other              *allowance // of the other kind of period, if one was offered
	concurrency, queue int
	// highest is the highest limit that it was ever offered.
	highest byKind
	// ceiling also counts those of the requests that were open at its admission.
	ceiling byKind
}

// byKind has one limit for a trial and one for a monthly plan.
type byKind struct{ trial, monthly quota.Scans }

func (b *byKind) of(trial bool) *quota.Scans {
	if trial {
		return &b.trial
	}
	return &b.monthly
}

func (b byKind) atLeast(other byKind) byKind {
	return byKind{max(b.trial, other.trial), max(b.monthly, other.monthly)}
}

func (l allowance) byKind() (b byKind) {
	*b.of(l.trial) = l.limit
	return b
}

func (a *auditor) admittedUnder(r *request) limits {
	l := limits{allowance: allowanceOf(r.Terms), concurrency: r.Terms.Concurrency, queue: r.Terms.Queue}
	l.highest, l.ceiling = l.byKind(), l.byKind()
	for _, other := range r.account.open {
		l.ceiling = l.ceiling.atLeast(other.highest)
	}
	return l
}

// periodOf is where the request's scans count, if it is on a trial or if it is not.
func (a *auditor) periodOf(r *request, trial bool) period {
	if r.hold == 0 {
		return periodAt(r.Account, trial, a.rec.Time)
	}
	return periodAt(r.Account, trial, r.heldAt)
}

// leftOf is what charges leave to the request under an allowance.
func (a *auditor) leftOf(r *request, of allowance) quota.Scans {
	if of.limit == quota.MaxScans {
		return quota.MaxScans
	}
	b := a.book(a.periodOf(r, of.trial))
	return of.limit + b.granted - b.used
}

// left is what charges leave to the request under its best limits, in the period that has more.
func (a *auditor) left(r *request) quota.Scans {
	if r.other == nil {
		return a.leftOf(r, r.allowance)
	}
	return max(a.leftOf(r, r.allowance), a.leftOf(r, *r.other))
}

// seenIn notes the kind of period that a result puts the request in.
func (a *auditor) seenIn(r *request, trial bool) {
	if trial != r.trial {
		check(r.other != nil, "%v has moved to a period that it was never offered", r)
		a.w.note("raise: another period", r)
		r.allowance, *r.other = *r.other, r.allowance
	}
}

// raise takes the better of each limit. A month that is over keeps its included scans.
func (l *allowance) raise(offered allowance, monthIsOver bool) {
	l.limit = max(l.limit, offered.limit)
	if l.trial || !monthIsOver {
		l.included = max(l.included, offered.included)
	}
}

// raise notes that the ledger has been told of an account's terms.
func (a *auditor) raise(account *account, terms *quota.Terms) {
	offered := allowanceOf(terms)
	for _, r := range account.open {
		r.highest, r.ceiling = r.highest.atLeast(offered.byKind()), r.ceiling.atLeast(offered.byKind())
		monthIsOver := r.hold != 0 && r.heldAt.Month() < a.rec.Time.Month()
		switch {
		case r.trial == offered.trial:
			if offered.limit > r.limit {
				a.w.note("raise: a higher limit", r)
			}
			r.raise(offered, monthIsOver)
		case r.other != nil:
			r.other.raise(offered, monthIsOver)
		case !monthIsOver:
			r.other = new(offered)
		}
		if !r.placed {
			r.raisePlaces(terms)
		}
	}
}

// settle checks what became of a success.
func (a *auditor) settle(r *request, result quota.Result) {
	a.w.note("settle: "+result.Outcome.String(), r)
	cost, succeeded := r.successes[r.attempts]
	check(succeeded && cost == result.Charge.Scans, "promise 2: %v is settled at %d, which is not the cost of a success", r, result.Charge.Scans)
	check(!r.charged && !r.left && !r.draining && r.seated, "promise 2: %v is settled without a running hold", r)
	check(!r.cancelled, "%v is settled, though it was cancelled", r)
	switch result.Outcome {
	case quota.Settling:
		r.settling, r.vacated = true, true
	case quota.Insufficient:
		left := a.left(r)
		check(cost > left, "promise 4: %v is refused its %d scans, though charges leave %d", r, cost, left)
		a.seenIn(r, result.Usage.Trial)
		if r.Reserve > 0 { // a late fetch of a task's result is no new work for the backend
			a.noteTry(r, 1)
		}
		a.leave(r)
	case quota.Charged:
		a.charge(r, cost, result)
		a.forgetOverruns(r)
		a.leave(r)
	}
}

func (a *auditor) charge(r *request, cost quota.Scans, result quota.Result) {
	// A hold stays good when an earlier request with a higher limit is charged meanwhile.
	// Scans beyond its hold, a request must find within its own limit.
	trial := result.Charge.Trial
	limit := *r.highest.of(trial)
	if cost <= r.Reserve || r.vacated {
		limit = *r.ceiling.of(trial)
	}
	couldHaveStayed := trial != r.trial && !r.vacated && cost <= a.leftOf(r, r.allowance)
	a.seenIn(r, trial)
	r.charged, r.cost, r.chargedTo = true, cost, a.periodOf(r, trial)
	b := a.book(r.chargedTo)
	b.used += cost
	check(cost == 0 && r.Reserve == 0 || b.used <= limit+b.granted, "promise 3: the charge of %v takes its account %d past the limit", r, b.used-limit-b.granted)

	included := allowanceOf(&quota.Terms{Included: result.Usage.Included}).included
	check(included == r.included, "%v is charged with %d included scans, and has a right to %d", r, included, r.included)
	r.withinIncluded = b.used <= included+b.granted
	check(r.withinIncluded || !couldHaveStayed, "%v has moved into overage, though its own period had the scans", r)

	if included < quota.MaxScans && included > b.alertedFor && 100*b.used >= alertPercent*included {
		if b.alertedFor > 0 {
			a.w.note("alert: again for more scans", r)
		}
		b.alertedFor = included
		a.dueAlerts = append(a.dueAlerts, dueAlert{r.chargedTo, included})
	}
}

func (a *auditor) refund(r *request) {
	check(r.charged && !r.refunded, "%v is refunded without a charge that stands", r)
	r.refunded = true
	a.book(r.chargedTo).used -= r.cost
	a.endPurchase(r)
}

// checkNewHold checks that a request takes no scans that a success is waiting for.
func (a *auditor) checkNewHold(r *request) {
	for _, waiter := range r.account.open {
		sameScans := waiter.settling && waiter.other == nil && a.periodOf(r, r.trial) == a.periodOf(waiter, waiter.trial) && r.limit <= waiter.limit
		check(!sameScans, "%v gets a hold while the success of %v waits for scans", r, waiter)
	}
}

// checkWaits checks, after an entry, that each success which waits can still fit,
// and waits for a hold that will end by itself.
func (a *auditor) checkWaits(open []*request) {
	someHoldWillEnd := false
	for _, r := range open {
		someHoldWillEnd = someHoldWillEnd || r.hold != 0 && !r.settling && !r.draining
	}
	for _, r := range open {
		if r.settling {
			check(someHoldWillEnd, "deadlock: the success of %v waits only for others that wait", r)
			check(r.successes[r.attempts] <= a.left(r), "the success of %v waits for scans that charges have taken", r)
		}
	}
}

// dueAlert is an alert that a charge has made due.
type dueAlert struct {
	period   period
	included quota.Scans
}

func (a *auditor) checkAlert(e *quota.Event) {
	fired := dueAlert{periodAt(e.Account, e.Trial, quota.At(e.Month.Start())), e.Included}
	check(len(a.dueAlerts) > 0 && a.dueAlerts[0] == fired, "an alert fires that is not due: %v", fired)
	a.dueAlerts = a.dueAlerts[1:]
}
