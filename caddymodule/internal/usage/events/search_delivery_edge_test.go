package events_test

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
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
