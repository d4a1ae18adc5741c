package quota_test

import (
	"reflect"
	"testing"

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
		"more of both":                    {quota.Terms{Included: 30, Overage: 10}, "new", 40, 10},
		"less of both":                    {quota.Terms{Included: 2, Overage: 1}, "old", 20, 10},
		"more included, a lower limit":    {quota.Terms{Included: 15}, "new", 20, 5},
		"fewer included, a higher limit":  {quota.Terms{Included: 5, Overage: 45}, "old", 50, 40},
		"the same under another name":     {quota.Terms{Included: 10, Overage: 10}, "new", 20, 10},
		"a trial with fewer scans left":   {quota.Terms{Included: 19, Once: true}, "old", 20, 10},
		"a trial with more scans to give": {quota.Terms{Included: 21, Once: true}, "new", 21, 0},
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

// A field that is not compared would be lost when it is the only one that changes.
func TestAChangeToAnyFieldOfTheTermsReachesWorkInFlight(t *testing.T) {
	for field := range reflect.TypeFor[quota.Terms]().Fields() {
		r, n := oneNode(t)
		n.admit(quota.Admitted, &quota.Terms{Included: 5, Concurrency: 1, Queue: 1})
		n.admit(quota.Queued, &quota.Terms{Included: 5, Concurrency: 1, Queue: 1})
		offered := quota.Terms{Included: 5, Concurrency: 1, Queue: 1}
		switch v := reflect.ValueOf(&offered).Elem().FieldByIndex(field.Index); v.Kind() {
		case reflect.String:
			v.SetString("other")
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case reflect.Struct:
			v.Field(0).SetInt(9)
		default:
			v.SetInt(9)
		}
		// A trial of as many scans is no better.
		equal(t, "a change of "+field.Name+" is a raise", r.state.WouldRaise(&quota.Raise{Account: acme, Terms: &offered}), field.Name != "Once")
	}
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
	equal(t, "held on the trial", r.usage(trial).Held, 0)
	n.must(quota.Charged, n.claim(withdraw.Job))
	equal(t, "used of the month", r.usage(monthly(100)).Used, 1)
	n.must(quota.Done, withdraw)
	equal(t, "used of the month", r.usage(monthly(100)).Used, 0)
	equal(t, "used of the trial", r.usage(trial).Used, 0)
}

func TestSuspensionCancelsJobsAtEveryStageAndNoRequest(t *testing.T) {
	r, n := oneNode(t)
	terms := &quota.Terms{Included: 10, Concurrency: 3, Queue: 5}
	request := n.admit(quota.Admitted, terms)
	running, unclaimed, settling, queued := n.claim(n.submit(terms)), n.submit(terms), n.submit(terms), n.submit(terms)
	running.Cost, running.Wait = 9, true
	storing := n.submission(terms, 0)
	n.must(quota.Queued, storing)
	n.must(quota.Settling, running)
	running, settling = n.claim(settling), running.Job
	waiting := n.submission(terms, 0)
	n.must(quota.Waiting, waiting)

	n.must(quota.Done, &quota.CancelJobs{Account: acme})
	for _, id := range []quota.RequestID{running.Job, unclaimed, settling, queued} {
		equal(t, "it has a result", r.wantJob(id, quota.JobCancelled).HasResult, false)
	}
	n.must(quota.Gone, running)
	n.must(quota.Gone, &quota.Accept{Job: storing.Request})
	r.wantNotices(waiting.Request, quota.Gone)
	equal(t, "bytes kept", r.state.KeptBytes(acme), 0)
	equal(t, "usage", n.must(quota.Charged, &quota.Settle{Request: request, Cost: 1}).Usage, quota.Usage{Month: r.clock.Month(), Included: 10, Limit: 10, Used: 1})
}
