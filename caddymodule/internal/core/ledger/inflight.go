package ledger

import "github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"

// The queries in this file are for those who keep open work in step with its account.

// BusyAccounts lists, in no order, the accounts that have open requests or jobs.
func (l *Ledger) BusyAccounts() []quota.AccountID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().BusyAccounts()
}

// WouldRaise reports whether the command would change any open request or job.
func (l *Ledger) WouldRaise(command *quota.Raise) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().WouldRaise(command)
}

// HasOpenJobs reports whether the account has a job that has not ended.
func (l *Ledger) HasOpenJobs(id quota.AccountID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().HasOpenJobs(id)
}
