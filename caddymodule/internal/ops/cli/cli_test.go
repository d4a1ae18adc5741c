package cli

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

func TestExpiryIsATimeADateOrADuration(t *testing.T) {
	now := time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"2030-01-31T12:00:00+02:00": "2030-01-31T10:00:00Z",
		"2030-01-31":                "2030-01-31T00:00:00Z",
		"90d":                       "2027-04-15T12:00:00Z",
		"1h30m":                     "2027-01-15T13:30:00Z",
		// None of these may come out as a key that never expires.
		"": "-", "90": "-", "31.01.2030": "-", "2030-02-30": "-", "0001-01-01": "-",
	} {
		if got, err := parseExpiry(text, now); moment(got) != want || (err != nil) != (want == "-") {
			t.Errorf("%q gives %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestAdminAddressesAreReadAsCaddyWritesThem(t *testing.T) {
	t.Setenv("ADMIN_SOCKET", "/run/b.sock")
	for text, want := range map[string]admin.Client{
		"unix//run/a.sock|0220":   {Network: "unix", Address: "/run/a.sock"},
		"unix/{env.ADMIN_SOCKET}": {Network: "unix", Address: "/run/b.sock"},
		"127.0.0.1:2020":          {Network: "tcp", Address: "127.0.0.1:2020"},
	} {
		if got, err := findNode(text, "", ""); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestABackendIsAnAddressOrAURL(t *testing.T) {
	for text, want := range map[string]string{
		":9000":                          "http://localhost:9000 /default",
		"ocr.example":                    "http://ocr.example:80 /default",
		"https://ocr.example/v2/ocr?a=b": "https://ocr.example:443 /v2/ocr?a=b",
		"[::1]:9000/":                    "http://[::1]:9000 /",
	} {
		if backend, path, err := parseBackend(text, "/default"); err != nil || backend.String()+" "+path != want {
			t.Errorf("%q gives %v, %q, %v; want %s", text, backend, path, err, want)
		}
	}
	for _, text := range []string{"ftp://ocr.example", "http://user:secret@ocr.example", "http://", "a b:c"} {
		if _, _, err := parseBackend(text, ""); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestTryNeverTakesItsBackendsPort(t *testing.T) {
	if got, err := pickListen("", &url.URL{Host: "localhost:8080"}); err != nil || got == tryListen {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTextThatATerminalWouldActOnIsQuoted(t *testing.T) {
	for text, want := range map[string]string{"Müller GmbH": "Müller GmbH", "a\x1b[2J": `"a\x1b[2J"`, "a\u202eb": `"a\u202eb"`, "a\tb": `"a\tb"`} {
		if got := plain(text); got != want {
			t.Errorf("%q became %s", text, got)
		}
	}
}
