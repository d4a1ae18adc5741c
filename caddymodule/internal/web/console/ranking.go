package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
)

const (
	// nearLimit is the share of its effective limit from which an account is near it.
	nearLimit = 0.8
	// perView is how many accounts' usage is read while commands wait for the ledger's lock.
	perView = 1000

	// A ranking is kept in proportion to what it cost, so that a small one is
	// fresh and a large one takes a twentieth of a core however often it is asked for.
	keptPerCost         = 20
	leastKept, mostKept = time.Second, 30 * time.Second
)

// state is what an operator should know of an account first.
type state string

const (
	stateOK        state = "ok"
	stateOverage   state = "overage"
	stateNear      state = "near"
	stateExhausted state = "exhausted"
	stateSuspended state = "suspended"
	stateNoPlan    state = "no_plan"
)

var states = []state{stateOK, stateOverage, stateNear, stateExhausted, stateSuspended, stateNoPlan}

// member is an account that the directory, the ledger or both know.
type member struct {
	id       quota.AccountID
	record   *directory.Account // nil for an outside identity
	lastPlan quota.PlanName     // as the ledger has it

	terms    *quota.Terms
	planless bool // terms then stand in for a plan that the configuration lacks
}

// findTerms goes by the last plan that an outside identity named, since only its next request can name another.
func (m *member) findTerms(settings *node.Settings) {
	found, err := directory.PlanOf(settings.Plans, m.record, cmp.Or(m.lastPlan, settings.DefaultPlan))
	if m.terms = found.Terms; err == nil {
		return
	}
	m.terms = &quota.Terms{Included: quota.Unlimited}
	if unknown := new(plan.UnknownError); errors.As(err, &unknown) {
		m.terms.Plan = unknown.Plan
	}
	m.planless = m.terms.Plan != "" || !settings.OutsideIdentities
}

func (m *member) stateAt(usage quota.Usage) state {
	switch {
	case m.record != nil && m.record.Suspended:
		return stateSuspended
	case m.planless:
		return stateNoPlan
	case !usage.Limited():
		return stateOK
	case usage.Remaining() == 0:
		return stateExhausted
	case float64(usage.Used)/float64(usage.Limit) >= nearLimit:
		return stateNear
	case usage.Remaining() < m.terms.Overage:
		return stateOverage
	}
	return stateOK
}

// row is one account in a listing.
type row struct {
	Account quota.AccountID `json:"account"`
	Plan    quota.PlanName  `json:"plan"`
	Used    quota.Scans     `json:"used"`
	Limit   *quota.Scans    `json:"effective_limit"`
	Overage quota.Scans     `json:"overage"`
	State   state           `json:"state"`

	folded string  // the id in lower case, for searches
	share  float64 // of the limit; below 0 without one
}

func (m *member) row(usage quota.Usage) row {
	r := row{
		Account: m.id, Plan: m.terms.Plan, Used: usage.Used, Overage: m.terms.Overage, State: m.stateAt(usage),
		folded: strings.ToLower(string(m.id)), share: -1,
	}
	if usage.Limited() {
		if r.Limit, r.share = new(usage.Limit), 1; usage.Limit > 0 {
			r.share = float64(usage.Used) / float64(usage.Limit)
		}
	}
	return r
}

type totals struct {
	Accounts  int         `json:"accounts"`
	Active    int         `json:"active"`
	Scans     quota.Scans `json:"scans"`
	Near      int         `json:"near"`
	Exhausted int         `json:"exhausted"`
}

func (t *totals) add(r *row) {
	t.Accounts++
	if t.Scans += r.Used; r.Used > 0 {
		t.Active++
	}
	switch r.State {
	case stateNear:
		t.Near++
	case stateExhausted:
		t.Exhausted++
	}
}

// ranking is every account at about one moment. It is never changed.
type ranking struct {
	at              time.Time
	plans           []quota.PlanName
	totals          totals
	byUsed, byShare []*row
}

// viewer is ledger.Ledger.View.
type viewer func(read func(s *quota.State, ahead time.Duration))

// rank holds the ledger's lock once to copy the ids, and then for perView accounts at a time.
func rank(view viewer, records []*directory.Account, settings *node.Settings) *ranking {
	members, now := roll(view, records)
	r := &ranking{at: now.Time(), plans: settings.Plans.Names(), byUsed: make([]*row, 0, len(members))}
	month, usage := now.Month(), make([]quota.Usage, perView)
	for part := range slices.Chunk(members, perView) {
		for i := range part {
			part[i].findTerms(settings)
		}
		view(func(s *quota.State, _ time.Duration) {
			for i := range part {
				usage[i] = s.Usage(part[i].id, month, part[i].terms)
			}
		})
		for i := range part {
			ranked := part[i].row(usage[i])
			r.totals.add(&ranked)
			r.byUsed = append(r.byUsed, &ranked)
		}
	}
	mostUsed := func(a, b *row) int {
		if a.Used != b.Used {
			return cmp.Compare(b.Used, a.Used)
		}
		return cmp.Compare(a.Account, b.Account)
	}
	slices.SortFunc(r.byUsed, mostUsed)
	r.byShare = slices.SortedFunc(slices.Values(r.byUsed), func(a, b *row) int {
		if a.share != b.share {
			return cmp.Compare(b.share, a.share)
		}
		return mostUsed(a, b)
	})
	return r
}

// roll lists each account of the ledger or the directory once, and tells the ledger's time.
func roll(view viewer, records []*directory.Account) (members []member, now quota.Instant) {
	var inLedger int
	view(func(s *quota.State, _ time.Duration) { inLedger = s.Totals().Accounts })
	members = make([]member, 0, max(inLedger, len(records))+perView) // so that nothing grows under the lock
	view(func(s *quota.State, ahead time.Duration) {
		now = s.Now().Add(ahead)
		for id, last := range s.Accounts() {
			members = append(members, member{id: id, lastPlan: last})
		}
	})

	unlisted := make(map[quota.AccountID]*directory.Account, len(records))
	for _, record := range records {
		unlisted[record.ID] = record
	}
	for i := range members {
		members[i].record = unlisted[members[i].id]
		delete(unlisted, members[i].id)
	}
	for id, record := range unlisted {
		members = append(members, member{id: id, record: record})
	}
	return members, now
}

// rankings keeps the newest ranking, and lets one caller at a time make the next.
type rankings struct {
	turn    chan struct{}
	newest  *ranking
	expires time.Time
}

func (c *rankings) get(ctx context.Context, build func(context.Context) (*ranking, error)) (*ranking, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	begun := time.Now()
	if begun.Before(c.expires) {
		return c.newest, nil
	}
	built, err := build(ctx)
	if err == nil {
		c.newest, c.expires = built, time.Now().Add(min(mostKept, max(leastKept, keptPerCost*time.Since(begun))))
	}
	return built, err
}
