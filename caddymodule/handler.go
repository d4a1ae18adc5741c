package caddymodule

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
)

func init() {
	caddy.RegisterModule(Handler{})
}

// CaddyModule returns the Caddy module information.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.scanmeter", New: func() caddy.Module { return new(Handler) }}
}

// enter keeps the node open for a request. Apps start in any order, so one may come a moment early.
func (a *App) enter() bool {
	select {
	case <-a.started:
	default:
		select {
		case <-a.started:
		case <-time.After(ledger.AdmitWithin):
			return false
		}
	}
	return a.shared.enter()
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if !h.app.enter() {
		if h.Shadow {
			return next.ServeHTTP(w, r)
		}
		gate.RefuseWithoutNode(h.config.Dialect, w, r)
		return nil
	}
	defer h.app.shared.leave()

	visit := h.gate.Begin(w, r)
	replacer := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	if !visit.Nested() {
		replacer.Map(func(name string) (any, bool) { return placeholder(visit, name) })
	}
	return visit.Serve(h.route(r, replacer), backendFunc(next.ServeHTTP))
}

// backendFunc gives the errors of Caddy's handlers the type that the gate knows.
func backendFunc(next func(http.ResponseWriter, *http.Request) error) backend.Func {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := next(w, r)
		if err == nil {
			return nil
		}
		failure := caddyhttp.HandlerError{StatusCode: http.StatusInternalServerError}
		errors.As(err, &failure)
		return &backend.StatusError{Status: failure.StatusCode, Err: err}
	}
}

func (h *Handler) route(r *http.Request, replacer *caddy.Replacer) (route gate.Route) {
	if limit := time.Duration(r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server).WriteTimeout); limit > 0 {
		begun, _ := caddyhttp.GetVar(r.Context(), "start_time").(time.Time)
		route.Deadline = begun.Add(limit - min(limit/10, 5*time.Second))
	}
	if h.Account != nil {
		id, _ := replacer.ReplaceOrErr(h.Account.ID, true, true) // "" if any part is
		route.Asserted.Account, route.Asserted.Plan = quota.AccountID(id), quota.PlanName(replacer.ReplaceAll(h.Account.Plan, ""))
	}
	if h.Public == nil && h.Free == nil && len(h.Require)+len(h.Uploads)+len(h.Jobs) == 0 {
		return route
	}
	sent := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	route.SentPath = sent.URL.EscapedPath()
	// Nobody can tell what a backend makes of any other path, so it gets every check.
	plain := gate.PlainPath(route.SentPath) && gate.PlainPath(r.URL.EscapedPath())
	route.Public, route.Free = plain && h.Public.surely(r), plain && h.Free.surely(r)
	for _, requirement := range h.Require {
		if !plain || requirement.Routes.possibly(r) {
			route.Requires = append(route.Requires, plan.Feature(requirement.Feature))
		}
	}
	for _, u := range h.Uploads {
		if !plain || u.Routes.possibly(r) {
			route.Uploads = append(route.Uploads, &u.rules)
		}
	}
	return route
}

func placeholder(visit *gate.Visit, name string) (any, bool) {
	name, ours := strings.CutPrefix(name, "http.scanmeter.")
	if !ours {
		return nil, false
	}
	switch report := visit.Report(); name {
	case "account":
		return string(report.Account), true
	case "plan":
		return string(report.Plan), true
	case "outcome":
		return string(report.Outcome), true
	case "scans":
		return int64(report.Scans), true
	case "request_id":
		return report.RequestID, true
	case "shadow":
		return string(report.Shadowed), true
	}
	return nil, false
}

// Interface guards.
var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
