package quota_test

import (
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (r *rig) wantOverage(plan quota.PlanName, want quota.Scans) {
	r.t.Helper()
	book := r.state.Books(acme)[0]
	equal(r.t, "the book's plan", book.Plan, plan)
	equal(r.t, "the book's overage", book.Overage, want)
	var sum quota.Scans
	for _, e := range r.state.Unpublished() {
		sum += e.Overage
	}
	equal(r.t, "the events' overage", sum, want)
}

var (
	smallPlan = &quota.Terms{Plan: "small", Included: 2, Overage: 10}
	largePlan = &quota.Terms{Plan: "large", Included: 8, Overage: 10}
)

func TestADowngradeTurnsNoIncludedScanIntoOverage(t *testing.T) {
	r, n := oneNode(t)
	n.charge(largePlan, 5)
	n.fail(n.admit(quota.Admitted, smallPlan))
	r.wantOverage("large", 0)
	n.must(quota.Done, &quota.Grant{Account: acme, Terms: smallPlan, Scans: 1})
	r.wantOverage("small", 0)
	n.charge(smallPlan, 1)
	r.wantOverage("small", 1)
}

func TestAnUpgradeKeepsOverageAndGivesAllItsIncludedScans(t *testing.T) {
	r, n := oneNode(t)
	n.charge(smallPlan, 4)
	n.fail(n.admit(quota.Admitted, largePlan))
	r.wantOverage("small", 2)
	n.charge(largePlan, 6)
	r.wantOverage("large", 2)
	n.charge(largePlan, 1)
	r.wantOverage("large", 3)
}

func TestRefundsGrantsAndImportsMoveOverageFirst(t *testing.T) {
	r, n := oneNode(t)
	first := n.charge(smallPlan, 1)
	n.must(quota.Done, &quota.Import{Account: acme, Terms: smallPlan, Scans: 6})
	r.wantOverage("small", 5)
	n.must(quota.Done, first)
	r.wantOverage("small", 4)
	n.must(quota.Done, &quota.Import{Account: acme, Terms: smallPlan, Scans: 5})
	r.wantOverage("small", 3)
	n.must(quota.Done, &quota.Grant{Account: acme, Terms: smallPlan, Scans: 4})
	r.wantOverage("small", 0)
	n.charge(smallPlan, 2)
	r.wantOverage("small", 1)
}
