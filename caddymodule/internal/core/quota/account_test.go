package quota_test

import (
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (r *rig) nextMonth() { r.clock = quota.At(r.clock.Month().End()) }

func TestARefundGoesOnceIntoTheMonthOfItsCharge(t *testing.T) {
	r, n := oneNode(t)
	refund := n.charge(monthly(5), 3)
	r.nextMonth()
	n.charge(monthly(5), 1)
	n.must(quota.Done, refund)
	n.must(quota.Conflict, refund)
	books := r.state.Books(acme)
	equal(t, "January's used and refunded, February's used", [3]quota.Scans{books[0].Used, books[0].Refunded, books[1].Used}, [3]quota.Scans{0, 3, 1})
	equal(t, "the day of the charge", books[0].Days[0], quota.DayUsage{Day: 15})
	record, _ := r.state.Refund(acme, refund.Request)
	equal(t, "record", record, quota.Refunded{At: r.clock, Reason: refund.Reason})
}

func TestOldBooksArePrunedButNotATrialsOrOneWithAHold(t *testing.T) {
	r, n := oneNode(t)
	trial := &quota.Terms{Included: 3, Once: true}
	n.charge(trial, 2)
	running := n.admit(quota.Admitted, monthly(5))
	r.nextMonth()
	refund := n.charge(monthly(5), 1)
	for range 2 * quota.MonthsKept {
		r.nextMonth()
		n.charge(monthly(5), 1)
	}
	books := r.state.Books(acme)
	equal(t, "books", len(books), quota.MonthsKept+2)
	for i, b := range books {
		equal(t, "the days of "+b.Month.String()+" are kept", len(b.Days) > 0, i >= len(books)-2)
	}
	equal(t, "the trial's usage", r.usage(trial).Used, 2)
	n.must(quota.Gone, refund)
	equal(t, "usage of the hold's month", n.must(quota.Charged, &quota.Settle{Request: running, Cost: 1}).Usage.Used, 1)
}

func TestAnEmptyHoldIsChargedEvenIfItsBookWasPruned(t *testing.T) {
	r, n := oneNode(t)
	admit := r.request(monthly(0))
	admit.Shadow = true
	equal(t, "would", n.must(quota.Admitted, admit).Would, quota.Exhausted)
	for range quota.MonthsKept {
		r.nextMonth()
		n.charge(monthly(5), 1)
	}
	equal(t, "used", n.must(quota.Charged, &quota.Settle{Request: admit.Request, Cost: 2}).Usage.Used, 2)
}
