package onward

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// ErrorRoutes answers a handler's error as Caddy's server would if the error were
// returned to it: with the site's handle_errors routes, or else with the error's status.
// Unlike the server it writes to w, so the caller can see the answer before the client does.
func ErrorRoutes(w http.ResponseWriter, r *http.Request, err error) {
	failure := caddyhttp.HandlerError{StatusCode: http.StatusInternalServerError}
	errors.As(err, &failure)
	sendStatus := caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
		w.WriteHeader(failure.StatusCode)
		return nil
	})
	server := r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	var routes caddyhttp.RouteList
	if server.Errors != nil {
		routes = server.Errors.Routes
	}

	// Error routes see the request as the client sent it.
	sent := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	r = server.Errors.WithError(r, err)
	r.Method, r.RemoteAddr, r.RequestURI, r.URL = sent.Method, sent.RemoteAddr, sent.RequestURI, new(*sent.URL)
	if err := routes.Compile(sendStatus).ServeHTTP(w, r); err != nil {
		w.WriteHeader(failure.StatusCode)
	}
}
