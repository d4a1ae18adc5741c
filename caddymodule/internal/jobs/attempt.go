package jobs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
)

// upgradePause is the pause before a job's next attempt while the ledger's version cannot schedule one.
const upgradePause = 10 * time.Second

var (
	// handOver gives a job back, for any node to take at once. It does not count as a failure.
	handOver = quota.Finish{Reason: quota.ReasonNodeLost}

	errSuspended = errors.New("the account is suspended")
)

// InFlight tells the ledger of an account's present settings: it raises the
// limits of the account's jobs, or cancels them if the account is suspended.
type InFlight interface {
	Update(context.Context, quota.AccountID) (standing.Standing, error)
}

// attempt is one run of a job on this node.
type attempt struct {
	*Runner
	job    quota.Job
	number atomic.Int64   // 0 until the claim is won
	plan   quota.PlanName // the account's, for the metrics
	saving int64          // under the runner's lock: bytes of the result that it stores
	cancel context.CancelCauseFunc

	// limited means that the plan sets concurrency.
	limited bool
	// runsOn means that the job is at the backend and counts towards a limit there. Most
	// backends work on when their caller has left, so a cancellation then does not end the call.
	runsOn atomic.Bool
}

// run makes the attempt, and reports to the ledger how it went.
func (a *attempt) run(ctx context.Context) {
	finish := a.try(ctx)
	call := a.report(&finish)
	result, ok := await(ctx, call, ledger.AdmitWithin)
	if ok && errors.As(call.Err(), new(*quota.InactiveError)) {
		select {
		case <-time.After(upgradePause):
		case <-a.stopping:
		case <-ctx.Done():
		}
		finish = handOver
		call = a.report(&finish)
		result, ok = await(ctx, call, ledger.AdmitWithin)
	}
	if !ok {
		return
	}
	if result.Outcome != quota.Settling {
		a.conclude(&finish, result.Outcome)
		return
	}
	// The ledger ends the job when other holds have ended. Those may be of jobs that
	// have yet to start, so this one must not count among the node's running jobs meanwhile.
	go func() {
		for call.Result().Outcome == quota.Settling {
			call = call.Next()
		}
		outcome := call.Result().Outcome
		if outcome != quota.Unknown {
			a.conclude(&finish, outcome)
		}
	}()
}

// report sends the ledger the end of this attempt.
func (a *attempt) report(finish *quota.Finish) *ledger.Call {
	finish.Job, finish.Attempt, finish.Wait = a.job.ID, int(a.number.Load()), true
	return a.Store.Ledger.Submit(finish, ledger.Options{})
}

// conclude counts an ended attempt in the metrics, and deletes the files that its job no longer needs.
func (a *attempt) conclude(finish *quota.Finish, outcome quota.Outcome) {
	label := metrics.Outcome(finish.Reason)
	switch outcome {
	case quota.Charged:
		label = metrics.Charged
		a.Metrics.Charge(a.plan, finish.Cost)
	case quota.Insufficient:
		label = metrics.Outcome(quota.ReasonInsufficient)
	case quota.Gone, quota.Unknown:
		label = metrics.Outcome(quota.ReasonNodeLost)
		job, kept := a.Store.Ledger.Job(a.job.ID)
		if job.Status == quota.JobCancelled || !kept { // a deleted account's jobs are cancelled and forgotten at once
			label = metrics.Outcome(quota.ReasonCancelled)
		}
	}
	a.Metrics.JobAttempt(label)
	a.Store.drop(context.Background(), uploadName(a.job.ID), resultName(a.job.ID, finish.Attempt))
}

func (a *attempt) log(what string, err error) {
	a.Store.Logger.Error(what, zap.Stringer("job", a.job.ID), zap.Int64("attempt", a.number.Load()), zap.Error(err))
}

// try fetches the job's request, sends it to the backend and stores the answer. It returns how that went.
func (a *attempt) try(ctx context.Context) (finish quota.Finish) {
	// A job runs outside any HTTP server, so nothing else keeps a handler's panic from ending the process.
	defer func() {
		if cause := recover(); cause != nil {
			a.Store.Logger.Error("a handler panicked on a job", zap.Stringer("job", a.job.ID), zap.Any("cause", cause), zap.Stack("stack"))
			finish = quota.Finish{Reason: quota.ReasonUpstreamError}
		}
	}()
	begun := time.Now()
	sent, err := a.fetch(ctx)
	switch {
	case errors.Is(err, errSuspended):
		return quota.Finish{Reason: quota.ReasonCancelled}
	case err != nil:
		return a.notStarted(ctx, err)
	}
	defer sent.body.Close()

	to, served := a.Backends()[a.job.Route] // by the present configuration
	a.runsOn.Store(a.limited || to.Capacity != nil)
	if !served || a.isStopping() || !a.isCurrent() {
		return handOver
	}
	timed, cancel := context.WithDeadline(ctx, begun.Add(sent.Timeout))
	defer cancel()
	answer := to.Send(a.job.Account, &sent.Head, sent.request(timed))
	defer answer.Close()
	a.runsOn.Store(false)
	switch {
	case !a.isCurrent(), answer.Reason != "" && ctx.Err() != nil:
		return handOver
	case answer.Reason == quota.ReasonClientLeft: // a job has no client, so it is the deadline that ended the call
		a.log("a job has timed out", fmt.Errorf("no whole answer within %v", sent.Timeout))
		return quota.Finish{Reason: quota.ReasonTimeout}
	case answer.Reason == quota.ReasonUnreadable:
		a.Metrics.Unreadable()
	}
	return a.follow(ctx, answer)
}

// notStarted is the end of an attempt that could not fetch its job's request.
func (a *attempt) notStarted(ctx context.Context, cause error) quota.Finish {
	if ctx.Err() != nil || a.isStopping() || !a.isCurrent() { // the upload of a job that has ended is deleted, not lost
		return handOver
	}
	if errors.Is(cause, ErrLost) || errors.Is(cause, ErrNoFile) && a.isLast() {
		a.log("a job's upload cannot be read", cause)
		a.Store.reportLostUpload(a.job.ID)
		return quota.Finish{Reason: quota.ReasonUnavailable}
	}
	a.log("a job cannot be started", cause)
	return quota.Finish{Reason: quota.ReasonNodeLost, Retry: quota.RetryBroken}
}

// follow decides what follows from the end of a call: another attempt, or the end of the job.
func (a *attempt) follow(ctx context.Context, answer *backend.Answer) quota.Finish {
	again, wait := retryOf(answer), retryAfter(answer.Header(), time.Now())
	a.noteCall(a.job.Route, again, wait)
	switch {
	case again == quota.RetryBusy:
		return quota.Finish{Reason: quota.ReasonBackendBusy, Retry: again, RetryIn: wait}
	case again == quota.RetryBroken && a.isStopping(): // the backend may be stopping together with this node
		return handOver
	case again == quota.RetryBroken && !a.isLast():
		return quota.Finish{Reason: answer.Reason, Retry: again}
	}
	finish := a.keep(ctx, answer)
	if finish != handOver {
		finish.Retry = again // so the last attempt's failure is counted too
	}
	if finish.Reason == "" {
		// If this fails, the charge goes by the limits that the ledger has, which beats losing the work.
		_ = a.updateAccount(ctx)
	}
	return finish
}

// isCurrent reports whether the job is still this attempt's: it is not cancelled, and has not gone to another node.
func (a *attempt) isCurrent() bool { return a.Store.Ledger.Attempting(a.job.ID, int(a.number.Load())) }

// isLast reports whether the job fails if this attempt does.
func (a *attempt) isLast() bool {
	job, _ := a.Store.Ledger.Job(a.job.ID)
	return job.IsLastAttempt()
}

// updateAccount looks at the job's account as it is now, and fails with errSuspended if
// it is suspended. Whoever changes an account tells the ledger too, but may die before that,
// or may do it while this job is still being uploaded.
func (a *attempt) updateAccount(ctx context.Context) error {
	s, err := a.InFlight.Update(ctx, a.job.Account)
	if err != nil {
		return err
	}
	a.plan, a.limited = s.Terms.Plan, s.Terms.Concurrency > 0
	if s.Suspended {
		return errSuspended
	}
	return nil
}
