package route

import (
	"net/http"
	"slices"
	"strings"
)

// Matcher tests a request. Caddy's matchers are given to this package in this form.
type Matcher func(*http.Request) (bool, error)

// Pattern is one path of a line, such as /docs/*.
type Pattern struct {
	// Method limits the pattern to one method, unless it is empty. GET covers HEAD too.
	Method string
	Path   string
	// MatchesPath is Caddy's path matcher for Path.
	MatchesPath Matcher
}

// Selector picks the requests that match one of its patterns or its named matchers.
// The zero Selector picks none.
type Selector struct {
	Patterns []Pattern
	Named    Matcher // nil if there are none
}

func (p *Pattern) allows(method string) bool {
	return p.Method == "" || p.Method == method || p.Method == http.MethodGet && method == http.MethodHead
}

// surely reports whether every backend would agree that r is one of the selected
// requests. Lines that lift a check use it. Caddy ignores a path's letter case and
// a backend may not, and a backend may read /extract;.png as /extract.
func (s *Selector) surely(r *http.Request) bool {
	if strings.Contains(r.URL.Path, ";") {
		return false
	}
	for i := range s.Patterns {
		p := &s.Patterns[i]
		if !p.allows(r.Method) || !sameCase(p.Path, r.URL.Path) {
			continue
		}
		if match, _ := p.MatchesPath(r); match {
			return true
		}
	}
	if s.Named == nil {
		return false
	}
	match, err := s.Named(r)
	return match && err == nil
}

// sameCase reports whether the parts of a pattern between its wildcards are in path, in the same letter case.
func sameCase(pattern, path string) bool {
	for found := strings.HasPrefix; ; found = strings.Contains {
		literal, rest, more := strings.Cut(pattern, "*")
		if !more {
			found = strings.HasSuffix
		}
		isPlainText := !strings.ContainsAny(literal, "?[{%")
		if isPlainText && !found(path, literal) {
			return false
		}
		if !more {
			return true
		}
		pattern = rest
	}
}

// possibly reports whether some backend could take r for one of the selected
// requests. Lines that add a check or a price use it. It also tries the path as a
// lenient backend would route it.
func (s *Selector) possibly(r *http.Request) bool {
	if s.matches(r) {
		return true
	}
	loose := LoosePath(r.URL.Path)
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

// matches counts a matcher that fails as a match, and reads the method in any letter case, as some backends do.
func (s *Selector) matches(r *http.Request) bool {
	method := strings.ToUpper(r.Method)
	for i := range s.Patterns {
		p := &s.Patterns[i]
		if !p.allows(method) {
			continue
		}
		if match, err := p.MatchesPath(r); match || err != nil {
			return true
		}
	}
	if s.Named == nil {
		return false
	}
	match, err := s.Named(r)
	return match || err != nil
}

// spellsOut reports whether one of the patterns has no wildcard, and is r's very path.
func (s *Selector) spellsOut(r *http.Request) bool {
	return !strings.Contains(r.URL.Path, "*") &&
		slices.ContainsFunc(s.Patterns, func(p Pattern) bool { return p.Path == r.URL.Path && p.allows(r.Method) })
}
