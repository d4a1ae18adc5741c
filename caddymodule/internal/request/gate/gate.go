// Package gate is a request's way through Scanmeter, in net/http terms:
// identify, admit, forward, judge, settle. It also answers our own endpoints.
package gate

import (
	"net/http"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
)

// Config is one handler's settings.
type Config struct {
	Dialect *dialect.Dialect
	Caller  *backend.Caller
	Logger  *zap.Logger

	KeyHeaders []KeyHeader
	ForwardKey bool
	// VerifyURL, or else Asserted, takes identities from outside.
	VerifyURL   string
	Asserted    bool
	DefaultPlan quota.PlanName
	Shadow      bool

	Reserve     quota.Scans
	ReserveWait time.Duration
	MaxRequest  int64
	// OwnRule says that the Caller's rule was configured, and is not the default.
	OwnRule bool
	// Timeout bounds a call to the backend, and again the reading of a body that we must hold.
	Timeout time.Duration

	// Endpoints has the path of each one that is on.
	Endpoints map[Endpoint]string
	Jobs      []JobRoute
}

// JobRoute is a path whose submissions become jobs.
type JobRoute struct {
	Path string
	Name quota.Route
}

// Route is what the configuration's matchers say of one request.
type Route struct {
	Public   bool
	Free     bool
	Requires []plan.Feature
	Uploads  []*upload.Rules
	Asserted directory.Identity
	// SentPath is the escaped path before any handler changed it.
	SentPath string
	// Deadline, if set, is a little before the server stops writing to the client. A
	// success after it would be charged and never delivered.
	Deadline time.Time
}

// Gate is safe for concurrent use.
type Gate struct {
	Config
	node     *node.Node
	settings *node.Settings // of the gate's own configuration, which a request keeps through a reload
	resolver directory.Resolver
	paths    map[string]Endpoint

	outage, lostPlan, shadowed, conflict backend.Throttle
}

// New returns a gate on a running node.
func New(config Config, n *node.Node, settings *node.Settings) *Gate {
	g := &Gate{Config: config, node: n, settings: settings, resolver: n.Directory, paths: map[string]Endpoint{}}
	switch {
	case config.VerifyURL != "":
		g.resolver = directory.Verifier{Directory: n.Directory, URL: config.VerifyURL}
	case config.Asserted:
		g.resolver = directory.Asserted{}
	}
	for name, path := range config.Endpoints {
		g.paths[path] = name
	}
	return g
}

// RefuseWithoutNode answers a request that comes while the node is starting, or has closed.
func RefuseWithoutNode(d *dialect.Dialect, w http.ResponseWriter, r *http.Request) {
	d.Stamp(w.Header(), &dialect.Standing{RequestID: uuid.Must(uuid.NewV7()).String(), CrossOrigin: len(r.Header["Origin"]) > 0})
	d.WriteRefusal(w, dialect.Refuse(dialect.Unavailable, "The service is starting or stopping. Nothing was charged. Try again shortly."))
}

// JobBackend returns how this gate's jobs reach next.
func (g *Gate) JobBackend(next backend.Func) jobs.Backend {
	return func(account quota.AccountID, _ *jobs.Head, r *http.Request) *backend.Answer {
		// To any further handler of ours, a job is a request that is being metered.
		ctx := (&Visit{gate: g, r: r, metered: true}).context()
		return g.Caller.Call(next, backend.Request{Request: r, Context: ctx, Account: account, Timeout: g.Timeout}, g.node.Answers)
	}
}
