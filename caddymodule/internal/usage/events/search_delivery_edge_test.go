package events_test

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

func TestAReceiptShowsABreakAfterSixHoursAndItsMendingAtTheEndOfTheLongestReplay(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.limit(400*day, 1<<30)
	s.log.StopAt(s.log.Now())
	broken := s.buy("broken")
	s.publish()
	s.busy(6, time.Hour)
	s.do(quota.Done, broken)
	s.publish()
	s.wantDelivery(broken, `"delivered":false,"bytes_sent":0`)

	s.busy(6, 5*day-time.Hour-time.Second)
	broken.Sent, broken.Whole = 900, true
	s.do(quota.Done, broken)
	s.publish()
	s.wantDelivery(broken, `"delivered":true,"bytes_sent":900`)
}

// wantOperatorsDelivery checks a receipt that is asked for without an account. Only that search is
// sure to go by time, since one along the account's own events sees all that came after the charge.
func (s *site) wantOperatorsDelivery(d *quota.Delivered, want string) {
	s.t.Helper()
	receipt, err := s.receipts().Find(s.t.Context(), events.Scope{}, d.Request.String(), time.Time{})
	must(s.t, err)
	equal(s.t, "the outcome of "+d.ClientID, receipt.Outcome, events.OutcomeCharged)
	equal(s.t, "the delivery of "+d.ClientID, deliveryOf(receipt), want)
}

func TestABreakIsFoundUpTo256BundlesAfterItsCharge(t *testing.T) {
	// It keeps a core busy, so it runs alone.
	s := embedded(t)
	s.limit(400*day, 1<<30)
	s.log.StopAt(s.log.Now())
	within, beyond := s.buy("within"), s.buy("beyond")
	s.publish()
	s.busy(255, time.Second)
	for _, broken := range []*quota.Delivered{within, beyond} {
		s.do(quota.Done, broken)
		s.publish()
	}
	s.busy(1, time.Second)
	s.archive(s.state().Last, 1) // a bundle for each message
	equal(t, "bundles", s.ledger.Kept().Archive.Last, 258)
	s.wantOperatorsDelivery(within, `"delivered":false,"bytes_sent":0`)
	s.wantOperatorsDelivery(beyond, "")
}
