package quota

import "slices"

// JobConcurrency is how many jobs of an account run at once if its plan sets no
// concurrency. A raise depends on it, so another value needs a new [Version].
const JobConcurrency = 10

// Raise tells an account's open requests and jobs of its present terms. Each takes
// what is better in them, and keeps what is better in its own. So a raise helps
// work in flight, and a cut does not hurt it. The result is Done.
//
// An [Admit] does the same with the terms that it carries.
type Raise struct {
	Account AccountID `cbor:"1,keyasint,omitzero"`
	Terms   *Terms    `cbor:"-"`
}

func (c *Raise) apply(s *State, _ *NodeState) Result {
	if a := s.accounts[c.Account]; a != nil {
		s.raise(a, c.Terms)
	}
	return Result{Outcome: Done}
}

func (s *State) raise(a *account, offered *Terms) {
	if a.activity == nil || a.raisedTo.equal(offered) {
		return
	}
	a.raisedTo = offered
	changed := false
	for _, t := range a.open {
		best := s.bestTerms(t, offered)
		if best.Once != offered.Once {
			a.raisedTo = nil // the other period may become the better one as scans are used
		}
		if !best.equal(t.Terms) {
			t.setTerms(new(best))
			changed = true
		}
	}
	if changed {
		s.advance(a)
	}
}

// WouldRaise reports whether a [Raise] would change anything.
func (s *State) WouldRaise(c *Raise) bool {
	return slices.ContainsFunc(s.openTickets(c.Account), func(t *ticket) bool {
		best := s.bestTerms(t, c.Terms)
		return !best.equal(t.Terms)
	})
}

// bestTerms combines a ticket's terms with the offered ones, so that no limit falls.
func (s *State) bestTerms(t *ticket, offered *Terms) Terms {
	own := t.Terms
	var best Terms
	switch {
	case own.Once == offered.Once:
		best = withMostScans(own, offered)
	case s.hasMoreRoom(t, offered):
		best = *offered
	default:
		best = *own
	}
	best.Concurrency, best.Queue = own.Concurrency, own.Queue
	if t.Stage == Waiting || t.Stage == Queued {
		best.Concurrency, best.Queue = t.mostPlaces(offered), max(own.Queue, offered.Queue)
	}
	return best
}

// withMostScans returns the terms that include more scans, or the offered ones if
// they include as many, with enough overage to reach the higher of the two limits.
func withMostScans(own, offered *Terms) Terms {
	switch {
	case offered.Included == Unlimited:
		return *offered
	case own.Included == Unlimited:
		return *own
	}
	best := *offered
	if own.Included > offered.Included {
		best = *own
	}
	best.Overage = max(own.Included+own.Overage, offered.Included+offered.Overage) - best.Included
	return best
}

// hasMoreRoom reports whether a ticket gains by moving from a trial to a monthly
// plan, or the other way. The two count their scans apart, so their limits cannot
// be compared. It gains if charges have left more there, and its hold fits.
func (s *State) hasMoreRoom(t *ticket, offered *Terms) bool {
	month := t.Admitted.Month()
	if t.Stage == Waiting {
		month = s.now.Month()
	}
	here, there := t.account.usage(month, t.Terms), t.account.usage(month, offered)
	if !here.Limited() || !there.Limited() {
		return here.Limited()
	}
	return there.Remaining() > here.Remaining() && (t.Held <= there.Free() || t.waitsForHolds())
}

// mostPlaces is the higher of the ticket's concurrency and the offered one, where 0 is no limit.
func (t *ticket) mostPlaces(offered *Terms) int {
	own, other := t.Terms.Concurrency, offered.Concurrency
	if other == 0 && t.Job != nil {
		other = JobConcurrency
	}
	if own == 0 || other == 0 {
		return 0
	}
	return max(own, other)
}

// setTerms changes a ticket's terms, and moves its hold if they count in another period.
func (t *ticket) setTerms(terms *Terms) {
	if terms.Once == t.Terms.Once || t.Stage == Waiting {
		t.Terms = terms
		return
	}
	held := t.Held
	t.setHold(0)
	t.Terms = terms
	t.setHold(held)
	if t.isAcceptedJob() {
		t.Job.Moved = !t.Job.Moved
	}
}

// equal compares every field. A nil t equals nothing.
func (t *Terms) equal(other *Terms) bool {
	return t != nil && t.Plan == other.Plan &&
		t.Rate == other.Rate && t.PollRate == other.PollRate && slices.Equal(t.LongerRates, other.LongerRates) &&
		t.Included == other.Included && t.Overage == other.Overage && t.Once == other.Once &&
		t.Concurrency == other.Concurrency && t.Queue == other.Queue &&
		slices.Equal(t.Alerts, other.Alerts) && slices.Equal(t.OwnAlerts, other.OwnAlerts) &&
		t.NotifyOperator == other.NotifyOperator && t.NotifyCustomer == other.NotifyCustomer
}
