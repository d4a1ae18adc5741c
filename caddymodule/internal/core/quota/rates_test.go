package quota_test

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func rated(limit int64, per time.Duration) *quota.Admit {
	return &quota.Admit{Account: acme, Terms: &quota.Terms{Included: quota.Unlimited, Rate: quota.Rate{Limit: limit, Per: per}}}
}

func (r *rig) stamps() int { return len(r.state.Image().Accounts[0].Windows[quota.Requests].Stamps) }

func TestAWindowKeepsForALongerRateOnlyWhatThatNeedsAndOnlyForADay(t *testing.T) {
	r, n := oneNode(t)
	slow, fast := rated(20, time.Hour), rated(1_000_000, 5*time.Second)
	n.must(quota.Admitted, slow)
	sendFor := func(d time.Duration) {
		for range d / (3 * time.Second) {
			r.pass(3 * time.Second)
			n.must(quota.Admitted, fast)
		}
	}
	sendFor(10 * time.Minute)
	equal(t, "stamps", r.stamps(), 20)
	equal(t, "wait", n.must(quota.RateLimited, slow).Window.RetryIn, time.Hour-19*3*time.Second)

	// Requests now and then keep the window from being freed as idle.
	for range 51 {
		r.pass(30 * time.Minute)
		n.must(quota.Admitted, fast)
	}
	sendFor(time.Minute)
	equal(t, "stamps a day later", r.stamps(), 2)
}

func TestANodeWritesOneRefusalForARateThatTheWindowHasNotMet(t *testing.T) {
	r, n := oneNode(t)
	slow, fast := rated(2, time.Minute), rated(5, time.Second)
	n.batch(fast, fast, fast)
	_, certain := r.state.Foresee(slow, 0, 0)
	equal(t, "refused without writing", certain, false)
	n.must(quota.RateLimited, slow)
	_, certain = r.state.Foresee(slow, 0, 0)
	equal(t, "refused without writing", certain, true)

	r.pass(2 * time.Second)
	n.must(quota.Admitted, fast)
	n.must(quota.RateLimited, slow)
}

func alerting(included quota.Scans) *quota.Terms {
	return &quota.Terms{Included: included, Overage: 1000, Alerts: []quota.Threshold{{Value: 80, Percent: true}}}
}

func TestAnUpgradeKeepsTheWindowsAndAlertsOfVersionOne(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	old := r.openReading(1, "")
	old.charge(alerting(10), 8)
	old.batch(rated(2, time.Minute), rated(2, time.Minute))
	backup := r.state.Snapshot()

	n := r.open()
	r.pass(2 * time.Second)
	n.must(quota.Admitted, rated(1, time.Second))
	n.must(quota.RateLimited, rated(2, time.Minute))

	_, restored := oneNode(t)
	restored.must(quota.Done, restored.beginRestore(7, backup))
	for _, n := range []*node{n, restored} {
		before := len(n.events(quota.EventAlert))
		n.charge(alerting(10), 1)
		equal(t, "new alerts on the same plan", len(n.events(quota.EventAlert))-before, 0)
		n.charge(alerting(100), 71)
		equal(t, "new alerts on a larger plan", len(n.events(quota.EventAlert))-before, 1)
	}
}

func TestVersionOneReplaysByItsOwnRules(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	n := r.openReading(1, "")
	early := n.admit(quota.Admitted, monthly(1))
	n.charge(alerting(10), 8)
	n.charge(alerting(100), 72)
	equal(t, "alerts", len(r.events(quota.EventAlert)), 1)
	n.must(quota.Insufficient, &quota.Settle{Request: early, Cost: 2})

	n.must(quota.Admitted, rated(1, time.Minute))
	r.pass(2 * time.Second)
	n.must(quota.Admitted, rated(1, time.Second))
	r.pass(2 * time.Second)
	n.must(quota.Admitted, rated(1, time.Minute))
}
