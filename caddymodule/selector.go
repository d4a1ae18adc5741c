package caddymodule

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
)

// Selector picks the requests that have one of its paths, or match one of its matcher sets.
type Selector struct {
	// Patterns as in Caddy's path matcher. One may start with a method and a space, as in "GET /docs".
	Paths []string `json:"paths,omitempty"`

	MatcherSetsRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`
}

// methods are those that a path may be limited to.
var methods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
}

// parsePattern reads one of a selector's Paths.
func parsePattern(text string) (method, path string, err error) {
	method, path, _ = strings.Cut(text, " ")
	if !slices.Contains(methods, method) {
		method, path = "", text
	}
	if !strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "*") {
		return "", "", fmt.Errorf("%q is neither a path, which starts with / or *, nor a named matcher, which starts with @, nor a method in capitals", text)
	}
	return method, path, nil
}

// compile loads the selector's matchers, and puts prefix before its paths. A nil selector picks nothing.
func (s *Selector) compile(ctx caddy.Context, prefix string) (compiled route.Selector, err error) {
	if s == nil {
		return compiled, nil
	}
	if len(s.Paths)+len(s.MatcherSetsRaw) == 0 {
		return compiled, errors.New("it needs a path or a matcher")
	}
	for _, text := range s.Paths {
		method, path, err := parsePattern(text)
		if err != nil {
			return compiled, err
		}
		matcher := caddyhttp.MatchPath{prefix + path}
		if err := matcher.Provision(ctx); err != nil {
			return compiled, err
		}
		compiled.Patterns = append(compiled.Patterns, route.Pattern{Method: method, Path: prefix + path, MatchesPath: matcher.MatchWithError})
	}
	if len(s.MatcherSetsRaw) == 0 {
		return compiled, nil
	}
	loaded, err := ctx.LoadModule(s, "MatcherSetsRaw")
	if err != nil {
		return compiled, err
	}
	var sets caddyhttp.MatcherSets
	if err := sets.FromInterface(loaded); err != nil {
		return compiled, err
	}
	compiled.Named = sets.AnyMatchWithError
	return compiled, nil
}
