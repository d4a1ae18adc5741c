package quota_test

import (
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestAnAlertOfVersionOneFiresAgainOnlyIfItWasForASmallerPlan(t *testing.T) {
	threshold := quota.Threshold{Value: 80, Percent: true}
	for used, alerts := range map[quota.Scans]int{9: 1, 80: 0} {
		r := newRig(t, "2027-01-15T12:00:00Z")
		book := quota.Book{Month: r.clock.Month(), Included: 100, Used: used, Fired: []quota.Firing{{Threshold: threshold}}}
		image := quota.Image{Version: 1, Seq: 1, Now: r.clock, Accounts: []quota.AccountState{{ID: acme, Books: []quota.Book{book}}}}
		r.state = decode(t, image.Encode())
		r.open().charge(&quota.Terms{Included: 100, Alerts: []quota.Threshold{threshold}}, 89-used)
		equal(t, "alerts", len(r.events(quota.EventAlert)), alerts)
	}
}
