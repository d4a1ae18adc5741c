// Package backend makes one call to the service behind the gate, holds its
// answer back, and says whether that is to be charged, passed on free or withheld.
package backend

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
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

// Caller is how one handler calls and judges its backend. It is safe for concurrent use.
type Caller struct {
	Rule           *verdict.Rule
	MaxResponse    int64
	FreeUnreadable bool
	// KeepRange lets a client ask for a part of the answer, which no rule can judge.
	KeepRange bool
	Logger    *zap.Logger

	warnings
}

// Client is whoever waits for a live request's answer. A job has none.
type Client interface {
	// Writer takes informational answers, and owns the header map.
	Writer() http.ResponseWriter
	// Spill is asked when an answer cannot be held back whole and will not be
	// charged for the given reason. If it returns true, it has sent the header.
	Spill(status int, reason quota.Reason, withheld bool) bool
	// UploadFailure is why the request's body could not be read to its end, or "".
	UploadFailure() quota.Reason
	// Judge returns the settings that the answer is judged by: those given, unless a later handler has its own.
	Judge(given *Caller) *Caller
}

// Request is one call.
type Request struct {
	*http.Request
	// Context replaces the request's own.
	Context context.Context
	Account quota.AccountID
	Timeout time.Duration // 0 for none
	Client  Client        // nil for a job
}

// Answer is how a call ended. Close it.
type Answer struct {
	// Reason is "" for a success, and else why it is free.
	Reason quota.Reason
	Cost   quota.Scans
	// Deliverable means that the client may have the backend's answer: for a success, once charged.
	Deliverable bool
	// Err says why there is no whole answer. It is safe to log.
	Err error

	recorder
}

// Call sends r to next.
func (c *Caller) Call(next Func, r Request, space *spool.Space) *Answer {
	a := &Answer{recorder: recorder{client: r.Client, freeUnreadable: c.FreeUnreadable}}
	a.open(space.NewBufferFor(spool.Owner(r.Account), c.MaxResponse), c.MaxResponse, r.Method == http.MethodHead)
	if !c.KeepRange { // a range of a success is no success, and would pass free
		delete(r.Header, "Range")
		delete(r.Header, "If-Range")
	}
	if accepted := r.Header["Accept-Encoding"]; len(accepted) > 0 && c.Rule.ReadsBody() {
		r.Header["Accept-Encoding"] = []string{verdict.AcceptEncoding(accepted)}
	}

	var timedOut bool
	timedOut, a.Err = run(next, a, &r)
	var upload quota.Reason
	if r.Client != nil {
		c, upload = r.Client.Judge(c), r.Client.UploadFailure()
	}
	switch {
	case timedOut: // first, as it may make the client seem gone
		a.Reason, a.Err = quota.ReasonTimeout, fmt.Errorf("no whole answer within %v", r.Timeout)
	case upload == quota.ReasonSlowUpload && r.Context.Err() != nil: // likewise
		a.Reason = upload
	case r.Context.Err() != nil:
		a.Reason = quota.ReasonClientLeft
	case a.overflow != nil:
		a.Reason = a.overflowReason()
		if !a.Spilled {
			a.Err = a.overflow
		}
	case a.Err != nil && upload != "":
		a.Reason = upload
	case a.Err != nil:
		a.Reason = ReasonFor(a.Err)
	default:
		c.judge(a, space)
	}
	c.warn(a)
	return a
}

func run(next Func, a *Answer, r *Request) (timedOut bool, err error) {
	ctx := r.Context
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		var w http.ResponseWriter
		if a.client != nil {
			w = a.client.Writer()
		}
		alarm := Interrupt(w, r.Timeout, cancel)
		defer func() { timedOut = alarm.Stop() }()
	}
	defer func() {
		if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // a panic's value
			err = ErrCutOff
		} else if cause != nil {
			a.Close()
			panic(cause)
		}
	}()
	return false, next(&a.recorder, r.WithContext(ctx))
}

// ReasonFor classifies a handler's failure.
func ReasonFor(err error) quota.Reason {
	var failure *StatusError
	if !errors.As(err, &failure) {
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

func (c *Caller) judge(a *Answer, space *spool.Space) {
	if a.Status == 0 {
		a.Status = http.StatusOK
	}
	v, err := c.Rule.Judge(verdict.Answer{Status: a.Status, Header: a.header, Body: a.Body}, space, c.MaxResponse)
	if err != nil {
		a.Reason, a.Err = quota.ReasonUnavailable, err
		return
	}
	switch v.Outcome {
	case verdict.Success:
		a.Deliverable, a.Cost = true, quota.Scans(v.Cost)
	case verdict.Failure:
		a.Deliverable, a.Reason = true, quota.ReasonNotSuccess
	case verdict.NotOK:
		a.Deliverable, a.Reason = true, quota.ReasonBackendStatus
	case verdict.Unreadable:
		a.Deliverable, a.Reason, a.Err = c.FreeUnreadable, quota.ReasonUnreadable, errors.New(v.Cause)
	default:
		a.Reason, a.Err = quota.ReasonUpstreamError, errors.New(v.Cause)
	}
	if v.NoSuccessMember {
		c.warnNoSuccessMember()
	}
}

// Alarm ends a request that takes too long.
type Alarm struct {
	timer *time.Timer
	rung  sync.WaitGroup
}

// Interrupt calls cancel after a while, and fails any read of the request's body,
// which a context does not. The connection is then good for one last answer. w may be nil.
func Interrupt(w http.ResponseWriter, after time.Duration, cancel func()) *Alarm {
	a := new(Alarm)
	a.rung.Add(1)
	a.timer = time.AfterFunc(after, func() {
		defer a.rung.Done()
		cancel()
		if w != nil {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // without support, the server's own limits apply
		}
	})
	return a
}

// Stop reports whether the alarm has rung.
func (a *Alarm) Stop() bool {
	if a.timer.Stop() {
		return false
	}
	a.rung.Wait()
	return true
}
