package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

func FuzzAnExpiryIsRefusedOrReachesTheNodeAsItWasMeant(f *testing.F) {
	for _, seed := range []string{"90d", "1.5d12h", "-1s", "2030-01-31", "2030-01-31T12:00:00+02:00", "never", "0001-01-01", "106752d"} {
		f.Add(seed)
	}
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		// Without an expiry a key would last for ever, and a grant for one period.
		if expires, err := parseExpiry(text, now); err == nil && expires.IsZero() {
			t.Errorf("%q gives a key no expiry", text)
		}
		var sent, received admin.GrantOrder
		if setExpiry(&sent, text) != nil {
			return
		}
		body, _ := json.Marshal(sent)
		err := json.Unmarshal(body, &received)
		if err != nil || received.Expires != sent.Expires || (received.Expires == 0) == (received.ExpiresIn == nil) {
			t.Errorf("%q is sent as %s: %v", text, body, err)
		}
	})
}

// The address is only read. Nothing is dialled.
func FuzzAnAcceptedBackendHasAHostAPortAndAPath(f *testing.F) {
	for _, seed := range []string{":9000", "ocr.example", "https://ocr.example/v2?a=b", "[::1]:80", "a.example?b", "ftp://a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, to string) {
		backend, path, err := parseBackend(to, "/default")
		if err == nil && (backend.Hostname() == "" || backend.Port() == "" || !strings.HasPrefix(path, "/")) {
			t.Errorf("%q is read as %s and %q", to, backend, path)
		}
	})
}

func FuzzPrintedTextHasNothingThatATerminalActsOn(f *testing.F) {
	for _, seed := range []string{"acme", "a\x1b[2J", "\u202eb", "a\tb\n", "\u009b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if shown := plain(text); strings.ContainsFunc(shown, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }) {
			t.Errorf("%q is printed as %q", text, shown)
		}
	})
}
