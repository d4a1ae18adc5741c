package gate

import (
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
)

// queueRetry is the Retry-After of a full queue.
const queueRetry = 5 * time.Second

// refusal words an outcome of the ledger. It is nil for those that let a request go on.
func (v *Visit) refusal(outcome quota.Outcome, result quota.Result) *dialect.Refusal {
	terms, usage := v.plan.Terms, result.Usage
	switch outcome {
	case quota.Admitted, quota.Queued, quota.Repeat, quota.Charged, quota.Done:
		return nil
	case quota.Maintenance:
		return dialect.Refuse(dialect.Maintenance, "The service is under maintenance. Nothing was charged. Try again later.").After(time.Minute)
	case quota.RateLimited:
		return dialect.Refuse(dialect.RateLimited, "The account has used all %d requests of its window. Try again in %d s.",
			result.Window.Limit, dialect.Seconds(result.Window.RetryIn)).After(result.Window.RetryIn)
	case quota.Exhausted:
		if usage.Trial {
			return dialect.Refuse(dialect.QuotaExhausted, "The trial has used %d of its %d scans, which do not reset. Change to another plan to go on.", usage.Used, usage.Limit)
		}
		return dialect.Refuse(dialect.QuotaExhausted, "The account has used %d of its %d scans for %v. They reset at %s; to go on sooner, raise your plan.",
			usage.Used, usage.Limit, usage.Month, usage.Month.End().Format(time.RFC3339)).After(usage.Month.End().Sub(result.At.Time()))
	case quota.Insufficient:
		return dialect.Refuse(dialect.InsufficientScans, "The result costs %d scans and %d are left, so it was withheld. Nothing was charged. Send a smaller document, or raise your plan.",
			result.Charge.Scans, usage.Free())
	case quota.QueueFull:
		return dialect.Refuse(dialect.QueueFull, "The account's %d running and %d waiting places are taken. Try again when one has ended.", terms.Concurrency, terms.Queue).After(queueRetry)
	case quota.JobsFull:
		return dialect.Refuse(dialect.QueueFull, "An account may keep %d jobs and %d bytes of uploads and results, and this one has no room for more. Jobs are dropped 24 hours after they end.",
			v.gate.settings.JobsKept, v.gate.jobBytes()).After(time.Minute)
	case quota.Crowded:
		return dialect.Refuse(dialect.Unavailable, "Requests in progress hold all remaining scans, and %d more wait for them. Nothing was charged. Try again shortly.", quota.MaxWaiters)
	}
	cause := v.gate.node.Ready()
	if cause == nil {
		cause = fmt.Errorf("the outcome of a request was: %v", outcome)
	}
	return v.unavailable("its ledger", cause)
}
