package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// auditor sees each entry as it is stored. A witness, which is a state that
// misses no entry, tells it what was decided; whether that was right it judges
// from its own books and from what the clients and the backend really did.
type auditor struct {
	w       *world
	witness *quota.State
	nonces  map[quota.Incarnation]quota.Nonce
	batches map[quota.Incarnation]uint64

	rec     quota.Record // the newest
	elapsed time.Duration
	slots   map[quota.AccountID][]time.Duration
	books   map[period]*book
	spent   map[period]bool // charges left no scan at some point of the newest entry
	open    []*request      // those with a hold
	keys    map[accountKey]*request

	events []quota.Event // as the witness made them
	stream []quota.Event // as the nodes published them
}

// period is a month of an account, or with an empty month its trial.
type period struct {
	account quota.AccountID
	month   string
}

type book struct{ used, granted quota.Scans }

type accountKey struct {
	account quota.AccountID
	key     quota.IdempotencyKey
}

// entry is what the auditor notes of one request.
type entry struct {
	period   period // of its hold
	queuedAt turn
	placed   bool
	ended    quota.EventKind

	charged, refunded bool
	cost              quota.Scans
	named             bool // a Repeat has named it
}

// turn is a place in the log. Where a notice falls within its entry is not known, so its command is -1.
type turn struct {
	seq     uint64
	command int
}

func (t turn) before(other turn) bool {
	return t.seq < other.seq || t.seq == other.seq && t.command >= 0 && t.command < other.command
}

func newAuditor(w *world) *auditor {
	return &auditor{
		w: w, witness: quota.New(), nonces: map[quota.Incarnation]quota.Nonce{}, batches: map[quota.Incarnation]uint64{},
		slots: map[quota.AccountID][]time.Duration{}, books: map[period]*book{}, spent: map[period]bool{}, keys: map[accountKey]*request{},
	}
}

func periodAt(account quota.AccountID, terms *quota.Terms, at quota.Instant) period {
	if terms.Once {
		return period{account: account}
	}
	return period{account, time.Unix(0, int64(at)).UTC().Format("2006-01")}
}

func (a *auditor) book(p period) *book {
	if a.books[p] == nil {
		a.books[p] = &book{}
	}
	return a.books[p]
}

// left is what charges leave of a period's limit.
func (a *auditor) left(p period, terms *quota.Terms) quota.Scans {
	if terms.Included == quota.Unlimited {
		return quota.MaxScans
	}
	return terms.Included + terms.Overage + a.book(p).granted - a.book(p).used
}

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

	clear(a.spent)
	for _, account := range a.w.accounts {
		p := periodAt(account.id, account.terms, rec.Time)
		a.spent[p] = a.left(p, account.terms) <= 0
	}
	commands, results := a.applied(rec)
	for i, command := range commands {
		a.command(command, results[i], turn{rec.Seq, i})
	}
	for _, notice := range effects.Notices {
		r := a.w.request(notice.Request)
		a.w.note("notice: "+notice.Result.Outcome.String(), r)
		check(notice.Result.Outcome != quota.Exhausted || a.spent[periodAt(r.Account, r.Terms, rec.Time)],
			"promise 4: %v is told that the scans are used up, though charges leave some", r)
		a.progress(r, notice.Result.Outcome, turn{rec.Seq, -1})
	}
	unpublished := a.witness.Unpublished()
	for _, e := range unpublished[len(a.events)-int(a.witness.PublishedThrough()):] {
		a.event(e)
	}
	a.checkPlaces()
}

// applied returns an entry's commands and their results, if it is its batch's first copy.
func (a *auditor) applied(rec quota.Record) ([]quota.Command, []quota.Result) {
	entry, _ := quota.DecodeEntry(rec.Data)
	if entry.Open != 0 {
		a.nonces[quota.Incarnation(rec.Seq)] = entry.Open
		return nil, nil
	}
	standing, known := a.witness.Standing(a.nonces[entry.Incarnation])
	if !known || standing.Incarnation != entry.Incarnation {
		return nil, nil
	}
	if entry.Batch <= a.batches[entry.Incarnation] {
		a.w.note("log: repeated batch")
		return nil, nil
	}
	a.batches[entry.Incarnation] = entry.Batch
	check(len(standing.Results) == len(entry.Commands), "entry %d has %d commands and %d results", rec.Seq, len(entry.Commands), len(standing.Results))
	return entry.Commands, standing.Results
}

func (a *auditor) command(command quota.Command, result quota.Result, at turn) {
	done := result.Outcome == quota.Done
	switch c := command.(type) {
	case *quota.Admit:
		a.admit(a.w.request(c.Request), result, at)
	case *quota.Settle:
		a.settle(a.w.request(c.Request), 0, result)
	case *quota.Finish:
		r := a.w.request(c.Job)
		if result.Outcome == quota.Gone {
			a.w.note("job: stale attempt", r)
			return
		}
		check(c.Attempt == r.attempts, "attempt %d ends %v, whose current one is %d", c.Attempt, r, r.attempts)
		a.settle(r, c.Attempt, result)
	case *quota.Claim:
		if r := a.w.request(c.Job); done {
			if r.attempts++; r.attempts > 1 {
				a.w.note("job: taken over", r)
			}
			check(r.placed && r.attempts <= quota.MaxAttempts, "%v starts attempt %d; it has a place: %t", r, r.attempts, r.placed)
		}
	case *quota.Refund:
		if done {
			a.refund(a.w.request(c.Request))
		}
	case *quota.Withdraw:
		if r := a.w.request(c.Job); done {
			if a.w.note("job: withdrawn", r); r.charged {
				a.refund(r)
			}
		}
	case *quota.Grant:
		a.book(periodAt(c.Account, c.Terms, a.rec.Time)).granted += c.Scans
	}
}

func (a *auditor) inWindow(r *request, elapsed time.Duration) (count int64) {
	for _, at := range slices.Backward(a.slots[r.Account]) {
		if elapsed-at >= r.Terms.Rate.Per {
			break
		}
		count++
	}
	return count
}

func (a *auditor) admit(r *request, result quota.Result, at turn) {
	outcome, limit, count := result.Outcome, r.Terms.Rate.Limit, a.inWindow(r, a.elapsed)
	a.w.note("admit: "+outcome.String(), r)
	check((outcome == quota.RateLimited) == (limit > 0 && count >= limit), "promise 5: %v is %v with %d of %d in its window", r, outcome, count, limit)
	if outcome != quota.RateLimited {
		a.slots[r.Account] = append(a.slots[r.Account], a.elapsed)
	}
	left := a.left(periodAt(r.Account, r.Terms, a.rec.Time), r.Terms)
	check(outcome != quota.Exhausted || left <= 0, "promise 4: %v is told that the scans are used up, though charges leave %d", r, left)
	if outcome == quota.Repeat {
		a.w.request(result.Job).named = true
	}
	if r.Reserve > 0 {
		a.progress(r, outcome, at)
	}
}

// refusedWithoutWriting checks a node's own refusal against the log's clock,
// unless that has leapt ahead since the node last measured it.
func (a *auditor) refusedWithoutWriting(r *request) {
	a.w.note("admit: refused without writing", r)
	count := a.inWindow(r, a.elapsed+max(0, time.Duration(a.w.log.clock()-a.rec.Time)))
	check(count >= r.Terms.Rate.Limit || a.w.log.leaptAt >= r.node.confirmedAt,
		"promise 5: %v is refused by its node with %d of %d in its window", r, count, r.Terms.Rate.Limit)
}

func (a *auditor) progress(r *request, outcome quota.Outcome, at turn) {
	if outcome != quota.Admitted && outcome != quota.Queued {
		return
	}
	if r.period.account == "" {
		r.period, r.queuedAt = periodAt(r.Account, r.Terms, a.rec.Time), at
		a.open = append(a.open, r)
	}
	r.placed = outcome == quota.Admitted
}

func (a *auditor) settle(r *request, attempt int, result quota.Result) {
	if a.w.note("settle: "+result.Outcome.String(), r); result.Outcome != quota.Charged {
		return
	}
	cost, succeeded := r.successes[attempt]
	check(succeeded && cost == result.Charge.Scans, "promise 2: %v is charged %d, which is not the cost of a success", r, result.Charge.Scans)
	check(!r.charged && r.ended == 0 && r.placed, "promise 2: %v is charged without a running hold", r)
	r.charged, r.cost = true, cost
	a.book(r.period).used += cost
	left := a.left(r.period, r.Terms)
	check(left >= 0, "promise 3: the charge of %v takes its account %d past the limit", r, -left)
	a.spent[r.period] = a.spent[r.period] || left == 0
}

func (a *auditor) refund(r *request) {
	check(r.charged && !r.refunded, "%v is refunded without a charge that stands", r)
	r.refunded = true
	a.book(r.period).used -= r.cost
}

func (a *auditor) event(e quota.Event) {
	a.events = append(a.events, e)
	check(int(e.Number) == len(a.events), "event %d follows event %d", e.Number, len(a.events)-1)
	switch e.Kind {
	case quota.EventRefunded:
		a.w.note("refunded: "+string(e.Reason), a.w.request(e.Request))
	case quota.EventReleased, quota.EventCharged:
		r := a.w.request(e.Request)
		check(r.ended == 0, "promise 2: the hold of %v ends twice", r)
		check((e.Kind == quota.EventCharged) == r.charged, "the event of %v disagrees with its result", r)
		r.ended = e.Kind
		if e.Kind == quota.EventReleased {
			a.w.note("released: "+string(e.Reason), r)
		}
	}
}

// checkPlaces checks each account's concurrency, and the order and length of its queue.
func (a *auditor) checkPlaces() {
	for _, account := range a.w.accounts {
		var running, queued []*request
		for _, r := range a.open {
			switch {
			case r.Account != account.id || r.ended != 0:
			case r.placed:
				running = append(running, r)
			default:
				queued = append(queued, r)
			}
		}
		terms := account.terms
		if terms.Concurrency > 0 && len(running) > terms.Concurrency || len(queued) > terms.Queue || len(queued) > 0 && len(running) < terms.Concurrency {
			panic(violation(fmt.Sprintf("%s has %d running and %d queued, at limits of %d and %d", account.id, len(running), len(queued), terms.Concurrency, terms.Queue)))
		}
		for _, behind := range queued {
			for _, r := range running {
				check(!behind.queuedAt.before(r.queuedAt), "%v has overtaken %v in the queue", r, behind)
			}
		}
	}
	a.open = slices.DeleteFunc(a.open, func(r *request) bool { return r.ended != 0 })
}
