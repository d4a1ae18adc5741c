package admin

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/integration/porttest"
)

// No request is sent here.
func TestAURLMustKeepTheTokenSafe(t *testing.T) {
	for address, base := range map[string]string{
		"https://billing.example":              "https://billing.example",
		"HTTPS://billing.example:8443/":        "https://billing.example:8443",
		"https://billing.example/scanmeter/":   "https://billing.example",
		"https://billing.example/a%20b/":       "https://billing.example/a%20b",
		"https://billing.example/my-scanmeter": "https://billing.example/my-scanmeter",
		"http://localhost:8080":                "http://localhost:8080",
		"http://127.0.0.2":                     "http://127.0.0.2",
		"http://[::1]:8080":                    "http://[::1]:8080",
	} {
		client, err := NewAPIClient(address, "", false)
		if err != nil || client.site.base != base {
			t.Errorf("%s gives %v, %v; want %s", address, client.site, err, base)
		}
	}
	for _, address := range []string{"http://billing.example", "http://192.0.2.1", "http://localhost.example", "http://127.0.0.1.example"} {
		_, refused := NewAPIClient(address, "", false)
		_, allowed := NewAPIClient(address, "", true)
		if !errors.Is(refused, ErrPlainHTTP) || allowed != nil {
			t.Errorf("%s gives %v, and if allowed %v", address, refused, allowed)
		}
	}
	for _, address := range []string{"", "secret", "billing.example:443", "https://", "ftp://a.example", "https://secret@a.example", "https://a.example?t=secret", "https://a.example#secret", "https://a:secret"} {
		_, err := NewAPIClient(address, "", true)
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", address, err)
		}
	}
}

func TestOnlyTheAPIsOwnAnswerCounts(t *testing.T) {
	var followed atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Store(true) }))
	defer elsewhere.Close()
	for _, c := range []struct {
		answer  http.HandlerFunc
		cause   string
		unknown bool // whether the change may have been made
	}{
		{http.RedirectHandler(elsewhere.URL, http.StatusPermanentRedirect).ServeHTTP, "redirects to " + elsewhere.URL, false},
		{func(http.ResponseWriter, *http.Request) {}, "answered 200, but not from scanmeter_api", false},
		{func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"success": true}`) }, "not from scanmeter_api", false},
		{func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, "answered 502", true},
		{func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "did not arrive whole", true},
		{nil, "no node answers", false},
	} {
		server := httptest.NewServer(c.answer)
		address := server.URL
		if c.answer == nil {
			address = "http://" + porttest.Address(t).String()
		}
		client, err := NewAPIClient(address, "token", false)
		if err == nil {
			_, err = CreateKey.Call(t.Context(), client, NewKey{Account: "acme"})
		}
		server.Close()
		said := fmt.Sprint(err)
		if !strings.Contains(said, c.cause) || strings.Contains(said, "the outcome is unknown") != c.unknown {
			t.Errorf("got %v, want %q with an unknown outcome %t", err, c.cause, c.unknown)
		}
	}
	if followed.Load() {
		t.Error("a redirect was followed")
	}
}
