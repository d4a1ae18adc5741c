// Package dialect is how Scanmeter's answers look on the wire: its headers, and
// its error bodies in each dialect.
package dialect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// Name picks the shape of error bodies.
type Name string

// The dialects. Each is named for the extraction API whose error bodies it has, so that its clients run unchanged.
const (
	IDParse  Name = "idparse"
	Parsurai Name = "parsurai"
)

const (
	defaultBrand   = "IDParse"
	defaultBaseURL = "https://idparse.com/errors/"
	// defaultRetry is the Retry-After of a 503 whose end nobody knows.
	defaultRetry = 2 * time.Second
)

// Config is a dialect with its branding. The zero Config is the default.
type Config struct {
	Name       Name
	Brand      string
	BaseURL    string
	UpgradeURL string
}

// Dialect writes answers. It is safe for concurrent use.
type Dialect struct {
	Config
	included, used, remaining, periodEnds string // header names
	exposed                               string // the names of all our headers, for Access-Control-Expose-Headers
}

var brandPattern = regexp.MustCompile(`^[A-Za-z0-9]+(-[A-Za-z0-9]+)*$`)

// New checks config and fills in its defaults.
func New(config Config) (*Dialect, error) {
	config.Name = cmp.Or(config.Name, IDParse)
	config.Brand = cmp.Or(config.Brand, defaultBrand)
	config.BaseURL = cmp.Or(config.BaseURL, defaultBaseURL)
	if config.Name != IDParse && config.Name != Parsurai {
		return nil, fmt.Errorf("dialect %q is neither %s nor %s", config.Name, IDParse, Parsurai)
	}
	if !brandPattern.MatchString(config.Brand) {
		return nil, fmt.Errorf("brand %q becomes part of header names, so it must be letters, digits and hyphens", config.Brand)
	}
	for _, text := range []string{config.BaseURL, config.UpgradeURL} {
		if u, err := url.Parse(text); text != "" && (err != nil || u.Host == "" || u.Scheme == "") {
			return nil, fmt.Errorf("%q is not a URL such as https://example.com/page", text)
		}
	}
	if !strings.ContainsAny(config.BaseURL[len(config.BaseURL)-1:], "/#=") {
		config.BaseURL += "/"
	}
	d := &Dialect{Config: config}
	exposed := []string{"X-Request-ID", "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "Retry-After", "Location", ShadowHeader, ReplayedHeader}
	name := func(suffix string) string {
		exposed = append(exposed, "X-"+config.Brand+"-"+suffix)
		return http.CanonicalHeaderKey(exposed[len(exposed)-1])
	}
	d.included, d.used, d.remaining, d.periodEnds = name("Scans-Included"), name("Scans-Used"), name("Scans-Remaining"), name("Period-Ends")
	d.exposed = strings.Join(exposed, ", ")
	return d, nil
}

// spell returns a cause's code as this dialect's clients know it.
func (d *Dialect) spell(cause refusal.Cause) refusal.Code {
	if d.Name == Parsurai {
		switch cause {
		case refusal.RateLimited:
			return "rate_limit_exceeded"
		case refusal.QuotaExhausted:
			return "quota_exceeded"
		}
	}
	return cause.Code()
}

type idparseBody struct {
	Success bool `json:"success"`
	Error   struct {
		Type   string       `json:"type"`
		Code   refusal.Code `json:"code"`
		Title  string       `json:"title"`
		Status int          `json:"status"`
		Detail string       `json:"detail"`
	} `json:"error"`
}

type parsuraiBody struct {
	Error struct {
		Code       refusal.Code `json:"code"`
		Message    string       `json:"message"`
		UpgradeURL string       `json:"upgrade_url,omitempty"`
	} `json:"error"`
}

// WriteRefusal sends a refusal. Call Stamp first.
func (d *Dialect) WriteRefusal(w http.ResponseWriter, r *refusal.Refusal) {
	status, wait := r.Status(), r.RetryIn
	if status == http.StatusServiceUnavailable {
		wait = cmp.Or(wait, defaultRetry)
		if d.Name == Parsurai && r.Cause != refusal.QueueFull {
			wait = 0
		}
	}
	if wait != 0 {
		SetRetryAfter(w.Header(), wait)
	}
	if r.Cause == refusal.Unauthorized {
		w.Header()["Www-Authenticate"] = []string{"Bearer"}
	}

	if d.Name == Parsurai {
		var body parsuraiBody
		body.Error.Code, body.Error.Message = d.spell(r.Cause), r.Detail
		if r.Cause == refusal.QuotaExhausted || r.Cause == refusal.FeatureNotInPlan {
			body.Error.UpgradeURL = d.UpgradeURL
		}
		WriteJSON(w, status, &body)
		return
	}
	var body idparseBody
	e := &body.Error
	e.Type, e.Code, e.Title = d.BaseURL+strings.ReplaceAll(string(r.Code()), "_", "-"), r.Code(), r.Title()
	e.Status, e.Detail = status, r.Detail
	WriteJSON(w, status, &body)
}

// WriteJSON sends body as JSON.
func WriteJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header()["Content-Type"] = []string{"application/json"}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only for a client that has left
}

// Seconds returns d in whole seconds, rounded up and at least 1.
func Seconds(d time.Duration) int64 { return max(1, int64((d+time.Second-1)/time.Second)) }

// SetRetryAfter sets the header in whole seconds.
func SetRetryAfter(h http.Header, wait time.Duration) {
	h["Retry-After"] = []string{strconv.FormatInt(Seconds(wait), 10)}
}
