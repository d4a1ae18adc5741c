package gate

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/endpoints"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Report is how a request has ended so far, for access logs and metrics.
type Report struct {
	RequestID string
	Account   quota.AccountID
	Plan      quota.PlanName
	Outcome   metrics.Outcome
	Scans     quota.Scans
	// Shadowed is the code of the refusal that shadow mode let pass, or "".
	Shadowed refusal.Code
}

// Visit is the record of one request. If the request passes several scanmeter
// handlers they share it, so that it has one id, takes one slot and is charged once.
type Visit struct {
	id       quota.RequestID
	clientID string // the X-Request-ID that the client sent
	// key is kept here because the first handler removes it from the request.
	key directory.Secret
	// dialect is that of the handler which answers the request.
	dialect *dialect.Dialect
	facts   dialect.Facts
	report  Report
	// refused is the refusal that the client was sent, or nil. endedKey is the client's key if that is revoked or expired.
	refused  *refusal.Refusal
	endedKey *directory.Key

	hasSlot bool // the request has taken its slot in the account's window
	// admitted is the time of the ledger's first result for the request.
	admitted quota.Instant
	// metering is nil until a handler holds scans for the request.
	metering *metering
	// paid is the charge that the answer is for, which an earlier request may have made. It is zero for a free answer.
	paid paidCharge
}

// paidCharge is what the ledger must be told of a charge, if its answer breaks off or is fetched again.
type paidCharge struct {
	request quota.RequestID // the one that was charged
	charge  quota.Charge
	// undelivered says that an earlier request's copy of the answer broke off.
	undelivered bool
}

func chargeOf(p quota.Purchase) paidCharge { return paidCharge{p.Request, p.Charge, p.Undelivered} }

type visitKey struct{}

// Begin returns the record of a request. If no earlier handler has made one, it
// gives the request its id, and first is true. Call [Gate.Serve] next.
func Begin(r *http.Request) (v *Visit, first bool) {
	if earlier, ok := r.Context().Value(visitKey{}).(*Visit); ok {
		return earlier, false
	}
	v = &Visit{id: uuid.Must(uuid.NewV7())}
	v.facts = dialect.Facts{RequestID: v.id.String(), CrossOrigin: len(r.Header["Origin"]) > 0}
	if sent := r.Header[dialect.RequestIDHeader]; len(sent) > 0 {
		v.clientID = events.ClientID(sent[0])
	}
	return v, true
}

// Report may be called during and after Serve, from the request's own goroutine.
func (v *Visit) Report() Report {
	report := v.report
	report.RequestID = v.facts.RequestID
	if v.facts.Shadowed != nil {
		report.Shadowed = v.facts.Shadowed.Code()
	}
	return report
}

// Count adds the request to the metrics. Call it once, when the request has ended.
func (v *Visit) Count(m *metrics.Metrics) {
	report := v.Report()
	if report.Outcome == "" { // a handler panicked
		report.Outcome = metrics.Outcome(refusal.UpstreamError.Code())
	}
	m.Decision(report.Outcome, report.Plan)
	if report.Shadowed != "" {
		m.Shadowed(metrics.Outcome(report.Shadowed), report.Plan)
	}
	if refused := cmp.Or(v.refused, v.facts.Shadowed); refused != nil && refused.Cause != refusal.ClientLeft && refused != endpoints.NotReady {
		m.Refusals.Add(v.describe(refused))
	}
}

// describe says who got a refusal and why, for the operator.
func (v *Visit) describe(refused *refusal.Refusal) (kind metrics.RefusalKind, detail string) {
	kind = metrics.RefusalKind{Account: v.report.Account, Code: metrics.Outcome(refused.Code()), Status: refused.Status(), Shadowed: v.refused == nil}
	if key := v.endedKey; key != nil && !key.Erased {
		kind.Account = key.Account
		if key.Revoked.IsZero() {
			return kind, "Key " + string(key.Hash.ID()) + " has expired."
		}
		return kind, "Key " + string(key.Hash.ID()) + " is revoked."
	}
	// These tell of limits and outages. The details of other refusals may repeat what the client sent, which may be secret.
	switch refused.Cause {
	case refusal.RateLimited, refusal.QuotaExhausted, refusal.InsufficientScans, refusal.QueueFull, refusal.Unavailable:
		return kind, refused.Detail
	}
	return kind, ""
}

// Request is one request as one handler gets it.
type Request struct {
	*http.Request
	Writer http.ResponseWriter
	Visit  *Visit

	// SentPath is the escaped path that the client sent, before any handler changed it.
	SentPath string
	// Asserted is the identity that an earlier handler has established, for a gate that takes one.
	Asserted directory.Identity
	// Deadline, if set, is a little before the server stops writing to the client.
	// A success after it would be charged and never delivered.
	Deadline time.Time

	// Next is the rest of the site's handlers.
	Next backend.Func
	// OnError answers an error of Next as the site would: with its error pages, or with the bare status.
	OnError func(http.ResponseWriter, *http.Request, error)

	// shadow is the gate's Shadow, except for our own endpoints, which have no backend to fall back on.
	shadow bool
	// client ends when the client leaves. So does the request's own context, unless it has an Idempotency-Key.
	client context.Context
}

// onward returns the context for the next handlers, in which a later handler of ours finds the Visit.
func (r *Request) onward() context.Context {
	return context.WithValue(r.Context(), visitKey{}, r.Visit)
}
