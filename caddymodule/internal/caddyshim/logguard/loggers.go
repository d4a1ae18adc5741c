package logguard

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/push"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy/fastcgi"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
	"go.uber.org/zap"
)

// guardLoggers guards the header-writing loggers that ctx's config has so far.
// Only requests use them and no server has started, so they can be changed in
// place.
func guardLoggers(ctx caddy.Context, app *caddyhttp.App) error {
	loaded, err := private[map[string][]caddy.Module](&ctx, "moduleInstances")
	if err != nil {
		return err
	}
	for _, server := range app.Servers {
		if err := errors.Join(guardField(server, "accessLogger"), guardField(server, "errorLogger")); err != nil {
			return err
		}
	}
	for _, modules := range loaded {
		for _, module := range modules {
			if err := guardModule(module); err != nil {
				return err
			}
		}
	}
	return nil
}

func guardModule(module caddy.Module) error {
	switch module := module.(type) {
	case *rewrite.Rewrite:
		return guardField(module, "logger")
	case *push.Handler:
		return guardField(module, "logger")
	case *reverseproxy.Handler:
		if transport, ok := module.Transport.(*fastcgi.Transport); ok {
			// Active health checks are already running and use the transport's logger,
			// so changing it would be a data race.
			if checks := module.HealthChecks; checks != nil && checks.Active != nil && checks.Active.IsEnabled() {
				return errors.New("a fastcgi proxy with active health checks logs headers in a way that cannot be filtered: use passive health checks on it")
			}
			if err := guardField(transport, "logger"); err != nil {
				return err
			}
		}
		return guardField(module, "logger")
	}
	return nil
}

func guardField[Owner any](owner *Owner, name string) error {
	logger, err := loggerIn(owner, name)
	if logger != nil && !isGuarded(logger) {
		*logger = *guarded(logger)
	}
	return err
}

// guardDefaultLogger guards caddy.Log(), which every load replaces. Other
// goroutines are using it, and Caddy has no setter for it, but this pair of calls
// swaps it under Caddy's own lock.
func guardDefaultLogger() {
	if !isGuarded(caddy.Log()) {
		_, logger, _ := caddy.BufferedLog()
		caddy.UnbufferDefaultLogger(guarded(logger))
	}
}

func loggerIn[Owner any](owner *Owner, name string) (*zap.Logger, error) {
	return private[*zap.Logger](owner, name)
}

// private reads an unexported field of one of Caddy's structs, having checked
// its type. It is the package's only use of Caddy's internals.
func private[Field, Owner any](owner *Owner, name string) (Field, error) {
	field := reflect.ValueOf(owner).Elem().FieldByName(name)
	if want := reflect.TypeFor[Field](); !field.IsValid() || field.Type() != want {
		var zero Field
		return zero, fmt.Errorf("this version of Caddy has no field %s %s in %T: build with the version in Scanmeter's go.mod", name, want, owner)
	}
	return *(*Field)(field.Addr().UnsafePointer()), nil
}
