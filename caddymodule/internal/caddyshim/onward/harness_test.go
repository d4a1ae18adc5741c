package onward_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/caddyauth"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"

	"github.com/scanmeter/scanmeter/caddymodule/internal/caddyshim/onward"
)

func TestMain(m *testing.M) {
	caddy.RegisterModule(new(marker))
	caddy.RegisterModule(new(markerApp))
	httpcaddyfile.RegisterHandlerDirective("marker", func(httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		return new(marker), nil
	})
	httpcaddyfile.RegisterDirectiveOrder("marker", httpcaddyfile.After, "encode")
	os.Exit(m.Run())
}

// marker is the handler to resume after. It keeps each live request as a job would.
type marker struct {
	chain onward.Chain
	err   error
	kept  chan *http.Request
}

func (*marker) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.marker", New: func() caddy.Module { return new(marker) }}
}

func (m *marker) Provision(ctx caddy.Context) error {
	m.kept = make(chan *http.Request, 1)
	app, err := ctx.App("marker")
	if err != nil {
		return err
	}
	app.(*markerApp).marker = m
	return nil
}

func (m *marker) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	url := *r.URL
	bare := &http.Request{Method: r.Method, URL: &url, Host: r.Host, Header: r.Header.Clone(), RemoteAddr: r.RemoteAddr}
	bare.Header.Del("Authorization")
	m.kept <- bare
	return next.ServeHTTP(w, r)
}

type markerApp struct {
	ctx    caddy.Context
	marker *marker
}

func (*markerApp) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "marker", New: func() caddy.Module { return new(markerApp) }}
}

func (a *markerApp) Provision(ctx caddy.Context) error {
	a.ctx = ctx
	return nil
}

func (a *markerApp) Start() error {
	a.marker.chain, a.marker.err = onward.After(a.ctx, a.marker)
	return nil
}

func (*markerApp) Stop() error { return nil }

// site is a running config with one server and one marker.
type site struct {
	*marker
	server *caddyhttp.Server
}

func loadCaddyfile(t *testing.T, sites string) site {
	t.Helper()
	options := fmt.Sprintf(`{
		admin off
		persist_config off
		auto_https off
		default_bind 127.0.0.1
		storage file_system %q
		log {
			output discard
		}
	}
	`, t.TempDir())
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(options+sites), nil)
	if err != nil {
		t.Fatal(err)
	}
	return load(t, config)
}

func loadServer(t *testing.T, members string) site {
	t.Helper()
	return load(t, fmt.Appendf(nil, `{
		"admin": {"disabled": true, "config": {"persist": false}},
		"storage": {"module": "file_system", "root": %q},
		"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"apps": {"http": {"servers": {"srv0": {"automatic_https": {"disable": true}, %s}}}}
	}`, t.TempDir(), members))
}

func load(t *testing.T, config []byte) site {
	t.Helper()
	if err := caddy.Load(config, true); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = caddy.Stop() })
	ctx := caddy.ActiveContext()
	markers, err := ctx.App("marker")
	if err != nil {
		t.Fatal(err)
	}
	web, err := ctx.App("http")
	if err != nil {
		t.Fatal(err)
	}
	return site{markers.(*markerApp).marker, web.(*caddyhttp.App).Servers["srv0"]}
}

// backend starts a server that answers with its name and what it received.
func backend(t *testing.T, name string) string {
	t.Helper()
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, strings.TrimSpace(name+" "+r.RequestURI+" "+r.Header.Get("X-Note")+" "+string(body)))
	})
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// plainWriter hides every optional method, such as Flush.
type plainWriter struct{ http.ResponseWriter }

func (s site) resume(r *http.Request) (string, error) {
	if s.err != nil {
		return "", s.err
	}
	w := httptest.NewRecorder()
	err := s.chain(plainWriter{w}, r)
	return w.Body.String(), err
}

// expect checks that a live request and its resumed copy are both answered with want.
func (s site) expect(t *testing.T, r *http.Request, want string) {
	t.Helper()
	r.URL.Scheme, r.URL.Host = "", ""
	live := httptest.NewRecorder()
	s.server.ServeHTTP(live, r)
	if got := live.Body.String(); got != want {
		t.Fatalf("live answer = %d %q, want %q", live.Code, got, want)
	}
	select {
	case kept := <-s.kept:
		if got, err := s.resume(kept); got != want || err != nil {
			t.Errorf("resumed answer = %q, %v; want %q", got, err, want)
		}
	default:
		t.Fatal("the live request did not pass the marker")
	}
}
