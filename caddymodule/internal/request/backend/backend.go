// Package backend calls the service behind the gate and holds its answer back.
// It then judges the answer: to be charged, passed on free, or withheld.
package backend

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// Func is the rest of the site's handlers. It may panic with http.ErrAbortHandler.
type Func func(http.ResponseWriter, *http.Request) error

// StatusError is a handler's failure, with the status that the handler proposes.
type StatusError struct {
	Status int
	Err    error
}

func (e *StatusError) Error() string { return e.Err.Error() }

func (e *StatusError) Unwrap() error { return e.Err }

// ErrCutOff means that the backend's answer broke off.
var ErrCutOff = errors.New("the answer broke off")

// Config is how one handler calls its backend.
type Config struct {
	// MaxResponse is the most bytes of an answer that are held back, before and after decompression.
	MaxResponse int64
	// FreeUnreadable delivers an answer that the rule cannot read, instead of withholding it.
	FreeUnreadable bool
	// KeepRange lets a client ask for a part of the answer, which no rule can judge.
	KeepRange bool
}

// Caller calls and judges one handler's backend. It is safe for concurrent use.
type Caller struct {
	config Config
	space  *spool.Space
	watch  *watch
}

// NewCaller returns a Caller that holds answers in space, and reports the backend's faults to health and logger.
func NewCaller(config Config, space *spool.Space, health *metrics.Backend, logger *zap.Logger) *Caller {
	return &Caller{config: config, space: space, watch: newWatch(health, logger)}
}

// Client is whoever waits for the answer to a live request. A job has none.
type Client interface {
	// Writer takes informational answers, and owns the header map.
	Writer() http.ResponseWriter
	// Spill is called when an answer is too large to hold back, and so will not be charged.
	// withheld says that the client is not meant to get such an answer. Spill returns
	// true if it has sent the header, after which the body goes to the client as it comes.
	Spill(status int, reason quota.Reason, withheld bool) bool
}

// Request is one call.
type Request struct {
	*http.Request
	// Context replaces the request's own.
	Context context.Context
	Account quota.AccountID
	// Judge is what the answer will be judged by. The handlers that are called may change it.
	Judge   *Judge
	Timeout time.Duration // 0 for none
	Client  Client        // nil for a job
	// Abandoned, if set, keeps the end of Context from cancelling the call. It is called
	// then, in another goroutine, and the answer that comes later is free.
	Abandoned func()
}

// Answer is how a call ended. Close it.
type Answer struct {
	// Reason says why the answer is free. Once it is judged, "" means a success.
	Reason quota.Reason
	Cost   quota.Scans
	// TaskID is the backend's id of the task that a successful submission has started.
	TaskID string
	// Deliverable means that the client may have the backend's answer. A success must be charged first.
	Deliverable bool
	// Err says why there is no whole answer, or why it is unreadable. It is safe to log.
	Err error

	recorder
}

// Call sends r to next and returns the answer, of which the client has seen nothing. Pass it to [Judge.Decide] next.
func (c *Caller) Call(next Func, r Request) *Answer {
	a := &Answer{recorder: recorder{
		Body: c.space.NewBufferFor(spool.Owner(r.Account), c.config.MaxResponse), client: r.Client,
		limit: c.config.MaxResponse, judge: r.Judge, bodiless: r.Method == http.MethodHead,
	}}
	a.open()
	if !c.config.KeepRange { // a part of a success is not a success, and would pass free
		delete(r.Header, "Range")
		delete(r.Header, "If-Range")
	}
	if accepted := r.Header["Accept-Encoding"]; len(accepted) > 0 && r.Judge.rule().ReadsBody() {
		r.Header["Accept-Encoding"] = []string{verdict.AcceptEncoding(accepted)}
	}

	var timedOut bool
	timedOut, a.Err = run(next, a, &r)
	switch {
	case timedOut:
		a.Reason, a.Err = quota.ReasonTimeout, fmt.Errorf("no whole answer within %v", r.Timeout)
	case r.Context.Err() != nil:
		a.Reason = quota.ReasonClientLeft
	case a.overflow != nil:
		a.Reason = a.overflowReason()
		if !a.Spilled {
			a.Err = a.overflow
		}
	case a.Err != nil:
		a.Reason = ReasonFor(a.Err)
	}
	return a
}

// run calls next under the request's timeout, and turns an answer that breaks off into ErrCutOff.
func run(next Func, a *Answer, r *Request) (timedOut bool, err error) {
	ctx := r.Context
	if r.Abandoned != nil && ctx.Err() == nil {
		stop := context.AfterFunc(ctx, r.Abandoned)
		defer stop()
		ctx = context.WithoutCancel(ctx)
	}
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		// A proxy would count a deadline against the backend's health, and does not count a cancellation.
		timer := time.AfterFunc(r.Timeout, cancel)
		defer func() { timedOut = !timer.Stop() }()
	}
	defer func() {
		cause := recover()
		if cause == http.ErrAbortHandler { //nolint:errorlint // a panic's value
			err = ErrCutOff
		} else if cause != nil {
			a.Close()
			panic(cause)
		}
	}()
	return false, next(&a.recorder, r.WithContext(ctx))
}

// ReasonFor says what a handler's failure means. It is ReasonBackendStatus for a
// status that the handler chose itself, such as a 404.
func ReasonFor(err error) quota.Reason {
	failure, ok := errors.AsType[*StatusError](err)
	if !ok {
		return quota.ReasonUpstreamError
	}
	switch failure.Status {
	case http.StatusBadGateway:
		return quota.ReasonUpstreamError
	case http.StatusServiceUnavailable:
		return quota.ReasonUnavailable
	case http.StatusGatewayTimeout:
		return quota.ReasonTimeout
	case http.StatusRequestEntityTooLarge:
		return quota.ReasonTooLarge
	}
	return quota.ReasonBackendStatus
}
