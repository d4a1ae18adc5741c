package dialect

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Header names, in canonical form.
const (
	RequestIDHeader = "X-Request-Id"
	AccountHeader   = "X-Scanmeter-Account"
	// ShadowHeader names what shadow mode would have answered.
	ShadowHeader = "X-Scanmeter-Shadow"

	limitHeader     = "X-Ratelimit-Limit"
	remainingHeader = "X-Ratelimit-Remaining"
	resetHeader     = "X-Ratelimit-Reset"
	exposeHeader    = "Access-Control-Expose-Headers"
)

// Standing is what the checks have found out about a request so far.
type Standing struct {
	RequestID   string
	CrossOrigin bool
	// Private is set once the request is past the checks of key, suspension and maintenance.
	Private bool

	Window   quota.Window
	WindowAt quota.Instant

	// Metered is set once the check of scans has a result, which Usage is.
	Metered   bool
	Usage     quota.Usage
	Exhausted bool // the rate headers then describe the period

	Shadowed Code
}

// Stamp sets our headers, in place of any of the same names from the backend.
func (d *Dialect) Stamp(h http.Header, s *Standing) {
	// One allocation holds every header's list of values, and one more all the numbers.
	values := make([]string, 0, 11)
	set := func(name, value string) {
		values = append(values, value)
		h[name] = values[len(values)-1 : len(values) : len(values)]
	}
	var digits strings.Builder
	number := func(name string, value int64) {
		var scratch [20]byte
		if digits.Cap() == 0 {
			digits.Grow(64)
		}
		start := digits.Len()
		digits.Write(strconv.AppendInt(scratch[:0], value, 10))
		set(name, digits.String()[start:])
	}

	set(RequestIDHeader, s.RequestID)
	if s.Private {
		set("Cache-Control", "no-store")
	}
	switch u := s.Usage; {
	case s.Exhausted:
		number(limitHeader, int64(u.Limit))
		number(remainingHeader, int64(u.Remaining()))
		if delete(h, resetHeader); !u.Trial {
			number(resetHeader, u.Month.End().Unix())
		}
	case s.Window.Limit > 0:
		number(limitHeader, s.Window.Limit)
		number(remainingHeader, s.Window.Remaining)
		number(resetHeader, s.WindowAt.Add(s.Window.ResetIn+time.Second-1).Time().Unix())
	}
	if u := s.Usage; s.Metered && u.Limited() {
		number(d.included, int64(u.Included))
		number(d.used, int64(u.Used))
		number(d.remaining, int64(max(0, u.Included-u.Used)))
		if u.Trial {
			delete(h, d.periodEnds)
		} else {
			set(d.periodEnds, u.Month.End().Format(time.RFC3339))
		}
	} else if s.Metered {
		for _, name := range [...]string{d.included, d.used, d.remaining, d.periodEnds} {
			delete(h, name)
		}
	}
	if s.Shadowed != "" {
		set(ShadowHeader, string(d.Spell(s.Shadowed)))
	}
	if !s.CrossOrigin {
		return
	}
	if theirs := strings.Join(h[exposeHeader], ", "); !strings.Contains(theirs, d.exposed) {
		set(exposeHeader, strings.TrimPrefix(theirs+", "+d.exposed, ", "))
	}
}
