package quota_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func withOverage(included, overage quota.Scans) *quota.Terms {
	return &quota.Terms{Plan: "starter", Included: included, Overage: overage}
}

// grant gives scans. With the expiry 0 they are the period's.
func (n *node) grant(terms *quota.Terms, id quota.GrantID, scans quota.Scans, expires quota.Instant) {
	n.t.Helper()
	n.must(quota.Done, &quota.Grant{Account: acme, Terms: terms, ID: id, Scans: scans, Expires: expires, Reason: "order"})
}

func (n *node) revoke(want quota.Outcome, terms *quota.Terms, id quota.GrantID) {
	n.t.Helper()
	n.must(want, &quota.Revoke{Account: acme, Terms: terms, Grant: id})
}

// wantLeft checks what is left of each grant, oldest first.
func (r *rig) wantLeft(want ...quota.Scans) {
	r.t.Helper()
	var left []quota.Scans
	for _, grant := range r.state.Grants(acme, r.clock) {
		left = append(left, grant.Remaining)
	}
	equal(r.t, "left of the grants", left, want)
}

// wantPaid checks who paid for the period's scans.
func (r *rig) wantPaid(terms *quota.Terms, included, credited, overage quota.Scans) {
	r.t.Helper()
	u := r.usage(terms)
	equal(r.t, "included, credited and overage", []quota.Scans{u.Used - u.Credited - u.Overage, u.Credited, u.Overage}, []quota.Scans{included, credited, overage})
}

func (r *rig) lastEvent() quota.Event {
	events := r.state.Unpublished()
	return events[len(events)-1]
}

func TestScansComeFromTheIncludedOnesThenTheGrantThatExpiresFirstThenOverage(t *testing.T) {
	r, n := oneNode(t)
	terms := withOverage(2, 2)
	n.grant(terms, "never", 2, quota.Never)
	n.grant(terms, "period", 2, 0)
	n.grant(terms, "year", 2, r.clock.Add(365*day))
	n.grant(terms, "tomorrow", 2, r.clock.Add(day))
	for _, want := range [][]quota.Scans{{2, 2, 2, 1}, {2, 0, 2, 0}, {1, 0, 0, 0}, {0, 0, 0, 0}} {
		n.charge(terms, 3)
		r.wantLeft(want...)
		equal(t, "credits", r.usage(terms).Credits(), want[0]+want[1]+want[2]+want[3])
	}
	r.wantPaid(terms, 2, 8, 2)
	equal(t, "the third charge's grants", r.events(quota.EventCharged)[2].Draws, []quota.Draw{{Grant: "year", Scans: 2}, {Grant: "never", Scans: 1}})
	n.admit(quota.Exhausted, terms)
}

func TestOnlyAPeriodsGrantCoversEarlierScans(t *testing.T) {
	r, n := oneNode(t)
	terms := withOverage(1, 4)
	n.charge(terms, 5)
	n.grant(terms, "pack", 3, quota.Never)
	r.wantPaid(terms, 1, 0, 4)
	n.grant(terms, "goodwill", 3, 0)
	r.wantPaid(terms, 1, 3, 1)
	r.wantLeft(3, 0)
	equal(t, "remaining under a plan without any scans", r.usage(monthly(0)).Remaining(), 3)
}

func TestPrepaidScansLastAcrossPeriodsUntilTheyExpire(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(0)
	n.admit(quota.Exhausted, terms)
	n.grant(terms, "pack", 5, r.clock.Add(60*day))
	n.charge(terms, 2)
	r.pass(60*day - 1)
	n.charge(terms, 1)
	equal(t, "remaining", r.usage(terms).Remaining(), 2)
	r.pass(1)
	n.admit(quota.Exhausted, terms)
	r.wantLeft(0)
	n.revoke(quota.Conflict, terms, "pack")
}

func TestARepeatedGrantDoesNothingAndAChangedOneIsRefused(t *testing.T) {
	r, n := oneNode(t)
	order := quota.Grant{Account: acme, Terms: monthly(0), ID: "A-17", Scans: 500, Expires: r.clock.Add(day), Reason: "order"}
	n.must(quota.Done, &order)
	n.must(quota.Repeat, &order)
	more, longer, other := order, order, order
	more.Scans, longer.Expires, other.Reason = 501, quota.Never, "another"
	for _, changed := range []*quota.Grant{&more, &longer, &other} {
		n.must(quota.KeyReused, changed)
	}
	r.wantLeft(500)
	r.pass(day)
	n.must(quota.Repeat, &order)
	order.ID = "A-18"
	n.must(quota.Gone, &order)
	equal(t, "a generated id", n.must(quota.Done, &quota.Grant{Account: acme, Terms: monthly(0), Scans: 1}).Grant, "grant-2")
}

func TestAHoldSurvivesTheEndOfItsGrant(t *testing.T) {
	terms := withOverage(0, 9)
	for name, c := range map[string]struct {
		expires    quota.Instant
		revocation quota.Outcome
	}{
		"expiry":     {instant("2027-01-15T12:00:01Z"), quota.Conflict},
		"revocation": {quota.Never, quota.Done},
		"period's":   {0, quota.Done},
	} {
		t.Run(name, func(t *testing.T) {
			r, n := oneNode(t)
			n.grant(terms, "g", 5, c.expires)
			held := n.admit(quota.Admitted, terms)
			r.pass(time.Second)
			n.revoke(c.revocation, terms, "g")
			equal(t, "credits", r.usage(terms).Credits(), 0)
			n.charge(terms, 1)
			r.wantPaid(terms, 0, 0, 1)
			n.must(quota.Charged, &quota.Settle{Request: held, Cost: 1})
			r.wantPaid(terms, 0, 1, 1)
			if c.revocation == quota.Done {
				grant, book := r.state.Grants(acme, r.clock)[0], r.state.Books(acme)[0]
				equal(t, "used, taken back and granted", []quota.Scans{grant.Used, grant.TakenBack, book.Granted + book.Bought}, []quota.Scans{1, 4, 1})
			}
		})
	}
}

func TestAnExpiredGrantPaysInPlaceOfTheIncludedScansThatLaterHoldsNeed(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(2)
	n.grant(terms, "g", 9, r.clock.Add(time.Second))
	early := n.admit(quota.Admitted, terms)
	r.pass(time.Second)
	late := n.admit(quota.Admitted, terms)
	n.must(quota.Charged, &quota.Settle{Request: early, Cost: 6})
	n.must(quota.Charged, &quota.Settle{Request: late, Cost: 1})
	r.wantPaid(terms, 2, 5, 0)
}

func TestTwoPeriodsDoNotSpendTheSamePrepaidScan(t *testing.T) {
	r := newRig(t, "2027-01-31T23:59:59Z")
	n, terms := r.open(), monthly(0)
	n.grant(terms, "pack", 2, quota.Never)
	january := n.admit(quota.Admitted, terms)
	r.pass(time.Second)
	february := n.admit(quota.Admitted, terms)
	waiting := n.admit(quota.Waiting, terms)
	n.must(quota.Settling, waitingSettle(february, 2))
	n.must(quota.Charged, &quota.Settle{Request: january, Cost: 1})
	r.wantNotices(february, quota.Insufficient)
	r.wantNotices(waiting, quota.Admitted)
}

func TestARefundRestoresTheCreditsThatPaidUnlessTheyHaveEnded(t *testing.T) {
	r, n := oneNode(t)
	terms := withOverage(1, 9)
	n.grant(terms, "expiring", 1, r.clock.Add(time.Hour))
	n.grant(terms, "revoked", 1, r.clock.Add(365*day))
	n.grant(terms, "lasting", 1, quota.Never)
	included, credited := n.charge(terms, 1), n.charge(terms, 3)
	n.charge(terms, 2)
	n.revoke(quota.Done, terms, "revoked")
	n.revoke(quota.Repeat, terms, "revoked")
	r.pass(time.Hour)
	n.must(quota.Done, credited)
	r.wantLeft(0, 0, 1)
	r.wantPaid(terms, 1, 0, 2)
	n.must(quota.Done, included)
	r.wantPaid(terms, 1, 0, 1)
}

func TestARefundGoesBackToAPeriodsGrantOnlyIfThatPaidAndStands(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(1)
	n.grant(terms, "goodwill", 5, 0)
	included, first, second := n.charge(terms, 1), n.charge(terms, 1), n.charge(terms, 1)
	n.must(quota.Done, included)
	r.wantLeft(3)
	n.must(quota.Done, first)
	r.wantLeft(4)
	n.revoke(quota.Done, terms, "goodwill")
	n.must(quota.Done, second)
	equal(t, "the limit", r.usage(terms).Limit, 1)
}

func TestALowBalanceFiresOnceAfterEachGrant(t *testing.T) {
	r, n := oneNode(t)
	low, err := quota.ParseThreshold("credits<3")
	noError(t, err)
	terms := &quota.Terms{Plan: "prepaid", Included: 1, Alerts: []quota.Threshold{low}}
	n.charge(terms, 1)
	for _, id := range []quota.GrantID{"first", "second"} {
		n.grant(terms, id, 4, quota.Never)
		for range 4 {
			n.charge(terms, 1)
		}
	}
	alerts := r.events(quota.EventAlert)
	equal(t, "alerts", len(alerts), 2)
	equal(t, "its balance", alerts[1].Credits, 2)
	equal(t, "its threshold", alerts[1].Threshold.String(), "credits<3")
}

func TestGrantsAtTheirLimits(t *testing.T) {
	r, n := oneNode(t)
	numbered := func(i int, expires quota.Instant) *quota.Grant {
		return &quota.Grant{Account: acme, Terms: monthly(0), ID: quota.GrantID(strconv.Itoa(i)), Scans: 1, Expires: expires}
	}
	for i := range quota.MaxPrepaidGrants {
		n.must(quota.Done, numbered(i, quota.Never))
	}
	n.must(quota.Crowded, numbered(-1, quota.Never))
	for i := quota.MaxPrepaidGrants; i < quota.GrantsKept; i++ {
		n.must(quota.Done, numbered(i, 0))
	}
	n.must(quota.Repeat, numbered(quota.MaxPrepaidGrants, 0))
	n.must(quota.Done, numbered(-1, 0))
	grants := r.state.Grants(acme, r.clock)
	equal(t, "kept", len(grants), quota.GrantsKept)
	equal(t, "the oldest period's grant is kept", slices.ContainsFunc(grants, func(g quota.GrantView) bool { return g.ID == "1000" }), false)
	equal(t, "credits", r.usage(monthly(0)).Credits(), quota.GrantsKept+1)
}
