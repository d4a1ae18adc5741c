package backend

import (
	"cmp"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
)

// suspiciousRun is how many 2xx answers in a row may go uncharged before that is logged.
const suspiciousRun = 50

// watch tells the operator of a backend that fails, or whose work is being given away.
type watch struct {
	health *metrics.Backend
	logger *zap.Logger

	unchargedInARow atomic.Int64
	// Each of these limits how often one log line appears.
	noMember, longRun, unreadable, noAnswer, serverError, noRoom rate.Sometimes
}

func newWatch(health *metrics.Backend, logger *zap.Logger) *watch {
	return &watch{
		health: health, logger: logger,
		noMember: rate.Sometimes{Interval: time.Minute}, longRun: rate.Sometimes{Interval: time.Minute},
		unreadable: rate.Sometimes{Interval: time.Second}, noAnswer: rate.Sometimes{Interval: time.Second},
		serverError: rate.Sometimes{Interval: time.Second}, noRoom: rate.Sometimes{Interval: time.Second},
	}
}

// countCall records whether the backend did its part. A call that the client or this node cut short says nothing of that.
func (w *watch) countCall(a *Answer) {
	status := a.Status
	failure, handlerFailed := errors.AsType[*StatusError](a.Err)
	if handlerFailed {
		status = failure.Status
	}
	switch {
	case a.Reason == quota.ReasonUnavailable && !handlerFailed: // this node had no room for the answer
		w.noRoom.Do(func() {
			w.logger.Error("this node could not hold an answer back, so it was withheld and not charged", zap.Error(a.cause()))
		})
	case a.Reason == quota.ReasonUnavailable, a.Reason == quota.ReasonUpstreamError, a.Reason == quota.ReasonTimeout:
		w.health.NoAnswer()
		w.logNoAnswer(a.Reason, a.cause())
	case a.Reason == quota.ReasonBackendStatus && status >= http.StatusInternalServerError:
		w.health.ServerError(status)
		w.serverError.Do(func() {
			w.logger.Error("the backend answered with a server error", zap.Int("status", status), zap.Error(a.Err))
		})
	case a.Reason == "", a.Reason == quota.ReasonBackendStatus, a.Reason == quota.ReasonNotSuccess, a.Reason == quota.ReasonUnreadable:
		w.health.Answered()
	}
}

func (w *watch) warnOfUncharged(a *Answer, delivered bool) {
	if a.Reason == "" {
		w.unchargedInARow.Store(0)
	}
	if a.Reason != quota.ReasonNotSuccess && a.Reason != quota.ReasonUnreadable {
		return
	}
	run := w.unchargedInARow.Add(1)
	if run >= suspiciousRun {
		w.longRun.Do(func() {
			w.logger.Warn("many 2xx answers in a row went uncharged; a backend upgrade has probably changed their shape, so try one with check-rule",
				zap.Int64("answers", run))
		})
	}
	if a.Reason == quota.ReasonUnreadable {
		w.unreadable.Do(func() {
			w.logger.Warn("a 2xx answer is unreadable and was not charged; declare the route free, change success or failure, raise max_response_size, or set on_unreadable",
				zap.NamedError("cause", a.cause()), zap.Bool("withheld", !delivered))
		})
	}
}

func (w *watch) warnOfNoSuccessMember() {
	w.noMember.Do(func() {
		w.logger.Warn(`the backend answered 2xx with no "success" member, so nothing was charged; if it reports success another way, set preset or success`)
	})
}

func (w *watch) logNoAnswer(reason quota.Reason, cause error) {
	w.noAnswer.Do(func() {
		w.logger.Error("the backend gave no usable answer", zap.String("reason", string(reason)), zap.Error(cause))
	})
}

// LogFailure reports a handler's failure that no Judge will see, such as one on a free route.
func (c *Caller) LogFailure(reason quota.Reason, cause error) { c.watch.logNoAnswer(reason, cause) }

// cause is why the answer was unreadable or did not come, or nil.
func (a *Answer) cause() error { return cmp.Or(a.Err, a.overflow) }
