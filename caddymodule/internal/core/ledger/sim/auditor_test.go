package sim

import (
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// auditor checks every decision of the state machine. It sees each entry as the
// log stores it, and learns what was decided from the witness, a state of its own
// that misses no entry. Whether that was right it judges from its own books, and
// from what the clients and the backend really did.
//
// This file follows the log. The checks are in the audit files beside it.
type auditor struct {
	w       *world
	witness *quota.State
	stepper *stepper
	nonces  map[quota.Incarnation]quota.Nonce
	batches map[quota.Incarnation]uint64 // the last one applied

	rec     quota.Record  // the newest
	elapsed time.Duration // the sum of the forward steps of the log's clock
	windows map[quota.AccountID]*window
	books   map[period]*book
	open    map[quota.AccountID][]*request // those that have a ticket, oldest first
	holds   int                            // how many have been taken
	keys    map[accountKey]*request

	dueAlerts []dueAlert    // those that the newest entry's charges must fire
	events    []quota.Event // as the witness made them
	stream    []quota.Event // as the nodes published them
}

type accountKey struct {
	account quota.AccountID
	key     quota.IdempotencyKey
}

// audited is what the auditor notes of one request.
type audited struct {
	limits

	hold     int           // orders the holds, from 1; 0 while it has none
	heldAt   quota.Instant // when it took its hold
	placed   bool          // it has been let through to the backend
	vacated  bool          // it has since given up its place, to settle
	settling bool          // its success waits for other holds
	left     bool          // it has no ticket any more, or never had one
	ended    quota.EventKind

	charged, refunded bool
	cost              quota.Scans
	chargedTo         period
	withinIncluded    bool // included and granted scans cover its charge
	named             bool // a Repeat has given a client its id
	suspended         bool // it is a job that was open when its account was suspended
}

func newAuditor(w *world) *auditor {
	return &auditor{
		w: w, witness: quota.New(), stepper: newStepper(), nonces: map[quota.Incarnation]quota.Nonce{}, batches: map[quota.Incarnation]uint64{},
		windows: map[quota.AccountID]*window{}, books: map[period]*book{}, keys: map[accountKey]*request{},
		open: map[quota.AccountID][]*request{},
	}
}

// observe goes through all that an entry did, in the order in which it happened.
func (a *auditor) observe(rec quota.Record) {
	if a.rec.Seq > 0 {
		a.elapsed += max(0, time.Duration(rec.Time-a.rec.Time))
		if rec.Time.Month() != a.rec.Time.Month() {
			a.w.note("log: month end")
		}
	}
	a.rec = rec
	a.w.note("log: entry", rec.Seq, rec.Time.Time())
	effects, err := a.witness.Apply(rec)
	check(err == nil, "entry %d cannot be applied: %v", rec.Seq, err)

	entry := *rec.Entry
	byCause := a.stepper.notices(rec, entry)
	check(slices.Equal(slices.Concat(byCause...), effects.Notices), "entry %d has other notices when its commands come one by one", rec.Seq)
	notices := func(cause int) {
		for _, notice := range byCause[cause] {
			a.notice(a.w.request(notice.Request), notice.Result)
		}
	}
	notices(0)
	commands, results := a.applied(rec, entry)
	for i, command := range commands {
		admit, ok := command.(*quota.Admit)
		if !ok {
			a.command(command, results[i])
			notices(i + 1)
			continue
		}
		// An admission raises the account's other requests before it is judged itself.
		if results[i].Outcome != quota.RateLimited {
			a.raise(admit.Account, admit.Terms)
		}
		notices(i + 1)
		a.admit(a.w.request(admit.Request), results[i])
	}
	if len(commands) == 0 && len(byCause) > 1 {
		notices(1) // of a Close, which is alone in its batch and leaves no result
	}

	unpublished := a.witness.Unpublished()
	for _, e := range unpublished[len(a.events)-int(a.witness.PublishedThrough()):] {
		a.event(e)
	}
	check(len(a.dueAlerts) == 0, "an alert is due and has not fired: %v", a.dueAlerts)
	for _, account := range a.w.accounts {
		open := a.open[account.id]
		a.checkPlaces(account.id, open)
		a.checkWaits(open)
	}
}

// applied returns an entry's commands and their results, if it is its batch's first copy.
func (a *auditor) applied(rec quota.Record, entry quota.Entry) ([]quota.Command, []quota.Result) {
	if entry.Open != 0 {
		a.nonces[quota.Incarnation(rec.Seq)] = entry.Open
		return nil, nil
	}
	last, known := a.witness.LastBatch(a.nonces[entry.Incarnation])
	if !known || last.Incarnation != entry.Incarnation {
		return nil, nil
	}
	if entry.Batch <= a.batches[entry.Incarnation] {
		a.w.note("log: repeated batch")
		return nil, nil
	}
	a.batches[entry.Incarnation] = entry.Batch
	check(len(last.Results) == len(entry.Commands), "entry %d has %d commands and %d results", rec.Seq, len(entry.Commands), len(last.Results))
	return entry.Commands, last.Results
}

func (a *auditor) command(command quota.Command, result quota.Result) {
	if result.Outcome == quota.Gone {
		switch c := command.(type) {
		case *quota.Settle:
			a.w.note("settle: gone", a.w.request(c.Request))
		case *quota.Finish:
			a.w.note("job: stale attempt", a.w.request(c.Job))
		}
		return
	}
	switch c := command.(type) {
	case *quota.Settle:
		a.settle(a.w.request(c.Request), result)
	case *quota.Release:
		a.leave(a.w.request(c.Request))
	case *quota.Finish:
		r := a.w.request(c.Job)
		check(c.Attempt == r.attempts, "attempt %d ends %v, whose current one is %d", c.Attempt, r, r.attempts)
		if c.Reason == "" {
			a.settle(r, result)
		}
	case *quota.Claim:
		a.claim(a.w.request(c.Job))
	case *quota.Refund:
		if result.Outcome == quota.Done {
			a.refund(a.w.request(c.Request))
		}
	case *quota.Withdraw:
		r := a.w.request(c.Job)
		a.w.note("job: withdrawn", r)
		if r.charged {
			a.refund(r)
		}
	case *quota.Grant:
		a.book(periodAt(c.Account, c.Terms.Once, a.rec.Time)).granted += c.Scans
	case *quota.Raise:
		a.raise(c.Account, c.Terms)
	case *quota.CancelJobs:
		a.suspend(c.Account)
	}
}

// leave notes that a request has no ticket any more.
func (a *auditor) leave(r *request) {
	r.left, r.settling = true, false
	a.open[r.Account] = slices.DeleteFunc(a.open[r.Account], func(other *request) bool { return other == r })
}

func (a *auditor) admit(r *request, result quota.Result) {
	a.w.note("admit: "+result.Outcome.String(), r)
	a.checkWindow(r, result.Outcome)
	r.limits = a.admittedUnder(r)
	if result.Outcome == quota.Repeat {
		a.w.request(result.Job).named = true
	}
	if r.Reserve > 0 {
		a.open[r.Account] = append(a.open[r.Account], r)
		a.progress(r, result)
	}
}

func (a *auditor) notice(r *request, result quota.Result) {
	a.w.note("notice: "+result.Outcome.String(), r)
	switch result.Outcome {
	case quota.Charged, quota.Insufficient:
		a.settle(r, result)
	case quota.Done:
		r.settling = false
	default:
		a.progress(r, result)
	}
}

// progress follows a request from its admission until it runs or is refused.
func (a *auditor) progress(r *request, result quota.Result) {
	switch result.Outcome {
	case quota.Waiting:
	case quota.Admitted, quota.Queued:
		if r.hold == 0 {
			a.holds++
			r.hold, r.heldAt = a.holds, a.rec.Time
			a.seenIn(r, result.Usage.Trial)
			a.checkNewHold(r)
		}
		r.placed = result.Outcome == quota.Admitted
	case quota.Exhausted:
		left := a.left(r)
		check(left <= 0, "promise 4: %v is told that the scans are used up, though charges leave %d", r, left)
		a.leave(r)
	default:
		a.leave(r)
	}
}

func (a *auditor) claim(r *request) {
	r.attempts++
	if r.attempts > 1 {
		a.w.note("job: taken over", r)
	}
	check(r.placed && !r.vacated, "%v starts an attempt without a place", r)
	check(r.attempts <= quota.MaxAttempts, "%v starts attempt %d", r, r.attempts)
}

// suspend notes the jobs that must end free with this entry.
func (a *auditor) suspend(account quota.AccountID) {
	for _, r := range a.open[account] {
		if r.Job != nil {
			a.w.note("job: suspended", r)
			r.suspended = true
		}
	}
}

func (a *auditor) event(e quota.Event) {
	a.events = append(a.events, e)
	check(int(e.Number) == len(a.events), "event %d follows event %d", e.Number, len(a.events)-1)
	switch e.Kind {
	case quota.EventAlert:
		a.checkAlert(e)
	case quota.EventRefunded:
		a.w.note("refunded: "+string(e.Reason), a.w.request(e.Request))
	case quota.EventReleased, quota.EventCharged:
		r := a.w.request(e.Request)
		check(r.ended == 0, "promise 2: the hold of %v ends twice", r)
		check((e.Kind == quota.EventCharged) == r.charged, "the event of %v disagrees with its result", r)
		check(!r.withinIncluded || e.Overage == 0, "%v is billed %d as overage, though its plan includes them", r, e.Overage)
		check(e.Reason != quota.ReasonCancelled || r.Job != nil, "%v is cancelled, and is no job", r)
		r.ended = e.Kind
		a.leave(r)
		if e.Kind == quota.EventReleased {
			a.w.note("released: "+string(e.Reason), r)
		}
	}
}
