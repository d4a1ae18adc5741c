package endpoints

import (
	"net/http"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/pages"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/summary"
)

// The views that the dashboard's script asks for, at the page's own address.
const (
	usageView pages.View = "usage"
	// alertsView is the notifications endpoint, whose own path the page does not know.
	alertsView pages.View = "alerts"
)

// dashboard returns the endpoint for the dashboard's page or one of its views.
func (s *Set) dashboard(r *http.Request) *Endpoint {
	view, alerts := pages.ViewOf(r), s.notifications(r)
	switch {
	case view == pages.Document && reads(r):
		return &Endpoint{Answer: s.showPage, Open: true}
	case view == usageView && reads(r):
		return &Endpoint{Answer: s.showDashboardUsage}
	case view == alertsView && alerts != nil:
		return alerts
	}
	return &Endpoint{Open: true, Answer: func(http.ResponseWriter, *Call) *refusal.Refusal {
		return refusal.New(refusal.NotFound, "The dashboard has no such view.")
	}}
}

func (s *Set) showPage(w http.ResponseWriter, _ *Call) *refusal.Refusal {
	s.Page.Serve(w)
	return nil
}

// dashboardBody is all that the page shows at first, so that opening it takes one window slot.
type dashboardBody struct {
	Usage    summary.Summary  `json:"usage"`
	Receipts []events.Receipt `json:"receipts"` // nil if they could not be read
	Alerts   *dashboardAlerts `json:"alerts"`   // nil while the notifications endpoint is off
}

// dashboardAlerts is the alert settings without the secret, which the page asks for only to show it.
type dashboardAlerts struct {
	URL              string            `json:"url"`
	Thresholds       []quota.Threshold `json:"thresholds"`
	PlanThresholds   []quota.Threshold `json:"plan_thresholds"`
	OldSecretsExpire *time.Time        `json:"old_secrets_expire_at"`
}

func (s *Set) showDashboardUsage(w http.ResponseWriter, c *Call) *refusal.Refusal {
	account := c.Standing.Account
	body := dashboardBody{Usage: summary.Read(s.Ledger, c.Standing, c.At)}
	if s.Paths[Notifications] != "" {
		record, err := s.Directory.Account(account, directory.Soon())
		if err != nil {
			return refusal.Outage("the account's settings", err)
		}
		body.Alerts = &dashboardAlerts{Thresholds: []quota.Threshold{}, PlanThresholds: append([]quota.Threshold{}, c.Standing.Terms.Alerts...)}
		if record != nil && record.Notifications != nil {
			body.Alerts.OldSecretsExpire = record.Notifications.OldSecretsExpire(time.Now())
			body.Alerts.URL = record.Notifications.URL
			body.Alerts.Thresholds = append(body.Alerts.Thresholds, record.Notifications.Thresholds...)
		}
	}
	if receipts, err := s.Receipts.Recent(c.Context(), account, summary.Receipts); err == nil {
		body.Receipts = append([]events.Receipt{}, receipts...)
	}
	return sendData(w, body)
}
