package backend

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// suspiciousRun is how many 2xx answers in a row may go uncharged before that is logged.
const suspiciousRun = 50

// Throttle bounds the rate of a log line. Its zero value is ready.
type Throttle struct{ next atomic.Int64 }

// Allow reports whether a line may be logged now, and then allows none for a while.
func (t *Throttle) Allow(every time.Duration) bool {
	now, next := time.Now().UnixNano(), t.next.Load()
	return (now >= next || next-now > int64(every)) && t.next.CompareAndSwap(next, now+int64(every))
}

// warnings tell the operator of a backend that is being given away, or that fails.
type warnings struct {
	uncharged                             atomic.Int64
	noMember, longRun, unreadable, failed Throttle
}

func (c *Caller) warnNoSuccessMember() {
	if c.noMember.Allow(time.Minute) {
		c.Logger.Warn(`the backend answered 2xx with no "success" member, so nothing was charged; if it reports success another way, set preset or success`)
	}
}

func (c *Caller) warn(a *Answer) {
	switch a.Reason {
	case "":
		if c.uncharged.Load() != 0 {
			c.uncharged.Store(0)
		}
	case quota.ReasonNotSuccess, quota.ReasonUnreadable:
		if run := c.uncharged.Add(1); run >= suspiciousRun && c.longRun.Allow(time.Minute) {
			c.Logger.Warn("many 2xx answers in a row went uncharged; a backend upgrade has probably changed their shape, so try one with check-rule",
				zap.Int64("answers", run))
		}
		if a.Reason == quota.ReasonUnreadable && c.unreadable.Allow(time.Second) {
			c.Logger.Warn("a 2xx answer is unreadable and was not charged; declare the route free, change success, raise max_response_size, or set on_unreadable",
				zap.NamedError("cause", a.Cause()), zap.Bool("withheld", !c.FreeUnreadable))
		}
	case quota.ReasonUpstreamError, quota.ReasonTimeout, quota.ReasonUnavailable:
		c.LogFailure(a.Reason, a.Cause())
	}
}

// LogFailure reports a call that failed, at a bounded rate.
func (c *Caller) LogFailure(reason quota.Reason, cause error) {
	if c.failed.Allow(time.Second) {
		c.Logger.Error("the backend gave no usable answer", zap.String("reason", string(reason)), zap.Error(cause))
	}
}

// Cause is why the answer was unreadable or did not come, or nil.
func (a *Answer) Cause() error {
	if a.Err != nil {
		return a.Err
	}
	return a.overflow
}
