package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

const (
	defaultTaskExpiry = time.Hour
	maxTaskExpiry     = 30 * 24 * time.Hour
)

// Track meters a backend's own task API. A task is held when it is submitted and
// charged when its result is first fetched. Only its account can reach it.
type Track struct {
	// Where tasks are submitted.
	Routes Selector `json:"routes"`

	// A CEL expression for the task's id in the answer to its submission, such as json("task_id").
	ID string `json:"id"`

	// The paths of a task's status, such as /tasks/{id}. Their answers are free. Default: the result paths.
	Status []string `json:"status,omitempty"`

	// The paths whose answers may have a task's result, such as /tasks/{id}/result or /result?task={id}.
	// Open tasks are filed under the first, and get 404 if it changes.
	Result []string `json:"result"`

	// A CEL expression that is true of a status answer if the task has failed, which releases its hold.
	Failed string `json:"failed,omitempty"`

	// A CEL expression that is true of a 2xx answer at a result path while the task is not done.
	// Such an answer is delivered free, and the task keeps its hold.
	Pending string `json:"pending,omitempty"`

	// How long a task keeps its hold and its place, if nothing ends it sooner. Default: 1 hour.
	Expire caddy.Duration `json:"expire,omitempty"`

	// Which results are charged, and how much.
	Price
}

// parse reads:
//
//	track <routes> {
//		id      <expression>
//		status  <path>...
//		result  <path>...
//		failed  <expression>
//		pending <expression>
//		expire  <duration>
//		<price>
//	}
func (t *Track) parse(d *caddyfile.Dispenser) error {
	lines := options{
		"id":      textOption(expressionUsage, &t.ID),
		"status":  listOption("PATH...", &t.Status),
		"result":  listOption("PATH...", &t.Result),
		"failed":  textOption(expressionUsage, &t.Failed),
		"pending": textOption(expressionUsage, &t.Pending),
		"expire":  durationOption(&t.Expire),
	}
	maps.Copy(lines, t.options())
	err := lines.parse(d, func() error {
		_, err := t.compileLines("")
		return err
	})
	if err != nil {
		return err
	}
	return t.checkComplete()
}

// compile checks all but the submission's routes, and puts prefix before the paths.
func (t *Track) compile(prefix string) (route.Track, error) {
	track, err := t.compileLines(prefix)
	return track, errors.Join(err, t.checkComplete())
}

func (t *Track) checkComplete() error {
	switch {
	case t.ID == "":
		return errors.New("it needs an id, which reads the task's id from the submission's answer, as in id `json(\"task_id\")`")
	case len(t.Result) == 0:
		return errors.New("it needs a result path, as in result /tasks/{id}/result")
	}
	return nil
}

// compileLines is compile for a block that may lack lines yet.
func (t *Track) compileLines(prefix string) (track route.Track, err error) {
	track.Expire = cmp.Or(time.Duration(t.Expire), defaultTaskExpiry)
	if track.Expire < time.Second || track.Expire > maxTaskExpiry {
		return track, errors.New("expire must be from 1s to 30d")
	}
	track.Status, err = parseTemplates(prefix, t.Status)
	if err != nil {
		return track, err
	}
	track.Results, err = parseTemplates(prefix, t.Result)
	if err != nil {
		return track, err
	}
	track.Task, err = verdict.CompileTask(verdict.TaskSpec{ID: t.ID, Failed: t.Failed, Pending: t.Pending})
	if err != nil {
		return track, err
	}
	track.Price, err = t.Price.compile()
	return track, err
}

func parseTemplates(prefix string, paths []string) (templates []route.Template, _ error) {
	for _, path := range paths {
		template, err := route.ParseTemplate(prefix + path)
		if err != nil {
			return nil, err
		}
		templates = append(templates, template)
	}
	return templates, nil
}

// checkTrackPaths refuses two blocks with a path in common, since a request for it does not say whose task it means.
func checkTrackPaths(tracks []*Track) error {
	var earlier []string
	for _, t := range tracks {
		paths := slices.Concat(t.Status, t.Result)
		for _, path := range paths {
			if slices.Contains(earlier, path) {
				return fmt.Errorf("%s is in two track blocks; write one block with the submissions of both", path)
			}
		}
		earlier = append(earlier, paths...)
	}
	return nil
}
