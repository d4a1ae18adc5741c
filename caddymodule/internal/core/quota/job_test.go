package quota_test

import (
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (r *rig) submission(terms *quota.Terms, key byte) *quota.Admit {
	admit := r.request(terms)
	admit.Key, admit.Job = quota.IdempotencyKey{key}, &quota.Submission{Route: "/edits", Size: 10, MaxKept: 1000, MaxBytes: 1 << 20}
	return admit
}

// accept takes a submission to the point where its client gets 202.
func (n *node) accept(admit *quota.Admit) *quota.Withdraw {
	n.t.Helper()
	n.batch(admit)
	return &quota.Withdraw{Job: admit.Request, Charge: n.must(quota.Done, &quota.Accept{Job: admit.Request}).Charge}
}

func (n *node) submit(terms *quota.Terms) quota.RequestID {
	n.t.Helper()
	return n.accept(n.submission(terms, 0)).Job
}

func (n *node) claim(id quota.RequestID) *quota.Finish {
	n.t.Helper()
	return &quota.Finish{Job: id, Attempt: n.must(quota.Done, &quota.Claim{Job: id}).Attempt, Cost: 1, HasResult: true, ResultSize: 5}
}

func (r *rig) wantJob(id quota.RequestID, status quota.JobStatus) quota.JobView {
	r.t.Helper()
	job, found := r.state.Job(id)
	equal(r.t, "the job is kept", found, true)
	equal(r.t, "status", job.Status, status)
	return job
}

func (r *rig) wantNoJob(id quota.RequestID) {
	r.t.Helper()
	_, found := r.state.Job(id)
	equal(r.t, "the job is kept", found, false)
}

func TestJobsFillThePlacesThenTheQueueAndStartInOrder(t *testing.T) {
	r, n := oneNode(t)
	terms := places(10, 30)
	var jobs []quota.RequestID
	for range 40 {
		jobs = append(jobs, n.submit(terms))
	}
	n.must(quota.QueueFull, r.submission(terms, 0))
	n.must(quota.Admitted, &quota.Admit{Request: r.newID(), Account: "other", Terms: terms, Reserve: 1})
	for position, id := range jobs[10:] {
		equal(t, "position", r.wantJob(id, quota.JobQueued).Position, position)
	}
	worker := r.open()
	worker.must(quota.Gone, &quota.Claim{Job: jobs[10]})
	for i, id := range jobs {
		runnable := slices.Collect(r.state.Runnable())
		equal(t, "runnable", len(runnable), min(10, 40-i))
		equal(t, "first", runnable[0].ID, id)
		worker.must(quota.Charged, worker.claim(id))
	}
	equal(t, "used", r.usage(terms).Used, 40)
}

func TestARequestThatLeavesTheQueueGivesUpItsPlace(t *testing.T) {
	r, n := oneNode(t)
	terms := places(1, 2)
	running, leaving, next := n.admit(quota.Admitted, terms), n.admit(quota.Queued, terms), n.admit(quota.Queued, terms)
	n.fail(leaving)
	last := n.admit(quota.Queued, terms)
	n.fail(running)
	r.wantNotices(next, quota.Admitted)
	r.wantNotices(last)
	n.admit(quota.QueueFull, places(1, 0))
}

func TestAnotherNodeTakesOverAJobAndOnlyItsAttemptIsCharged(t *testing.T) {
	r, paused := oneNode(t)
	heir, terms := r.open(), places(1, 5)
	running, queued, storing := paused.submit(terms), paused.submit(terms), r.submission(terms, 0)
	paused.must(quota.Queued, storing)
	stale := paused.claim(running)
	heir.must(quota.Gone, &quota.Claim{Job: running})
	r.live(quota.Lease+time.Second, heir)
	r.wantJob(queued, quota.JobQueued)
	r.wantNoJob(storing.Request)
	paused.must(quota.Gone, &quota.Accept{Job: storing.Request})

	current := heir.claim(running)
	paused.must(quota.Gone, stale)
	heir.must(quota.Gone, stale)
	heir.must(quota.Charged, current)
	heir.must(quota.Gone, current)
	job := r.wantJob(running, quota.JobSucceeded)
	equal(t, "the result of attempt 2 is readable", job.HasResult && job.Attempt == 2, true)
	equal(t, "used", r.usage(terms).Used, 1)
}

func TestAJobThatOutlivesEveryNodeFailsFree(t *testing.T) {
	r, n := oneNode(t)
	id := n.submit(monthly(1))
	for range quota.MaxAttempts {
		n.claim(id)
		n = r.openAs(true)
	}
	equal(t, "reason", r.wantJob(id, quota.JobFailed).Reason, quota.ReasonNodeLost)
	n.charge(monthly(1), 1)
}

func TestAJobThatNoNodeClaimsFailsAfterAnHour(t *testing.T) {
	r, n := oneNode(t)
	id := n.submit(monthly(1))
	r.pass(day) // with no node running
	r.live(59*time.Minute, n)
	r.wantJob(id, quota.JobProcessing)
	r.live(time.Minute, n)
	equal(t, "reason", r.wantJob(id, quota.JobFailed).Reason, quota.ReasonNoRoute)
}

func TestAResultThatCannotBeChargedCannotBeRead(t *testing.T) {
	r, n := oneNode(t)
	finish := n.claim(n.submit(monthly(1)))
	finish.Cost = 2
	n.must(quota.Insufficient, finish)
	equal(t, "has a result", r.wantJob(finish.Job, quota.JobFailed).HasResult, false)
}

func TestAnIdempotencyKeyNamesItsJobFor24Hours(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(1)
	first := n.accept(r.submission(terms, 7)).Job
	r.pass(time.Hour)
	n.must(quota.Charged, n.claim(first))
	elsewhere := r.submission(terms, 7)
	elsewhere.Account = "other"
	n.must(quota.Admitted, elsewhere)

	r.pass(23*time.Hour - 1)
	equal(t, "job", r.open().must(quota.Repeat, r.submission(terms, 7)).Job, first)
	r.pass(1)
	n.must(quota.Exhausted, r.submission(terms, 7))
	second := n.accept(r.submission(monthly(2), 7)).Job

	// The first job's expiry leaves the key with the second.
	equal(t, "expired early", r.state.JobExpired(time.Hour-1), false)
	equal(t, "expired", r.state.JobExpired(time.Hour), true)
	r.pass(time.Hour)
	equal(t, "job", n.must(quota.Repeat, r.submission(terms, 7)).Job, second)
	r.wantNoJob(first)
}

func TestARefusedSubmissionDoesNotUseUpItsKey(t *testing.T) {
	r, n := oneNode(t)
	terms := places(1, 0)
	unstored := r.submission(terms, 1)
	n.must(quota.Admitted, unstored)
	n.must(quota.QueueFull, r.submission(terms, 2))
	n.must(quota.Repeat, r.submission(terms, 1))
	n.fail(unstored.Request)
	n.accept(r.submission(terms, 2))
	n.must(quota.QueueFull, r.submission(terms, 1))
}

func TestAnAccountKeepsOnlySoManyJobsAndBytes(t *testing.T) {
	r, n := oneNode(t)
	capped := func(size int64) *quota.Admit {
		admit := r.submission(monthly(100), 0)
		admit.Job.Size, admit.Job.MaxKept, admit.Job.MaxBytes = size, 2, 100
		return admit
	}
	first := n.accept(capped(90)).Job
	n.must(quota.JobsFull, capped(11))
	n.must(quota.Charged, n.claim(first)) // its result of 5 bytes replaces its upload
	n.must(quota.JobsFull, capped(96))
	n.accept(capped(95))
	n.must(quota.JobsFull, capped(0))
	r.pass(quota.JobRetention)
	n.accept(capped(5))
}

func TestAJobIsCancelledOnlyByItsAccountAndBeforeItsEnd(t *testing.T) {
	r, n := oneNode(t)
	terms := places(1, 2)
	running, cancelled, last := n.submit(terms), n.submit(terms), n.submit(terms)
	n.must(quota.Gone, &quota.Cancel{Account: "other", Job: cancelled})
	n.must(quota.Gone, &quota.Release{Request: cancelled})
	for range 2 {
		n.must(quota.Done, &quota.Cancel{Account: acme, Job: cancelled})
	}
	r.wantJob(cancelled, quota.JobCancelled)
	equal(t, "position", r.wantJob(last, quota.JobQueued).Position, 0)
	equal(t, "held", r.usage(terms).Held, 2)
	n.must(quota.Charged, n.claim(running))
	n.must(quota.Conflict, &quota.Cancel{Account: acme, Job: running})
}

func TestAWithdrawnJobLeavesNoChargeOrCallbackAndFreesItsKey(t *testing.T) {
	for name, progress := range map[string]func(*node, quota.RequestID){
		"offered":   func(*node, quota.RequestID) {},
		"running":   func(n *node, id quota.RequestID) { n.claim(id) },
		"succeeded": func(n *node, id quota.RequestID) { n.must(quota.Charged, n.claim(id)) },
	} {
		t.Run(name, func(t *testing.T) {
			r, n := oneNode(t)
			admit := r.submission(monthly(1), 1)
			admit.Job.Callback = "https://hooks.example/done"
			withdraw := n.accept(admit)
			progress(n, withdraw.Job)
			n.must(quota.Done, withdraw)
			n.must(quota.Gone, withdraw)
			r.wantNoJob(withdraw.Job)
			equal(t, "callbacks", r.state.Totals().Deliveries, 0)
			equal(t, "runnable", len(slices.Collect(r.state.Runnable())), 0)
			n.must(quota.Admitted, r.submission(monthly(1), 1))
		})
	}
}

func TestAJobThatARepeatHasReportedIsNotWithdrawn(t *testing.T) {
	r, n := oneNode(t)
	withdraw := n.accept(r.submission(monthly(1), 1))
	n.must(quota.Repeat, r.submission(monthly(1), 1))
	n.must(quota.Gone, withdraw)
	r.wantJob(withdraw.Job, quota.JobProcessing)
}

func TestTheEstimateIsTrueForASteadyBackend(t *testing.T) {
	r, n := oneNode(t)
	terms, took := places(2, 10), 8*time.Second
	for range 10 {
		finish := n.claim(n.submit(terms))
		r.pass(took)
		n.must(quota.Charged, finish)
	}
	older := n.claim(n.submit(terms))
	r.pass(3 * time.Second)
	newer := n.claim(n.submit(terms))
	for id, want := range map[quota.RequestID]time.Duration{
		older.Job: 5 * time.Second, newer.Job: took,
		n.submit(terms): 5*time.Second + took, n.submit(terms): 2 * took, n.submit(terms): 5*time.Second + 2*took,
	} {
		job, _ := r.state.Job(id)
		equal(t, "estimate", job.Estimate, want)
	}
}
