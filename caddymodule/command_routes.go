package caddymodule

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/cli"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
)

// loadRoutes is the [cli.LoadRoutes] of "check-rule" and "try".
func loadRoutes(source cli.RouteSource) (*route.Table, error) {
	h := handlerOf(source)
	if source.Config != "" {
		config, _, _, err := caddycmd.LoadConfig(source.Config, "")
		if err != nil {
			return nil, err
		}
		handlers := findHandlers(gjson.ParseBytes(config))
		if len(handlers) != 1 {
			return nil, fmt.Errorf("--config needs a file with one scanmeter directive, and %s has %d", source.Config, len(handlers))
		}
		if err := json.Unmarshal([]byte(handlers[0].Raw), &h); err != nil {
			return nil, err
		}
	}
	ctx, cancel := caddy.NewContext(caddy.Context{Context: context.Background()})
	defer cancel()
	return h.table(ctx)
}

// handlerOf returns the handler that a command's flags describe.
func handlerOf(source cli.RouteSource) Handler {
	rule := source.Rule
	return Handler{Preset: string(source.Preset), Routes: Routes{Price: Price{Success: rule.Success, Failure: rule.Failure, Cost: rule.Cost}}}
}

// findHandlers returns the scanmeter handlers anywhere in a JSON configuration.
func findHandlers(config gjson.Result) (handlers []gjson.Result) {
	if config.Get("handler").Str == "scanmeter" {
		return []gjson.Result{config}
	}
	config.ForEach(func(_, child gjson.Result) bool {
		if child.Type == gjson.JSON {
			handlers = append(handlers, findHandlers(child)...)
		}
		return true
	})
	return handlers
}
