package dialect

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func mustNew(t *testing.T, config Config) *Dialect {
	t.Helper()
	d, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func refuse(t *testing.T, config Config, refusal *Refusal) *httptest.ResponseRecorder {
	t.Helper()
	w := httptest.NewRecorder()
	mustNew(t, config).WriteRefusal(w, refusal)
	return w
}

func TestErrorBodies(t *testing.T) {
	parsurai := Config{Name: Parsurai, UpgradeURL: "https://acme.example/pricing"}
	for _, c := range []struct {
		config Config
		code   Code
		want   string
	}{
		{Config{}, RateLimited, `{"success":false,"error":{"type":"https://idparse.com/errors/rate-limited","code":"rate_limited","title":"Rate Limit Exceeded","status":429,"detail":"D"}}`},
		{Config{BaseURL: "https://acme.example/e"}, QuotaExhausted, `{"success":false,"error":{"type":"https://acme.example/e/quota-exhausted","code":"quota_exhausted","title":"Monthly Quota Exhausted","status":429,"detail":"D"}}`},
		{Config{BaseURL: "https://acme.example/e#"}, FeatureNotInPlan, `{"success":false,"error":{"type":"https://acme.example/e#feature-not-in-plan","code":"feature_not_in_plan","title":"Feature Not In Plan","status":402,"detail":"D"}}`},
		{parsurai, RateLimited, `{"error":{"code":"rate_limit_exceeded","message":"D"}}`},
		{parsurai, QuotaExhausted, `{"error":{"code":"quota_exceeded","message":"D","upgrade_url":"https://acme.example/pricing"}}`},
		{parsurai, FeatureNotInPlan, `{"error":{"code":"feature_not_in_plan","message":"D","upgrade_url":"https://acme.example/pricing"}}`},
		{parsurai, InsufficientScans, `{"error":{"code":"insufficient_scans","message":"D"}}`},
		{Config{Name: Parsurai}, QuotaExhausted, `{"error":{"code":"quota_exceeded","message":"D"}}`},
	} {
		w := refuse(t, c.config, Refuse(c.code, "D"))
		if got := strings.TrimSpace(w.Body.String()); got != c.want || w.Header().Get("Content-Type") != "application/json" {
			t.Errorf("got %s, %v\nwant %s", got, w.Header(), c.want)
		}
	}
}

func TestRetryAfter(t *testing.T) {
	for _, c := range []struct {
		refusal           *Refusal
		idparse, parsurai string
	}{
		{Refuse(RateLimited, "").After(0), "1", "1"},
		{Refuse(RateLimited, "").After(time.Second), "1", "1"},
		{Refuse(RateLimited, "").After(time.Second + 1), "2", "2"},
		{Refuse(QuotaExhausted, "a trial"), "", ""},
		{Refuse(Unavailable, ""), "2", ""},
		{Refuse(Maintenance, "").After(time.Minute), "60", ""},
		{Refuse(QueueFull, "").After(5 * time.Second), "5", "5"},
		{Refuse(UpstreamTimeout, ""), "", ""},
	} {
		for name, want := range map[Name]string{IDParse: c.idparse, Parsurai: c.parsurai} {
			if got := refuse(t, Config{Name: name}, c.refusal).Header().Get("Retry-After"); got != want {
				t.Errorf("%s, %+v: got %q, want %q", name, c.refusal, got, want)
			}
		}
	}
}

func TestStampReplacesTheBackendsHeaders(t *testing.T) {
	at := quota.At(time.Date(2027, 1, 31, 12, 0, 0, 1, time.UTC))
	window := quota.Window{Limit: 60, Remaining: 59, ResetIn: time.Minute}
	usage := quota.Usage{Month: at.Month(), Included: 100, Limit: 110, Used: 105}
	trial, unlimited := quota.Usage{Trial: true, Included: 3, Limit: 3, Used: 3}, quota.Usage{Included: quota.Unlimited, Limit: quota.Unlimited}
	for name, c := range map[string]struct {
		standing Standing
		want     map[string]string
	}{
		"in overage": {Standing{Window: window, WindowAt: at, Metered: true, Usage: usage}, map[string]string{
			"X-Ratelimit-Limit": "60", "X-Ratelimit-Remaining": "59", "X-Ratelimit-Reset": "1801396861",
			"X-Acme-Scans-Included": "100", "X-Acme-Scans-Used": "105", "X-Acme-Scans-Remaining": "0", "X-Acme-Period-Ends": "2027-02-01T00:00:00Z",
		}},
		"trial used up": {Standing{Window: window, WindowAt: at, Metered: true, Usage: trial, Exhausted: true}, map[string]string{
			"X-Ratelimit-Limit": "3", "X-Ratelimit-Remaining": "0",
			"X-Acme-Scans-Included": "3", "X-Acme-Scans-Used": "3", "X-Acme-Scans-Remaining": "0",
		}},
		"no monthly limit": {Standing{Window: window, WindowAt: at - 1, Metered: true, Usage: unlimited}, map[string]string{
			"X-Ratelimit-Limit": "60", "X-Ratelimit-Remaining": "59", "X-Ratelimit-Reset": "1801396860",
		}},
	} {
		got := http.Header{}
		for _, theirs := range []string{"X-Request-ID", "Cache-Control", "X-RateLimit-Reset", "X-Acme-Scans-Used", "X-Acme-Period-Ends"} {
			got.Add(theirs, "theirs")
		}
		c.standing.RequestID, c.standing.Private = "id", true
		mustNew(t, Config{Brand: "Acme"}).Stamp(got, &c.standing)
		want := http.Header{"X-Request-Id": {"id"}, "Cache-Control": {"no-store"}}
		for header, value := range c.want {
			want.Set(header, value)
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", name, got, want)
		}
	}
}

func TestExposedHeadersJoinTheBackendsOnce(t *testing.T) {
	d, header := mustNew(t, Config{}), http.Header{exposeHeader: {"ETag", "Link"}}
	for range 2 {
		d.Stamp(header, &Standing{CrossOrigin: true})
	}
	if got := header[exposeHeader]; len(got) != 1 || !strings.HasPrefix(got[0], "ETag, Link, X-Request-ID, ") || strings.Count(got[0], "X-IDParse-Scans-Used") != 1 {
		t.Errorf("got %q", got)
	}
}

func TestBadConfigs(t *testing.T) {
	for _, config := range []Config{{Name: "klingon"}, {Brand: "Acme Inc"}, {Brand: "Müller"}, {BaseURL: "errors"}, {UpgradeURL: "acme.example/pricing"}} {
		if _, err := New(config); err == nil {
			t.Errorf("%+v was accepted", config)
		}
	}
}
