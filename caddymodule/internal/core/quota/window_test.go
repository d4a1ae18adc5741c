package quota_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestABurstOverThreeNodesIsAdmittedExactlyToTheLimit(t *testing.T) {
	r, first := oneNode(t)
	nodes, outcomes := []*node{first, r.open(), r.open()}, map[quota.Outcome]int{}
	for i := range 100 {
		outcomes[nodes[i%3].batch(r.request(perMinute(5)))[0].Outcome]++
	}
	equal(t, "admitted", outcomes[quota.Admitted], 5)
	equal(t, "refused", outcomes[quota.RateLimited], 95)
}

func TestARetryAtTheStatedTimePassesHoweverOftenItWasRefused(t *testing.T) {
	r, n := oneNode(t)
	terms := perMinute(1)
	equal(t, "window", n.must(quota.Admitted, r.request(terms)).Window, quota.Window{Limit: 1, ResetIn: time.Minute})
	r.pass(59900 * time.Millisecond)
	wait := n.must(quota.RateLimited, r.request(terms)).Window.RetryIn
	equal(t, "wait", wait, 100*time.Millisecond)
	r.pass(wait - 1)
	n.admit(quota.RateLimited, terms)
	r.pass(1)
	n.admit(quota.Admitted, terms)
}

func TestRequestsThatTheWindowRefusesAreNotCharged(t *testing.T) {
	r, n := oneNode(t)
	terms := perMinute(2)
	n.charge(terms, 1)
	n.charge(terms, 1)
	for range 8 {
		n.must(quota.Gone, &quota.Settle{Request: n.admit(quota.RateLimited, terms), Cost: 1})
	}
	equal(t, "used", r.usage(terms).Used, 2)
}

func TestAStepOfTheClockFreezesNoWindowAndLosesNoUsage(t *testing.T) {
	for _, step := range []time.Duration{10 * time.Second, -10 * time.Second, time.Hour, -time.Hour, 3650 * day} {
		t.Run(step.String(), func(t *testing.T) {
			r := newRig(t, "2027-02-01T00:00:05Z")
			n, other := r.open(), r.open()
			terms, february := perMinute(2), r.clock.Month()
			n.charge(terms, 3)
			running := other.admit(quota.Admitted, terms)
			r.pass(step)
			n.batch()
			other.must(quota.Charged, &quota.Settle{Request: running, Cost: 1})
			r.pass(time.Minute)
			n.charge(terms, 0)
			equal(t, "February's usage", r.state.Usage(acme, quota.At(february.Start()), terms).Used, 4)
		})
	}
}

func TestStateFollowsTheRequestsMadeAndNotTheLimit(t *testing.T) {
	size := func(limit int64) (busyBytes, idleAccounts int) {
		r, n := oneNode(t)
		for i := range 1000 {
			n.must(quota.Admitted, &quota.Admit{Account: quota.AccountID(strconv.Itoa(i)), Terms: perMinute(limit)})
		}
		n.batch()
		busyBytes = len(r.state.Snapshot())
		r.pass(2 * time.Minute)
		for range 1000/quota.SweptPerEntry + 1 {
			n.batch()
		}
		return busyBytes, r.state.Totals().Accounts
	}
	small, _ := size(1)
	large, accounts := size(1_000_000)
	if large > small+5*1000 || large > 64*1000 {
		t.Errorf("1,000 accounts take %d bytes at a limit of a million, and %d at a limit of 1", large, small)
	}
	equal(t, "accounts once their windows are empty", accounts, 0)
}

func TestSizeCountsTheRequestsThatWindowsKeep(t *testing.T) {
	r, n := oneNode(t)
	terms := perMinute(1000)
	terms.LongerRates = []quota.Rate{{Limit: 1000, Per: time.Hour}}
	for range 1000 {
		r.pass(time.Second)
		n.must(quota.Admitted, &quota.Admit{Account: acme, Terms: terms})
	}
	snapshot, size := r.state.Snapshot(), int(r.state.Size())
	if size < len(snapshot)/2 || size > 2*len(snapshot) {
		t.Errorf("Size is %d for a snapshot of %d bytes", size, len(snapshot))
	}
	equal(t, "the size after loading", decode(t, snapshot).Size(), r.state.Size())
	r.pass(2 * time.Hour)
	n.batch()
	equal(t, "the size once the window is idle", r.state.Size(), 0)
}
