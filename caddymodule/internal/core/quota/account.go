package quota

import (
	"iter"
	"slices"
	"time"
)

// MonthsKept is how many monthly books an account keeps. Those of a trial are all kept.
const MonthsKept = 15

// account is all that the ledger knows of one account.
type account struct {
	AccountState
	*activity

	copiedFor uint32 // the number of the last snapshot that has copied it, or began before it existed
}

// AccountState is the part of an account that a snapshot stores.
type AccountState struct {
	ID      AccountID            `cbor:"1,keyasint,omitzero"`
	Plan    PlanName             `cbor:"2,keyasint,omitzero"`  // of its last command
	Books   []Book               `cbor:"3,keyasint,omitempty"` // oldest first
	Windows [Counted]WindowState `cbor:"4,keyasint,omitzero"`

	Overruns map[KeyID]Overruns `cbor:"5,keyasint,omitempty"`

	Contract   *Contract             `cbor:"6,keyasint,omitzero"`  // or nil
	KeyWindows map[KeyID]WindowState `cbor:"7,keyasint,omitempty"` // by family
	LastEvent  EventNumber           `cbor:"8,keyasint,omitzero"`
	LastKept   EventNumber           `cbor:"9,keyasint,omitzero"` // its last event that is not of a released hold
}

// activity is what only an account with open requests, kept jobs or purchases needs.
type activity struct {
	open        []*ticket // all its tickets, oldest first
	waiting     []*ticket // those that wait for scans, in order
	queue       []*ticket // those that wait for a place, in order
	running     int       // tickets that take a place
	runningJobs []*ticket
	jobs        []*Job // ended ones included, by id
	keptBytes   int64  // of their uploads and results

	awaitingBackend int // tickets that have its place, and wait for a backend's

	purchases   []*Purchase // the ended ones, by expiry
	answerBytes int64       // of their stored answers

	// settling has the successes that wait for other holds to end, each line in order.
	settling map[line][]*ticket

	// offered has the serial up to which tickets have had each recent offer. The same offer
	// gives them nothing more within a month, so this only saves time, and a snapshot leaves it out.
	offered map[offer]uint64

	keyHolds map[familyPeriod]Scans // see heldBy
}

// Book is an account's usage in one monthly period. Trial scans have books of their
// own, which together form the trial's one period.
type Book struct {
	Month    Month      `cbor:"1,keyasint,omitzero"`
	Trial    bool       `cbor:"2,keyasint,omitzero"`
	Plan     PlanName   `cbor:"3,keyasint,omitzero"` // of the last charge or adjustment, or else of the first hold
	Included Scans      `cbor:"4,keyasint,omitzero"` // likewise
	Used     Scans      `cbor:"5,keyasint,omitzero"` // charges + Imported - Refunded
	Overage  Scans      `cbor:"6,keyasint,omitzero"` // the part of Used that was beyond the included and granted scans when it was booked
	Imported Scans      `cbor:"7,keyasint,omitzero"`
	Refunded Scans      `cbor:"8,keyasint,omitzero"`
	Granted  Scans      `cbor:"9,keyasint,omitzero"` // by the period's own grants, less what was revoked
	Held     Scans      `cbor:"10,keyasint,omitzero"`
	Days     []DayUsage `cbor:"11,keyasint,omitempty"` // kept for the two newest months

	Fired   []Firing               `cbor:"12,keyasint,omitempty"`
	Refunds map[RequestID]Refunded `cbor:"13,keyasint,omitempty"`

	Credited Scans `cbor:"14,keyasint,omitzero"` // the part of Used that grants paid for
	Prepaid  Scans `cbor:"15,keyasint,omitzero"` // the part of Credited that prepaid grants paid for
	Bought   Scans `cbor:"16,keyasint,omitzero"` // prepaid grants that were made in the period, less what was revoked in it
	// Keys is the usage by key. Imports, grants and requests without a key are in none of them.
	Keys []KeyBook `cbor:"17,keyasint,omitempty"`
}

// DayUsage is what the requests admitted on one day were charged. Day is as [Month.DayOf] gives it.
type DayUsage struct {
	Day   int   `cbor:"1,keyasint,omitzero"`
	Scans Scans `cbor:"2,keyasint,omitzero"`
}

// Refunded records a refund.
type Refunded struct {
	At     Instant `cbor:"1,keyasint,omitzero"`
	Reason Reason  `cbor:"2,keyasint,omitzero"`
}

func (a *account) activate() {
	if a.activity == nil {
		a.activity = &activity{}
	}
}

// shrink frees what the account no longer needs.
func (a *account) shrink(now time.Duration) {
	if a.activity != nil && len(a.open) == 0 && len(a.jobs) == 0 && len(a.purchases) == 0 {
		a.activity = nil
	}
	a.forgetOldOverruns(now)
	a.forgetIdleKeyWindows(now)
	a.lapseRevoked()
	a.Windows[Requests].clearIfIdle(now)
	a.Windows[Polls].clearIfIdle(now)
}

// canShrink reports whether the account has anything that a sweep may free.
func (a *account) canShrink() bool {
	return a.activity != nil || len(a.Overruns) > 0 || a.KeyWindows != nil || a.hasRevokedLeft() ||
		slices.ContainsFunc(a.Windows[:], func(w WindowState) bool { return len(w.Stamps) > 0 || len(w.Rates) > 0 || w.Span != 0 || w.Left != 0 })
}

// stamps counts the stamps in the account's windows.
func (a *account) stamps() int {
	count := len(a.Windows[Requests].Stamps) + len(a.Windows[Polls].Stamps)
	for _, w := range a.KeyWindows {
		count += len(w.Stamps)
	}
	return count
}

// isEmpty reports whether the ledger loses nothing by forgetting the account.
func (a *account) isEmpty() bool {
	return a.activity == nil && len(a.Books) == 0 && a.LastEvent == 0 && a.stamps() == 0
}

// book finds a book. The pointer is valid until the next openBook.
func (a *account) book(month Month, trial bool) *Book {
	for i := len(a.Books) - 1; i >= 0; i-- {
		b := &a.Books[i]
		if b.Month == month && b.Trial == trial {
			return b
		}
	}
	return nil
}

// bookOf finds the account and the book of a charge. The book is nil if it is no longer kept.
func (s *State) bookOf(charge Charge) (*account, *Book) {
	a := s.find(charge.Account)
	if a == nil {
		return nil, nil
	}
	return a, a.book(charge.month(), charge.Trial)
}

// terms returns what the book has recorded of the account's terms.
func (b *Book) terms() *Terms { return &Terms{Plan: b.Plan, Included: b.Included, Once: b.Trial} }

// openBook returns the book that a month's scans go to under terms, and adds it if
// there is none. It records the terms' plan in the book, for the statement.
func (a *account) openBook(month Month, terms *Terms) *Book {
	b := a.book(month, terms.Once)
	if b == nil {
		a.pruneBooks(month)
		at := len(a.Books)
		for at > 0 && a.Books[at-1].Month > month {
			at--
		}
		a.Books = slices.Insert(a.Books, at, Book{Month: month, Trial: terms.Once})
		b = &a.Books[at]
	}
	b.Plan, b.Included = terms.Plan, terms.Included
	return b
}

// bookOrOpen is openBook, but leaves a book that exists with the plan that it has recorded.
func (a *account) bookOrOpen(month Month, terms *Terms) *Book {
	if b := a.book(month, terms.Once); b != nil {
		return b
	}
	return a.openBook(month, terms)
}

// pruneBooks drops old books and their daily figures before a new month is opened.
// It goes by count, not by age, so that a clock that leaps ahead erases nothing.
func (a *account) pruneBooks(opening Month) {
	newer := 0
	for i := len(a.Books) - 1; i >= 0; i-- {
		b := &a.Books[i]
		if i < len(a.Books)-1 && b.Month < opening-1 && b.Held == 0 {
			b.Days = nil
		}
		if b.Trial {
			continue
		}
		newer++
		if newer >= MonthsKept && b.Held == 0 {
			a.Books = slices.Delete(a.Books, i, i+1)
		}
	}
}

// period yields the books that share one limit: that of the month, or all of the trial.
func (a *account) period(month Month, trial bool) iter.Seq[*Book] {
	return func(yield func(*Book) bool) {
		for i := range a.Books {
			b := &a.Books[i]
			if b.Trial == trial && (trial || b.Month == month) && !yield(b) {
				return
			}
		}
	}
}

// Plan is the plan that the account's last command named, or "" if the ledger has no such account.
func (s *State) Plan(id AccountID) PlanName {
	if a := s.find(id); a != nil {
		return a.Plan
	}
	return ""
}

// Books returns a copy of the account's books, oldest first.
func (s *State) Books(id AccountID) []Book {
	a := s.find(id)
	if a == nil {
		return nil
	}
	return a.cloneBooks()
}

// Refund tells whether the account's charge for a request was refunded.
func (s *State) Refund(id AccountID, request RequestID) (Refunded, bool) {
	if a := s.find(id); a != nil {
		for i := range a.Books {
			if refund, ok := a.Books[i].Refunds[request]; ok {
				return refund, true
			}
		}
	}
	return Refunded{}, false
}
