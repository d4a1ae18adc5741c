package gate

import (
	"cmp"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/endpoints"
)

// caller is whose request it is. The zero caller is nobody.
type caller struct {
	directory.Identity
	// record is the account's, or nil. family is the key's, or nil if it has never had limits or been rotated.
	record *directory.Account
	family *directory.Family
	plan   plan.Plan
	// admitBy is when the client stops waiting for the key source and the ledger together.
	admitBy time.Time

	// onlyLooks lets the caller pass although its account is suspended or has no plan. planProblem then tells of the latter.
	onlyLooks   bool
	planProblem error
}

// standInPlan is for a caller who only looks, in place of a plan that the configuration lacks. Every command offers
// its limits to the account's work in progress, so this one has the lowest that there are, apart from the window for polls.
func standInPlan(name quota.PlanName) plan.Plan {
	return plan.Plan{Terms: &quota.Terms{Plan: name, Concurrency: 1, PollRate: quota.Rate{Limit: plan.DefaultPollRate, Per: plan.DefaultWindow}}}
}

func (c caller) keyID() quota.KeyID { return quota.KeyID(c.Key) }

// familyID is the id of the first key in the key's line of rotations.
func (c caller) familyID() quota.KeyID { return quota.KeyID(cmp.Or(c.Family, c.Key)) }

// isRestricted reports whether the key has limits of its own. Such a key is
// often handed to somebody else, so it is kept from the work and usage of the account's other keys.
func (c caller) isRestricted() bool { return c.family != nil && c.family.Any() }

// sees reports whether the caller may know of work that a family of its account's keys asked for.
func (c caller) sees(family quota.KeyID) bool { return !c.isRestricted() || family == c.familyID() }

// keyLimits are the key's limits as the ledger takes them.
func (c caller) keyLimits() quota.KeyLimits {
	limits := quota.KeyLimits{Outside: c.Outside}
	if c.Family != c.Key {
		limits.Family = quota.KeyID(c.Family)
	}
	if !c.isRestricted() {
		return limits
	}
	limits.Capped, limits.Scans = true, standing.KeyCap(c.family.KeyLimits)
	if c.family.Rate != nil {
		limits.Rate = quota.Rate{Limit: *c.family.Rate, Per: cmp.Or(c.plan.Terms.Rate.Per, plan.DefaultWindow)}
	}
	return limits
}

// standing returns what the caller is shown of the usage in a command's result.
func (c caller) standing(usage quota.Usage) standing.Standing {
	s := standing.Of(c.Account, c.plan.Terms, usage)
	s.Suspended = c.onlyLooks && c.record != nil && c.record.Suspended
	if c.planProblem != nil {
		s = s.WithoutPlan(c.planProblem)
	}
	if !c.isRestricted() {
		return s
	}
	return s.ForKey(c.keyLimits().Rate.Limit)
}

// scans returns the part of that standing which an answer's headers report.
func (c caller) scans(usage quota.Usage) dialect.Scans {
	s := standing.Of(c.Account, c.plan.Terms, usage)
	if c.isRestricted() {
		s.Usage = s.UsageOfKey()
	}
	return dialect.ScansOf(s)
}

// forEndpoint describes the caller to one of our own endpoints.
func (c caller) forEndpoint(profile quota.Profile) endpoints.Caller {
	described := endpoints.Caller{KeyID: c.keyID(), Family: c.familyID(), Restricted: c.isRestricted(), Since: profile.DeletedAt}
	if !described.Restricted {
		return described
	}
	described.Limits, described.VisibleKeys = c.family.KeyLimits, []quota.KeyID{described.Family}
	for _, id := range c.family.Successors {
		described.VisibleKeys = append(described.VisibleKeys, quota.KeyID(id))
	}
	return described
}
