package console

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// notable lists the states that the page marks an account with, the gravest first.
var notable = []standing.State{standing.StateSuspended, standing.StateNoPlan, standing.StateExhausted, standing.StateNear, standing.StateOverage}

// statesOf returns every state whose own condition holds. Of a deleted account, it says only that.
func statesOf(s standing.Standing) (states []standing.State) {
	if s.Is(standing.StateDeleted) {
		return []standing.State{standing.StateDeleted}
	}
	for _, state := range notable {
		if s.Is(state) {
			states = append(states, state)
		}
	}
	if states == nil {
		return []standing.State{standing.StateOK}
	}
	return states
}

// row is one account in a listing.
type row struct {
	Account  quota.AccountID `json:"account"`
	Plan     quota.PlanName  `json:"plan"`
	CycleDay int             `json:"cycle_day"`
	Used     quota.Scans     `json:"used"`
	Limit    *quota.Scans    `json:"effective_limit"`
	Credits  quota.Scans     `json:"credits"`
	// OverageAllowed is what the plan allows, and Overage what has been booked.
	OverageAllowed quota.Scans      `json:"overage"`
	Overage        quota.Scans      `json:"overage_scans"`
	States         []standing.State `json:"states"`

	folded string  // the id in lower case, for searches
	share  float64 // of the limit; below 0 without one
}

func rowOf(s standing.Standing) *row {
	r := &row{
		Account: s.Account, Plan: s.Terms.Plan, CycleDay: s.Profile.Calendar.Day(), Used: s.Used, Credits: s.Credits(),
		OverageAllowed: s.Terms.Overage, Overage: s.Overage, States: statesOf(s),
		folded: strings.ToLower(string(s.Account)), share: -1,
	}
	if s.Limited() {
		r.Limit, r.share = new(s.Limit), s.Share()
	}
	return r
}

func (r *row) is(state standing.State) bool { return slices.Contains(r.States, state) }

// census counts the accounts that exist. An active one has used a scan. One account can be in several states.
type census struct {
	Accounts int                    `json:"accounts"`
	Active   int                    `json:"active"`
	States   map[standing.State]int `json:"states"`
}

func (c *census) add(r *row) {
	c.Accounts++
	if r.Used > 0 {
		c.Active++
	}
	for _, state := range r.States {
		c.States[state]++
	}
}

// ranking is every account at about one moment. It is never changed.
type ranking struct {
	at time.Time
	// plans are those of the configuration, and those that it lacks and some account is on.
	plans           []quota.PlanName
	census          census
	byUsed, byShare []*row
	// deleted accounts are in no listing, but a search finds them.
	deleted []*row
}

// ranking returns a recent ranking. It fails unless the ledger is ready: one that has not caught up would show too little usage.
func (c *Console) ranking(ctx context.Context) (*ranking, error) {
	if err := c.Ledger.Ready(); err != nil {
		return nil, err
	}
	return c.rankings.get(ctx, struct{}{}, func() (*ranking, error) {
		roster, err := c.Directory.Roster(ctx)
		if err != nil {
			return nil, err
		}
		return rank(c.Ledger, roster, c.Plans), nil
	})
}

// rank reads every account's standing. It asks the ledger for one at a time, so requests go on meanwhile.
func rank(l Ledger, roster *directory.Roster, plans standing.Plans) *ranking {
	now := l.Now()
	r := &ranking{at: now.Time(), census: census{States: map[standing.State]int{}}, byUsed: make([]*row, 0, roster.Len())}
	named := map[quota.PlanName]bool{}
	for name := range plans.Set {
		named[name] = true
	}
	var pacer pace.Pacer
	for id, record := range roster.With(l.Accounts()) {
		pacer.Step()
		next := rowOf(plans.Read(l, id, record, now))
		if next.is(standing.StateDeleted) {
			r.deleted = append(r.deleted, next)
			continue
		}
		r.byUsed, named[next.Plan] = append(r.byUsed, next), true
		r.census.add(next)
	}
	delete(named, "")
	r.plans = slices.Sorted(maps.Keys(named))
	pace.SortFunc(r.deleted, mostUsedFirst)
	pace.SortFunc(r.byUsed, mostUsedFirst)
	r.byShare = slices.Clone(r.byUsed)
	pace.SortFunc(r.byShare, fullestFirst)
	return r
}

func mostUsedFirst(a, b *row) int {
	if a.Used != b.Used {
		return cmp.Compare(b.Used, a.Used)
	}
	return cmp.Compare(a.Account, b.Account)
}

func fullestFirst(a, b *row) int {
	if a.share != b.share {
		return cmp.Compare(b.share, a.share)
	}
	return mostUsedFirst(a, b)
}
