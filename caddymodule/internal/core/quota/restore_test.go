package quota_test

import (
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (n *node) beginRestore(epoch quota.Nonce, snapshot []byte) *quota.Restore {
	n.t.Helper()
	n.must(quota.Done, &quota.Restore{Step: quota.RestoreBegin, Epoch: epoch})
	for piece := range slices.Chunk(snapshot, 100) {
		n.must(quota.Done, &quota.Restore{Step: quota.RestoreData, Epoch: epoch, Data: piece})
	}
	return &quota.Restore{Step: quota.RestoreCommit, Epoch: epoch}
}

func TestARestoreCarriesUsageAndJobsIntoANewEpoch(t *testing.T) {
	old, o := oneNode(t)
	terms := &quota.Terms{Included: 10, Concurrency: 2, Queue: 5}
	refund := o.charge(terms, 3)
	o.admit(quota.Admitted, terms)
	running := o.claim(o.submit(terms)).Job
	queued := o.submit(terms)

	r := newRig(t, "2027-01-16T00:00:00Z")
	r.serial = 100
	n := r.open()
	commit := n.beginRestore(77, old.state.Snapshot())
	n.admit(quota.Maintenance, terms)
	n.must(quota.Maintenance, &quota.Grant{Account: acme, Terms: terms, Scans: 1})
	r.state = decode(t, r.state.Snapshot())
	n.must(quota.Done, commit)

	equal(t, "usage", r.usage(terms), quota.Usage{Month: r.clock.Month(), Included: 10, Limit: 10, Used: 3, Held: 2})
	equal(t, "history", r.state.History(), n.nonce)
	released := r.state.Unpublished()[0]
	equal(t, "the first new event", released.ID(), "000000000000004d-2")
	equal(t, "its reason", released.Reason, quota.ReasonNodeLost)
	n.must(quota.Charged, n.claim(running))
	n.must(quota.Charged, n.claim(queued))
	n.must(quota.Done, refund)
	equal(t, "used", r.usage(terms).Used, 2)
}

func TestExpiriesKeepTheirCalendarTimeAcrossARestore(t *testing.T) {
	for _, age := range []time.Duration{0, 100 * day} { // of the new log
		old := newRig(t, "2027-01-05T12:00:00Z")
		o := old.open()
		old.pass(10 * day)
		o.must(quota.Done, &quota.Dispatch{Delivery: o.postCallback(), Attempt: 1})
		job := o.accept(old.submission(monthly(10), 1)).Job
		o.must(quota.Charged, o.claim(job))

		r := newRig(t, "2027-01-15T12:00:10Z")
		r.serial = 100
		r.pass(-age)
		n := r.open()
		r.pass(age)
		n.must(quota.Done, n.beginRestore(77, old.state.Snapshot()))
		equal(t, "webhooks due just before and at their time", [2]int{len(r.due(5*time.Second - 1)), len(r.due(5 * time.Second))}, [2]int{0, 1})
		r.pass(day - 10*time.Second - 1)
		n.must(quota.Repeat, r.submission(monthly(10), 1))
		r.pass(1)
		n.must(quota.Admitted, r.submission(monthly(10), 1))
		r.wantNoJob(job)
	}
}

func TestARestoreNeedsAnUnusedLedgerAndAWholeSnapshot(t *testing.T) {
	old, o := oneNode(t)
	running := o.admit(quota.Admitted, monthly(5))
	o.must(quota.Conflict, &quota.Restore{Step: quota.RestoreBegin, Epoch: 1})
	o.must(quota.Charged, &quota.Settle{Request: running, Cost: 1})
	o.must(quota.Conflict, &quota.Restore{Step: quota.RestoreBegin, Epoch: 1})
	snapshot := old.state.Snapshot()

	r, n := oneNode(t)
	n.must(quota.Conflict, &quota.Restore{Step: quota.RestoreCommit})
	torn := n.beginRestore(1, snapshot[:len(snapshot)-1])
	n.must(quota.Conflict, torn)
	equal(t, "restoring", r.state.Restoring(), true)
	n.must(quota.Done, &quota.Restore{Step: quota.RestoreAbandon, Epoch: 1})
	whole := n.beginRestore(2, snapshot)
	n.must(quota.Conflict, &quota.Restore{Step: quota.RestoreData, Epoch: 1, Data: []byte("late")})
	n.must(quota.Done, whole)
	n.must(quota.Conflict, whole)
	equal(t, "used", r.usage(monthly(5)).Used, 1)
}

func TestAPinLastsItsTimeOrUntilItIsEnded(t *testing.T) {
	r, n := oneNode(t)
	for _, end := range []func(){func() { r.live(time.Second, n) }, func() { n.batch(&quota.Pin{}) }} {
		n.must(quota.Done, &quota.Pin{For: time.Second})
		equal(t, "pinned", r.state.Pinned(), true)
		end()
		equal(t, "pinned", r.state.Pinned(), false)
	}
}

func TestASecondRestoreIsRefusedUntilTheFirstIsInterrupted(t *testing.T) {
	for name, interrupt := range map[string]func(r *rig, first, second *node){
		"it gives up":     func(_ *rig, first, _ *node) { first.batch(&quota.Restore{Step: quota.RestoreAbandon, Epoch: 1}) },
		"its node leaves": func(_ *rig, first, _ *node) { first.batch(&quota.Close{}) },
		"its node dies":   func(r *rig, _, second *node) { r.live(quota.Lease+time.Second, second) },
	} {
		t.Run(name, func(t *testing.T) {
			r, first := oneNode(t)
			second, begin := r.open(), &quota.Restore{Step: quota.RestoreBegin, Epoch: 2}
			first.beginRestore(1, []byte("piece"))
			equal(t, "nodes tick", r.state.NeedsTicks(), true)
			r.live(2*quota.Lease, first, second)
			first.must(quota.Conflict, begin)
			second.must(quota.Conflict, begin)
			second.must(quota.Conflict, &quota.Restore{Step: quota.RestoreAbandon, Epoch: 2})
			interrupt(r, first, second)
			equal(t, "restoring, and needing ticks", [2]bool{r.state.Restoring(), r.state.NeedsTicks()}, [2]bool{true, false})
			second.must(quota.Done, begin)
		})
	}
}

func TestAPagesRevisionOnlyRisesAndStaysWithItsLog(t *testing.T) {
	announce := func(page quota.Page, revision quota.Revision) *quota.Announce {
		return &quota.Announce{Stored: []quota.PageRevision{{Page: page, Revision: revision}}}
	}
	old, o := oneNode(t)
	o.batch(announce(1, 9), announce(1, 8))
	equal(t, "after a late announcement", old.state.Revision(1), 9)

	r, n := oneNode(t)
	commit := n.beginRestore(1, old.state.Snapshot())
	n.batch(announce(2, 1), commit)
	equal(t, "after a restore", [2]quota.Revision{r.state.Revision(1), r.state.Revision(2)}, [2]quota.Revision{0, 1})
}
