package caddymodule

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/dustin/go-humanize"
)

// many is the most arguments of an option that takes a list.
const many = math.MaxInt

// option is one kind of line in a block.
type option struct {
	// usage names the arguments, for errors.
	usage       string
	least, most int
	repeatable  bool
	// set reads the arguments, and the line's own block if it may have one.
	set func(args []string) error
}

type options map[string]option

// located is an error that has its file and line already.
type located struct{ error }

// locator returns what gives an error the dispenser's present file and line.
func locator(d *caddyfile.Dispenser) func(error) error {
	file, line := d.File(), d.Line()
	return func(err error) error {
		if err == nil || errors.As(err, new(located)) {
			return err
		}
		return located{fmt.Errorf("%w, at %s:%d", err, file, line)}
	}
}

// parse reads the block that follows, if there is one. It calls after, if that is
// not nil, at the end of each line, so that the error it returns names that line.
func (o options) parse(d *caddyfile.Dispenser, after func() error) error {
	seen := map[string]bool{}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		name, here := d.Val(), locator(d)
		opt, known := o[name]
		args := d.RemainingArgs()
		var err error
		switch {
		case !known:
			return here(fmt.Errorf("unknown option %q; the options here are %s", name, strings.Join(slices.Sorted(maps.Keys(o)), ", ")))
		case len(args) < opt.least:
			err = fmt.Errorf("an argument is missing; write %q", strings.TrimSpace(name+" "+opt.usage))
		case len(args) > opt.most:
			err = fmt.Errorf("there are too many arguments; write %q", strings.TrimSpace(name+" "+opt.usage))
		case slices.Contains(args, ""):
			err = errors.New("an argument is empty")
		case seen[name] && !opt.repeatable:
			err = errors.New("it is set twice")
		default:
			err = opt.set(args)
		}
		if err == nil && d.NextBlock(d.Nesting()) {
			err = errors.New("it takes no block")
		}
		if err == nil && after != nil {
			err = after()
		}
		seen[name] = true
		if errors.As(err, new(located)) {
			return err
		} else if err != nil {
			return here(fmt.Errorf("%s: %w", name, err))
		}
	}
	return nil
}

func one(usage string, set func(string) error) option {
	return option{usage: usage, least: 1, most: 1, set: func(args []string) error { return set(args[0]) }}
}

func switchOption(to *bool) option {
	return option{set: func([]string) error { *to = true; return nil }}
}

func textOption[T ~string](usage string, to *T) option {
	return one(usage, func(text string) error { *to = T(text); return nil })
}

func listOption(usage string, to *[]string) option {
	return option{usage: usage, least: 1, most: many, repeatable: true, set: func(args []string) error {
		*to = append(*to, args...)
		return nil
	}}
}

func numberOption[T int | int64](to *T, least T) option {
	return one("N", func(text string) error { return parseNumber(text, to, least) })
}

func sizeOption(to *int64) option {
	return one("SIZE", func(text string) error { return parseSize(text, to) })
}

func durationOption(to *caddy.Duration) option {
	return one("DURATION", func(text string) error { return parseDuration(text, to, 1) })
}

func parseNumber[T int | int64](text string, to *T, least T) error {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err != nil || int64(T(n)) != n:
		return fmt.Errorf("%q is not a whole number", text)
	case n < 0:
		return fmt.Errorf("%d is negative", n)
	case T(n) < least:
		return fmt.Errorf("it must be at least %d; for the default, leave the option out", least)
	}
	*to = T(n)
	return nil
}

func parseSize(text string, to *int64) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt64/4 || strings.Contains(text, ",") {
		return fmt.Errorf("%q is not a positive size such as 20MB or 512MiB", text)
	}
	*to = int64(size)
	return nil
}

func parseDuration(text string, to *caddy.Duration, least caddy.Duration) error {
	duration, err := caddy.ParseDuration(text)
	if err != nil || caddy.Duration(duration) < least {
		return fmt.Errorf("%q is not a positive duration such as 10s or 400d", text)
	}
	*to = caddy.Duration(duration)
	return nil
}
