package gate

import (
	"net/http"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/pages"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/summary"
)

// The views that the dashboard asks for.
const (
	usageView pages.View = "usage"
	// alertsView is the notifications endpoint, at the one address that the page can be sure of.
	alertsView pages.View = "alerts"
)

// dashboardEndpoint returns what answers a request for the dashboard or its data, or nil.
func (v *Visit) dashboardEndpoint() answerer {
	if path := v.gate.Endpoints[Dashboard]; path == "" || strings.TrimSuffix(v.r.URL.Path, "/") != path {
		return nil
	}
	read := v.r.Method == http.MethodGet || v.r.Method == http.MethodHead
	switch view := pages.ViewOf(v.r); {
	case read && view == pages.Document:
		return v.dashboardPage
	case read && view == usageView:
		return v.keyed(quota.Requests, v.dashboardUsage)
	case read && view == alertsView && v.gate.hasAlerts():
		return v.keyed(quota.Requests, v.showNotifications)
	case v.r.Method == http.MethodPut && view == alertsView && v.gate.hasAlerts():
		return v.keyed(quota.Requests, v.changeNotifications)
	}
	return func() *dialect.Refusal { return dialect.Refuse(dialect.NotFound, "The dashboard has no such view.") }
}

func (g *Gate) hasAlerts() bool { return g.Endpoints[Notifications] != "" }

func (v *Visit) dashboardPage() *dialect.Refusal {
	page := pages.Dashboard{Brand: v.gate.Dialect.Brand, UpgradeURL: v.gate.Dialect.UpgradeURL}
	if !v.gate.Asserted {
		place := v.gate.browserKeyHeader()
		page.KeyHeader, page.KeyScheme = place.Name, place.Scheme
	}
	v.stamp()
	page.Serve(v.w)
	return nil
}

// browserKeyHeader prefers a header of the gate's own, which leaves Authorization
// to any basic_auth in front of it. Scripts may not set Cookie, Proxy-… or Sec-….
func (g *Gate) browserKeyHeader() KeyHeader {
	for _, place := range g.KeyHeaders {
		switch first, _, _ := strings.Cut(place.Name, "-"); first {
		case Bearer.Name, "Cookie", "Proxy", "Sec":
		default:
			return place
		}
	}
	return Bearer
}

// dashboardBody is all that the page shows at first, for one window slot.
type dashboardBody struct {
	Usage    summary.Summary  `json:"usage"`
	Receipts []events.Receipt `json:"receipts"` // nil if they could not be read
	Alerts   *dashboardAlerts `json:"alerts"`   // nil while the notifications endpoint is off
}

// dashboardAlerts lacks the secret, which the page asks for only to show it.
type dashboardAlerts struct {
	URL            string            `json:"url"`
	Thresholds     []quota.Threshold `json:"thresholds"`
	PlanThresholds []quota.Threshold `json:"plan_thresholds"`
}

func (v *Visit) dashboardUsage(result quota.Result) *dialect.Refusal {
	n, terms := v.gate.node, v.plan.Terms
	body := dashboardBody{Usage: ledger.Query(n.Ledger, func(s *quota.State) summary.Summary { return summary.Of(s, v.account, terms, result.At) })}
	if v.gate.hasAlerts() {
		record, err := n.Directory.Account(v.account, directory.Soon())
		if err != nil {
			return v.unavailable("the account's settings", err)
		}
		body.Alerts = &dashboardAlerts{Thresholds: []quota.Threshold{}, PlanThresholds: append([]quota.Threshold{}, terms.Alerts...)}
		if record != nil && record.Notifications != nil {
			body.Alerts.URL = record.Notifications.URL
			body.Alerts.Thresholds = append(body.Alerts.Thresholds, record.Notifications.Thresholds...)
		}
	}
	if receipts, err := n.Receipts.Recent(v.r.Context(), v.account, summary.Receipts); err == nil {
		body.Receipts = append([]events.Receipt{}, receipts...)
	}
	return sendData(v, body)
}
