package gate

import (
	"net/http"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// maxLoggedPath is the most bytes of a client's path that go into a log line.
const maxLoggedPath = 256

var (
	unlisted = refusal.New(refusal.NotFound, "The service has no such route. Nothing was charged.")
	doubtful = refusal.New(refusal.InvalidRequest,
		"The path has a dot segment, a doubled or encoded slash, a backslash or %%00. Nothing was charged. Send the route's plain path.")
)

// check runs the checks of the request itself: its route, the plan's features, and its upload.
// It returns the number of documents in the upload, if the route's rule counts them.
func (g *Gate) check(r *Request, to route.Route, who caller, body *body) (files verdict.FileCounts, _ *refusal.Refusal) {
	if to.Kind == route.Unlisted {
		g.suggestLine(r.Request)
	}
	refused := checkHead(r, to, who, body.limit)
	if refused == nil && readsUpload(to) {
		files, refused = checkUpload(r.Request, to, body)
	}
	if refused != nil { // shadow mode goes on, and takes the request for one document
		files = oneOfEach(countedFields(to))
	}
	return files, g.enforce(r, refused)
}

// oneOfEach stands in for counts that are not known.
func oneOfEach(fields []string) verdict.FileCounts {
	files := verdict.FileCounts{}
	for _, field := range fields {
		files[field] = 1
	}
	return files
}

// suggestLine logs the line that would admit a request to an unlisted route.
func (g *Gate) suggestLine(r *http.Request) {
	g.logUnlisted.Do(func() {
		path := r.URL.EscapedPath()
		path = strings.NewReplacer("*", "%2A", "[", "%5B").Replace(path[:min(len(path), maxLoggedPath)]) // which would be wildcards in a line
		g.Logger.Warn("no line of the scanmeter block names this route; to admit it add the line given, or the same with free if the route does no paid work",
			zap.String("method", r.Method), zap.String("line", "meter "+path))
	})
}

// checkHead runs the checks that need neither the ledger nor the body.
func checkHead(r *Request, to route.Route, who caller, bodyLimit int64) *refusal.Refusal {
	switch to.Kind {
	case route.Unlisted:
		return unlisted
	case route.Doubtful:
		return doubtful
	}
	for _, feature := range to.Requires {
		if !who.plan.Has(feature) {
			return refusal.New(refusal.FeatureNotInPlan, "This route needs the feature %q, which plan %q does not include. Change to a plan that does.", feature, who.plan.Terms.Plan)
		}
	}
	if to.Kind != route.Free && isUpgrade(r.Request) {
		return refusal.New(refusal.InvalidRequest, "This route is metered by its answers, so it cannot switch protocols. Send a plain HTTP request.")
	}
	if r.ContentLength > bodyLimit {
		return refusal.New(refusal.TooLarge, "The request body has %d bytes; the limit is %d. Send a smaller one.", r.ContentLength, bodyLimit)
	}
	return nil
}

// bodyLimit is the most bytes in a body on the route: limit, or less if an upload line says so.
func bodyLimit(limit int64, to route.Route) int64 {
	for _, rules := range to.Uploads {
		if most := rules.BodyLimit(); most > 0 {
			limit = min(limit, most)
		}
	}
	return limit
}

// readsUpload reports whether the body must be read whole before the backend is called.
func readsUpload(to route.Route) bool { return len(to.Uploads) > 0 || len(countedFields(to)) > 0 }

// countedFields returns what the route's rule counts with files().
func countedFields(to route.Route) []string {
	if to.Kind == route.Free || to.Kind == route.Public || to.Kind == route.TaskPath || to.Price.Rule == nil {
		return nil
	}
	return to.Price.Rule.CountedFields()
}

// checkUpload reads the body, holds it to the route's upload lines, and counts its documents.
func checkUpload(r *http.Request, to route.Route, body *body) (files verdict.FileCounts, _ *refusal.Refusal) {
	content, refused := body.whole()
	if refused != nil {
		return nil, refused
	}
	inQuery := slices.ContainsFunc(to.Uploads, func(rules *upload.Rules) bool { return rules.InQuery(r.URL) })
	takesNoBody := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodDelete
	if r.ContentLength != 0 || inQuery || !takesNoBody {
		for _, rules := range to.Uploads {
			if rejected := rules.Check(r, content); rejected != nil {
				return nil, rejected
			}
		}
	}
	fields := countedFields(to)
	if len(fields) == 0 {
		return nil, nil
	}
	return upload.CountFiles(r, content, fields)
}
