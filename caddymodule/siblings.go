package caddymodule

import (
	"errors"
	"reflect"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

var errPriceByMatcher = errors.New("a scanmeter directive with a matcher sets its own price beside another scanmeter directive, which undercharges: " +
	"Caddy may reorder the two, and a path with a trailing slash misses the matcher. " +
	`For a second price, write one directive with "meter PATH { … }"; for different backends, put each directive in the handle block of its backend`)

// checkSiblings refuses two scanmeter directives side by side, where a matcher decides which price applies.
//
// It runs while Caddy provisions the list of routes that h is in. The routes before h's have
// their handlers by then, and h's is the first that has none.
func (h *Handler) checkSiblings(ctx caddy.Context) error {
	routes := enclosingRoutes(ctx)
	own := slices.IndexFunc(routes, func(r caddyhttp.Route) bool { return r.HandlersRaw != nil })
	if own < 0 {
		return nil
	}
	for _, earlier := range routes[:own] {
		if earlier.Terminal || len(earlier.Handlers) == 0 {
			continue
		}
		// Only a directive that is last in its route lets a request go on to the next routes.
		sibling, ok := earlier.Handlers[len(earlier.Handlers)-1].(*Handler)
		if !ok || sibling.samePrices(h) {
			continue
		}
		if len(earlier.MatcherSets) > 0 && sibling.setsPrice() || len(routes[own].MatcherSets) > 0 && h.setsPrice() {
			return errPriceByMatcher
		}
	}
	return nil
}

// enclosingRoutes returns the innermost list of routes that ctx is provisioning.
func enclosingRoutes(ctx caddy.Context) caddyhttp.RouteList {
	for _, module := range slices.Backward(ctx.Modules()) {
		if subroute, ok := module.(*caddyhttp.Subroute); ok {
			return subroute.Routes
		}
	}
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		return server.Routes
	}
	return nil
}

func (h *Handler) setsPrice() bool { return !h.samePrices(new(Handler)) }

func (h *Handler) samePrices(other *Handler) bool {
	return h.Preset == other.Preset && h.spec() == other.spec() && reflect.DeepEqual(h.Meters, other.Meters)
}
