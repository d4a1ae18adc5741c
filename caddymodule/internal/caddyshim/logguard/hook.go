package logguard

import (
	"crypto/tls"
	"encoding/json"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
)

func init() { caddy.RegisterModule(hook{}) }

// hookName is the hook's module name, and marks the policy that carries it.
const hookName = "scanmeter_log_guard"

// hook guards the loggers after a server's last handler is provisioned and
// before anything is served. Caddy has no callback for that moment, and apps
// start in any order, but a server's TLS connection policies are the last
// modules that it loads. So the hook is a matcher in a temporary policy, which
// it removes again.
//
// Wrapping the config's shared log cores would need no hook, but it would race
// with health checks, which are running and logging by then.
type hook struct{}

// CaddyModule returns the Caddy module information.
func (hook) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "tls.handshake_match.scanmeter_log_guard",
		New: func() caddy.Module { return new(hook) },
	}
}

// Provision removes the hook's policy and guards every logger made so far.
func (hook) Provision(ctx caddy.Context) error {
	app, server, err := provisioning(ctx)
	if err != nil {
		return failure(err)
	}
	// Delete from a copy, because Caddy is in a loop over the slice.
	server.TLSConnPolicies = slices.DeleteFunc(slices.Clone(server.TLSConnPolicies), carriesHook)
	if len(server.TLSConnPolicies) == 0 {
		server.TLSConnPolicies = nil
	}
	if err := guardLoggers(ctx, app); err != nil {
		return failure(err)
	}
	return nil
}

// Match matches no connection.
func (hook) Match(*tls.ClientHelloInfo) bool { return false }

// armHook adds the temporary policy to a server, once.
func armHook(server *caddyhttp.Server) {
	if !slices.ContainsFunc(server.TLSConnPolicies, carriesHook) {
		server.TLSConnPolicies = append(server.TLSConnPolicies, &caddytls.ConnectionPolicy{
			DefaultSNI:  hookName,
			MatchersRaw: caddy.ModuleMap{hookName: json.RawMessage("{}")},
		})
	}
}

func carriesHook(policy *caddytls.ConnectionPolicy) bool { return policy.DefaultSNI == hookName }

var (
	_ caddy.Provisioner          = hook{}
	_ caddytls.ConnectionMatcher = hook{}
)
