// Package billing reads the ledger's books beside the usage events: as
// statements for invoices, and as an audit that the two agree.
package billing

import (
	"cmp"
	"context"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Ledger is the part of the ledger that books are copied from.
type Ledger interface {
	Now() quota.Instant
	LastEvent() quota.EventNumber
	Accounts() []quota.AccountID
	Books(quota.AccountID) (books []quota.Book, through quota.EventNumber)
}

// Books is a copy of the ledger's books.
//
// Accounts are copied one at a time, so that requests need not wait for the whole
// copy. Each account's books are exact as of its own moment, and [Books.includes]
// tells which events came before that.
type Books struct {
	// Now and LastEvent are the ledger's once the last account was copied.
	Now       quota.Instant
	LastEvent quota.EventNumber

	accounts map[quota.AccountID][]quota.Book
	// through is the ledger's last event when each account was copied, and before is that when the copy began.
	through map[quota.AccountID]quota.EventNumber
	before  quota.EventNumber
}

// CopyBooks copies the books of one account, or of all if only is "".
func CopyBooks(l Ledger, only quota.AccountID) Books {
	b := Books{before: l.LastEvent(), accounts: map[quota.AccountID][]quota.Book{}, through: map[quota.AccountID]quota.EventNumber{}}
	ids := []quota.AccountID{only}
	if only == "" {
		ids = l.Accounts()
	}
	for _, id := range ids {
		b.accounts[id], b.through[id] = l.Books(id)
	}
	b.LastEvent, b.Now = l.LastEvent(), l.Now()
	return b
}

// includes reports whether the copy includes what an event did. Of an account that
// first appeared while the copy was made, it includes nothing.
func (b Books) includes(e *events.Event) bool {
	return e.Number() <= max(b.before, b.through[e.Subject])
}

// mayHaveDropped reports whether the ledger may have dropped an account's book of a month, as it
// does once it has quota.MonthsKept newer ones.
func mayHaveDropped(books []quota.Book, month quota.Month) bool {
	newer := 0
	for _, b := range books {
		switch {
		case b.Trial:
		case b.Month == month:
			return false
		case b.Month > month:
			newer++
		}
	}
	return newer >= quota.MonthsKept
}

// Source is where the events are read.
type Source struct {
	History events.History
	// Await returns once the events up to a number are on the stream.
	Await func(context.Context, quota.EventNumber) error
	// Progress is told how many of the events are read.
	Progress func(done, total int)
}

// walk visits the messages that may hold events of a month or a later one, once those up
// to a given event are published. It returns what is lost among them.
func (s *Source) walk(ctx context.Context, shard events.Shard, since quota.Month, through quota.EventNumber, visit func(*events.Message) error) ([]quota.Loss, error) {
	if err := s.Await(ctx, through); err != nil {
		return nil, err
	}
	if through > 0 {
		if err := s.History.Begin(ctx); err != nil {
			return nil, err
		}
	}
	var first quota.EventNumber
	return s.History.Read(ctx, shard, since.Start().Add(-events.ClockSlack), func(m *events.Message) error {
		reached := min(slices.Max(m.Mark.Through[:]), through)
		first = min(cmp.Or(first, reached), reached)
		s.Progress(int(reached+1-first), int(through+1-first))
		return visit(m)
	})
}

// expired returns the time up to which events may have been dropped for their age, or 0 if they never are.
func (s *Source) expired(ctx context.Context, now quota.Instant) (quota.Instant, error) {
	state, err := s.History.Stream.State(ctx)
	if state.Retention == 0 {
		return 0, err
	}
	return now.Add(-state.Retention), err
}

// bookName identifies a book.
type bookName struct {
	account quota.AccountID
	month   quota.Month
	trial   bool
}

func bookOf(e *events.Event) bookName { return bookName{e.Subject, e.Data.Period, e.Data.Trial} }

// compare orders books by month, then by account, with a trial first.
func (a bookName) compare(b bookName) int {
	if order := cmp.Or(cmp.Compare(a.month, b.month), cmp.Compare(a.account, b.account)); order != 0 || a.trial == b.trial {
		return order
	}
	if a.trial {
		return -1
	}
	return 1
}

// sums are the figures of a book that events must reproduce.
type sums struct{ used, overage, imported, refunded, granted quota.Scans }

func sumsOf(b *quota.Book) sums { return sums{b.Used, b.Overage, b.Imported, b.Refunded, b.Granted} }

// enter does to a book what the ledger did when it made the event.
func enter(b *quota.Book, e *events.Event) {
	if b.Plan == "" || e.Type != events.Released {
		b.Month, b.Trial, b.Plan = e.Data.Period, e.Data.Trial, e.Data.Plan
		b.Included = quota.Unlimited
		if e.Data.Included != nil {
			b.Included = *e.Data.Included
		}
	}
	b.Used += e.Data.Scans
	b.Overage += e.Data.Overage
	switch e.Type {
	case events.Imported:
		b.Imported += e.Data.Scans
	case events.Refunded:
		b.Refunded -= e.Data.Scans
	case events.Granted:
		b.Granted += e.Data.Granted
	}
}
