package quota_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// takeSlots sends a free request for each of some new accounts, and lets their windows become idle. The next entry begins a sweep.
func (n *node) takeSlots(accounts int) {
	commands := make([]quota.Command, accounts)
	for i := range commands {
		admit := n.request(perMinute(5))
		admit.Account, admit.Reserve = quota.AccountID(fmt.Sprint(i)), 0
		commands[i] = admit
	}
	n.batch(commands...)
	n.pass(2 * time.Minute)
}

func TestASweepVisitsAFewAccountsWithEachEntry(t *testing.T) {
	r, n := oneNode(t)
	n.charge(monthly(5), 1)
	n.takeSlots(2*quota.SweptPerEntry + 10)
	copied := decode(t, r.state.Snapshot())
	for _, left := range []int{quota.SweptPerEntry + 11, 11, 1, 1} {
		n.batch()
		equal(t, "accounts", r.state.Totals().Accounts, left)
		_, err := copied.Apply(r.last)
		noError(t, err)
		equal(t, "a node that started from a snapshot does the same", bytes.Equal(copied.Snapshot(), r.state.Snapshot()), true)
		copied = decode(t, r.state.Snapshot())
	}
	sameContent(t, copied, r.state)
}

func TestBeforeVersion4ASweepVisitsAllAccountsAtOnce(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	n := r.openReading(3, "old")
	n.takeSlots(quota.SweptPerEntry + 1)
	equal(t, "accounts before", r.state.Totals().Accounts, quota.SweptPerEntry+1)
	n.batch()
	equal(t, "version", r.state.Version(), 3)
	equal(t, "accounts after", r.state.Totals().Accounts, 0)
}

func TestAnExpiredAnswerLeavesItsAccountsShareBeforeItIsSwept(t *testing.T) {
	r, n := oneNode(t)
	keyed := r.keyed(monthly(9), 1)
	n.batch(keyed, &quota.Settle{Request: keyed.Request, Cost: 1, AnswerSize: 5})
	n.takeSlots(quota.SweptPerEntry)
	r.pass(30 * day)
	n.batch()
	own, all := r.state.AnswerBytes(acme)
	equal(t, "its own and all, before the sweep reaches it", [2]int64{own, all}, [2]int64{0, 5})
	n.batch()
	r.wantAnswerBytes(0)
}

func TestASnapshotCannotHaveMoreLeftToSweepThanItHasAccounts(t *testing.T) {
	r, n := oneNode(t)
	n.charge(monthly(5), 1)
	for _, unswept := range []int{-1, 2} {
		image := r.state.Image()
		image.Unswept = unswept
		_, err := quota.DecodeSnapshot(image.Encode())
		equal(t, "error", err, quota.ErrDamaged)
	}
}

func TestOldOverrunsPauseNoKeyWhileTheyWaitForTheSweep(t *testing.T) {
	r, n := oneNode(t)
	terms := monthly(2)
	for range quota.MaxOverruns {
		n.overrun(terms)
	}
	n.takeSlots(3 * quota.SweptPerEntry)
	r.pass(2 * day)
	n.admit(quota.Admitted, terms)
	n.admit(quota.Admitted, terms)
}
