// Package plan turns the configured plans, and what is set for one account,
// into the terms that its commands are judged by.
package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/quota"
)

// What a plan gets where it sets nothing.
const (
	DefaultWindow      = time.Minute
	DefaultPollRate    = 240
	DefaultConcurrency = 10 // on job routes
	DefaultQueue       = 30 // on job routes
)

// MaxRate is the most requests that a window can allow.
const MaxRate = 1_000_000_000

// Feature names something that a route may require of a plan.
type Feature string

// Plan is one plan of the configuration.
type Plan struct {
	Terms    *quota.Terms
	Features []Feature
}

// Has reports whether the plan includes a feature.
func (p Plan) Has(feature Feature) bool { return slices.Contains(p.Features, feature) }

// Set is the configured plans.
type Set map[quota.PlanName]Plan

// Names lists the plans in order.
func (s Set) Names() []quota.PlanName {
	names := make([]quota.PlanName, 0, len(s))
	for name := range s {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// UnknownError names a plan that the configuration lacks; "" if an account has none.
type UnknownError struct {
	Plan  quota.PlanName
	Known []quota.PlanName
}

func (e *UnknownError) Error() string {
	if e.Plan == "" {
		return "the account has no plan, and no default_plan is set"
	}
	return fmt.Sprintf("plan %.80q is not in the configuration, which has %q", e.Plan, e.Known)
}

// Find returns a plan, or an [*UnknownError].
func (s Set) Find(name quota.PlanName) (Plan, error) {
	p, ok := s[name]
	if !ok {
		return Plan{}, &UnknownError{Plan: name, Known: s.Names()}
	}
	return p, nil
}

// For returns an account's plan with its overrides applied. The plan is the
// record's or, where that is nil or names none, fallback.
func (s Set) For(record *directory.Account, fallback quota.PlanName) (Plan, error) {
	if record == nil {
		return s.Find(fallback)
	}
	if record.Plan != "" {
		fallback = record.Plan
	}
	p, err := s.Find(fallback)
	if err != nil || record.Rate == nil && record.Scans == nil && record.Notifications == nil {
		return p, err
	}
	terms := *p.Terms
	if record.Rate != nil {
		terms.Rate.Limit = *record.Rate
	}
	if record.Scans != nil {
		terms.Included = *record.Scans
	}
	if n := record.Notifications; n != nil {
		terms.OwnAlerts, terms.NotifyCustomer = n.Thresholds, n.URL != ""
	}
	p.Terms = &terms
	return p, nil
}

// ForJobs returns terms as they apply on a job route, which always has a queue.
func ForJobs(terms *quota.Terms) *quota.Terms {
	if terms.Concurrency > 0 {
		return terms
	}
	queued := *terms
	queued.Concurrency, queued.Queue = DefaultConcurrency, DefaultQueue
	return &queued
}
