package quota_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (n *node) raise(terms *quota.Terms) {
	n.t.Helper()
	n.must(quota.Done, &quota.Raise{Account: acme, Terms: terms})
}

func TestWorkInFlightGetsTheBetterOfEachLimit(t *testing.T) {
	admitted := &quota.Terms{Plan: "old", Included: 10, Overage: 10}
	for name, c := range map[string]struct {
		offered       quota.Terms
		plan          quota.PlanName
		most, overage quota.Scans
	}{
		"more of both":                     {quota.Terms{Included: 30, Overage: 10}, "new", 40, 10},
		"less of both":                     {quota.Terms{Included: 2, Overage: 1}, "old", 20, 10},
		"more included, a lower limit":     {quota.Terms{Included: 15}, "new", 20, 5},
		"fewer included, a higher limit":   {quota.Terms{Included: 5, Overage: 45}, "old", 50, 40},
		"as many included, a higher limit": {quota.Terms{Included: 10, Overage: 15}, "new", 25, 15},
		"the same under another name":      {quota.Terms{Included: 10, Overage: 10}, "old", 20, 10},
		"a trial with fewer scans left":    {quota.Terms{Included: 19, Once: true}, "old", 20, 10},
		"a trial with more scans to give":  {quota.Terms{Included: 21, Once: true}, "new", 21, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r, n := oneNode(t)
			c.offered.Plan = "new"
			tooLarge, fitting := n.admit(quota.Admitted, admitted), n.admit(quota.Admitted, admitted)
			n.raise(&c.offered)
			equal(t, "the same raise would change more", r.state.WouldRaise(&quota.Raise{Account: acme, Terms: &c.offered}), false)
			n.must(quota.Insufficient, &quota.Settle{Request: tooLarge, Cost: c.most + 1, Wait: true})
			n.must(quota.Charged, &quota.Settle{Request: fitting, Cost: c.most, Wait: true})
			charge := r.events(quota.EventCharged)[0]
			equal(t, "plan", charge.Plan, c.plan)
			equal(t, "overage", charge.Overage, c.overage)
		})
	}
}

func trialOf(scans quota.Scans) *quota.Terms {
	return &quota.Terms{Plan: "trial", Included: scans, Once: true}
}

func TestASuccessMovesBetweenATrialAndAMonthlyPlanOnlyIfItGains(t *testing.T) {
	payAsYouGo := &quota.Terms{Plan: "metered", Overage: 1000}
	for name, c := range map[string]struct {
		admitted, offered *quota.Terms
		onTrial           bool
		overage           quota.Scans
	}{
		"the trial has the scans":        {trialOf(50), payAsYouGo, true, 0},
		"both include them":              {trialOf(50), monthly(100), true, 0},
		"the trial has too few":          {trialOf(2), payAsYouGo, false, 3},
		"overage here, included there":   {payAsYouGo, trialOf(3), true, 0},
		"overage here and too few there": {payAsYouGo, trialOf(2), false, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r, n := oneNode(t)
			id := n.admit(quota.Admitted, c.admitted)
			n.raise(c.offered)
			r.state = decode(t, r.state.Snapshot())
			equal(t, "on the trial", n.must(quota.Charged, waitingSettle(id, 3)).Charge.Trial, c.onTrial)
			equal(t, "overage", r.events(quota.EventCharged)[0].Overage, c.overage)
			equal(t, "held", r.usage(c.admitted).Held+r.usage(c.offered).Held, 0)
		})
	}
}

func TestAMoveToATrialThatOthersUseUpDoesNotHurt(t *testing.T) {
	_, n := oneNode(t)
	id := n.admit(quota.Admitted, monthly(10))
	n.charge(trialOf(12), 6)
	equal(t, "on the trial", n.must(quota.Charged, waitingSettle(id, 8)).Charge.Trial, false)
}

func TestThoseWhoWaitForATrialsScansAreHelpedByAMonthlyPlan(t *testing.T) {
	for name, c := range map[string]struct {
		offered *quota.Terms
		atOnce  bool
	}{
		"included scans end the wait":     {monthly(100), true},
		"overage replaces only a refusal": {&quota.Terms{Overage: 100}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r, n := oneNode(t)
			holder, large := n.admit(quota.Admitted, trialOf(2)), waitingSettle(n.admit(quota.Admitted, trialOf(2)), 2)
			n.must(quota.Settling, large)
			n.raise(c.offered)
			equal(t, "the wait is over", len(r.notices[large.Request]) > 0, c.atOnce)
			n.must(quota.Charged, waitingSettle(holder, 1))
			r.wantNotices(large.Request, quota.Done)
			equal(t, "on the trial", n.must(quota.Charged, large).Charge.Trial, false)

			holder = n.admit(quota.Admitted, trialOf(2))
			withoutHold := n.admit(quota.Waiting, trialOf(2))
			n.raise(c.offered)
			equal(t, "it has a hold", len(r.notices[withoutHold]) > 0, c.atOnce)
			n.must(quota.Charged, waitingSettle(holder, 1))
			r.wantNotices(withoutHold, quota.Admitted)
		})
	}
}

func TestARaiseLeavesAnEarlierMonthOnItsPlan(t *testing.T) {
	for _, offered := range []*quota.Terms{{Plan: "large", Included: 10_000}, {Plan: "boundless", Included: quota.Unlimited}} {
		r := newRig(t, "2027-01-31T23:59:58Z")
		n := r.open()
		small := &quota.Terms{Plan: "small", Included: 10, Overage: 50}
		n.charge(small, 50)
		onTrial := n.admit(quota.Admitted, trialOf(1))
		id := n.admit(quota.Admitted, small)
		r.pass(4 * time.Second)
		n.raise(offered)
		n.raise(trialOf(100))
		n.must(quota.Charged, waitingSettle(id, 30))
		equal(t, "a trial outlasts the month, and its overage is", n.must(quota.Charged, waitingSettle(onTrial, 30)).Usage.Overage, 0)
		january := r.state.Books(acme)[0]
		equal(t, "plan", january.Plan, "small")
		equal(t, "included, used and overage", [3]quota.Scans{january.Included, january.Used, january.Overage}, [3]quota.Scans{10, 80, 70})
	}
}

func TestARaiseOpensNoPlanInAnEarlierMonth(t *testing.T) {
	r := newRig(t, "2027-01-31T23:59:58Z")
	n := r.open()
	id := n.admit(quota.Admitted, trialOf(1))
	r.pass(4 * time.Second)
	n.raise(monthly(100))
	n.must(quota.Insufficient, waitingSettle(id, 2))
	equal(t, "books", len(r.state.Books(acme)), 1)
}

func TestAlternatingTermsGoThroughEachTicketOnce(t *testing.T) {
	r, n := oneNode(t)
	rollout := []*quota.Terms{{Included: 100}, {Included: 50, Overage: 100}, trialOf(100)}
	for i := range 30 {
		n.admit(quota.Admitted, rollout[i%len(rollout)])
	}
	for i, terms := range rollout {
		equal(t, "tickets to go through", r.state.YetToBeOffered(acme, terms), len(rollout)-i)
	}
}

func TestARaiseIsTheSameOnANodeThatLoadedASnapshotWhenTheClockGoesBack(t *testing.T) {
	r := newRig(t, "2027-01-31T23:59:58Z")
	n := r.open()
	n.admit(quota.Admitted, monthly(1))
	r.pass(4 * time.Second)
	n.raise(monthly(100))
	twin := decode(t, r.state.Snapshot())
	r.pass(-4 * time.Second)
	n.raise(monthly(100))
	_, err := twin.Apply(r.last)
	noError(t, err)
	equal(t, "the snapshots are equal", bytes.Equal(twin.Snapshot(), r.state.Snapshot()), true)
}

func TestOnlyARequestsFirstCommandRaisesOthers(t *testing.T) {
	r, n := oneNode(t)
	n.admit(quota.Admitted, monthly(1))
	waiter := n.admit(quota.Waiting, monthly(1))
	n.must(quota.Admitted, &quota.Admit{Account: acme, Terms: monthly(5), Lane: quota.Counted})
	r.wantNotices(waiter)
	n.must(quota.Admitted, &quota.Admit{Account: acme, Terms: monthly(5), Lane: quota.Polls})
	r.wantNotices(waiter, quota.Admitted)
}

func TestAPlanWithoutConcurrencyStartsEveryRequestAndTenJobs(t *testing.T) {
	r, n := oneNode(t)
	n.submit(places(1, 20))
	request := n.admit(quota.Queued, places(1, 20))
	for range 15 {
		n.submit(places(1, 20))
	}
	n.raise(places(0, 0))
	r.wantNotices(request, quota.Admitted)
	equal(t, "queued", r.state.Totals().Queued, 16-quota.JobConcurrency)
}

func TestAJobThatMovedFromATrialIsRefundedWhereItWasCharged(t *testing.T) {
	r, n := oneNode(t)
	trial := &quota.Terms{Included: 3, Once: true}
	withdraw := n.accept(n.submission(trial, 0))
	n.raise(monthly(100))
	finish := n.claim(withdraw.Job)
	finish.Cost = 4
	n.must(quota.Charged, finish)
	equal(t, "used of the month", r.usage(monthly(100)).Used, 4)
	n.must(quota.Done, withdraw)
	equal(t, "used of the month", r.usage(monthly(100)).Used, 0)
	equal(t, "used of the trial", r.usage(trial).Used, 0)
}

func TestSuspensionCancelsJobsAtEveryStageAndNoRequest(t *testing.T) {
	r, n := oneNode(t)
	terms := &quota.Terms{Included: 10, Concurrency: 3, Queue: 5}
	request := n.admit(quota.Admitted, terms)
	settling, unclaimed, next, queued := n.claim(n.submit(terms)), n.submit(terms), n.submit(terms), n.submit(terms)
	settling.Cost, settling.Wait = 9, true
	storing := n.submission(terms, 0)
	n.must(quota.Queued, storing)
	n.must(quota.Settling, settling)
	running := n.claim(next) // it has got the place that the settling job gave up
	waiting := n.submission(terms, 0)
	n.must(quota.Waiting, waiting)

	n.must(quota.Done, &quota.CancelJobs{Account: acme})
	for _, id := range []quota.RequestID{running.Job, unclaimed, settling.Job, queued} {
		equal(t, "it has a result", r.wantJob(id, quota.JobCancelled).HasResult, false)
	}
	n.must(quota.Gone, running)
	n.must(quota.Gone, &quota.Accept{Job: storing.Request})
	r.wantNotices(waiting.Request, quota.Gone)
	equal(t, "bytes kept", r.state.KeptBytes(acme), 0)
	equal(t, "usage", n.must(quota.Charged, &quota.Settle{Request: request, Cost: 1}).Usage, quota.Usage{Month: r.clock.Month(), Included: 10, Limit: 10, Used: 1})
}
