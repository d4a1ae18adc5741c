package ledger

import (
	"context"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Settle charges a request's success, and ends its hold whatever comes of that.
// If other holds cover scans that it needs, it waits up to wait for them to end.
// The outcome is one of:
//
//   - quota.Charged.
//   - quota.Insufficient: charged scans leave too few.
//   - quota.Settling: the wait ran out, or ctx ended during it.
//   - quota.Gone or quota.Unknown: the hold had ended, or the log gave no answer in time.
//
// options apply to each command that it sends, and ctx's deadline shortens their
// time. Apart from that, the end of ctx stops only the wait, never a charge.
func (l *Ledger) Settle(ctx context.Context, command quota.Settle, wait time.Duration, options Options) quota.Result {
	command.Wait = true
	call := l.Submit(&command, options.endingBy(ctx))
	first := call.Result()
	if first.Outcome != quota.Settling {
		return first
	}

	expired := time.After(wait)
	for call.Result().Outcome == quota.Settling {
		call = call.Next()
		select {
		case <-call.Done():
		case <-expired:
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return l.abandonSettling(first, &quota.Release{Request: command.Request, Reason: quota.ReasonClientLeft})
		case !call.isDone():
			return l.abandonSettling(first, &quota.Release{Request: command.Request, Reason: quota.ReasonUnavailable})
		}
	}
	if call.Result().Outcome != quota.Done {
		return call.Result()
	}
	// The hold covers the cost, so this does not wait again.
	return l.Submit(&command, options.endingBy(ctx)).Result()
}

// abandonSettling releases a success that waits, and returns its result with the usage after that.
func (l *Ledger) abandonSettling(settling quota.Result, release *quota.Release) quota.Result {
	released := l.Submit(release, Options{Within: AdmitWithin}).Result()
	if released.Outcome == quota.Done {
		settling.Usage = released.Usage
	}
	return settling
}

// endingBy shortens the options' time to the deadline of ctx, if it has one.
func (o Options) endingBy(ctx context.Context) Options {
	deadline, ok := ctx.Deadline()
	if left := max(1, time.Until(deadline)); ok && (o.Within == 0 || left < o.Within) {
		o.Within = left
	}
	return o
}

func (c *Call) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}
