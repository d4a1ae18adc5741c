package gate

import (
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestEachAccountAndTheUnidentifiedHaveTheirOwnBoundOnWaiters(t *testing.T) {
	var waiters Waiters
	bounds := map[quota.AccountID]int{nobody: maxUnidentified, "acme": maxWaiters, "other": maxWaiters}
	for account, bound := range bounds {
		for i := range bound + 1 {
			if err := waiters.enter(account); (err == nil) != (i < bound) {
				t.Fatalf("request %d of %q: %v", i+1, account, err)
			}
		}
	}
	for account, bound := range bounds {
		for range bound {
			waiters.leave(account)
		}
	}
	if len(waiters.counts) > 0 {
		t.Errorf("after all have left, the counts are %v", waiters.counts)
	}
}
