package jobs

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/inflight"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
)

// accounts is a directory with one record. A test changes it and tells the ledger
// nothing, as happens when a node dies in the middle of "account set".
type accounts struct {
	record     atomic.Pointer[directory.Account]
	unreadable atomic.Bool
}

func (a *accounts) Account(quota.AccountID, time.Time) (*directory.Account, error) {
	if a.unreadable.Load() {
		return nil, errDown
	}
	return a.record.Load(), nil
}

func (n *node) updater() *inflight.Updater {
	plans := standing.Plans{Set: plan.Set{"large": {Terms: &quota.Terms{Plan: "large", Included: 1000, Concurrency: 1}}}}
	return &inflight.Updater{
		Ledger: n.store.Ledger, Directory: &n.accounts, Sweep: n.store.Sweep, Logger: zap.NewNop(),
		Plans: func() standing.Plans { return plans },
	}
}

// changingTo is a backend during whose call the account's record changes.
func changingTo(record *directory.Account) func(*node) backend.Func {
	return func(n *node) backend.Func {
		return func(w http.ResponseWriter, r *http.Request) error {
			n.record.Store(record)
			return succeed(w, r)
		}
	}
}

func TestAJobDoesNotStartUntilItsAccountIsKnownNotToBeSuspended(t *testing.T) {
	withNode(t, changingTo(nil), func(n *node) {
		n.record.Store(&directory.Account{Suspended: true})
		n.unreadable.Store(true)
		id := n.submit(time.Minute)
		n.expect(10*time.Second, id, quota.JobProcessing, "", 1)
		n.unreadable.Store(false)
		n.expect(2*time.Second, id, quota.JobCancelled, quota.ReasonCancelled, 1)
		n.expectFiles()
		if calls := n.calls.Load(); calls != 0 {
			t.Errorf("the backend was called %d times", calls)
		}
	})
}

func TestAJobWhoseAccountIsSuspendedWhileItRunsIsNotCharged(t *testing.T) {
	withNode(t, changingTo(&directory.Account{Suspended: true}), func(n *node) {
		n.expect(2*time.Second, n.submit(time.Minute), quota.JobCancelled, quota.ReasonCancelled, 1)
		n.expectFiles()
	})
}

func TestAJobIsChargedUnderThePlanThatItsAccountWasRaisedToWhileItRan(t *testing.T) {
	withNode(t, changingTo(&directory.Account{Plan: "large"}), func(n *node) {
		n.expect(2*time.Second, n.submit(time.Minute), quota.JobSucceeded, "", 1)
		if books, _ := n.store.Ledger.Books("acme"); books[0].Plan != "large" {
			t.Errorf("the charge is booked under plan %q", books[0].Plan)
		}
	})
}
