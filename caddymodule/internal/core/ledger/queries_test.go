package ledger

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestTheLongestWaitGrowsBetweenEntries(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		n := s.join()
		for _, outcome := range []quota.Outcome{quota.Admitted, quota.Queued} {
			admit := newAdmit(&quota.Terms{Included: 10})
			admit.Capacity = &quota.Capacity{Name: "ocr", Places: 1, Queue: 1}
			n.must(outcome, admit)
			time.Sleep(time.Second)
		}
		equal(t, "the longest wait", n.Capacities()[0].LongestWait.Round(100*time.Millisecond), time.Second)
	})
}
