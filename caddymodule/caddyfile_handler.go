package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func init() {
	httpcaddyfile.RegisterHandlerDirective("scanmeter", parseHandler)
	// After authentication, rewrites and encode, but before handle blocks, which would else answer first.
	httpcaddyfile.RegisterDirectiveOrder("scanmeter", httpcaddyfile.After, "encode")
}

// parseHandler reads the directive, where a route is a path or a named matcher:
//
//	scanmeter [<matcher>] {
//		public  <route>...
//		free    <route>...
//		require <feature> <route>...
//		upload  <route>... { ... }
//		jobs    <path> [<name>]
//
//		preset        <name>
//		success       <expression>
//		cost          <expression>
//		reserve       <n>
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
	return h, here(err)
}

func (h *Handler) options(helper httpcaddyfile.Helper) options {
	routes := func(to **Selector) option {
		return option{usage: "PATH|@MATCHER...", least: 1, most: many, repeatable: true, set: func(args []string) error {
			*to = cmp.Or(*to, new(Selector))
			return (*to).add(helper, args)
		}}
	}
	second := func(args []string) string { return strings.Join(args[1:], "") }
	return options{
		"public": routes(&h.Public),
		"free":   routes(&h.Free),
		"require": {usage: "FEATURE PATH|@MATCHER...", least: 2, most: many, repeatable: true, set: func(args []string) error {
			requirement := &Requirement{Feature: args[0]}
			h.Require = append(h.Require, requirement)
			return requirement.Routes.add(helper, args[1:])
		}},
		"upload": {usage: "PATH|@MATCHER...", least: 1, most: many, repeatable: true, set: func(args []string) error {
			u := new(Upload)
			h.Uploads = append(h.Uploads, u)
			if err := u.Routes.add(helper, args); err != nil {
				return err
			}
			return u.parse(helper.Dispenser)
		}},
		"jobs": {usage: "PATH [NAME]", least: 1, most: 2, repeatable: true, set: func(args []string) error {
			h.Jobs = append(h.Jobs, Job{Path: args[0], Name: second(args)})
			return nil
		}},

		"preset":        textOption("NAME", &h.Preset),
		"success":       textOption("`EXPRESSION`", &h.Success),
		"cost":          textOption("`EXPRESSION`", &h.Cost),
		"reserve":       numberOption(&h.Reserve, 1),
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

		"timeout": durationOption(&h.Timeout),
		"reserve_wait": one("DURATION", func(text string) error {
			h.ReserveWait = new(caddy.Duration)
			return parseDuration(text, h.ReserveWait, 0)
		}),
		"max_request_size":  sizeOption(&h.MaxRequestSize),
		"max_response_size": sizeOption(&h.MaxResponseSize),
	}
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

func (s *Selector) add(helper httpcaddyfile.Helper, routes []string) error {
	for _, route := range routes {
		if !strings.HasPrefix(route, "@") {
			if err := checkPattern(route); err != nil {
				return err
			}
			s.Paths = append(s.Paths, route)
			continue
		}
		// The helper looks a name up only as a directive's first argument.
		line := helper.WithDispenser(caddyfile.NewDispenser([]caddyfile.Token{{Text: "scanmeter"}, {Text: route}}))
		line.Next()
		set, _, err := line.MatcherToken()
		if err != nil {
			return fmt.Errorf("the matcher %s is not defined", route)
		}
		s.MatcherSetsRaw = append(s.MatcherSetsRaw, set)
	}
	return nil
}

// parse reads:
//
//	upload <route>... {
//		max_size  <size>
//		types     <type>...
//		max_side  <pixels>
//		one_of    <field>...
//		max_items <field> <n>
//	}
func (u *Upload) parse(d *caddyfile.Dispenser) error {
	oneOf := listOption("FIELD...", &u.OneOf)
	oneOf.repeatable = false // two lines would read as two choices
	err := options{
		"max_size": sizeOption(&u.MaxSize),
		"types":    listOption("TYPE...", &u.Types),
		"max_side": numberOption(&u.MaxSide, 1),
		"one_of":   oneOf,
		"max_items": {usage: "FIELD N", least: 2, most: 2, repeatable: true, set: func(args []string) error {
			if u.MaxItems == nil {
				u.MaxItems = map[string]int{}
			}
			if u.MaxItems[args[0]] != 0 {
				return fmt.Errorf("%s is set twice", args[0])
			}
			var most int
			err := parseNumber(args[1], &most, 1)
			u.MaxItems[args[0]] = most
			return err
		}},
	}.parse(d, u.compile)
	if err == nil && u.MaxSize == 0 && u.MaxSide == 0 && len(u.Types)+len(u.OneOf)+len(u.MaxItems) == 0 {
		return errors.New("it needs a block with at least one check")
	}
	return err
}
