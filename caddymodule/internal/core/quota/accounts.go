package quota

import (
	"iter"
	"slices"
	"time"
)

const (
	// sweepEvery is how often empty windows and accounts are forgotten.
	sweepEvery = time.Minute
	// sweptPerEntry is how many accounts a sweep visits with each entry of the log. It is part of the rules of version 4.
	sweptPerEntry = 256
)

// accountSet has all accounts. There can be a million, so neither a sweep nor a
// snapshot goes through them all while the state's user waits.
type accountSet struct {
	byID map[AccountID]*account
	// order has them as they first appeared, which makes snapshots reproducible.
	order []*account
	// lent says that somebody may be reading order while the state moves on, so it must be copied before it is changed.
	lent bool
	// unswept is how many at the start of order the present sweep has yet to visit. It is 0 between sweeps.
	unswept int
}

// lend returns the accounts in order. The state will not change that list.
func (set *accountSet) lend() []*account {
	set.lent = true
	return set.order
}

// find returns an account, or nil. It is the only way to get one by its id, because an
// entry that is being applied may change the account, and a snapshot in progress must copy it first.
func (s *State) find(id AccountID) *account {
	a := s.accounts.byID[id]
	if a != nil && s.applying {
		s.snapshot.preserve(a)
	}
	return a
}

// account finds an account, and adds it if the ledger has none of that id.
func (s *State) account(id AccountID) *account {
	a := s.find(id)
	if a == nil {
		a = &account{AccountState: AccountState{ID: id}, copiedFor: s.snapshots}
		s.accounts.byID[id] = a
		s.accounts.order = append(s.accounts.order, a)
	}
	return a
}

// sweep forgets idle windows and shares, expired purchases, and the accounts that have nothing else.
// One begins every sweepEvery, unless the last is unfinished. It goes from the newest account to the oldest, a part with each entry.
func (s *State) sweep() {
	set := &s.accounts
	if set.unswept == 0 {
		if s.elapsed < s.nextSweep {
			return
		}
		s.nextSweep, set.unswept = s.elapsed+sweepEvery, len(set.order)
		s.sweepCapacities()
	}
	from, to := max(0, set.unswept-sweptPerEntry), set.unswept
	if s.beforeVersion4() {
		from = 0
	}
	anyEmpty := false
	for _, a := range set.order[from:to] {
		if a.canShrink() || a.isEmpty() {
			s.sweepAccount(a)
			anyEmpty = anyEmpty || a.isEmpty()
		}
	}
	if anyEmpty {
		set.forgetEmpty(from, to)
	}
	set.unswept = from
}

func (s *State) sweepAccount(a *account) {
	s.snapshot.preserveAllButBooks(a)
	s.expirePurchases(a)
	before := a.stamps()
	a.shrink(s.elapsed)
	s.stamps += a.stamps() - before
}

// forgetEmpty removes the empty accounts in order[from:to].
func (set *accountSet) forgetEmpty(from, to int) {
	if set.lent {
		set.order, set.lent = slices.Clone(set.order), false
	}
	end := from
	for _, a := range set.order[from:to] {
		if a.isEmpty() {
			delete(set.byID, a.ID)
		} else {
			set.order[end] = a
			end++
		}
	}
	set.order = slices.Delete(set.order, end, to)
}

// Accounts yields the id of every account that the ledger knows now. It may be run while the state moves on.
func (s *State) Accounts() iter.Seq[AccountID] {
	order := s.accounts.lend()
	return func(yield func(AccountID) bool) {
		for _, a := range order {
			if !yield(a.ID) {
				return
			}
		}
	}
}
