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
}

// AccountState is the part of an account that a snapshot stores.
type AccountState struct {
	ID      AccountID            `cbor:"1,keyasint,omitzero"`
	Plan    PlanName             `cbor:"2,keyasint,omitzero"`  // of its last command
	Books   []Book               `cbor:"3,keyasint,omitempty"` // oldest first
	Windows [Counted]WindowState `cbor:"4,keyasint,omitzero"`
}

// activity is what only an account with open requests or kept jobs needs.
type activity struct {
	open        int       // tickets
	waiting     []*ticket // for scans, in order
	queue       []*ticket // for a place, in order
	running     int       // tickets that take a place
	runningJobs []*ticket
	keptJobs    int
	keptBytes   int64
}

// Book is an account's usage in one month. Trial scans have books of their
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
	Granted  Scans      `cbor:"9,keyasint,omitzero"`
	Held     Scans      `cbor:"10,keyasint,omitzero"`
	Days     []DayUsage `cbor:"11,keyasint,omitempty"` // kept for the two newest months

	Fired   []Threshold            `cbor:"12,keyasint,omitempty"`
	Refunds map[RequestID]Refunded `cbor:"13,keyasint,omitempty"`
}

// DayUsage is what the requests admitted on one day of the month were charged.
type DayUsage struct {
	Day   int   `cbor:"1,keyasint,omitzero"`
	Scans Scans `cbor:"2,keyasint,omitzero"`
}

// Refunded records a refund.
type Refunded struct {
	At     Instant `cbor:"1,keyasint,omitzero"`
	Reason Reason  `cbor:"2,keyasint,omitzero"`
}

func (s *State) account(id AccountID) *account {
	a := s.accounts[id]
	if a == nil {
		a = &account{AccountState: AccountState{ID: id}}
		s.accounts[id] = a
		s.order = append(s.order, a)
	}
	return a
}

func (a *account) activate() {
	if a.activity == nil {
		a.activity = &activity{}
	}
}

// shrink frees what the account no longer needs, and reports whether nothing is left.
func (a *account) shrink(now time.Duration) bool {
	if a.activity != nil && a.open == 0 && a.keptJobs == 0 {
		a.activity = nil
	}
	noRequests, noPolls := a.Windows[Requests].shrink(now), a.Windows[Polls].shrink(now)
	return noRequests && noPolls && a.activity == nil && len(a.Books) == 0
}

// book finds a book. The pointer is valid until the next openBook.
func (a *account) book(month Month, trial bool) *Book {
	for i := len(a.Books) - 1; i >= 0; i-- {
		if b := &a.Books[i]; b.Month == month && b.Trial == trial {
			return b
		}
	}
	return nil
}

// openBook returns the month's book under terms, and notes those in it.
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

// pruneBooks makes room for one more. It goes by count, not by age, so that a
// clock that leaps ahead erases nothing.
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
		if newer++; newer >= MonthsKept && b.Held == 0 {
			a.Books = slices.Delete(a.Books, i, i+1)
		}
	}
}

// period yields the books that share one limit.
func (a *account) period(month Month, trial bool) iter.Seq[*Book] {
	return func(yield func(*Book) bool) {
		for i := range a.Books {
			if b := &a.Books[i]; b.Trial == trial && (trial || b.Month == month) && !yield(b) {
				return
			}
		}
	}
}

func (a *account) usage(month Month, terms *Terms) Usage {
	u := Usage{Month: month, Trial: terms.Once, Included: terms.Included, Limit: terms.Included + terms.Overage}
	for b := range a.period(month, terms.Once) {
		u.Used += b.Used
		u.Held += b.Held
		u.Limit += b.Granted
	}
	if terms.Included == Unlimited {
		u.Limit = Unlimited
	}
	return u
}

// add books a charge, or with negative scans its refund.
func (b *Book) add(admitted Instant, scans Scans) {
	b.Used += scans
	day := admitted.Time().Day()
	for i := len(b.Days) - 1; i >= 0; i-- {
		if b.Days[i].Day == day {
			b.Days[i].Scans += scans
			return
		}
	}
	if scans > 0 {
		b.Days = append(b.Days, DayUsage{Day: day, Scans: scans})
	}
}

// bookOverage follows a change that has been made to a book's Used, or with a
// negative one a grant, and returns the change to its Overage. Settling it now
// keeps a later change of plan from turning included scans into overage.
func (a *account) bookOverage(b *Book, change Scans) Scans {
	var beyond Scans
	if b.Included != Unlimited {
		beyond = -b.Included
		for each := range a.period(b.Month, b.Trial) {
			beyond += each.Used - each.Overage - each.Granted
		}
	}
	overage := max(min(change, max(beyond, 0)), -b.Overage)
	b.Overage += overage
	return overage
}

// Usage is the account's standing in the given month, judged by terms.
func (s *State) Usage(id AccountID, month Month, terms *Terms) Usage {
	a := s.accounts[id]
	if a == nil {
		a = &account{}
	}
	return a.usage(month, terms)
}

// Plan is the plan that the account's last command named, or "" if the ledger has no such account.
func (s *State) Plan(id AccountID) PlanName {
	if a := s.accounts[id]; a != nil {
		return a.Plan
	}
	return ""
}

// Accounts yields every account that the ledger knows, with its last plan.
func (s *State) Accounts() iter.Seq2[AccountID, PlanName] {
	return func(yield func(AccountID, PlanName) bool) {
		for _, a := range s.order {
			if !yield(a.ID, a.Plan) {
				return
			}
		}
	}
}

// Books returns a copy of the account's books, oldest first.
func (s *State) Books(id AccountID) []Book {
	a := s.accounts[id]
	if a == nil {
		return nil
	}
	return copyEach(a.Books, Book.clone)
}

// Refund tells whether the account's charge for a request was refunded.
func (s *State) Refund(id AccountID, request RequestID) (Refunded, bool) {
	if a := s.accounts[id]; a != nil {
		for i := range a.Books {
			if refund, ok := a.Books[i].Refunds[request]; ok {
				return refund, true
			}
		}
	}
	return Refunded{}, false
}
