package onward_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/crypto/bcrypt"

	"github.com/scanmeter/scanmeter/caddymodule/internal/caddyshim/onward"
	"github.com/scanmeter/scanmeter/integration/porttest"
)

func get(target string) *http.Request { return httptest.NewRequest(http.MethodGet, target, nil) }

// freePort returns a loopback port that nothing listens on.
func freePort(t *testing.T) string {
	t.Helper()
	return fmt.Sprint(porttest.Address(t).Port())
}

// caddyfile loads sites, in which | is a line break, PORT a free port, and
// <A> and <B> are backends that answer to those names.
func caddyfile(t *testing.T, sites string) site {
	t.Helper()
	fill := strings.NewReplacer("|", "\n", "<A>", backend(t, "A"), "<B>", backend(t, "B"), "PORT", freePort(t))
	return loadCaddyfile(t, fill.Replace(sites))
}

func TestResumedRequestIsAnsweredLikeTheLiveOne(t *testing.T) {
	tests := []struct{ name, sites, target, want string }{
		{"bare site", `:PORT { | marker | reverse_proxy <A> | }`, "/x?y=1", "A /x?y=1"},
		{"host sites", `http://b.test:PORT { | reverse_proxy <B> | }
			http://a.test:PORT { | marker | reverse_proxy <A> | }
			http://:PORT { | reverse_proxy <B> | }`, "http://a.test/x", "A /x"},
		{"a site does not run on into the next", `http://a.test:PORT { | marker | }
			http://:PORT { | reverse_proxy <B> | }`, "http://a.test/x", ""},
		{"before handle blocks", `:PORT { | marker
			handle /a { | reverse_proxy <A> | } | handle { | reverse_proxy <B> | } | }`, "/b", "B /b"},
		{"inside handle", `:PORT { | handle /a { | marker | reverse_proxy <A> | }
			handle { | reverse_proxy <B> | } | }`, "/a", "A /a"},
		{"a sibling handle does not run", `:PORT { | handle /a { | marker | }
			handle { | reverse_proxy <B> | } | reverse_proxy <A> | }`, "/a", "A /a"},
		{"handle_path strips once", `:PORT { | handle_path /v1/* { | marker | }
			handle { | reverse_proxy <B> | } | reverse_proxy <A> | }`, "/v1/v1/x", "A /v1/x"},
		{"handle_path no longer matches", `:PORT { | handle_path /v1/* { | marker | reverse_proxy <A> | }
			handle { | reverse_proxy <B> | } | }`, "/v1/x", "A /x"},
		{"route keeps its order", `:PORT { | route { | request_header +X-Note before | marker
			request_header X-Note before after | rewrite * /new{uri} | reverse_proxy <A> | } | }`, "/x", "A /new/x after"},
		{"nested blocks unwind", `:PORT { | route { | handle /a/* { | route { | marker | uri replace a b | }
			} | handle { | respond sibling | } | uri replace b c | } | reverse_proxy <A> | }`, "/a/x", "A /c/x"},
		{"a group taken earlier", `:PORT { | route { | handle /a { | request_header X-Note a | } | marker
			handle { | reverse_proxy <B> | } | reverse_proxy <A> | } | }`, "/a", "A /a a"},
		{"a group not taken earlier", `:PORT { | route { | handle /a { | request_header X-Note a | } | marker
			handle { | reverse_proxy <B> | } | reverse_proxy <A> | } | }`, "/b", "B /b"},
		{"placeholders", `:PORT { | marker | reverse_proxy <A> {
			header_up X-Note "{method} {host} {uri} {client_ip} {http.request.orig_uri} {http.request.proto}" | } | }`,
			"http://a.test/x?y", "A /x?y GET a.test /x?y 192.0.2.1 /x?y HTTP/1.1"},
		{"invoke after", `&(proxy) { | reverse_proxy <A> | } | :PORT { | marker | invoke proxy | }`, "/x", "A /x"},
		{"inside a named route", `&(meter) { | marker | } | :PORT { | invoke meter | reverse_proxy <A> | }`, "/x", "A /x"},
		{"named route shared by hosts", `&(meter) { | marker | }
			http://a.test:PORT { | invoke meter | reverse_proxy <A> | }
			http://b.test:PORT { | invoke meter | reverse_proxy <B> | }`, "http://b.test/x", "B /x"},
		{"named route that holds the backend", `&(ocr) { | route { | marker | reverse_proxy <A> | } | }
			:PORT { | handle_path /a/* { | invoke ocr | } | handle_path /b/* { | invoke ocr | } | }`, "/b/x", "A /x"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := get(test.target)
			r.RequestURI = r.URL.RequestURI()
			caddyfile(t, test.sites).expect(t, r, test.want)
		})
	}
}

func TestTerminalAndRecursiveRoutes(t *testing.T) {
	const answer = `{"handle": [{"handler": "static_response", "body": "later"}]}`
	t.Run("terminal inside a subroute", func(t *testing.T) {
		loadServer(t, `"routes": [{"handle": [{"handler": "subroute", "routes": [
			{"handle": [{"handler": "marker"}], "terminal": true}, `+answer+`]}]}, `+answer+`]`).expect(t, get("/"), "")
	})
	t.Run("named route that invokes itself", func(t *testing.T) {
		loadServer(t, `"routes": [{"handle": [{"handler": "invoke", "name": "loop"}]}], "named_routes": {"loop": {"handle": [
			{"handler": "marker"}, {"handler": "static_response", "body": "inner"}, {"handler": "invoke", "name": "loop"}]}}`).
			expect(t, get("/"), "inner")
	})
}

func TestEarlierAuthenticationIsNotRepeated(t *testing.T) {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	s := caddyfile(t, ":PORT { | basic_auth { | ann "+string(hash)+" | } | marker | reverse_proxy <A> | }")
	refused := httptest.NewRecorder()
	s.server.ServeHTTP(refused, get("/x"))
	if refused.Code != http.StatusUnauthorized {
		t.Fatalf("status without credentials = %d, want 401", refused.Code)
	}
	r := get("/x")
	r.SetBasicAuth("ann", "secret")
	s.expect(t, r, "A /x")
}

func TestProxySettingsApply(t *testing.T) {
	s := caddyfile(t, `:PORT { | marker | route { | rewrite * /ocr | reverse_proxy <A> <B> {
		lb_policy round_robin | flush_interval -1 | header_up X-Note {scheme},{remote_host},{http.request.local.port} | } | } | }`)
	seen := map[string]int{}
	for range 4 {
		r := httptest.NewRequest(http.MethodPost, "https://a.test/x", strings.NewReader("scan"))
		r.TLS = &tls.ConnectionState{}
		got, err := s.resume(r)
		if err != nil {
			t.Fatal(err)
		}
		seen[got]++
		if r.URL.String() != "https://a.test/x" {
			t.Errorf("the caller's URL became %s", r.URL)
		}
	}
	if seen["A /ocr https,192.0.2.1,0 scan"] != 2 || seen["B /ocr https,192.0.2.1,0 scan"] != 2 {
		t.Errorf("answers = %v, want two from each backend", seen)
	}
}

func TestAmbiguousInvokeIsNotGuessed(t *testing.T) {
	s := caddyfile(t, `&(meter) { | marker | } | :PORT {
		handle_path /a/* { | invoke meter | reverse_proxy <A> | } | handle { | invoke meter | reverse_proxy <B> | } | }`)
	if got, err := s.resume(get("/x")); !errors.Is(err, onward.ErrAmbiguous) || got != "" {
		t.Errorf("got %q, %v; want ErrAmbiguous", got, err)
	}
}

func TestHandlerNotFound(t *testing.T) {
	s := caddyfile(t, `:PORT { | reverse_proxy <A> | handle_errors { | marker | } | }`)
	if !errors.Is(s.err, onward.ErrNotFound) {
		t.Errorf("in handle_errors: got %v, want ErrNotFound", s.err)
	}
	if _, err := onward.After(caddy.Context{Context: t.Context()}, s.marker); !errors.Is(err, caddy.ErrNotConfigured) {
		t.Errorf("with no http app: got %v, want ErrNotConfigured", err)
	}
}

func TestErrorReachesTheCaller(t *testing.T) {
	s := caddyfile(t, `:PORT { | marker | reverse_proxy 127.0.0.1:`+freePort(t)+` | handle_errors { | respond sorry | } | }`)
	got, err := s.resume(get("/"))
	if failure, ok := errors.AsType[caddyhttp.HandlerError](err); !ok || failure.StatusCode != http.StatusBadGateway || got != "" {
		t.Errorf("got %q, %v; want a 502 error", got, err)
	}
}

func TestAbortReachesTheCaller(t *testing.T) {
	truncating := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(w, "part")
	})
	s := caddyfile(t, `:PORT { | marker | reverse_proxy `+truncating+` | }`)
	defer func() {
		if err, _ := recover().(error); !errors.Is(err, http.ErrAbortHandler) {
			t.Errorf("recovered %v, want ErrAbortHandler", err)
		}
	}()
	_, _ = s.resume(get("/"))
}

func TestCancellationReachesTheBackend(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	left := make(chan struct{})
	waiting := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
		close(left)
	})
	s := caddyfile(t, `:PORT { | marker | reverse_proxy `+waiting+` | }`)
	if got, _ := s.resume(get("/").WithContext(ctx)); got != "" {
		t.Errorf("a cancelled call was answered %q", got)
	}
	<-left
}

func TestCallOutlivesItsConfig(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	slow := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		close(arrived)
		select {
		case <-release:
			_, _ = io.WriteString(w, "slow")
		case <-t.Context().Done():
		}
	})
	old := caddyfile(t, `:PORT { | marker | reverse_proxy `+slow+` | }`)
	answer := make(chan string, 1)
	go func() {
		got, err := old.resume(get("/"))
		answer <- fmt.Sprint(got, " ", err)
	}()
	<-arrived
	caddyfile(t, `:PORT { | marker | reverse_proxy <B> | }`).expect(t, get("/"), "B /")
	close(release)
	if got := <-answer; got != "slow <nil>" {
		t.Errorf("the running call got %q", got)
	}
}
