// Package endpoints is what Scanmeter answers itself, without the backend: an
// account's quota, receipts, alert settings and jobs, the dashboard, and readiness.
// The gate checks the key and the window first, and then calls a plain handler here.
package endpoints

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/pages"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/summary"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

// Name is how the configuration refers to an endpoint.
type Name string

// The endpoints.
const (
	Quota         Name = "quota"
	Usage         Name = "usage"
	Receipts      Name = "receipts"
	Ready         Name = "ready"
	Notifications Name = "notifications"
	Account       Name = "account"
	Dashboard     Name = "dashboard"
)

// DefaultPaths is where each endpoint is when it is on and has not been moved. The dashboard has no such place.
var DefaultPaths = map[Name]string{
	Quota: "/v1/quota", Usage: "/v1/usage", Receipts: "/v1/receipts", Ready: "/readyz",
	Notifications: "/v1/notifications", Account: "/account", Dashboard: "",
}

// Ledger is what the endpoints need of the ledger.
type Ledger interface {
	Do(command quota.Command, within time.Duration) (quota.Result, error)
	Job(id quota.RequestID) (quota.JobView, bool)
	JobsOf(account quota.AccountID, route quota.Route, before quota.RequestID, limit int) []quota.JobView
	Allows(command quota.Command) error
}

// JobFiles is what they need of the store of jobs' files.
type JobFiles interface {
	IsDamaged(*quota.Job) bool
	OpenResult(ctx context.Context, job *quota.Job) (*jobs.File, error)
	DropUpload(id quota.RequestID)
}

// Config is one handler's settings for its endpoints.
type Config struct {
	// Paths has the path of each endpoint that is on.
	Paths map[Name]string
	Jobs  []JobRoute
	Page  pages.Dashboard
}

// Set is one handler's endpoints, with the parts that they answer from. It is safe for concurrent use.
type Set struct {
	Config
	// Webhooks says which URLs customers may have called.
	Webhooks webhook.Policy
	// Ready returns why the node cannot serve, or nil.
	Ready func() error

	Ledger    Ledger
	Directory *directory.Directory
	Receipts  *events.Receipts
	Accounts  *summary.Reader
	JobFiles  JobFiles
}

// Call is a request to an endpoint, with what the gate has found out about its caller.
type Call struct {
	*http.Request
	Caller
	// Standing is where the caller's account stood at the time At, with its Profile.
	// For a restricted key, its scans and its rate are that key's own.
	Standing standing.Standing
	At       quota.Instant
	Key      directory.Secret
	// Content is the request's body, for an endpoint that has a MaxBody.
	Content []byte
}

// Endpoint is how one request is answered.
type Endpoint struct {
	// Answer writes the answer, or writes nothing and returns a refusal.
	Answer func(http.ResponseWriter, *Call) *refusal.Refusal
	// Open means that no key is needed and no slot is taken. The Call then has only its Request.
	Open bool
	// EvenIfBlocked lets in an account that is suspended or has no plan. The Call's Standing then says so.
	EvenIfBlocked bool
	// Lane is the window in which the request takes its slot.
	Lane quota.Lane
	// MaxBody is the most bytes in the request's body. If it is 0, the body is not read.
	MaxBody int64
}

// Find returns the endpoint for a request, or nil if it is for the backend.
func (s *Set) Find(r *http.Request) *Endpoint {
	path := r.URL.Path
	is := func(name Name) bool { return path != "" && path == s.Paths[name] }
	if dashboard := s.Paths[Dashboard]; dashboard != "" && strings.TrimSuffix(path, "/") == dashboard {
		return s.dashboard(r)
	}
	if is(Notifications) {
		return s.notifications(r)
	}
	if !reads(r) {
		return s.jobCall(r)
	}
	_, isReceipt := s.receiptID(path)
	switch {
	case is(Ready):
		return &Endpoint{Answer: s.ready, Open: true}
	case is(Quota):
		return &Endpoint{Answer: showQuota}
	case is(Usage):
		return &Endpoint{Answer: showUsage}
	case is(Account):
		return &Endpoint{Answer: s.showLimits}
	case isReceipt:
		return &Endpoint{Answer: s.showReceipt}
	}
	return s.jobCall(r)
}

func reads(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// NotReady is the readiness endpoint's answer while the node cannot serve. It goes to a probe, and turns no client away.
var NotReady = refusal.New(refusal.Unavailable, `This node cannot admit requests. Its log and "caddy scanmeter status" say why.`)

func (s *Set) ready(w http.ResponseWriter, _ *Call) *refusal.Refusal {
	w.Header().Set("Cache-Control", "no-store")
	if s.Ready() != nil {
		return NotReady
	}
	return sendData(w, struct {
		Ready bool `json:"ready"`
	}{true})
}

// send writes a JSON body. It returns nil so that an Answer can end with it.
func send[T any](w http.ResponseWriter, status int, body T) *refusal.Refusal {
	dialect.WriteJSON(w, status, body)
	return nil
}

// sendData is send for a body that goes inside {"success": true, "data": …}.
func sendData[T any](w http.ResponseWriter, data T) *refusal.Refusal {
	return send(w, http.StatusOK, struct {
		Success bool `json:"success"`
		Data    T    `json:"data"`
	}{true, data})
}

// orNull is a value that is null in JSON unless it is present.
func orNull[T any](value T, present bool) *T {
	if !present {
		return nil
	}
	return &value
}
