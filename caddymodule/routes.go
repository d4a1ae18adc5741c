package caddymodule

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// Routes is a handler's route table: which requests need a key, what each costs,
// and what is checked. A preset is a Routes too.
type Routes struct {
	// Routes that need no key and are not counted.
	Public *Selector `json:"public,omitempty"`

	// Routes that need a key and take a window slot, but are never charged. Their answers stream.
	Free *Selector `json:"free,omitempty"`

	// Routes that are charged, each at its own price. The first that matches applies.
	Meters []*Meter `json:"meter,omitempty"`

	// The backend's own task APIs. They come before public, free and meter.
	Tracks []*Track `json:"track,omitempty"`

	// What becomes of a request that no public, free, meter, track or jobs line names: "meter" or
	// "refuse". Default: refuse with a preset, and meter without one.
	Unlisted Unlisted `json:"unlisted,omitempty"`

	// Routes that only some plans may use.
	Require []*Requirement `json:"require,omitempty"`

	// Routes whose uploads are checked before the backend sees them.
	Uploads []*Upload `json:"uploads,omitempty"`

	// What the meter and track lines leave out, and the price of an unlisted request.
	Price
}

// Unlisted is a value of the setting of that name.
type Unlisted string

// What can become of an unlisted request.
const (
	UnlistedMeter  Unlisted = "meter"
	UnlistedRefuse Unlisted = "refuse"
)

// Price says which answers are charged, and how much.
type Price struct {
	// A CEL expression that is true of a success. Default: json("success") == true.
	Success string `json:"success,omitempty"`

	// A CEL expression that is true of a failure, which is delivered free. If it is set, a 2xx
	// answer that is neither is withheld. Default: whatever is not a success is a failure.
	Failure string `json:"failure,omitempty"`

	// A CEL expression for the scans that a success costs. Default: 1.
	Cost string `json:"cost,omitempty"`

	// Scans held while a request runs. Default: 1.
	Reserve int64 `json:"reserve,omitempty"`
}

// Meter gives some routes their own price.
type Meter struct {
	Routes Selector `json:"routes"`
	Price
}

// Requirement keeps some routes for the plans that have a feature.
type Requirement struct {
	Feature string   `json:"feature"`
	Routes  Selector `json:"routes"`
}

// Upload is what some routes accept. What it leaves out is not checked.
type Upload struct {
	Routes Selector `json:"routes"`

	// The most bytes in one file, after base64 is decoded.
	MaxSize int64 `json:"max_size,omitempty"`

	// The kinds of file, told by content: jpeg, png, webp, pdf, tiff.
	Types []string `json:"types,omitempty"`

	// The most pixels along an image's side.
	MaxSide int `json:"max_side,omitempty"`

	// Fields of which exactly one must be given.
	OneOf []string `json:"one_of,omitempty"`

	// The most items in each named list.
	MaxItems map[string]int `json:"max_items,omitempty"`

	// Fields that a request must not give.
	Refuse []RefusedField `json:"refuse,omitempty"`

	// Refuses a file whose name is a path, for a backend that saves an upload under the client's name for it.
	PlainNames bool `json:"plain_names,omitempty"`
}

// RefusedField is a field of a form, a query or a JSON body that gets a request refused.
type RefusedField struct {
	Field string `json:"field"`

	// The values that it may have all the same.
	Unless []string `json:"unless,omitempty"`
}

// compile checks the lines, loads their named matchers, and puts prefix before their paths.
func (r *Routes) compile(ctx caddy.Context, prefix string) (lines route.Lines, err error) {
	if slices.Contains(r.Meters, nil) || slices.Contains(r.Tracks, nil) || slices.Contains(r.Require, nil) || slices.Contains(r.Uploads, nil) {
		return lines, errors.New("an item of meter, track, require or uploads is null")
	}
	var failures []error
	note := func(line string, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", line, err))
		}
	}
	selector := func(line string, s *Selector) route.Selector {
		compiled, err := s.compile(ctx, prefix)
		note(line, err)
		return compiled
	}
	lines.Public, lines.Free = selector("public", r.Public), selector("free", r.Free)
	for _, m := range r.Meters {
		price, err := m.compile()
		note("meter", err)
		lines.Meters = append(lines.Meters, route.Meter{Routes: selector("meter", &m.Routes), Price: price})
	}
	for _, t := range r.Tracks {
		track, err := t.compile(prefix)
		note("track", err)
		track.Submissions = selector("track", &t.Routes)
		lines.Tracks = append(lines.Tracks, track)
	}
	note("track", checkTrackPaths(r.Tracks))
	for _, q := range r.Require {
		lines.Requires = append(lines.Requires, route.Requirement{Routes: selector("require", &q.Routes), Feature: plan.Feature(q.Feature)})
	}
	for _, u := range r.Uploads {
		rules, err := u.compile()
		note("upload", err)
		lines.Uploads = append(lines.Uploads, route.Upload{Routes: selector("upload", &u.Routes), Rules: rules})
	}
	lines.Price, err = r.Price.compile()
	return lines, errors.Join(append(failures, err, r.Unlisted.check())...)
}

func (u Unlisted) check() error {
	if u != "" && u != UnlistedMeter && u != UnlistedRefuse {
		return fmt.Errorf("unlisted is %q; it must be %s or %s", u, UnlistedMeter, UnlistedRefuse)
	}
	return nil
}

func (p Price) spec() verdict.Spec {
	return verdict.Spec{Success: p.Success, Failure: p.Failure, Cost: p.Cost}
}

func (p Price) compile() (price route.Price, err error) {
	if p.Reserve < 0 || p.Reserve > verdict.MaxCost {
		return price, fmt.Errorf("reserve must be from 1 to %d", verdict.MaxCost)
	}
	price.Reserve = quota.Scans(p.Reserve)
	if p.spec() != (verdict.Spec{}) {
		price.Rule, err = verdict.Compile(p.spec())
	}
	return price, err
}

func (u *Upload) compile() (*upload.Rules, error) {
	if u.MaxSize < 0 || u.MaxSide < 0 || slices.ContainsFunc(slices.Collect(maps.Values(u.MaxItems)), func(n int) bool { return n < 0 }) {
		return nil, errors.New("max_size, max_side and max_items must not be negative")
	}
	rules := &upload.Rules{MaxSize: u.MaxSize, MaxSide: u.MaxSide, OneOf: u.OneOf, MaxItems: u.MaxItems, PlainNames: u.PlainNames}
	for _, name := range u.Types {
		kind, err := upload.ParseType(name)
		if err != nil {
			return nil, err
		}
		rules.Types = append(rules.Types, kind)
	}
	for _, refused := range u.Refuse {
		if err := upload.Refused(refused).Validate(); err != nil {
			return nil, err
		}
		rules.Refuse = append(rules.Refuse, upload.Refused(refused))
	}
	return rules, nil
}
