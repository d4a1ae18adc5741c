package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/caddyshim/onward"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// RouteSource is where a command takes a route table from: a preset and a rule, or a configuration file.
type RouteSource struct {
	Preset route.Preset
	Rule   verdict.Spec
	Config string
}

// LoadRoutes compiles a route table, as a handler does.
type LoadRoutes func(RouteSource) (*route.Table, error)

// ruleFlags adds the flags for a preset and a rule.
func ruleFlags(cmd *cobra.Command, source *RouteSource) {
	cmd.Flags().StringVar((*string)(&source.Preset), "preset", "", fmt.Sprintf("The routes and rules of a known backend: %s", route.Presets()))
	cmd.Flags().StringVar(&source.Rule.Success, "success", "", `A CEL expression that is true of a success (default: json("success") == true)`)
	cmd.Flags().StringVar(&source.Rule.Failure, "failure", "", "A CEL expression that is true of a failure (default: whatever is not a success)")
	cmd.Flags().StringVar(&source.Rule.Cost, "cost", "", "A CEL expression for the scans that a success costs (default: 1)")
}

// ruleAt returns the rule that judges the answers at a path, which a method may precede. With no
// path it is the table's main rule. It is an error if answers at that path are not judged at all.
func ruleAt(table *route.Table, path string) (*verdict.Rule, error) {
	if path == "" {
		return table.MainRule().Or(nil), nil
	}
	methods := []string{http.MethodPost, http.MethodPut, http.MethodGet}
	if method, rest, ok := strings.Cut(path, " "); ok && !strings.HasPrefix(method, "/") {
		methods, path = []string{method}, rest
	}
	target, err := url.ParseRequestURI(path)
	if err != nil {
		return nil, errors.New(`--path takes a path such as /v1/ocr, or a method and a path such as "PUT /tika"`)
	}
	var why string
	for _, method := range methods {
		to := table.Find(onward.Sample(method, target), target.EscapedPath())
		switch to.Kind {
		case route.Metered, route.TaskSubmission, route.TaskPath:
			return to.Price.Rule.Or(nil), nil
		case route.Doubtful:
			why = "is a doubtful path, so a request for it gets 400"
		case route.Free, route.Public:
			why = "is free or public, so its answers are never charged"
		case route.Unlisted:
			why = cmp.Or(why, "is unlisted, so a request for it gets 404")
		}
	}
	return nil, fmt.Errorf("%s %s", path, why)
}
