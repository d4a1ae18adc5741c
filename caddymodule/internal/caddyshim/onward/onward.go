// Package onward resumes a request in the middle of a Caddy site: it runs the
// handlers that follow a given one, with no client connection and without the
// handlers that precede it.
//
// What those earlier handlers did to the request's URL and headers must already
// be in the request. What they kept beside it (vars, map outputs, regexp
// captures, the authenticated user) is absent, and so is whatever they would do
// to the response, error routes included.
package onward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

var (
	// ErrNotFound means that no server's routes lead to the handler through
	// subroutes and named routes. Error routes and response routes are not
	// searched: they cannot run without the error or response that led to them.
	ErrNotFound = errors.New("handler is not among a site's own routes (handle_errors, handle_response and named routes that nothing invokes do not count)")

	// ErrAmbiguous is returned by a Chain whose request runs off the end of a
	// named route when its host does not tell which invoke it came from.
	ErrAmbiguous = errors.New("cannot tell which invoke of the named route this request came from: move the backend's handler into the named route")
)

// Chain serves r with the handlers that follow one handler. r needs only a
// method, URL, Host, Header, RemoteAddr, Body, ContentLength, a context and, if
// it arrived over HTTPS, a non-nil TLS; it is not modified, though its body is
// read. Handlers' errors and panics, http.ErrAbortHandler included, reach the
// caller; a proxy's failure to connect comes inside a [*net.OpError] whose Op is
// "dial". As for a live request, nothing is written if no handler answers.
//
// A Chain is safe for concurrent use. A call in progress outlives its config.
type Chain func(w http.ResponseWriter, r *http.Request) error

// After returns the Chain that a live request would see as handler's next.
// handler is the provisioned module's pointer. Call After once every app is
// provisioned; the http app need not have started.
func After(ctx caddy.Context, handler caddyhttp.MiddlewareHandler) (Chain, error) {
	module, err := ctx.AppIfConfigured("http")
	if err != nil {
		return nil, fmt.Errorf("finding the handlers after %T: %w", handler, err)
	}
	app, ok := module.(*caddyhttp.App)
	if !ok {
		return nil, fmt.Errorf("finding the handlers after %T: the http app is a %T", handler, module)
	}
	for _, server := range app.Servers {
		if trails := find(server, handler); len(trails) > 0 {
			return chain(server, resume(trails)), nil
		}
	}
	return nil, fmt.Errorf("finding the handlers after %T: %w", handler, ErrNotFound)
}

func chain(server *caddyhttp.Server, next caddyhttp.Handler) Chain {
	return func(w http.ResponseWriter, r *http.Request) error {
		err := next.ServeHTTP(w, caddyhttp.PrepareRequest(inbound(r), caddy.NewReplacer(), w, server))
		if errors.As(err, new(reverseproxy.DialError)) { // which does not unwrap to its cause
			return &net.OpError{Op: "dial", Err: err}
		}
		return err
	}
}

// inbound copies r into the shape that net/http gives a server's requests.
func inbound(r *http.Request) *http.Request {
	ctx := r.Context()
	if ctx.Value(http.LocalAddrContextKey) == nil {
		// The {http.request.local} placeholders panic without one.
		ctx = context.WithValue(ctx, http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4zero})
	}
	r = r.Clone(ctx)
	if r.TLS != nil {
		// Otherwise Caddy takes it for early data and distrusts RemoteAddr.
		state := *r.TLS
		state.HandshakeComplete = true
		r.TLS = &state
	}
	if r.Host == "" {
		r.Host = r.URL.Host
	}
	// reverse_proxy would take a scheme left here for the backend's.
	r.URL.Scheme, r.URL.Host = "", ""
	r.RequestURI = r.URL.RequestURI()
	if r.ProtoMajor == 0 {
		r.Proto, r.ProtoMajor, r.ProtoMinor = "HTTP/1.1", 1, 1
	}
	if r.Header == nil {
		r.Header = http.Header{}
	}
	if r.Body == nil {
		r.Body = http.NoBody
	}
	return r
}
