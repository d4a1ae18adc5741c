package onward

import (
	"net/http"
	"net/url"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Sample returns a request that no client sent, with all that Caddy's matchers expect to find in one.
func Sample(method string, target *url.URL) *http.Request {
	return caddyhttp.PrepareRequest(inbound(&http.Request{Method: method, URL: target}), caddy.NewReplacer(), nil, new(caddyhttp.Server))
}
