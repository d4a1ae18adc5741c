package caddymodule

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
)

// readPreset parses a preset's file, with the same code that parses an operator's lines.
func readPreset(name route.Preset) (*Routes, error) {
	text, err := name.Text()
	if err != nil {
		return nil, err
	}
	tokens, err := caddyfile.Tokenize([]byte("scanmeter { "+text+"\n}"), "preset "+string(name))
	if err != nil {
		return nil, err
	}
	routes, helper := new(Routes), httpcaddyfile.Helper{Dispenser: caddyfile.NewDispenser(tokens)}
	helper.Next()
	return routes, routes.options(helper).parse(helper.Dispenser, nil)
}

// checkPreset checks the name and the prefix of the handler's preset.
func (h *Handler) checkPreset() error {
	if h.Preset == "" && h.PresetPrefix != "" {
		return errors.New("preset_prefix needs a preset")
	}
	if h.Preset == "" {
		return nil
	}
	if _, err := route.Preset(h.Preset).Text(); err != nil || h.PresetPrefix == "" {
		return err
	}
	return checkRoutePath("the prefix", h.PresetPrefix)
}

// table returns the handler's own lines together with those of its preset.
func (h *Handler) table(ctx caddy.Context) (*route.Table, error) {
	own, err := h.Routes.compile(ctx, "")
	if err != nil || h.Preset == "" {
		return &route.Table{Own: own, RefuseUnlisted: h.Unlisted == UnlistedRefuse}, err
	}
	preset, err := readPreset(route.Preset(h.Preset))
	if err != nil {
		return nil, err
	}
	lines, err := preset.compile(ctx, h.PresetPrefix)
	if err != nil {
		return nil, fmt.Errorf("preset %s: %w", h.Preset, err)
	}
	table := &route.Table{Own: own, Preset: lines, RefuseUnlisted: cmp.Or(h.Unlisted, preset.Unlisted) == UnlistedRefuse}
	return table, table.CheckTracks()
}
