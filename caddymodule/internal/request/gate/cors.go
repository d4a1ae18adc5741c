package gate

import (
	"net/http"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
)

const requestMethodHeader = "Access-Control-Request-Method"

// isPreflight reports whether r is a browser's question whether it may make a request to another origin.
func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && len(r.Header["Origin"]) > 0 && len(r.Header[requestMethodHeader]) > 0
}

// allowsAnyOrigin reports whether a page on any origin may read our own answer to r. It may where
// the identity is a key, which the page must know in order to send it. An identity
// from elsewhere may rest on a cookie or an address, which the browser lends to every page.
func (g *Gate) allowsAnyOrigin(r *Request) bool { return r.Visit.facts.CrossOrigin && !g.Asserted }

// preflight serves a preflight, which has no key and is not counted. Whoever would
// answer the request that it asks about answers the preflight too.
func (g *Gate) preflight(r *Request) (*refusal.Refusal, error) {
	if r.shadow {
		return g.stream(r, caller{}, metrics.Public)
	}
	asked := *r.Request
	asked.Method = r.Header.Get(requestMethodHeader)
	kind := g.Routes.Find(&asked, r.SentPath).Kind
	ourEndpoint := g.Endpoints.Find(&asked) != nil || g.Endpoints.Submission(&asked) != nil
	siteDecides := !g.allowsAnyOrigin(r) || r.Writer.Header().Get(dialect.AllowOriginHeader) != ""
	// Nobody but its account may reach a task, and a preflight names none.
	if kind == route.Unlisted || kind == route.Doubtful || kind == route.TaskPath || ourEndpoint && !siteDecides {
		g.answerPreflight(r)
		return nil, nil
	}
	// Some backends ignore the method, so no body goes either way, and no work can be had for nothing.
	dropBody(r.Request)
	delete(r.Header, "Upgrade")
	r.Writer = bodilessWriter{r.Writer}
	return g.stream(r, caller{}, metrics.Public)
}

// answerPreflight allows the method and headers that were asked for, where the site has not said otherwise.
func (g *Gate) answerPreflight(r *Request) {
	r.Visit.report.Outcome = metrics.Public
	w := g.ownWriter(r)
	for answer, question := range map[string]string{
		"Access-Control-Allow-Methods": requestMethodHeader,
		"Access-Control-Allow-Headers": "Access-Control-Request-Headers",
	} {
		if w.Header().Get(answer) == "" && r.Header.Get(question) != "" {
			w.Header()[answer] = r.Header[question]
		}
	}
	w.WriteHeader(http.StatusNoContent)
}

// bodilessWriter sends an answer's status and headers, and drops its body.
type bodilessWriter struct{ http.ResponseWriter }

func (w bodilessWriter) WriteHeader(status int) {
	delete(w.Header(), "Content-Length")
	delete(w.Header(), "Content-Encoding")
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap lets handlers flush.
func (w bodilessWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (bodilessWriter) Write(p []byte) (int, error) { return len(p), nil }
