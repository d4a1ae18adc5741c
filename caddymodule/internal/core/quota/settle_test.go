package quota_test

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func waitingSettle(id quota.RequestID, cost quota.Scans) *quota.Settle {
	return &quota.Settle{Request: id, Cost: cost, Wait: true}
}

func TestNewRequestsDoNotTakeWhatASuccessWaitsFor(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(4)
	first, second := n.admit(quota.Admitted, terms), n.admit(quota.Admitted, terms)
	large := waitingSettle(n.admit(quota.Admitted, terms), 4)
	n.must(quota.Settling, large)
	newcomer := n.admit(quota.Waiting, terms)
	n.fail(first)
	n.must(quota.Settling, large)
	r.wantNotices(newcomer)

	n.fail(second)
	r.wantNotices(large.Request, quota.Done)
	equal(t, "used before the second Settle", r.usage(terms).Used, 0)
	equal(t, "progress", decode(t, r.state.Snapshot()).Progress(large.Request).Outcome, quota.Done)
	n.must(quota.Charged, large)
	r.wantNotices(newcomer, quota.Exhausted)
}

func TestOfTwoSuccessesThatNeedEachOthersHoldTheFirstIsCharged(t *testing.T) {
	r, n := oneNode(t)
	first, second := waitingSettle(n.admit(quota.Admitted, monthly(2)), 2), waitingSettle(n.admit(quota.Admitted, monthly(2)), 2)
	n.must(quota.Settling, first)
	n.must(quota.Settling, second)
	r.wantNotices(first.Request, quota.Done)
	r.wantNotices(second.Request)
	n.must(quota.Charged, first)
	r.wantNotices(second.Request, quota.Insufficient)
}

func TestAGrantOrARaiseEndsTheWaitOfASuccess(t *testing.T) {
	for _, more := range []quota.Command{&quota.Grant{Account: acme, Terms: monthly(2), Scans: 1}, &quota.Raise{Account: acme, Terms: monthly(3)}} {
		r, n := oneNode(t)
		n.admit(quota.Admitted, monthly(2))
		large := waitingSettle(n.admit(quota.Admitted, monthly(2)), 2)
		n.must(quota.Settling, large)
		n.must(quota.Done, more)
		r.wantNotices(large.Request, quota.Done)
	}
}

func TestAWaitingRequestEndsWithItsNodeAndAWaitingJobDoesNot(t *testing.T) {
	r, living := oneNode(t)
	dying, terms := r.open(), monthly(3)
	holder := living.admit(quota.Admitted, terms)
	request, job := dying.admit(quota.Admitted, terms), dying.claim(dying.submit(terms))
	job.Cost, job.Wait = 3, true
	dying.must(quota.Settling, waitingSettle(request, 3))
	dying.must(quota.Settling, job)
	r.live(quota.Lease+time.Second, living)
	r.wantNotices(request, quota.Gone)

	r.state = decode(t, r.state.Snapshot())
	living.must(quota.Gone, &quota.Claim{Job: job.Job})
	equal(t, "the result can be read before its charge", r.wantJob(job.Job, quota.JobProcessing).HasResult, false)
	living.fail(holder)
	ended := r.wantJob(job.Job, quota.JobSucceeded)
	equal(t, "the job", [3]int{int(ended.Scans), ended.Attempt, int(ended.Size)}, [3]int{3, 1, int(job.ResultSize)})
	equal(t, "the result can be read", ended.HasResult && !ended.Settling, true)
}

func TestShadowModeNotesA402OnlyWhereChargesLeaveTooFew(t *testing.T) {
	r, n := oneNode(t)
	admit := func() quota.RequestID {
		command := r.request(monthly(3))
		command.Shadow = true
		n.must(quota.Admitted, command)
		return command.Request
	}
	first, second := admit(), admit()
	equal(t, "beside a hold", n.must(quota.Charged, waitingSettle(first, 3)).Would, quota.Unknown)
	equal(t, "after a charge", n.must(quota.Charged, waitingSettle(second, 2)).Would, quota.Insufficient)
}

func TestAWaitThatItsCallerNeverHeardOfIsUndone(t *testing.T) {
	r, n := oneNode(t)
	n.admit(quota.Admitted, monthly(2))
	large := waitingSettle(n.admit(quota.Admitted, monthly(2)), 2)
	undo := quota.Undo(large, n.must(quota.Settling, large))
	equal(t, "there is a command to undo it", undo != nil, true)
	n.must(quota.Done, undo)
	equal(t, "held", r.usage(monthly(2)).Held, 1)
}

func TestOfManyWaitingSuccessesOnlyTheFirstOfEachCostIsLookedAt(t *testing.T) {
	r, n := oneNode(t)
	var admits, settles []quota.Command
	for i := range 1000 {
		admit := r.request(monthly(1000))
		admits, settles = append(admits, admit), append(settles, waitingSettle(admit.Request, quota.Scans(30+i%3)))
	}
	n.batch(admits...)
	n.batch(settles...)
	equal(t, "lines", r.state.SettlingLines(acme), 3)
	equal(t, "successes that have their scans", len(r.notices), 1000/30)
}
