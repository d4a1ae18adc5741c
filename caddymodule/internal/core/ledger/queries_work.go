package ledger

import (
	"iter"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// These queries are about requests, jobs, tasks and webhooks. See queries.go.

// Holds returns, in no order, the open holds that keep accepts.
func (l *Ledger) Holds(keep func(quota.Hold) bool) []quota.Hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Holds(keep)
}

// OpenWork returns an account's jobs and tasks that hold scans, oldest first.
func (l *Ledger) OpenWork(id quota.AccountID) []quota.OpenWork {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().OpenWork(id)
}

// OldestHold is when the oldest open hold was taken. With none open it is the time of the last entry.
func (l *Ledger) OldestHold() quota.Instant {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().OldestHold()
}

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

// Job finds a job, at any stage.
func (l *Ledger) Job(id quota.RequestID) (quota.JobView, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Job(id)
}

// Jobs returns all jobs, in no order.
func (l *Ledger) Jobs() []quota.Job {
	return collect(l, (*quota.State).Jobs)
}

// collect is for a query with very many results. Commands go on between two of them, so
// what is added or removed meanwhile may or may not be among them. All else is, once.
func collect[T any](l *Ledger, query func(*quota.State) iter.Seq[T]) (results []T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for result := range query(l.replica.State()) {
		l.mu.Unlock()
		results = append(results, result)
		l.mu.Lock()
	}
	return results
}

// RunnableJobs returns the first jobs, up to limit, that a node may claim and that keep accepts.
func (l *Ledger) RunnableJobs(limit int, keep func(quota.Job) bool) []quota.Job {
	l.mu.Lock()
	defer l.mu.Unlock()
	var jobs []quota.Job
	for job := range l.replica.State().Runnable() {
		if len(jobs) >= limit {
			break
		}
		if keep(job) {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// Attempting reports whether a node still runs the given attempt of a job.
func (l *Ledger) Attempting(job quota.RequestID, attempt int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Attempting(job, attempt)
}

// JobsOf returns, newest first, up to limit of an account's jobs of a route
// that are older than before. With the zero id it starts at the newest.
func (l *Ledger) JobsOf(id quota.AccountID, route quota.Route, before quota.RequestID, limit int) []quota.JobView {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().JobsOf(id, route, before, limit)
}

// FamilyOfJobKey returns the family of keys whose job has an idempotency key, or "" if no job of the account has it.
func (l *Ledger) FamilyOfJobKey(id quota.AccountID, key quota.IdempotencyKey) quota.KeyID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().FamilyOfJobKey(id, key)
}

// KeepsPlace reports whether a request or job has ended, and keeps its places until the backend has answered.
func (l *Ledger) KeepsPlace(id quota.RequestID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().KeepsPlace(id)
}

// Capacities describes the load on the backends that have a capacity, by name.
func (l *Ledger) Capacities() []quota.CapacityView {
	l.mu.Lock()
	defer l.mu.Unlock()
	views := l.replica.State().Capacities()
	for i := range views {
		if views[i].Waiting > 0 { // the state's clock stands still between entries
			views[i].LongestWait += l.replica.Ahead(l.now())
		}
	}
	return views
}

// Purchase finds a backend's task, or a request with an idempotency key.
func (l *Ledger) Purchase(digest quota.Digest) (quota.Purchase, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Purchase(digest, l.replica.Ahead(l.now()))
}

// KeptAnswers names, in no order, the stored answers.
func (l *Ledger) KeptAnswers() []quota.AnswerID {
	return collect(l, func(s *quota.State) iter.Seq[quota.AnswerID] { return s.KeptAnswers(l.replica.Ahead(l.now())) })
}

// AnswerBytes is the size of the stored answers of an account, and of all accounts.
func (l *Ledger) AnswerBytes(id quota.AccountID) (own, all int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().AnswerBytes(id)
}

// KeptBytes is the size of the uploads and results of an account's jobs.
func (l *Ledger) KeptBytes(id quota.AccountID) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().KeptBytes(id)
}

// DueWebhooks returns, in no order, up to limit webhooks that are due to be sent and that keep accepts.
func (l *Ledger) DueWebhooks(limit int, keep func(quota.Delivery) bool) []quota.Delivery {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Due(l.replica.Ahead(l.now()), limit, func(d *quota.Delivery) bool { return keep(*d) })
}
