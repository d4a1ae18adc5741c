package gate

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Endpoint names a route that the gate answers itself.
type Endpoint string

// The endpoints.
const (
	Quota         Endpoint = "quota"
	Usage         Endpoint = "usage"
	Receipts      Endpoint = "receipts"
	Ready         Endpoint = "ready"
	Notifications Endpoint = "notifications"
	Account       Endpoint = "account"
	Dashboard     Endpoint = "dashboard"
)

// DefaultPaths is where each endpoint is when it is on and has not been moved. The dashboard has no such place.
var DefaultPaths = map[Endpoint]string{
	Quota: "/v1/quota", Usage: "/v1/usage", Receipts: "/v1/receipts", Ready: "/readyz",
	Notifications: "/v1/notifications", Account: "/account", Dashboard: "",
}

// answerer sends an endpoint's answer, or returns its refusal.
type answerer func() *dialect.Refusal

// endpoint returns what answers the request if it is for one of ours, or nil.
func (v *Visit) endpoint() answerer {
	if own := v.dashboardEndpoint(); own != nil {
		return own
	}
	path, method := v.r.URL.Path, v.r.Method
	if method == http.MethodGet || method == http.MethodHead {
		switch v.gate.paths[path] {
		case Ready:
			return v.ready
		case Quota:
			return v.keyed(quota.Requests, v.quota)
		case Usage:
			return v.keyed(quota.Requests, v.usage)
		case Account:
			return v.keyed(quota.Requests, v.accountLimits)
		case Notifications:
			return v.keyed(quota.Requests, v.showNotifications)
		}
		if base := v.gate.Endpoints[Receipts]; base != "" && len(path) > len(base) && path[len(base)] == '/' && strings.HasPrefix(path, base) {
			return v.keyed(quota.Requests, func(quota.Result) *dialect.Refusal { return v.receipt(path[len(base)+1:]) })
		}
	}
	if method == http.MethodPut && v.gate.paths[path] == Notifications {
		return v.keyed(quota.Requests, v.changeNotifications)
	}
	return v.jobEndpoint()
}

// keyed puts the checks up to the window before an endpoint. They also bring this node up to date.
func (v *Visit) keyed(lane quota.Lane, answer func(quota.Result) *dialect.Refusal) answerer {
	return func() *dialect.Refusal {
		if refusal := v.identify(); refusal != nil {
			return refusal
		}
		result, refusal := v.admit(&quota.Admit{Lane: lane})
		if refusal != nil {
			return refusal
		}
		return answer(result)
	}
}

// send writes a body of ours.
func send[T any](v *Visit, status int, body T) *dialect.Refusal {
	v.stamp()
	dialect.WriteJSON(v.w, status, body)
	return nil
}

type envelope[T any] struct {
	Success bool `json:"success"`
	Data    T    `json:"data"`
}

func sendData[T any](v *Visit, data T) *dialect.Refusal {
	return send(v, http.StatusOK, envelope[T]{Success: true, Data: data})
}

// orNull is a value that is null in JSON unless it is present.
func orNull[T any](value T, present bool) *T {
	if !present {
		return nil
	}
	return &value
}

func (v *Visit) ready() *dialect.Refusal {
	v.standing.Private = true
	// In shadow mode the node serves whatever becomes of the ledger.
	if !v.gate.Shadow && v.gate.node.Ready() != nil {
		return dialect.Refuse(dialect.Unavailable, "This node cannot admit requests. Its log and \"caddy scanmeter status\" say why.")
	}
	return sendData(v, struct {
		Ready bool `json:"ready"`
	}{true})
}

type quotaBody struct {
	Account    quota.AccountID `json:"account"`
	Plan       quota.PlanName  `json:"plan"`
	Included   *quota.Scans    `json:"included"`
	Limit      *quota.Scans    `json:"effective_limit"`
	Used       quota.Scans     `json:"used"`
	InFlight   quota.Scans     `json:"in_flight"`
	Remaining  *quota.Scans    `json:"remaining"`
	PeriodEnds *time.Time      `json:"period_ends"`
	RateLimit  *int64          `json:"rate_limit"`
}

func (v *Visit) quotaBody(u quota.Usage) quotaBody {
	rate := v.plan.Terms.Rate.Limit
	return quotaBody{
		Account: v.account, Plan: v.planName(), Used: u.Used, InFlight: u.Held,
		Included: orNull(u.Included, u.Limited()), Limit: orNull(u.Limit, u.Limited()), Remaining: orNull(u.Remaining(), u.Limited()),
		PeriodEnds: orNull(u.Month.End(), !u.Trial), RateLimit: orNull(rate, rate > 0),
	}
}

func (v *Visit) quota(result quota.Result) *dialect.Refusal {
	return sendData(v, v.quotaBody(result.Usage))
}

func (v *Visit) usage(result quota.Result) *dialect.Refusal {
	u := result.Usage
	return send(v, http.StatusOK, struct {
		Calls    quota.Scans    `json:"calls_this_month"`
		Quota    *quota.Scans   `json:"quota"`
		Plan     quota.PlanName `json:"plan_name"`
		ResetsOn *string        `json:"resets_on"`
	}{u.Used, orNull(u.Included, u.Limited()), v.planName(), orNull(u.Month.End().Format(time.DateOnly), !u.Trial)})
}

func (v *Visit) accountLimits(quota.Result) *dialect.Refusal {
	type limits struct {
		Rate        *int64       `json:"rate"`
		PollRate    int64        `json:"poll_rate"`
		Concurrency *int         `json:"concurrency"`
		Queue       *int         `json:"queue"`
		Scans       *quota.Scans `json:"scans"`
	}
	t := v.plan.Terms
	if len(v.gate.Jobs) > 0 {
		t = plan.ForJobs(t)
	}
	return send(v, http.StatusOK, struct {
		ID     quota.AccountID `json:"id"`
		Plan   quota.PlanName  `json:"plan"`
		Limits limits          `json:"limits"`
	}{v.account, t.Plan, limits{
		Rate: orNull(t.Rate.Limit, t.Rate.Limit > 0), PollRate: t.PollRate.Limit, Scans: orNull(t.Included, t.Included != quota.Unlimited),
		Concurrency: orNull(t.Concurrency, t.Concurrency > 0), Queue: orNull(t.Queue, t.Concurrency > 0),
	}})
}

func (v *Visit) receipt(id string) *dialect.Refusal {
	var at time.Time
	if text := v.r.URL.Query().Get("at"); text != "" {
		var err error
		// A + that was not escaped arrives as a space.
		if at, err = time.Parse(time.RFC3339, strings.ReplaceAll(text, " ", "+")); err != nil {
			return dialect.Refuse(dialect.InvalidRequest, "The parameter at must be a time such as 2027-01-31T09:30:00Z.")
		}
	}
	receipt, err := v.gate.node.Receipts.Find(v.r.Context(), v.account, id, at)
	switch {
	case errors.Is(err, events.ErrNoReceipt):
		return dialect.Refuse(dialect.NotFound, "The account has no receipt by that id. A request that was refused before it reached the backend has none, and was free. "+
			"Your own X-Request-ID is found for an hour, and after that with ?at=TIME.")
	case err != nil:
		return v.unavailable("its usage events", err)
	}
	return sendData(v, receipt)
}
