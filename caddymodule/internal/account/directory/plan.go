package directory

import (
	"cmp"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// PlanOf returns an account's plan, with the account's own settings applied.
// An account that has no record, or whose record names no plan, is on fallback.
func PlanOf(plans plan.Set, record *Account, fallback quota.PlanName) (plan.Plan, error) {
	if record == nil {
		return plans.Find(fallback)
	}
	p, err := plans.Find(cmp.Or(record.Plan, fallback))
	if err != nil || !record.changesPlan() {
		return p, err
	}
	terms := *p.Terms
	if record.Rate != nil {
		terms.Rate.Limit = *record.Rate
		terms.LongerRates = plans.LongerRates(terms.Rate.Per, *record.Rate)
	}
	if record.Scans != nil {
		terms.Included = *record.Scans
	}
	if record.Overage != nil && terms.Included != quota.Unlimited {
		terms.Overage = *record.Overage
	}
	if record.Concurrency != nil {
		terms.Concurrency = *record.Concurrency
	}
	if record.Queue != nil {
		terms.Queue, p.Queue = *record.Queue, *record.Queue
	}
	if n := record.Notifications; n != nil {
		terms.OwnAlerts, terms.NotifyCustomer = n.Thresholds, n.URL != ""
	}
	p.Terms = &terms
	return p, nil
}

// changesPlan reports whether the account has any setting that its plan's terms must take on.
func (a *Account) changesPlan() bool { return a.HasOwnLimits() || a.Notifications != nil }

// HasOwnLimits reports whether any limit of the account replaces its plan's.
func (a *Account) HasOwnLimits() bool {
	return a.Rate != nil || a.Scans != nil || a.Overage != nil || a.Concurrency != nil || a.Queue != nil
}
