package ledger

import (
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// The methods in this file, and in queries_work.go and queries_events.go, are how the rest of the program reads the ledger.
// Each answers from what this node has applied so far, without asking the log,
// and returns a copy. To see all that other nodes have done, call Barrier first.
//
// Commands wait while a query runs. So a keep function, which some queries take
// to choose what they copy, must be quick and must not call the ledger.

// Now is the time by the log's clock: that of the last entry, plus the time
// that has passed on this node since.
func (l *Ledger) Now() quota.Instant {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Now().Add(l.replica.Ahead(l.now()))
}

// Name is what the operator knows this node by.
func (l *Ledger) Name() string { return l.replica.Name }

// Incarnation names this run of the node. It is 0 until the node has joined the log.
func (l *Ledger) Incarnation() quota.Incarnation {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.Incarnation()
}

// History names the log. It is 0 before the first entry.
func (l *Ledger) History() quota.Nonce { return l.position().history }

// Allows returns a [*quota.InactiveError] if a node that runs could not read the command.
func (l *Ledger) Allows(command quota.Command) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Allows(command)
}

// Pinned reports whether a backup is copying jobs' files, which must then not be deleted.
func (l *Ledger) Pinned() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Pinned()
}

// Restoring reports whether a restore has begun and not finished.
func (l *Ledger) Restoring() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Restoring()
}

// RestoreRunning reports whether a live node is working on a restore.
func (l *Ledger) RestoreRunning() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().RestoreRunning()
}

// Unused reports whether the ledger has never held or counted a scan.
func (l *Ledger) Unused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Unused()
}

// Accounts lists every account that the ledger knows.
func (l *Ledger) Accounts() []quota.AccountID {
	l.mu.Lock()
	ids, count := l.replica.State().Accounts(), l.replica.State().Totals().Accounts
	l.mu.Unlock()
	return slices.AppendSeq(make([]quota.AccountID, 0, count), ids)
}

// Plan is the plan that the account's last command named, or "" if the ledger has no such account.
func (l *Ledger) Plan(id quota.AccountID) quota.PlanName {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Plan(id)
}

// Usage is the account's usage at a time, against the limits in terms.
func (l *Ledger) Usage(id quota.AccountID, at quota.Instant, terms *quota.Terms) quota.Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Usage(id, at, terms)
}

// Profile has the account's calendar and billing id, and says whether it was deleted.
func (l *Ledger) Profile(id quota.AccountID) quota.Profile {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Profile(id)
}

// Grants returns the grants that the account remembers, oldest first, as they stand now.
func (l *Ledger) Grants(id quota.AccountID) []quota.GrantView {
	now := l.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Grants(id, now)
}

// Imported is the opening balance that an import gave the account's month, or its trial.
func (l *Ledger) Imported(id quota.AccountID, month quota.Month, trial bool) quota.Scans {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Imported(id, month, trial)
}

// Books returns the account's books, oldest first. They include the usage
// events up to the number through, and no later one.
func (l *Ledger) Books(id quota.AccountID) (books []quota.Book, through quota.EventNumber) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Books(id), l.replica.State().LastEvent()
}

// Extract copies the selected part of an account.
func (l *Ledger) Extract(id quota.AccountID, selection quota.Selection) quota.Extract {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Extract(id, selection)
}

// Refund tells whether the account's charge for a request was refunded.
func (l *Ledger) Refund(id quota.AccountID, request quota.RequestID) (quota.Refunded, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Refund(id, request)
}
