package quota_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// meanwhile is a lock that lets the state move on whenever it is about to be taken.
type meanwhile func()

func (moveOn meanwhile) Lock() { moveOn() }
func (meanwhile) Unlock()      {}

func TestASnapshotIsOfItsMomentWhateverHappensWhileItIsMade(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newGenerator(t)
		moveOn := func() {
			for range 4 {
				g.step(t, g.anything)
			}
		}
		for range 4 {
			want, begun := g.state.Snapshot(), g.state.BeginSnapshot()
			if !bytes.Equal(begun.Finish(meanwhile(moveOn)), want) {
				t.Fatal("the snapshots differ")
			}
			checkRest(t, begun.Rest(), decode(t, want))
		}
	})
}

// checkRest compares what a backup reads from a snapshot without its accounts with what the whole state says.
func checkRest(t reporter, rest *quota.Image, whole *quota.State) {
	byID := func(a, b quota.Job) int { return bytes.Compare(a.ID[:], b.ID[:]) }
	equal(t, "jobs", slices.SortedFunc(slices.Values(rest.Jobs()), byID), slices.SortedFunc(whole.Jobs(), byID))
	byRequest := func(a, b quota.AnswerID) int { return bytes.Compare(a.Request[:], b.Request[:]) }
	equal(t, "kept answers", slices.SortedFunc(slices.Values(rest.KeptAnswers()), byRequest), slices.SortedFunc(whole.KeptAnswers(0), byRequest))
	oldest := whole.Now()
	for _, hold := range whole.Holds(func(quota.Hold) bool { return true }) {
		oldest = min(oldest, hold.Admitted)
	}
	equal(t, "the oldest hold", [2]quota.Instant{rest.OldestHold(), whole.OldestHold()}, [2]quota.Instant{oldest, oldest})
}

// numberedKey returns a request with the idempotency key of that number.
func (n *node) numberedKey(number int) *quota.Admit {
	admit := n.keyed(monthly(quota.MaxPurchases), 1)
	binary.BigEndian.PutUint64(admit.Retry.Key[8:], uint64(number))
	return admit
}

// keepAnswers charges requests with the idempotency keys from 0 on.
func (n *node) keepAnswers(count int) {
	var commands []quota.Command
	for i := range count {
		admit := n.numberedKey(i)
		commands = append(commands, admit, &quota.Settle{Request: admit.Request, Cost: 1, AnswerSize: 5})
	}
	n.batch(&quota.Published{Through: n.state.LastEvent()})
	n.batch(commands...)
	n.batch(&quota.Published{Through: n.state.LastEvent()})
}

func TestOneAccountsManyPurchasesAreCopiedAFewAtATimeWhileTheyChange(t *testing.T) {
	r, n := oneNode(t)
	const count = 5 * quota.PurchasesPerStep
	n.keepAnswers(count)
	want, holds := r.state.Snapshot(), 0
	repeatOne := func() {
		holds++
		n.must(quota.Repeat, n.numberedKey(count-holds))
	}
	equal(t, "the snapshot is of its moment", bytes.Equal(r.state.BeginSnapshot().Finish(meanwhile(repeatOne)), want), true)
	equal(t, "holds, with one for the account and one at the end", holds, 7)
}

func TestASweptAccountKeepsItsBooksOfTheSnapshotsMoment(t *testing.T) {
	for _, chargedAgain := range []bool{false, true} {
		r, n := oneNode(t)
		n.charge(benchTerms, 1)
		r.pass(time.Hour)
		want, begun := r.state.Snapshot(), r.state.BeginSnapshot()
		n.batch() // which clears its window
		if chargedAgain {
			n.charge(benchTerms, 1)
		}
		equal(t, "the snapshot is of its moment", bytes.Equal(begun.Finish(meanwhile(func() {})), want), true)
	}
}

func TestASnapshotGivesUpTheLockAfterEveryFewAccounts(t *testing.T) {
	r, n := oneNode(t)
	n.takeSlots(10 * quota.AccountsPerStep)
	holds := 0
	snapshot := r.state.BeginSnapshot().Finish(meanwhile(func() { holds++ }))
	equal(t, "holds, with one at the end", holds, 11)
	equal(t, "the snapshot is whole", bytes.Equal(snapshot, r.state.Snapshot()), true)
}

func TestAccountsComeAndGoWhileASnapshotOfManyIsMade(t *testing.T) {
	r, n := oneNode(t)
	round := 0
	moveOn := func() { // every third account is charged, and the others only take a slot and are forgotten
		round++
		r.pass(2 * time.Minute)
		var commands []quota.Command
		for i := range 500 {
			admit := r.request(perMinute(5))
			admit.Account, admit.Reserve = quota.AccountID(fmt.Sprint(round*100+i)), quota.Scans(1-min(1, (round*100+i)%3))
			commands = append(commands, admit, &quota.Settle{Request: admit.Request, Cost: 1})
		}
		n.batch(commands...)
	}
	moveOn()
	moveOn()
	want, ids := r.state.Snapshot(), r.state.Accounts()
	before := slices.Collect(ids)
	equal(t, "the snapshot is of its moment", bytes.Equal(r.state.BeginSnapshot().Finish(meanwhile(moveOn)), want), true)
	equal(t, "the list of that moment", slices.Collect(ids), before)
	sameContent(t, decode(t, r.state.Snapshot()), r.state)
}
