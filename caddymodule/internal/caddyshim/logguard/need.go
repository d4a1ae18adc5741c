package logguard

import (
	"encoding/json"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// caddyMayLogAuthorization reports whether the value of an Authorization header
// could reach a log. Caddy redacts that header unless a server has
// log_credentials, but not a copy of it under another name, such as header_up makes.
func caddyMayLogAuthorization(app *caddyhttp.App) bool {
	for _, server := range app.Servers {
		if server.Logs != nil && server.Logs.ShouldLogCredentials {
			return true
		}
		routes := slices.Concat(server.Routes, errorRoutes(server.Errors))
		for _, named := range server.NamedRoutes {
			routes = append(routes, *named)
		}
		if slices.ContainsFunc(routes, routeReadsAuthorization) {
			return true
		}
	}
	return false
}

// readsAuthorization matches the ways in which a JSON config can get at the header's
// value: its placeholder, a header_regexp matcher on it, whose groups become placeholders,
// and the same matcher in an expression. It also matches the placeholder of X-API-Key,
// by which a site moves a key from that header into Authorization.
var readsAuthorization = regexp.MustCompile(`(?i)http\.request\.header\.(authorization|x-api-key)|"authorization"\s*:\s*\{|header_regexp\([^)]*authorization`)

// routeReadsAuthorization searches a route and those within it. Part of a config
// is provisioned by now, and Caddy drops a module's JSON once it has loaded the
// module. So both the JSON that is left and the loaded modules are searched.
func routeReadsAuthorization(route caddyhttp.Route) bool {
	parts := []any{route, route.MatcherSets, route.Handlers}
	var inner caddyhttp.RouteList
	for _, handler := range route.Handlers {
		switch handler := handler.(type) {
		case *caddyhttp.Subroute:
			inner = slices.Concat(inner, handler.Routes, errorRoutes(handler.Errors))
		case *intercept.Intercept:
			inner = append(inner, responseRoutes(handler.HandleResponse)...)
		case *reverseproxy.Handler:
			inner = append(inner, responseRoutes(handler.HandleResponse)...)
			parts = append(parts, handler.Transport) // fastcgi logs its env
		}
	}
	config, err := json.Marshal(parts)
	if err != nil {
		return true // what cannot be searched may read it
	}
	return readsAuthorization.Match(config) || slices.ContainsFunc(inner, routeReadsAuthorization)
}

func errorRoutes(config *caddyhttp.HTTPErrorConfig) caddyhttp.RouteList {
	if config == nil {
		return nil
	}
	return config.Routes
}

func responseRoutes(handlers []caddyhttp.ResponseHandler) caddyhttp.RouteList {
	var routes caddyhttp.RouteList
	for _, handler := range handlers {
		routes = append(routes, handler.Routes...)
	}
	return routes
}
