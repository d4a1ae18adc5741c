// Package refusal says why a request was not served. One table gives each cause
// its code, HTTP status, receipt reason and metric label.
package refusal

import (
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Refusal is an answer of Scanmeter's own that is not a success. A nil *Refusal means that the request may go on.
type Refusal struct {
	Cause
	// Detail is a sentence for the client, with the figures and what to do next.
	Detail string
	// RetryIn is when to try again. If it is 0, a 503 gets the dialect's default and other statuses get no Retry-After.
	RetryIn time.Duration
	// Fault is the failure of Scanmeter's own that led to the refusal, or nil. It is logged, and the client never sees it.
	Fault error
}

// New returns a refusal whose Detail is formatted as by fmt.Sprintf.
func New(cause Cause, format string, args ...any) *Refusal {
	return &Refusal{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

// After sets RetryIn, and returns r.
func (r *Refusal) After(wait time.Duration) *Refusal {
	r.RetryIn = max(wait, 1)
	return r
}

// Explain returns the refusal that goes with a receipt's reason. A reason that the table lacks reads as Unavailable.
func Explain(reason quota.Reason) *Refusal {
	cause := Unavailable
	for each := range table {
		if reason != "" && table[each].reason == reason {
			cause = Cause(each)
		}
	}
	return New(cause, "%s Nothing was charged.", table[cause].sentence)
}

// Outage is the refusal for a part of Scanmeter that did not answer. The part is named as in "its ledger".
func Outage(part string, err error) *Refusal {
	r := New(Unavailable, "The service cannot reach %s. Nothing was charged. Try again shortly.", part)
	r.Fault = fmt.Errorf("%s is unavailable: %w", part, err)
	return r
}
