package billing

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// compared is one thing as the ledger has it, and as the events give it.
type compared[T comparable] struct{ inLedger, inEvents T }

func (c *compared[T]) agrees() bool { return c.inLedger == c.inEvents }

// recount is the ledger's figures beside those that the events alone give.
type recount struct {
	since    quota.Month
	accounts map[quota.AccountID]*countedAccount
	// before is the ledger's last event before any account was copied.
	before quota.EventNumber
	// firstMonth names the oldest book, and mayHaveDropped says that there may have been older ones.
	firstMonth     quota.Month
	mayHaveDropped bool

	read   *reading
	events int
}

// countedAccount is one account of a recount. There may be millions, so it keeps only what is compared.
type countedAccount struct {
	id       quota.AccountID
	calendar quota.Calendar
	keptFrom quota.Month       // as in [quota.Extract]
	through  quota.EventNumber // likewise
	books    []countedBook
	grants   *countedGrants // nil until there is one
	chain    chain
}

type countedBook struct {
	month quota.Month
	trial bool
	// keysKept is how many keys the ledger counts in the book.
	keysKept int
	packed   compared[packedSums]
	keys     []countedKey // by id
	days     []countedDay // those that the ledger keeps
}

type countedKey struct {
	id quota.KeyID
	compared[usage]
}

type countedDay struct {
	number int
	compared[quota.Scans]
}

// recount copies the figures of the periods from the month since on, and then adds up their events.
func (s *Source) recount(ctx context.Context, since quota.Month) (*recount, error) {
	r := &recount{since: since, before: s.Ledger.LastEvent(), firstMonth: s.Ledger.Now().Month()}
	ids := s.Ledger.Accounts()
	r.accounts = make(map[quota.AccountID]*countedAccount, len(ids))
	var pacer pace.Pacer
	for _, id := range ids {
		pacer.Step()
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		x := s.Ledger.Extract(id, quota.Selection{From: since, To: math.MaxInt32, Keys: true, Days: true, Grants: true})
		r.accounts[id] = newCountedAccount(id, &x)
		r.firstMonth = min(r.firstMonth, cmp.Or(x.FirstMonth, r.firstMonth))
		r.mayHaveDropped = r.mayHaveDropped || x.KeptFrom != 0
	}
	r.read = newReading(s.Ledger.LastEvent())
	return r, s.readAll(ctx, r.read, since, r.enter)
}

func newCountedAccount(id quota.AccountID, x *quota.Extract) *countedAccount {
	a := &countedAccount{
		id: id, calendar: x.Profile.Calendar, keptFrom: x.KeptFrom, through: x.Through,
		books: make([]countedBook, len(x.Books)), chain: chain{head: x.LastEvent},
	}
	if len(x.Grants) > 0 {
		a.grants = newCountedGrants(x.Grants, x.Profile.DeletedAt)
	}
	for i := range x.Books {
		from, b := &x.Books[i], &a.books[i]
		b.month, b.trial, b.packed.inLedger, b.keysKept = from.Month, from.Trial, sumsOf(from).pack(), len(from.Keys)
		slices.SortFunc(from.Keys, func(a, b quota.KeyBook) int { return cmp.Compare(a.Key, b.Key) })
		b.keys, b.days = make([]countedKey, 0, len(from.Keys)), make([]countedDay, len(from.Days))
		for _, kept := range from.Keys {
			key := b.key(kept.Key, true)
			key.inLedger = key.inLedger.plus(usageOf(kept))
		}
		for j, day := range from.Days {
			b.days[j].number, b.days[j].inLedger = day.Day, day.Scans
		}
	}
	return a
}

// enter counts an event, if its account was copied after it. Of an account that first appeared during the copy, it counts nothing.
func (r *recount) enter(e *events.Event) {
	a, number := r.accounts[e.Subject], e.Number()
	if a == nil && number <= r.before {
		a = &countedAccount{id: e.Subject, through: r.before}
		r.accounts[a.id] = a
	}
	if a == nil || number > a.through {
		return
	}
	r.events++
	a.chain.enter(number, e.Data.Previous, r.read.seen)
	if a.grants == nil && e.Data.Grant != "" {
		a.grants = newCountedGrants(nil, 0)
	}
	if a.grants != nil {
		a.grants.enter(e)
	}
	if !hasBook(e) || e.Data.Period < r.since {
		return
	}
	if b := a.book(e.Data.Period, e.Data.Trial); b != nil {
		b.enter(e)
	}
}

// book finds a book, and adds an empty one where only the events have one. It returns nil if the ledger may have dropped it.
func (a *countedAccount) book(month quota.Month, trial bool) *countedBook {
	for i := range slices.Backward(a.books) {
		if b := &a.books[i]; b.month == month && b.trial == trial {
			return b
		}
	}
	if !trial && month < a.keptFrom {
		return nil
	}
	a.books = append(a.books, countedBook{month: month, trial: trial})
	return &a.books[len(a.books)-1]
}

func (b *countedBook) sums() compared[sums] {
	return compared[sums]{b.packed.inLedger.unpack(), b.packed.inEvents.unpack()}
}

func (b *countedBook) enter(e *events.Event) {
	counted := b.packed.inEvents.unpack()
	counted.enter(e)
	b.packed.inEvents = counted.pack()
	if countsForKey(e) {
		// A book that is this full leaves out further keys, so only an emptier one must have every key.
		key := b.key(e.Data.KeyID, b.keysKept < quota.MaxOutsideKeyBooks)
		if key != nil {
			key.inEvents = key.inEvents.plus(usageIn(e))
		}
	}
	if e.Data.Admitted.IsZero() {
		return
	}
	number := b.month.DayOf(quota.At(e.Data.Admitted))
	if at := slices.IndexFunc(b.days, func(d countedDay) bool { return d.number == number }); at >= 0 {
		b.days[at].inEvents += e.Data.Scans
	}
}

// key finds a key. If there is none it adds one, or returns nil.
func (b *countedBook) key(id quota.KeyID, add bool) *countedKey {
	at, found := slices.BinarySearchFunc(b.keys, id, func(k countedKey, id quota.KeyID) int { return cmp.Compare(k.id, id) })
	if !found && !add {
		return nil
	}
	if !found {
		b.keys = slices.Insert(b.keys, at, countedKey{id: id})
	}
	return &b.keys[at]
}

// wrongKeys returns the keys whose usage the events do not bear out. A full book begins to
// count a key once that is given limits, so there the events may have more charges than the ledger.
func (b *countedBook) wrongKeys() (wrong []countedKey) {
	for _, key := range b.keys {
		uncounted := key.inEvents.minus(key.inLedger)
		beganLate := b.keysKept > quota.MaxKeyBooks && uncounted.used+uncounted.refunded > 0
		if !key.agrees() && !beganLate {
			wrong = append(wrong, key)
		}
	}
	return wrong
}

// sorted returns the accounts by id.
func (r *recount) sorted() []*countedAccount {
	accounts := slices.AppendSeq(make([]*countedAccount, 0, len(r.accounts)), maps.Values(r.accounts))
	pace.SortFunc(accounts, func(a, b *countedAccount) int { return cmp.Compare(a.id, b.id) })
	return accounts
}

// began returns a time before which there was no event, if that is known and all events since were asked for.
// Settings can be changed before any book is opened, and only the ledger's record of the stream tells of those events.
func (r *recount) began(kept quota.Kept) (at time.Time, known bool) {
	at = r.firstMonth.Start()
	if len(kept.Milestones) > 0 && kept.Milestones[0].Time.Time().Before(at) {
		at = kept.Milestones[0].Time.Time()
	}
	return at, !r.mayHaveDropped && kept.Dropped.Until == 0 && !r.since.Start().After(at)
}
