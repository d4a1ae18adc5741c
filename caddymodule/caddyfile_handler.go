package caddymodule

import (
	"fmt"
	"maps"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// lastDirective is the key under which the adapter's state has the last [Handler.Directive].
const lastDirective = "scanmeter.directive"

func init() {
	httpcaddyfile.RegisterHandlerDirective("scanmeter", parseHandler)
	// It runs after authentication, rewrites and encode, and before handle blocks, which would otherwise answer first.
	httpcaddyfile.RegisterDirectiveOrder("scanmeter", httpcaddyfile.After, "encode")
}

// parseHandler reads the directive. [Routes.options] has the lines of its route table.
//
//	scanmeter [<matcher>] {
//		<route table>
//		preset        <name> [<prefix>]
//		jobs          <path> [<name>]
//		on_unreadable withhold|free
//
//		dialect     idparse|parsurai
//		brand       <name> [<url>]
//		upgrade_url <url>
//		endpoint    <name> <path>|off
//
//		key_header   <name> [<scheme>]
//		forward_key
//		verify       <url>
//		account      <id> [<plan>]
//		default_plan <name>
//		shadow
//
//		capacity          <n> [<name>]
//		replay            <duration>|off
//		timeout           <duration>
//		reserve_wait      <duration>
//		max_request_size  <size>
//		max_response_size <size>
//	}
func parseHandler(helper httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	h := new(Handler)
	helper.Next()
	here := locator(helper.Dispenser)
	if helper.NextArg() {
		return nil, here(fmt.Errorf("scanmeter takes a matcher and a block, not %q", helper.Val()))
	}
	err := h.options(helper).parse(helper.Dispenser, func() error {
		_, err := h.compile()
		return err
	})
	if err == nil {
		_, err = h.compileWhole()
	}
	if h.hasOwnCapacity() || len(h.Tracks) > 0 || h.Preset != "" {
		before, _ := helper.State[lastDirective].(int)
		h.Directive = before + 1
		helper.State[lastDirective] = h.Directive
	}
	return h, here(err)
}

func (h *Handler) options(helper httpcaddyfile.Helper) options {
	second := func(args []string) string { return strings.Join(args[1:], "") }
	lines := options{
		"jobs": {usage: "PATH [NAME]", least: 1, most: 2, repeatable: true, set: func(args []string) error {
			h.Jobs = append(h.Jobs, Job{Path: args[0], Name: second(args)})
			return nil
		}},

		"preset": {usage: "NAME [PREFIX]", least: 1, most: 2, set: func(args []string) error {
			h.Preset, h.PresetPrefix = args[0], second(args)
			return nil
		}},
		"on_unreadable": textOption("withhold|free", &h.OnUnreadable),

		"dialect": textOption("idparse|parsurai", &h.Dialect),
		"brand": {usage: "NAME [URL]", least: 1, most: 2, set: func(args []string) error {
			h.Brand, h.BrandURL = args[0], second(args)
			return nil
		}},
		"upgrade_url": textOption("URL", &h.UpgradeURL),
		"endpoint":    {usage: "NAME PATH|off", least: 2, most: 2, repeatable: true, set: h.setEndpoint},

		"key_header": {usage: "NAME [SCHEME]", least: 1, most: 2, repeatable: true, set: func(args []string) error {
			h.KeyHeaders = append(h.KeyHeaders, KeyHeader{Name: args[0], Scheme: second(args)})
			return nil
		}},
		"forward_key": switchOption(&h.ForwardKey),
		"verify":      textOption("URL", &h.Verify),
		"account": {usage: "ID [PLAN]", least: 1, most: 2, set: func(args []string) error {
			h.Account = &Account{ID: args[0], Plan: second(args)}
			return nil
		}},
		"default_plan": textOption("NAME", &h.DefaultPlan),
		"shadow":       switchOption(&h.Shadow),

		"capacity": {usage: "N [NAME]", least: 1, most: 2, set: func(args []string) error {
			h.Capacity = &Capacity{Name: second(args)}
			return parseNumber(args[0], &h.Capacity.Places, 1)
		}},
		"replay": one("DURATION|off", func(text string) error {
			h.Replay = new(caddy.Duration)
			if text == off {
				return nil
			}
			return parseDuration(text, h.Replay, 1)
		}),
		"timeout": durationOption(&h.Timeout),
		"reserve_wait": one("DURATION", func(text string) error {
			h.ReserveWait = new(caddy.Duration)
			return parseDuration(text, h.ReserveWait, 0)
		}),
		"max_request_size":  sizeOption(&h.MaxRequestSize),
		"max_response_size": sizeOption(&h.MaxResponseSize),
	}
	maps.Copy(lines, h.Routes.options(helper))
	return lines
}

func (h *Handler) setEndpoint(args []string) error {
	if h.Endpoints == nil {
		h.Endpoints = map[string]string{}
	}
	if _, set := h.Endpoints[args[0]]; set {
		return fmt.Errorf("%s is set twice", args[0])
	}
	h.Endpoints[args[0]] = args[1]
	return nil
}
