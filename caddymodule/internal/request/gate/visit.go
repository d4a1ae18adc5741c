package gate

import (
	"context"
	"net/http"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// statusClientLeft is what access logs show for a client that did not wait.
const statusClientLeft = 499

// Report is what a visit has come to so far.
type Report struct {
	RequestID string
	Account   quota.AccountID
	Plan      quota.PlanName
	Outcome   metrics.Outcome
	Scans     quota.Scans
	Shadowed  dialect.Code
}

// Visit is one request at one gate.
type Visit struct {
	gate  *Gate
	w     http.ResponseWriter
	r     *http.Request
	route Route
	next  backend.Func

	id       quota.RequestID
	clientID string
	key      directory.Secret
	account  quota.AccountID
	plan     plan.Plan
	deadline time.Time // for the key source and the ledger together, until the first admission
	standing dialect.Standing

	shadow  bool
	outer   *Visit // of an earlier handler of ours that this request has passed
	inner   *Visit
	counted bool // it has taken its window slot
	metered bool // it has been admitted to be charged
	holding bool // the ledger has a ticket of it that nothing has ended
	body    requestBody

	outcome metrics.Outcome
	scans   quota.Scans
}

type visitKey struct{}

// context lets a later handler of ours find the visit.
func (v *Visit) context() context.Context { return context.WithValue(v.r.Context(), visitKey{}, v) }

// marked is the request as the next handler gets it.
func (v *Visit) marked() *http.Request { return v.r.WithContext(v.context()) }

// Begin names a request. Serve must follow.
func (g *Gate) Begin(w http.ResponseWriter, r *http.Request) *Visit {
	v := &Visit{gate: g, w: w, r: r, shadow: g.Shadow}
	v.key, v.standing.CrossOrigin = g.keyOf(r.Header), len(r.Header["Origin"]) > 0
	if outer, ok := r.Context().Value(visitKey{}).(*Visit); ok {
		// The outer visit has replaced the request's id, and may have removed its key.
		v.outer, outer.inner = outer, v
		v.id, v.clientID, v.counted, v.standing = outer.id, outer.clientID, outer.counted, outer.standing
		if v.key == "" {
			v.key = outer.key
		}
		return v
	}
	v.id = uuid.Must(uuid.NewV7())
	v.standing.RequestID = v.id.String()
	if sent := r.Header[dialect.RequestIDHeader]; len(sent) > 0 {
		v.clientID = events.ClientID(sent[0])
	}
	return v
}

// Report may be called during and after Serve, by its goroutine.
func (v *Visit) Report() Report {
	if v.inner != nil && !v.metered {
		return v.inner.Report()
	}
	return Report{
		RequestID: v.standing.RequestID, Account: v.account, Plan: v.planName(),
		Outcome: v.outcome, Scans: v.scans, Shadowed: v.standing.Shadowed,
	}
}

// Nested reports whether the request has passed another handler of ours, whose Report covers this one.
func (v *Visit) Nested() bool { return v.outer != nil }

func (v *Visit) planName() quota.PlanName {
	if v.plan.Terms == nil {
		return ""
	}
	return v.plan.Terms.Plan
}

// Serve answers the request. It returns only errors of next that are not ours to word.
func (v *Visit) Serve(route Route, next backend.Func) error {
	v.route, v.next = route, next
	// Some clients offer these with every request, and go on without. If a backend
	// took one up, every later request on the connection would pass unseen.
	removeTokens(v.r.Header, "Upgrade", "h2c", "TLS/1.0", "TLS/1.1", "TLS/1.2", "TLS/1.3")
	if v.outer != nil && v.outer.metered {
		return v.serveMeteredElsewhere()
	}
	defer v.end()

	if isPreflight(v.r) {
		return v.preflight()
	}
	if own := v.endpoint(); own != nil {
		v.shadow = false // there is no backend's answer to fall back on
		return v.conclude(own())
	}
	if route.Public {
		v.outcome = metrics.Public
		return v.stream()
	}
	refusal := v.identify()
	if refusal == nil {
		refusal = v.admitForBackend()
	}
	switch {
	case v.stands(refusal):
		return v.conclude(refusal)
	case v.holding:
		return v.forward()
	}
	v.outcome = metrics.Free
	if !route.Free {
		v.outcome = metrics.Uncharged // in shadow mode
	}
	return v.stream()
}

// end runs however the visit ends, a panic included.
func (v *Visit) end() {
	if v.holding {
		v.release(quota.ReasonUpstreamError)
	}
	v.body.close()
	if v.outer != nil {
		return
	}
	report, m := v.Report(), v.gate.node.Metrics
	if report.Outcome == "" {
		report.Outcome = metrics.Outcome(dialect.UpstreamError)
	}
	m.Decision(report.Outcome, report.Plan)
	if report.Shadowed != "" {
		m.Shadowed(metrics.Outcome(report.Shadowed), report.Plan)
	}
}

// clientLeft stands in for a refusal where nobody is left to read one.
var clientLeft = &dialect.Refusal{}

// stands reports whether there is a refusal to make. In shadow mode it only notes the first.
func (v *Visit) stands(refusal *dialect.Refusal) bool {
	if refusal == nil || !v.shadow || refusal == clientLeft {
		return refusal != nil
	}
	if v.standing.Shadowed == "" {
		v.standing.Shadowed = refusal.Code
		if v.gate.shadowed.Allow(10 * time.Millisecond) {
			v.gate.Logger.Info("shadow: would have refused", zap.String("code", string(refusal.Code)),
				zap.String("account", string(v.account)), zap.String("request_id", v.standing.RequestID))
		}
	}
	return false
}

// conclude sends a refusal. With none, an endpoint has answered.
func (v *Visit) conclude(refusal *dialect.Refusal) error {
	switch refusal {
	case nil:
		if v.outcome == "" {
			v.outcome = metrics.Endpoint
		}
	case clientLeft:
		v.outcome = metrics.ClientLeft
		v.stamp()
		v.w.WriteHeader(statusClientLeft)
	default:
		v.outcome = metrics.Outcome(refusal.Code)
		// A timeout has interrupted the connection's reads. And to keep a connection, the server
		// would first read the body, which a client that expects 100 is waiting to be asked for.
		interrupted := refusal.Code == dialect.UpstreamTimeout || refusal.Code == dialect.RequestTimeout
		if v.r.ProtoMajor == 1 && (interrupted || len(v.r.Header["Expect"]) > 0) {
			v.w.Header().Set("Connection", "close")
		}
		v.stamp()
		v.gate.Dialect.WriteRefusal(v.w, refusal)
	}
	return nil
}

func (v *Visit) stamp() { v.gate.Dialect.Stamp(v.w.Header(), &v.standing) }

// unavailable words a failure of ours, whose cause is for the log alone.
func (v *Visit) unavailable(what string, cause error) *dialect.Refusal {
	if v.gate.outage.Allow(time.Second) {
		v.gate.Logger.Error(what+" is unavailable", zap.Error(cause))
	}
	return dialect.Refuse(dialect.Unavailable, "The service cannot reach %s. Nothing was charged. Try again shortly.", what)
}
