package caddymodule

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

func init() {
	caddy.RegisterModule(adminAPI{})
}

// adminAPI adds the routes under /scanmeter/ to Caddy's admin API.
type adminAPI struct{}

// CaddyModule returns the Caddy module information.
func (adminAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.scanmeter", New: func() caddy.Module { return new(adminAPI) }}
}

// Routes returns one route for all. It writes its own errors, which Caddy would log with what they quote.
func (adminAPI) Routes() []caddy.AdminRoute {
	handler := admin.Handler{Enter: enterCurrentNode}
	return []caddy.AdminRoute{{Pattern: admin.Prefix, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		handler.ServeHTTP(w, r)
		return nil
	})}}
}

// Interface guard.
var _ caddy.AdminRouter = adminAPI{}
