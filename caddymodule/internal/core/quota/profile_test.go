package quota_test

import (
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (n *node) billTo(id quota.BillingID) {
	n.t.Helper()
	n.must(quota.Done, &quota.SetAccount{Account: acme, Terms: monthly(0), BillingID: &id})
}

func (r *rig) wantBillable(to quota.BillingID, scans, overage quota.Scans) {
	r.t.Helper()
	e := r.lastEvent()
	equal(r.t, "billable", quota.Billed{To: e.BillingID, Scans: e.Billable, Overage: e.BillableOverage}, quota.Billed{To: to, Scans: scans, Overage: overage})
}

func TestOnlyChargesAfterTheExportAndTheBillingIDAreBillableAndOnlyTheyAreCorrected(t *testing.T) {
	r, n := oneNode(t)
	terms := withOverage(2, 20)
	n.billTo("cus_1")
	early := n.charge(terms, 1)
	r.wantBillable("cus_1", 0, 0)
	n.must(quota.Done, &quota.BeginExport{Name: "stripe", Bills: true})
	n.charge(&quota.Terms{Plan: "trial", Included: 5, Once: true}, 1)
	r.wantBillable("cus_1", 0, 0)
	n.must(quota.Done, early)
	r.wantBillable("cus_1", 0, 0)
	n.must(quota.Done, &quota.Import{Account: acme, Terms: terms, Scans: 6})
	r.wantBillable("", 0, 0)

	n.grant(terms, "pack", 1, quota.Never)
	billed := n.charge(terms, 3)
	r.wantBillable("cus_1", 2, 2)
	n.billTo("cus_2")
	n.must(quota.Done, billed)
	r.wantBillable("cus_1", -2, -2)
	n.charge(terms, 2)
	r.wantBillable("cus_2", 1, 1)
	n.grant(terms, "goodwill", 4, 0)
	r.wantBillable("cus_2", -1, -1)
}

func TestADeletedAccountKeepsOnlyItsBooksAndGetsNoNewAllowance(t *testing.T) {
	r, n := oneNode(t)
	terms := &quota.Terms{Plan: "starter", Included: 9, Concurrency: 2, Queue: 5}
	n.must(quota.Done, &quota.SetAccount{Account: acme, Terms: terms, Create: true, CycleDay: 20, BillingID: new(quota.BillingID("cus_1"))})
	n.grant(terms, "pack", 5, quota.Never)
	n.grant(terms, "goodwill", 5, 0)
	n.spend(r.keyed(terms, 1), 2)
	n.must(quota.Charged, n.claim(n.submit(terms)))
	running, job := n.admit(quota.Admitted, terms), n.claim(n.submit(terms))
	queued := n.admit(quota.Queued, terms)
	used := r.usage(terms).Used

	n.must(quota.Done, &quota.Delete{Account: acme, Terms: terms})
	n.must(quota.Repeat, &quota.Delete{Account: acme, Terms: terms})
	r.wantNotices(queued, quota.Gone)
	equal(t, "the running request keeps its place", r.state.KeepsPlace(running), true)
	n.must(quota.Gone, &quota.Settle{Request: running, Cost: 1})
	n.must(quota.Gone, job)
	equal(t, "open work and jobs", len(r.state.BusyAccounts())+r.state.Totals().Jobs, 0)
	n.admit(quota.Deleted, terms)
	n.must(quota.Deleted, &quota.Grant{Account: acme, Terms: terms, Scans: 1})
	n.must(quota.Deleted, &quota.SetAccount{Account: acme, Terms: terms, CycleDay: 3})
	decode(t, r.state.Snapshot())

	n.must(quota.Done, &quota.SetAccount{Account: acme, Terms: terms, Create: true})
	r.wantLeft()
	equal(t, "remaining", r.usage(terms).Remaining(), 9-used)
	equal(t, "the period", r.period(), "2026-12 2026-12-20 2027-02-01")
	equal(t, "the billing id", r.state.Profile(acme).BillingID, "")
	n.must(quota.Admitted, r.keyed(terms, 1))
}

func TestEachEventNamesItsAccountsPreviousOne(t *testing.T) {
	r, n := oneNode(t)
	n.charge(monthly(9), 1)
	n.must(quota.Done, &quota.Note{Account: "other", Terms: monthly(9), Change: "suspended", By: "ann"})
	n.charge(monthly(9), 1)
	equal(t, "previous", r.lastEvent().Previous, 1)
	equal(t, "newest", r.state.Extract(acme, quota.Selection{}).LastEvent, 3)
}
