// Package logguard keeps API keys out of Caddy's logs.
//
// Caddy redacts the Authorization header itself, and for most configs this package
// does nothing. Where a key could be logged all the same, it installs a guard.
//
// Caddy copies each request for its logs before any handler runs, so a handler
// cannot hide a header by deleting it. The guard instead wraps each logger
// through which Caddy writes headers: every server's access and error loggers,
// those of reverse_proxy (and so forward_auth), fastcgi, rewrite and push, and
// the default logger that the admin endpoint uses. It replaces values before an
// encoder, filter or core sees them. Most of those loggers are private fields,
// which it reaches by reflection, so a new version of Caddy can break the guard.
//
// It does not reach what an operator logs on purpose with log_append, or a
// third-party module's own logger.
package logguard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Redact keeps the keys that arrive in the named headers out of the logs of every
// server of the config being provisioned. Call it from an HTTP handler's
// Provision, any number of times.
//
// It installs the guard only if a header other than Authorization is named, a
// server has log_credentials, or a route reads the value of Authorization. The
// guard logs the named headers as REDACTED, along with Authorization, X-API-Key
// and any header beside them that repeats their secret.
//
// A name stays secret until the process ends, because clients go on sending
// keys in a header after a reload stops reading it.
//
// If the logs cannot be guarded the config does not load: the error comes from
// Redact, or from the http app once it has provisioned the remaining handlers.
func Redact(ctx caddy.Context, headers ...string) error {
	app, current, err := provisioning(ctx)
	if err != nil {
		return failure(err)
	}
	secrets.add(headers)
	if !secrets.beyondAuthorization() && !caddyMayLogAuthorization(app) {
		return nil
	}
	guardDefaultLogger()
	for _, server := range app.Servers {
		// The http app provisions its servers one by one. A server without a logger
		// is still to come, and the hook will guard it then.
		logger, err := loggerIn(server, "errorLogger")
		if err != nil {
			return failure(err)
		}
		if server == current || logger == nil {
			armHook(server)
		}
	}
	return nil
}

// provisioning returns the http app and the server that ctx is provisioning.
func provisioning(ctx caddy.Context) (*caddyhttp.App, *caddyhttp.Server, error) {
	for _, module := range slices.Backward(ctx.Modules()) {
		if app, ok := module.(*caddyhttp.App); ok {
			if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
				return app, server, nil
			}
		}
	}
	return nil, nil, errors.New("the handler is not being provisioned by a server of the http app")
}

func failure(cause error) error {
	return fmt.Errorf("cannot keep API keys out of the logs: %w", cause)
}
