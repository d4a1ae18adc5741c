package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

const (
	routesUsage     = "[METHOD...] PATH|@MATCHER..."
	expressionUsage = "`EXPRESSION`"
)

// options returns the lines of a route table. The scanmeter directive and the presets are both read by them.
//
//	public   <routes>
//	free     <routes>
//	meter    <routes> [{ <price> }]
//	track    <routes> { ... }
//	unlisted meter|refuse
//	require  <feature> <routes>
//	upload   <routes> { ... }
//	<price>
//
// <routes> is any methods, and then one or more paths or named matchers.
func (r *Routes) options(helper httpcaddyfile.Helper) options {
	line := func(set func(args []string) error) option {
		return option{usage: routesUsage, least: 1, most: many, repeatable: true, set: set}
	}
	lines := options{
		"public": line(func(args []string) error {
			r.Public = cmp.Or(r.Public, new(Selector))
			return r.Public.add(helper, args)
		}),
		"free": line(func(args []string) error {
			r.Free = cmp.Or(r.Free, new(Selector))
			return r.Free.add(helper, args)
		}),
		"meter": line(func(args []string) error {
			m := new(Meter)
			r.Meters = append(r.Meters, m)
			if err := m.Routes.add(helper, args); err != nil {
				return err
			}
			return m.Price.options().parse(helper.Dispenser, nil)
		}),
		"track": line(func(args []string) error {
			t := new(Track)
			r.Tracks = append(r.Tracks, t)
			if err := t.Routes.add(helper, args); err != nil {
				return err
			}
			if err := t.parse(helper.Dispenser); err != nil {
				return err
			}
			return checkTrackPaths(r.Tracks)
		}),
		"unlisted": one("meter|refuse", func(text string) error {
			r.Unlisted = Unlisted(text)
			return r.Unlisted.check()
		}),
		"require": {usage: "FEATURE " + routesUsage, least: 2, most: many, repeatable: true, set: func(args []string) error {
			requirement := &Requirement{Feature: args[0]}
			r.Require = append(r.Require, requirement)
			return requirement.Routes.add(helper, args[1:])
		}},
		"upload": line(func(args []string) error {
			u := new(Upload)
			r.Uploads = append(r.Uploads, u)
			if err := u.Routes.add(helper, args); err != nil {
				return err
			}
			return u.parse(helper.Dispenser)
		}),
	}
	maps.Copy(lines, r.Price.options())
	return lines
}

// options returns the lines of a price:
//
//	success <expression>
//	failure <expression>
//	cost    <expression>
//	reserve <n>
func (p *Price) options() options {
	// Each line is checked as it is read, so that an error names that line.
	check := func(alone Price) error {
		_, err := alone.compile()
		return err
	}
	return options{
		"success": one(expressionUsage, func(text string) error { p.Success = text; return check(Price{Success: text}) }),
		"failure": one(expressionUsage, func(text string) error { p.Failure = text; return check(Price{Failure: text}) }),
		"cost":    one(expressionUsage, func(text string) error { p.Cost = text; return check(Price{Cost: text}) }),
		"reserve": one("N", func(text string) error {
			if err := parseNumber(text, &p.Reserve, 1); err != nil {
				return err
			}
			return check(Price{Reserve: p.Reserve})
		}),
	}
}

// add reads the routes of one line.
func (s *Selector) add(helper httpcaddyfile.Helper, args []string) error {
	firstRoute := slices.IndexFunc(args, func(arg string) bool { return !slices.Contains(methods, arg) })
	if firstRoute < 0 {
		return errors.New("a path must follow the method")
	}
	lineMethods := args[:firstRoute]
	for _, route := range args[firstRoute:] {
		var err error
		switch {
		case slices.Contains(methods, route):
			err = fmt.Errorf("the method %s must come before the paths; for other paths with another method, write another line", route)
		case !strings.HasPrefix(route, "@"):
			err = s.addPath(lineMethods, route)
		case len(lineMethods) > 0:
			err = fmt.Errorf("a method applies only to paths; put it inside the matcher %s", route)
		default:
			err = s.addMatcher(helper, route)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Selector) addPath(lineMethods []string, path string) error {
	if len(lineMethods) == 0 {
		s.Paths = append(s.Paths, path)
	}
	for _, method := range lineMethods {
		s.Paths = append(s.Paths, method+" "+path)
	}
	_, _, err := parsePattern(path)
	return err
}

func (s *Selector) addMatcher(helper httpcaddyfile.Helper, name string) error {
	// The helper looks a name up only as a directive's first argument.
	line := helper.WithDispenser(caddyfile.NewDispenser([]caddyfile.Token{{Text: "scanmeter"}, {Text: name}}))
	line.Next()
	set, _, err := line.MatcherToken()
	if err != nil {
		return fmt.Errorf("the matcher %s is not defined", name)
	}
	s.MatcherSetsRaw = append(s.MatcherSetsRaw, set)
	return nil
}

// parse reads:
//
//	upload <routes> {
//		max_size  <size>
//		types     <type>...
//		max_side  <pixels>
//		one_of    <field>...
//		max_items <field> <n>
//		refuse    <field> [unless <value>...]
//		plain_names
//	}
func (u *Upload) parse(d *caddyfile.Dispenser) error {
	oneOf := listOption("FIELD...", &u.OneOf)
	oneOf.repeatable = false // two lines would read as two choices
	checks := 0
	err := options{
		"max_size":    sizeOption(&u.MaxSize),
		"types":       listOption("TYPE...", &u.Types),
		"max_side":    numberOption(&u.MaxSide, 1),
		"one_of":      oneOf,
		"max_items":   {usage: "FIELD N", least: 2, most: 2, repeatable: true, set: u.setMaxItems},
		"refuse":      {usage: "FIELD [unless VALUE...]", least: 1, most: many, repeatable: true, set: u.addRefused},
		"plain_names": switchOption(&u.PlainNames),
	}.parse(d, func() error {
		checks++
		_, err := u.compile()
		return err
	})
	if err == nil && checks == 0 {
		return errors.New("it needs a block with at least one check")
	}
	return err
}

func (u *Upload) setMaxItems(args []string) error {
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
}

func (u *Upload) addRefused(args []string) error {
	refused := RefusedField{Field: args[0]}
	if len(args) > 1 {
		if args[1] != "unless" || len(args) == 2 {
			return errors.New(`write one field a line, and after it nothing or "unless VALUE..."`)
		}
		refused.Unless = args[2:]
	}
	u.Refuse = append(u.Refuse, refused)
	return nil
}
