package caddymodule

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
)

// Selector picks the requests that have one of its paths, or match one of its matcher sets.
type Selector struct {
	// Patterns as in Caddy's path matcher.
	Paths []string `json:"paths,omitempty"`

	MatcherSetsRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`

	paths    []caddyhttp.MatchPath // one for each of Paths
	matchers caddyhttp.MatcherSets
}

func checkPattern(pattern string) error {
	if !strings.HasPrefix(pattern, "/") && !strings.HasPrefix(pattern, "*") {
		return fmt.Errorf("%q is neither a path, which starts with / or *, nor a named matcher, which starts with @", pattern)
	}
	return nil
}

func (s *Selector) provision(ctx caddy.Context) error {
	if s == nil {
		return nil
	}
	if len(s.Paths)+len(s.MatcherSetsRaw) == 0 {
		return errors.New("it needs a path or a matcher")
	}
	for _, pattern := range s.Paths {
		matcher := caddyhttp.MatchPath{pattern}
		if err := errors.Join(checkPattern(pattern), matcher.Provision(ctx)); err != nil {
			return err
		}
		s.paths = append(s.paths, matcher)
	}
	if len(s.MatcherSetsRaw) == 0 {
		return nil
	}
	loaded, err := ctx.LoadModule(s, "MatcherSetsRaw")
	if err != nil {
		return err
	}
	return s.matchers.FromInterface(loaded)
}

// surely is for selectors that lift a check. Caddy ignores a path's case and a
// backend may not; and a backend may read /extract;.png as /extract.
func (s *Selector) surely(r *http.Request) bool {
	if s == nil || strings.Contains(r.URL.Path, ";") {
		return false
	}
	for i, matcher := range s.paths {
		if match, _ := matcher.MatchWithError(r); match && sameCase(s.Paths[i], r.URL.Path) {
			return true
		}
	}
	if len(s.matchers) == 0 {
		return false
	}
	match, err := s.matchers.AnyMatchWithError(r)
	return match && err == nil
}

// sameCase reports whether a path that matches has the pattern's literal parts as they are written.
func sameCase(pattern, path string) bool {
	for holds, more := strings.HasPrefix, true; more; holds = strings.Contains {
		var literal string
		if literal, pattern, more = strings.Cut(pattern, "*"); !more {
			holds = strings.HasSuffix
		}
		if !strings.ContainsAny(literal, "?[{%") && !holds(path, literal) {
			return false
		}
	}
	return true
}

// possibly is for selectors that add a check. It also tries the path as a lenient backend would route it.
func (s *Selector) possibly(r *http.Request) bool {
	if s.matches(r) {
		return true
	}
	loose := gate.LoosePath(r.URL.Path)
	for _, path := range [...]string{loose, loose + "/"} {
		if path == r.URL.Path {
			continue
		}
		other, url := *r, *r.URL
		url.Path, url.RawPath, other.URL = path, "", &url
		if s.matches(&other) {
			return true
		}
	}
	return false
}

func (s *Selector) matches(r *http.Request) bool {
	for _, matcher := range s.paths {
		if match, err := matcher.MatchWithError(r); match || err != nil {
			return true
		}
	}
	if len(s.matchers) == 0 {
		return false
	}
	match, err := s.matchers.AnyMatchWithError(r)
	return match || err != nil
}
