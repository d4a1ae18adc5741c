// Package route says what one handler's configuration makes of a request: whether
// it is public, free, metered, part of a task API or not listed, what it costs, and
// which checks apply. A preset is more lines of the same table.
package route

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// Lines are the route lines of a scanmeter block, or of a preset.
type Lines struct {
	Public, Free Selector
	Meters       []Meter
	Tracks       []Track
	Requires     []Requirement
	Uploads      []Upload
	// Price fills in what the Meters and Tracks leave out, and is the price of a request that none of them selects.
	Price Price
}

// Price is how a metered request is charged. A zero field is not set.
type Price struct {
	Rule    *verdict.Rule
	Reserve quota.Scans
}

// or fills in what p leaves out from fallback.
func (p Price) or(fallback Price) Price {
	filled := Price{Rule: cmp.Or(p.Rule, fallback.Rule), Reserve: cmp.Or(p.Reserve, fallback.Reserve)}
	if p.Rule != nil && fallback.Rule != nil {
		filled.Rule = p.Rule.Or(fallback.Rule)
	}
	return filled
}

// Meter gives some requests a price.
type Meter struct {
	Routes Selector
	Price  Price
}

// Requirement keeps some requests for the plans that have a feature.
type Requirement struct {
	Routes  Selector
	Feature plan.Feature
}

// Upload checks the bodies of some requests.
type Upload struct {
	Routes Selector
	Rules  *upload.Rules
}

// Table is all the lines of one handler. It is safe for concurrent use.
type Table struct {
	// Own are the operator's lines. They come before those of the Preset.
	Own, Preset Lines
	// RefuseUnlisted refuses the requests that no public, free, meter or track line selects.
	RefuseUnlisted bool
}

// Kind is how a request is treated.
type Kind uint8

// The kinds of route.
const (
	// Metered needs a key, and a success is charged.
	Metered Kind = iota
	// Free needs a key and takes a window slot, but is never charged.
	Free
	// Public needs no key and is not counted.
	Public
	// Unlisted is refused, because no line names it.
	Unlisted
	// Doubtful is refused, because a backend might read its path as that of another route.
	Doubtful
	// TaskSubmission starts one of the backend's own tasks, which takes over its hold.
	TaskSubmission
	// TaskPath is the status or the result of such a task. Only the task's account may have it.
	TaskPath
)

// Route is what a table says of one request.
type Route struct {
	Kind Kind
	// Price is set for every kind, since shadow mode and jobs charge requests of other kinds too.
	// Its Rule is nil where the configuration leaves the default rule.
	Price    Price
	Requires []plan.Feature
	Uploads  []*upload.Rules
	// Task is set for a TaskSubmission and a TaskPath, whose Price has the rule for that step of the task.
	Task Task
}

// Find returns the route of r. sentPath is the escaped path that the client sent,
// before any handler rewrote it.
//
// Track lines come before all others. Otherwise a wide free line would give every
// account's results away, and a wide meter line would sell them to any account.
func (t *Table) Find(r *http.Request, sentPath string) Route {
	route := t.findUntracked(r, sentPath)
	if route.Kind == Doubtful {
		return route
	}
	if task := t.findTask(r); task.Track != nil {
		return t.taskRoute(route, task)
	}
	return route
}

// findUntracked returns the route that r has if it is not part of a task API.
func (t *Table) findUntracked(r *http.Request, sentPath string) Route {
	plain := PlainPath(sentPath) && PlainPath(r.URL.EscapedPath())
	own, preset := t.Own.meter(r), t.Preset.meter(r)

	var route Route
	switch {
	case !plain && (len(t.Own.Meters)+len(t.Preset.Meters) > 0 || t.HasTracks()):
		route.Kind = Doubtful
	case plain && t.Own.Public.surely(r):
		route.Kind = Public
	case plain && t.Own.Free.surely(r):
		route.Kind = Free
	case own != nil:
		route.Kind = Metered
	case plain && t.Preset.Free.surely(r):
		route.Kind = Free
	case preset == nil && t.RefuseUnlisted:
		route.Kind = Unlisted
	}

	// An operator who changes only the cost of a preset's route keeps the preset's test of success.
	route.Price = t.Own.priceOf(own).or(t.Preset.priceOf(preset)).or(Price{Reserve: 1})

	// Nobody can tell what a backend makes of a path that is not plain, so it gets every check.
	for _, lines := range [...]*Lines{&t.Own, &t.Preset} {
		for _, line := range lines.Requires {
			if !plain || line.Routes.possibly(r) {
				route.Requires = append(route.Requires, line.Feature)
			}
		}
		for _, line := range lines.Uploads {
			if !plain || line.Routes.possibly(r) {
				route.Uploads = append(route.Uploads, line.Rules)
			}
		}
	}
	return route
}

// FindJob is Find for the submission of a job. Its jobs line names it, and it is never free. If its path
// is none of the preset's, it is rewritten to one of them later, so all the preset's upload lines apply.
func (t *Table) FindJob(r *http.Request, sentPath string) Route {
	route := t.findUntracked(r, sentPath)
	if route.Kind != Doubtful {
		route.Kind = Metered
	}
	if t.Preset.meter(r) == nil {
		for _, line := range t.Preset.Uploads {
			route.Uploads = append(route.Uploads, line.Rules)
		}
	}
	return route
}

// MainRule is the rule of a request that no meter line selects, or nil for the default rule.
func (t *Table) MainRule() *verdict.Rule { return t.Own.Price.or(t.Preset.Price).Rule }

// Hidden returns the paths of meter lines that are not charged as those lines say: the operator's
// that public, free, track or an earlier meter line takes, and the preset's that one of the first three takes.
// sample makes a request to try a path with. Named matchers are left out, since they
// may need more of a request than its path.
func (t *Table) Hidden(sample func(method string, target *url.URL) *http.Request) (paths []string) {
	uncharged := Selector{Patterns: slices.Concat(t.Own.Public.Patterns, t.Own.Free.Patterns)}
	note := func(meter Meter, earlier *Selector) {
		for _, pattern := range meter.Routes.Patterns {
			r := sample(cmp.Or(pattern.Method, http.MethodPost), &url.URL{Path: pattern.Path})
			if uncharged.surely(r) || earlier.possibly(r) || t.findTask(r).Track != nil {
				paths = append(paths, pattern.Path)
			}
		}
	}
	var earlier Selector
	for _, meter := range t.Own.Meters {
		note(meter, &earlier)
		earlier.Patterns = append(earlier.Patterns, meter.Routes.Patterns...)
	}
	for _, meter := range t.Preset.Meters {
		note(meter, new(Selector))
	}
	return paths
}

// meter returns the first meter line that selects r, or nil.
func (l *Lines) meter(r *http.Request) *Meter {
	for i := range l.Meters {
		if l.Meters[i].Routes.possibly(r) {
			return &l.Meters[i]
		}
	}
	return nil
}

// priceOf returns the price of one of l's meter lines, or with nil that of l itself.
func (l *Lines) priceOf(meter *Meter) Price {
	if meter == nil {
		return l.Price
	}
	return meter.Price.or(l.Price)
}
