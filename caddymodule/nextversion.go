//go:build nextversion

package caddymodule

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func init() {
	caddy.RegisterModule(bonusAPI{})
}

// bonusAPI lets integration/upgrade use the command that the build tag nextversion adds.
type bonusAPI struct{}

// CaddyModule returns the Caddy module information.
func (bonusAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.scanmeter_bonus", New: func() caddy.Module { return new(bonusAPI) }}
}

// Routes returns /bonus?account=ID.
func (bonusAPI) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{{Pattern: "/bonus", Handler: caddy.AdminHandlerFunc(func(_ http.ResponseWriter, r *http.Request) error {
		shared, leave, err := enterCurrentNode()
		if err != nil {
			return err
		}
		defer leave()
		bonus := &quota.Bonus{Account: quota.AccountID(r.FormValue("account")), Terms: quota.Terms{Plan: "large", Included: 1_000_000, Once: true}}
		_, err = shared.Ledger.Do(bonus, ledger.SettleWithin)
		return err
	})}}
}
