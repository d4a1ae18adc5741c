// Package logguard keeps the values of secret headers out of Caddy's logs.
//
// Caddy copies each request for its logs before any handler runs, so a handler
// cannot hide a header by deleting it. The guard instead sits in each logger
// through which Caddy writes headers: every server's access and error loggers,
// those of reverse_proxy (and so forward_auth), fastcgi, rewrite and push, and
// the default logger that the admin endpoint uses. It replaces values before an
// encoder, filter or core sees them.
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

// Redact makes every server of the config being provisioned log the named
// headers as REDACTED, along with Authorization and X-API-Key and any header
// beside them that repeats their secret. Call it from an HTTP handler's
// Provision, any number of times.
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
	guardDefaultLogger()
	for _, server := range app.Servers {
		// The http app gives a server its loggers when that server's turn comes.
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
