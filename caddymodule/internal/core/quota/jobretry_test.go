package quota_test

import (
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func busy(id quota.RequestID, attempt int, retryIn time.Duration) *quota.Finish {
	return &quota.Finish{Job: id, Attempt: attempt, Reason: quota.ReasonBackendBusy, Retry: quota.RetryBusy, RetryIn: retryIn}
}

// rest lets time pass until a job is runnable, and returns how much.
func (n *node) rest() (rested time.Duration) {
	for len(slices.Collect(n.state.Runnable())) == 0 && rested < 2*time.Hour {
		n.live(time.Second, n)
		rested += time.Second
	}
	return rested
}

func TestAJobKeepsItsTurnForAnHourWhileTheBackendIsBusy(t *testing.T) {
	r, n := oneNode(t)
	first, second := n.submit(places(1, 1)), n.submit(places(1, 1))
	var rested time.Duration
	for _, c := range []struct{ asked, want time.Duration }{{0, 1}, {0, 2}, {0, 4}, {0, 8}, {0, 16}, {0, 30}, {0, 30}, {90, 90}, {0, 30}} {
		n.must(quota.Done, busy(first, n.claim(first).Attempt, c.asked*time.Second))
		equal(t, "rest", n.rest(), c.want*time.Second)
		rested += c.want * time.Second
		r.wantJob(second, quota.JobQueued)
	}
	n.must(quota.Done, busy(first, n.claim(first).Attempt, day))
	equal(t, "all rests", rested+n.rest(), time.Hour)
	equal(t, "failures", r.wantJob(first, quota.JobProcessing).Failures, 0)
	n.must(quota.Done, busy(first, n.claim(first).Attempt, 0))
	equal(t, "reason", r.wantJob(first, quota.JobFailed).Reason, quota.ReasonBackendBusy)
	n.must(quota.Charged, n.claim(second))
}

func TestOnlyABrokenCallOrADeadNodeUsesAnAttempt(t *testing.T) {
	r, n := oneNode(t)
	id := n.submit(monthly(1))
	for range 2 * quota.MaxAttempts {
		n.must(quota.Done, &quota.Finish{Job: id, Attempt: n.claim(id).Attempt, Reason: quota.ReasonNodeLost})
	}
	n.claim(id)
	n = r.openAs(true)
	for used := 1; used < quota.MaxAttempts; used++ {
		n.rest()
		equal(t, "failures", r.wantJob(id, quota.JobProcessing).Failures, used)
		finish := n.claim(id)
		finish.Retry, finish.Reason = quota.RetryBroken, quota.ReasonBackendStatus
		n.must(quota.Done, finish)
	}
	job := r.wantJob(id, quota.JobFailed)
	equal(t, "it has the last answer", job.HasResult && job.Reason == quota.ReasonBackendStatus && job.Failures == quota.MaxAttempts, true)
}

func TestARestingJobLeavesTheBackendToOthersAndComesBackFirst(t *testing.T) {
	r, n := oneNode(t)
	first, second, third := n.submitTo(ocr(1)), n.submitTo(ocr(1)), n.submitTo(ocr(1))
	n.batch(&quota.Claim{Job: first, Capacity: ocr(1)}, busy(first, 1, 0))
	n.must(quota.Done, &quota.Claim{Job: second, Capacity: ocr(1)})
	r.live(time.Second, n)
	n.must(quota.Charged, &quota.Finish{Job: second, Attempt: 1, Cost: 1})
	r.wantJob(third, quota.JobQueued)
	n.must(quota.Done, &quota.Claim{Job: first, Capacity: ocr(1)})
}

func TestACancelledJobEndsAtOnceAndKeepsItsPlaceUntilItsAttemptEnds(t *testing.T) {
	for name, cancel := range map[string]func(quota.RequestID) quota.Command{
		"by its client":   func(id quota.RequestID) quota.Command { return &quota.Cancel{Account: acme, Job: id} },
		"by a suspension": func(quota.RequestID) quota.Command { return &quota.CancelJobs{Account: acme} },
	} {
		t.Run(name, func(t *testing.T) {
			r, n := oneNode(t)
			terms := places(1, 1)
			success := n.claim(n.submit(terms))
			r.open().must(quota.Done, cancel(success.Job))
			r.wantJob(success.Job, quota.JobCancelled)
			equal(t, "held", r.usage(terms).Held, 0)
			equal(t, "it keeps its place", decode(t, r.state.Snapshot()).KeepsPlace(success.Job), true)
			next := n.admit(quota.Queued, terms)

			n.must(quota.Gone, success)
			r.wantNotices(next, quota.Admitted)
			equal(t, "has a result", r.wantJob(success.Job, quota.JobCancelled).HasResult, false)
			equal(t, "used", r.usage(terms).Used, 0)
			equal(t, "released events", len(r.events(quota.EventReleased)), 1)
		})
	}
}

func TestAnAccountsJobsAreListedNewestFirstInPages(t *testing.T) {
	r, n := oneNode(t)
	terms := places(10, 0)
	oldest, middle := n.submit(terms), n.submit(terms)
	elsewhere, foreign := r.submission(terms, 0), r.submission(terms, 0)
	elsewhere.Job.Route, foreign.Account = "/other", "other"
	n.accept(elsewhere)
	n.accept(foreign)
	newest := n.submit(terms)
	n.must(quota.Admitted, r.submission(terms, 0)) // not yet stored
	page := func(before quota.RequestID) (ids [2]quota.RequestID) {
		for i, job := range r.state.JobsOf(acme, "/edits", before, 2) {
			ids[i] = job.ID
		}
		return ids
	}
	equal(t, "first page", page(quota.RequestID{}), [2]quota.RequestID{newest, middle})
	equal(t, "second page", page(middle), [2]quota.RequestID{oldest})
}
