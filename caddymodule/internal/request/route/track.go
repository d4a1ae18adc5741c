package route

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// Track describes a backend's own task API: where a task is submitted, and where its status and result are.
type Track struct {
	Submissions Selector
	// Status and Results may have paths in common. There is at least one result path.
	Status, Results []Template
	Task            *verdict.Task
	// Price is that of a task's result.
	Price Price
	// Expire is how long a task keeps its hold.
	Expire time.Duration
}

// Name tells a handler's task APIs apart, since each may count its ids from 1. It is the first result path.
func (t *Track) Name() string { return t.Results[0].String() }

// paths returns the result paths, and then the status paths.
func (t *Track) paths() []Template { return slices.Concat(t.Results, t.Status) }

// Task is what a table says of a request to a task API.
type Task struct {
	*Track
	Step verdict.Step
	// ID is the task that a TaskPath asks for. It is "" if the request is not exactly
	// a GET or HEAD of a status or result path, since it could then reach any task.
	ID string
}

// findTask returns the track line that r belongs to. Its Track is nil if there is none.
func (t *Table) findTask(r *http.Request) Task {
	if task := t.findTaskPath(r); task.Track != nil {
		return task
	}
	for track := range t.tracks {
		if track.Submissions.possibly(r) {
			return Task{Track: track, Step: verdict.Submission}
		}
	}
	return Task{}
}

// findTaskPath is findTask for the status and result paths alone.
func (t *Table) findTaskPath(r *http.Request) (found Task) {
	var meant Template
	var inQuery []Template // those whose parameter r has
	for track := range t.tracks {
		for _, template := range track.paths() {
			if !template.possibly(r.URL) {
				continue
			}
			if template.inQuery(r.URL) {
				inQuery = append(inQuery, template)
			} else if t.spellsOut(r) { // as "free /tasks/stats" does, which means no task
				continue
			}
			// Of /t/{id}, /t/{id}.json and /t/result?task={id}, the one that spells out most of the path is meant.
			id := template.id(r.URL)
			if found.Track == nil || id != "" && (found.ID == "" || template.fixedLength() > meant.fixedLength()) {
				found, meant = Task{Track: track, Step: track.stepAt(template), ID: id}, template
			}
		}
	}
	// In /api?status=7&result=8 the backend may go by either parameter.
	hasSecondID := slices.ContainsFunc(inQuery, func(other Template) bool { return bareName(other.parameter) != bareName(meant.parameter) })
	if hasSecondID || r.Method != http.MethodGet && r.Method != http.MethodHead {
		found.ID = ""
	}
	return found
}

// taskRoute completes the route of a request to a task API. An operator's track line replaces the preset's
// of the same Name. It keeps the preset's other submissions, and what it leaves out of the price.
func (t *Table) taskRoute(route Route, task Task) Route {
	own, preset := t.Own.track(task.Name()), t.Preset.track(task.Name())
	price, presetPrice := t.Own.Price, t.Preset.Price
	if preset != nil {
		presetPrice = preset.Price.or(presetPrice)
	}
	if own != nil {
		task.Track, price = own, own.Price.or(price)
	}
	route.Kind, route.Task, route.Price = TaskPath, task, price.or(presetPrice).or(Price{Reserve: 1})
	route.Price.Rule = task.Task.Rule(task.Step, route.Price.Rule)
	if task.Step == verdict.Submission {
		route.Kind = TaskSubmission
	}
	return route
}

// CheckTracks refuses an operator's track line that takes a path from the preset's and does not
// replace it. Nobody could fetch the tasks that the preset's submissions start.
func (t *Table) CheckTracks() error {
	for _, own := range t.Own.Tracks {
		for _, preset := range t.Preset.Tracks {
			for _, path := range own.paths() {
				if own.Name() != preset.Name() && slices.Contains(preset.paths(), path) {
					return fmt.Errorf("track: %s is in the preset's track block too; to replace that block, make %s the first result path", path, preset.Name())
				}
			}
		}
	}
	return nil
}

// HasTracks reports whether the table has a track line.
func (t *Table) HasTracks() bool { return len(t.Own.Tracks)+len(t.Preset.Tracks) > 0 }

// tracks yields the operator's track lines, and then the preset's.
func (t *Table) tracks(yield func(*Track) bool) {
	for _, lines := range [...]*Lines{&t.Own, &t.Preset} {
		for i := range lines.Tracks {
			if !yield(&lines.Tracks[i]) {
				return
			}
		}
	}
}

// track returns the track line with that Name, or nil.
func (l *Lines) track(name string) *Track {
	for i := range l.Tracks {
		if l.Tracks[i].Name() == name {
			return &l.Tracks[i]
		}
	}
	return nil
}

// stepAt says what a request for one of t's paths does.
func (t *Track) stepAt(template Template) (step verdict.Step) {
	if slices.Contains(t.Results, template) {
		step |= verdict.Result
	}
	if slices.Contains(t.Status, template) || len(t.Status) == 0 {
		step |= verdict.Status
	}
	return step
}

// spellsOut reports whether some line has r's very path, with no wildcard.
func (t *Table) spellsOut(r *http.Request) bool {
	for _, lines := range [...]*Lines{&t.Own, &t.Preset} {
		if lines.Public.spellsOut(r) || lines.Free.spellsOut(r) ||
			slices.ContainsFunc(lines.Meters, func(m Meter) bool { return m.Routes.spellsOut(r) }) ||
			slices.ContainsFunc(lines.Tracks, func(t Track) bool { return t.Submissions.spellsOut(r) }) {
			return true
		}
	}
	return false
}
