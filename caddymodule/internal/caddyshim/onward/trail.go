package onward

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// step is one handler's place in one list of routes.
type step struct {
	before caddyhttp.RouteList
	route  *caddyhttp.Route
	after  caddyhttp.RouteList
	index  int // in route.Handlers
}

// trail is a way from a server's routes down to a handler, outermost step first.
type trail []step

// find returns every trail to target. Only named routes give more than one.
func find(server *caddyhttp.Server, target caddyhttp.MiddlewareHandler) []trail {
	s := search{named: server.NamedRoutes, target: target}
	s.list(nil, server.Routes)
	return s.found
}

type search struct {
	named  map[string]*caddyhttp.Route
	target caddyhttp.MiddlewareHandler
	found  []trail
}

func (s *search) list(outer trail, routes caddyhttp.RouteList) {
	for i := range routes {
		s.route(outer, step{before: routes[:i], route: &routes[i], after: routes[i+1:]})
	}
}

func (s *search) route(outer trail, at step) {
	if slices.ContainsFunc(outer, func(o step) bool { return o.route == at.route }) {
		return // a named route that invokes itself
	}
	for i, handler := range at.route.Handlers {
		at.index = i
		here := append(slices.Clip(outer), at)
		if handler == s.target {
			s.found = append(s.found, here)
			continue
		}
		switch handler := handler.(type) {
		case *caddyhttp.Subroute:
			s.list(here, handler.Routes)
		case *caddyhttp.Invoke:
			if route := s.named[handler.Name]; route != nil {
				s.route(here, step{route: route})
			}
		}
	}
}

// resume returns what follows the handler that all of trails lead to. Among
// several trails it chooses by host alone: the path and headers may have been
// rewritten since they were matched, and a wrong guess is a wrong backend.
func resume(trails []trail) caddyhttp.Handler {
	if len(trails) == 1 {
		return trails[0].compile(unanswered)
	}
	compiled := make([]caddyhttp.Handler, len(trails))
	for i, t := range trails {
		compiled[i] = t.compile(unanswered)
	}
	shared := sharedEnd(trails).compile(ambiguous)
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		var possible []caddyhttp.Handler
		for i, t := range trails {
			if t.admitsHost(r) {
				possible = append(possible, compiled[i])
			}
		}
		if len(possible) == 1 {
			return possible[0].ServeHTTP(w, r)
		}
		return shared.ServeHTTP(w, r)
	})
}

var (
	unanswered = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })
	ambiguous  = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return ErrAmbiguous })
)

// sharedEnd returns the innermost steps that all of trails have in common.
func sharedEnd(trails []trail) trail {
	end := trails[0]
	for _, t := range trails[1:] {
		n := 0
		for n < min(len(end), len(t)) {
			a, b := end[len(end)-1-n], t[len(t)-1-n]
			if a.route != b.route || a.index != b.index {
				break
			}
			n++
		}
		end = end[len(end)-n:]
	}
	return end
}

// admitsHost reports whether the host matchers along t let r through.
func (t trail) admitsHost(r *http.Request) bool {
	admits := func(set caddyhttp.MatcherSet) bool {
		for _, matcher := range set {
			if hosts, ok := matcher.(*caddyhttp.MatchHost); ok && !hosts.Match(r) {
				return false
			}
		}
		return true
	}
	for _, at := range t {
		if sets := at.route.MatcherSets; len(sets) > 0 && !slices.ContainsFunc(sets, admits) {
			return false
		}
	}
	return true
}

// compile chains everything that follows t's handler, ending in last.
func (t trail) compile(last caddyhttp.Handler) caddyhttp.Handler {
	next := last
	for _, at := range t {
		if at.route.Terminal {
			next = unanswered
		} else {
			next = at.after.Compile(next)
		}
		for _, handler := range slices.Backward(at.route.Handlers[at.index+1:]) {
			next = link(handler, next)
		}
	}
	claims := t.groupClaims()
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		for _, claim := range claims {
			// A matcher that fails without the earlier handlers claims nothing.
			_ = claim.ServeHTTP(w, r)
		}
		return next.ServeHTTP(w, r)
	})
}

func link(handler caddyhttp.MiddlewareHandler, next caddyhttp.Handler) caddyhttp.Handler {
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		return handler.ServeHTTP(w, r, next)
	})
}

// groupClaims returns routes without handlers that mark as taken the groups a
// live request would have taken by now. The groups on the trail certainly were;
// those of earlier routes are judged by matching the request as it is now.
func (t trail) groupClaims() []caddyhttp.Handler {
	var certain, matched []caddyhttp.Handler
	for _, at := range t {
		if at.route.Group != "" {
			certain = append(certain, caddyhttp.Route{Group: at.route.Group}.Compile(unanswered))
		}
		for _, earlier := range at.before {
			if earlier.Group != "" {
				claim := caddyhttp.Route{Group: earlier.Group, MatcherSets: earlier.MatcherSets}
				matched = append(matched, claim.Compile(unanswered))
			}
		}
	}
	return append(certain, matched...)
}
