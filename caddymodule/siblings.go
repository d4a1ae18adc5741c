package caddymodule

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

var errPriceByMatcher = errors.New("a scanmeter directive with a matcher sets its own price beside another scanmeter directive, which undercharges: " +
	"Caddy may reorder the two, and a path with a trailing slash misses the matcher. " +
	`For a second price, write one directive with "meter PATH { … }"; for different backends, put each directive in the handle block of its backend`)

// checkSiblings refuses two scanmeter directives side by side, where a matcher decides which price
// applies. It allows two for separate folders, and one that enforces beside one in shadow mode.
func (h *Handler) checkSiblings(ctx caddy.Context) error {
	lists := enclosingRoutes(ctx)
	if len(lists) == 0 {
		return nil
	}
	routes := lists[len(lists)-1]
	own := provisioning(routes)
	if own < 0 {
		return nil
	}
	for _, earlier := range routes[:own] {
		if earlier.Terminal || len(earlier.Handlers) == 0 {
			continue
		}
		// Only a directive that is last in its route lets a request go on to the next routes.
		sibling, ok := earlier.Handlers[len(earlier.Handlers)-1].(*Handler)
		if !ok || sibling.samePrices(h) || sibling.Shadow != h.Shadow || separateFolders(earlier, routes[own]) {
			continue
		}
		if len(earlier.MatcherSets) > 0 && sibling.setsPrice() || len(routes[own].MatcherSets) > 0 && h.setsPrice() {
			return errPriceByMatcher
		}
	}
	return nil
}

// separateFolders reports whether two routes match only folders such as /a/* and /b/*, of which neither holds the other.
func separateFolders(a, b caddyhttp.Route) bool {
	first, ok := folderOf(a)
	second, alsoOK := folderOf(b)
	return ok && alsoOK && !strings.HasPrefix(first, second) && !strings.HasPrefix(second, first)
}

// folderOf returns /a/ for a route whose only matcher is the path /a/*.
func folderOf(r caddyhttp.Route) (folder string, ok bool) {
	if len(r.MatcherSets) != 1 || len(r.MatcherSets[0]) != 1 {
		return "", false
	}
	paths, ok := r.MatcherSets[0][0].(*caddyhttp.MatchPath)
	if !ok || len(*paths) != 1 {
		return "", false
	}
	folder, ok = strings.CutSuffix((*paths)[0], "/*")
	return folder + "/", ok && !strings.Contains(folder, "*")
}

// enclosingRoutes returns the lists of routes that ctx is provisioning, the outermost first.
func enclosingRoutes(ctx caddy.Context) (lists []caddyhttp.RouteList) {
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		lists = append(lists, server.Routes)
	}
	for _, module := range ctx.Modules() {
		if subroute, ok := module.(*caddyhttp.Subroute); ok {
			lists = append(lists, subroute.Routes)
		}
	}
	return lists
}

// provisioning returns the index of the route that Caddy is provisioning, or -1.
// The routes before it have their handlers by then, and it is the first that has none.
func provisioning(routes caddyhttp.RouteList) int {
	return slices.IndexFunc(routes, func(r caddyhttp.Route) bool { return r.HandlersRaw != nil })
}

func (h *Handler) setsPrice() bool { return !h.samePrices(new(Handler)) }

func (h *Handler) samePrices(other *Handler) bool {
	return h.Preset == other.Preset && h.spec() == other.spec() && reflect.DeepEqual(h.Meters, other.Meters) && reflect.DeepEqual(h.Tracks, other.Tracks)
}
