package billing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// ErrIncomplete means that the events which a statement needs are no longer all there.
var ErrIncomplete = errors.New("the statement would be incomplete")

// Query selects a statement.
type Query struct {
	// Month names each account's period that starts in it.
	Month quota.Month `json:"month"`
	// Account is "" for all.
	Account quota.AccountID `json:"account,omitempty"`
}

// book is one of the books that a statement shows.
type book struct {
	quota.Book
	account quota.AccountID
	period  quota.Period
	// keys is the usage by key, if that was asked for.
	keys map[quota.KeyID]usage
	// through is the last event that the book includes.
	through quota.EventNumber
}

// bookName identifies a book among those of one month.
type bookName struct {
	account quota.AccountID
	trial   bool
}

// eachBook visits the books of a query, by account and with a trial's first. They come from
// the ledger, or from the events where it has dropped them. It keeps no copy of the ledger's.
func (s *Source) eachBook(ctx context.Context, q Query, withKeys bool, visit func(*book) error) error {
	ids := []quota.AccountID{q.Account}
	if q.Account == "" {
		ids = s.Ledger.Accounts()
		pace.SortFunc(ids, cmp.Compare)
	}
	var rebuilt *rebuiltMonth
	var pacer pace.Pacer
	for _, id := range ids {
		pacer.Step()
		if err := ctx.Err(); err != nil {
			return err
		}
		x := s.Ledger.Extract(id, quota.Selection{From: q.Month, To: q.Month, Keys: withKeys})
		period, exists := x.Profile.Calendar.PeriodNamed(q.Month)
		books := booksIn(&x)
		mayBeDropped := exists && q.Month < x.KeptFrom && !slices.ContainsFunc(books, func(b *book) bool { return !b.Trial })
		if mayBeDropped && rebuilt == nil {
			var err error
			rebuilt, err = s.rebuild(ctx, q, withKeys)
			if err != nil {
				return err
			}
		}
		if mayBeDropped && !rebuilt.read.whole(period) {
			return fmt.Errorf("%w: the ledger keeps an account's last %d months, and the usage events of %s are past the retention or lost", ErrIncomplete, quota.MonthsKept, q.Month)
		}
		if mayBeDropped && rebuilt.books[id] != nil {
			books = append(books, rebuilt.books[id])
		}
		for _, b := range books {
			b.account, b.period = id, period
			if err := visit(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// booksIn returns the books in an extract of one month, with a trial's first.
func booksIn(x *quota.Extract) (books []*book) {
	for _, kept := range x.Books {
		b := &book{Book: kept, through: x.Through}
		for _, key := range kept.Keys {
			b.addToKey(key.Key, usageOf(key))
		}
		if b.Trial {
			books = slices.Insert(books, 0, b)
		} else {
			books = append(books, b)
		}
	}
	return books
}

func (b *book) addToKey(id quota.KeyID, u usage) {
	if b.keys == nil {
		b.keys = map[quota.KeyID]usage{}
	}
	b.keys[id] = b.keys[id].plus(u)
}

// enter does to the book what the ledger did when it made the event.
func (b *book) enter(e *events.Event) {
	setsPlan := e.Type == events.Charged || e.Type == events.Imported || e.Type == events.Granted
	if b.Plan == "" || setsPlan {
		b.Month, b.Trial, b.Plan, b.Included = e.Data.Period, e.Data.Trial, e.Data.Plan, quota.Unlimited
		if e.Data.Included != nil {
			b.Included = *e.Data.Included
		}
	}
	figures := sumsOf(&b.Book)
	figures.enter(e)
	figures.writeTo(&b.Book)
}

// enterForKey counts an event for its key. Like the ledger, it counts only so many keys apart.
func (b *book) enterForKey(e *events.Event) {
	_, known := b.keys[e.Data.KeyID]
	if countsForKey(e) && (known || len(b.keys) < quota.MaxKeyBooks) {
		b.addToKey(e.Data.KeyID, usageIn(e))
	}
}

// rebuiltMonth is a month's books as the events give them. It has none of a trial, which the ledger never drops.
type rebuiltMonth struct {
	books map[quota.AccountID]*book
	read  *reading
}

func (s *Source) rebuild(ctx context.Context, q Query, withKeys bool) (*rebuiltMonth, error) {
	books, through := map[quota.AccountID]*book{}, s.Ledger.LastEvent()
	read := newReading(through)
	err := s.readAll(ctx, read, q.Month, func(e *events.Event) {
		if e.Data.Period != q.Month || e.Data.Trial || !hasBook(e) || q.Account != "" && e.Subject != q.Account {
			return
		}
		if books[e.Subject] == nil {
			books[e.Subject] = &book{through: through}
		}
		books[e.Subject].enter(e)
		if withKeys {
			books[e.Subject].enterForKey(e)
		}
	})
	return &rebuiltMonth{books, read}, err
}
