package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
)

// AccountName names an account.
type AccountName struct {
	Account quota.AccountID `json:"account"`
}

// Setting is one that an account can have of its own.
type Setting string

// The settings that can be cleared.
const (
	SettingPlan  Setting = "plan"
	SettingRate  Setting = "rate"
	SettingScans Setting = "scans"
)

// AccountChange leaves what it does not name as it is.
type AccountChange struct {
	Account   quota.AccountID `json:"account"`
	Plan      *quota.PlanName `json:"plan,omitempty"`
	Rate      *int64          `json:"rate,omitempty"`
	Scans     *quota.Scans    `json:"scans,omitempty"`
	Suspended *bool           `json:"suspended,omitempty"`
	Clear     []Setting       `json:"clear,omitempty"`
}

// Account is an account's settings and its standing in the present period. A nil limit is none.
type Account struct {
	ID        quota.AccountID `json:"id"`
	Plan      quota.PlanName  `json:"plan"`
	Suspended bool            `json:"suspended"`
	// Created is zero for an account that is identified elsewhere and has no record.
	Created time.Time `json:"created,omitzero"`
	// Overrides are the limits that replace the plan's.
	Overrides []Setting `json:"overrides"`
	// Problem says why the account has no limits to go by, and so gets 503.
	Problem string `json:"problem,omitempty"`

	Rate          *int64       `json:"rate"`
	WindowSeconds float64      `json:"window_seconds,omitempty"`
	Period        quota.Month  `json:"period"`
	Trial         bool         `json:"trial"`
	Included      *quota.Scans `json:"included"`
	Granted       quota.Scans  `json:"granted"`
	Limit         *quota.Scans `json:"effective_limit"`
	Used          quota.Scans  `json:"used"`
	Held          quota.Scans  `json:"in_flight"`
	Remaining     *quota.Scans `json:"remaining"`
}

func (c *AccountChange) check(settings *node.Settings) error {
	if err := directory.CheckAccountID(c.Account); err != nil {
		return invalid("%w", err)
	}
	if c.Plan != nil {
		if _, ok := settings.Plans[*c.Plan]; !ok {
			return invalid("plan %.80q is not in the configuration, which has %q", *c.Plan, settings.Plans.Names())
		}
	}
	if c.Rate != nil && (*c.Rate < 1 || *c.Rate > plan.MaxRate) {
		return invalid("rate must be from 1 to %d; to stop an account, suspend it", plan.MaxRate)
	}
	if c.Scans != nil && (*c.Scans < 0 || *c.Scans > quota.MaxScans) {
		return invalid("scans must be from 0 to %d", quota.MaxScans)
	}
	given := map[Setting]bool{SettingPlan: c.Plan != nil, SettingRate: c.Rate != nil, SettingScans: c.Scans != nil}
	for _, setting := range c.Clear {
		switch set, known := given[setting]; {
		case !known:
			return invalid("%.80q cannot be cleared; rate, scans and plan can", setting)
		case set:
			return invalid("%s cannot be both set and cleared", setting)
		case setting == SettingPlan && !settings.OutsideIdentities:
			return invalid("the plan can be cleared only where verify or an account placeholder gives one")
		}
	}
	return nil
}

func (c *AccountChange) applyTo(record *directory.Account) {
	record.Plan = *cmp.Or(c.Plan, &record.Plan)
	record.Suspended = *cmp.Or(c.Suspended, &record.Suspended)
	record.Rate, record.Scans = cmp.Or(c.Rate, record.Rate), cmp.Or(c.Scans, record.Scans)
	for _, setting := range c.Clear {
		switch setting {
		case SettingPlan:
			record.Plan = ""
		case SettingRate:
			record.Rate = nil
		case SettingScans:
			record.Scans = nil
		}
	}
}

func createAccount(ctx context.Context, n *node.Node, c AccountChange) (Account, error) {
	if c.Plan == nil {
		return Account{}, invalid("an account needs a plan; the configuration has %q", n.Settings().Plans.Names())
	}
	return changeAccount(ctx, n, c, func(exists bool) error {
		if exists {
			return conflict(`account %q exists already; "account set" changes it`, c.Account)
		}
		return nil
	})
}

func setAccount(ctx context.Context, n *node.Node, c AccountChange) (Account, error) {
	if c.Plan == nil && c.Rate == nil && c.Scans == nil && c.Suspended == nil && len(c.Clear) == 0 {
		return Account{}, invalid("nothing to set; give plan, rate, scans, suspended or clear")
	}
	return changeAccount(ctx, n, c, func(exists bool) error {
		if !exists && !livesOutside(n, c.Account) {
			return noAccount(c.Account)
		}
		return nil
	})
}

func changeAccount(ctx context.Context, n *node.Node, c AccountChange, allow func(exists bool) error) (Account, error) {
	if err := c.check(n.Settings()); err != nil {
		return Account{}, err
	}
	if err := catchUp(n); err != nil {
		return Account{}, err
	}
	record, err := n.Directory.ChangeAccount(ctx, c.Account, func(record *directory.Account, exists bool) error {
		c.applyTo(record)
		return allow(exists)
	})
	if err != nil {
		return Account{}, err
	}
	return describe(n, c.Account, record), nil
}

// livesOutside reports whether an account without a record may be more than a typing error.
func livesOutside(n *node.Node, id quota.AccountID) bool {
	return n.Settings().OutsideIdentities || ledger.Query(n.Ledger, func(s *quota.State) bool { return s.Plan(id) != "" })
}

func noAccount(id quota.AccountID) error {
	return missing(`there is no account %q; "account list" shows those there are`, id)
}

// findAccount brings the node up to date and returns an account's record, or nil for one that needs none.
func findAccount(n *node.Node, id quota.AccountID) (*directory.Account, error) {
	if err := directory.CheckAccountID(id); err != nil {
		return nil, invalid("%w", err)
	}
	if err := catchUp(n); err != nil {
		return nil, err
	}
	record, err := n.Directory.Account(id, directory.Soon())
	if err == nil && record == nil && !livesOutside(n, id) {
		err = noAccount(id)
	}
	return record, err
}

// outsidePlan is the best that the node knows of the plan that an outside identity names.
func outsidePlan(n *node.Node, id quota.AccountID) quota.PlanName {
	return cmp.Or(ledger.Query(n.Ledger, func(s *quota.State) quota.PlanName { return s.Plan(id) }), n.Settings().DefaultPlan)
}

func describe(n *node.Node, id quota.AccountID, record *directory.Account) Account {
	record = cmp.Or(record, &directory.Account{})
	a := Account{
		ID: id, Plan: cmp.Or(record.Plan, outsidePlan(n, id)), Suspended: record.Suspended, Created: record.Created, Overrides: []Setting{},
	}
	if record.Rate != nil {
		a.Overrides = append(a.Overrides, SettingRate)
	}
	if record.Scans != nil {
		a.Overrides = append(a.Overrides, SettingScans)
	}
	terms := &quota.Terms{Included: quota.Unlimited}
	if p, err := directory.PlanOf(n.Settings().Plans, record, a.Plan); err != nil {
		a.Problem = err.Error()
	} else {
		terms = p.Terms
	}
	if terms.Rate.Limit > 0 {
		a.Rate, a.WindowSeconds = new(terms.Rate.Limit), terms.Rate.Per.Seconds()
	}
	u := ledger.Query(n.Ledger, func(s *quota.State) quota.Usage { return s.Usage(id, s.Now().Month(), terms) })
	a.Period, a.Trial, a.Used, a.Held = u.Month, u.Trial, u.Used, u.Held
	if u.Limited() {
		a.Included, a.Limit, a.Remaining = &u.Included, &u.Limit, new(u.Remaining())
		a.Granted = u.Limit - u.Included - terms.Overage
	}
	return a
}

func showAccount(_ context.Context, n *node.Node, name AccountName) (Account, error) {
	record, err := findAccount(n, name.Account)
	if err != nil {
		return Account{}, err
	}
	return describe(n, name.Account, record), nil
}

func listAccounts(ctx context.Context, n *node.Node, _ None) ([]Account, error) {
	if err := catchUp(n); err != nil {
		return nil, err
	}
	stored, err := n.Directory.AllAccounts(ctx)
	if err != nil {
		return nil, err
	}
	records := make(map[quota.AccountID]*directory.Account, len(stored))
	n.Ledger.View(func(s *quota.State, _ time.Duration) {
		for id := range s.Accounts() {
			records[id] = nil
		}
	})
	for _, record := range stored {
		records[record.ID] = record
	}
	all := make([]Account, 0, len(records))
	for id, record := range records {
		all = append(all, describe(n, id, record))
	}
	slices.SortFunc(all, func(a, b Account) int { return cmp.Compare(a.ID, b.ID) })
	return all, nil
}
