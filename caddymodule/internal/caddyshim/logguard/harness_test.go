package logguard_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/encode/gzip"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy/forwardauth"
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"
	_ "github.com/caddyserver/caddy/v2/modules/logging"

	"github.com/scanmeter/scanmeter/caddymodule/internal/caddyshim/logguard"
	"github.com/scanmeter/scanmeter/integration/porttest"
)

// key is the secret that no log may hold.
const key = "sm_4f9a1c7e2b8d4a6f9c3e5b7d"

func TestMain(m *testing.M) {
	caddy.RegisterModule(guard{})
	httpcaddyfile.RegisterHandlerDirective("guard", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		h.Next()
		return &guard{Headers: h.RemainingArgs()}, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("guard", httpcaddyfile.After, "encode")
	os.Exit(m.Run())
}

// guard is a handler that only calls Redact. Given the header "fail", it then fails the load.
type guard struct {
	Headers []string `json:"headers,omitempty"`
}

func (guard) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.guard", New: func() caddy.Module { return new(guard) }}
}

func (g guard) Provision(ctx caddy.Context) error {
	if err := logguard.Redact(ctx, g.Headers...); err != nil {
		return err
	}
	if len(g.Headers) == 1 && g.Headers[0] == "fail" {
		return errors.New("failing as asked")
	}
	return nil
}

func (guard) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	return next.ServeHTTP(w, r)
}

// rig is a Caddy under test, with its backend and its log files.
type rig struct {
	*testing.T
	logs, storage string
	serverOptions string
	// names holds what stands for <up>, <down>, <one>, <two> and <admin> in a config.
	names map[string]string
}

// newRig starts a backend that echoes X-API-Key in a header and in its body.
func newRig(t *testing.T) *rig {
	logguard.ForgetHeaders()
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()["X-Api-Key"] = r.Header["X-Api-Key"]
		_, _ = io.WriteString(w, r.Header.Get("X-API-Key"))
	}))
	t.Cleanup(backend.Close)
	r := &rig{T: t, logs: t.TempDir(), storage: t.TempDir(), serverOptions: "log_credentials", names: map[string]string{"<up>": backend.Listener.Addr().String()}}
	for _, name := range []string{"<down>", "<one>", "<two>", "<admin>"} {
		r.names[name] = porttest.Address(t).String()
	}
	t.Cleanup(func() { _ = caddy.Stop() })
	return r
}

// fill expands the rig's names, <logs> and <storage>, and | as a line break.
func (r *rig) fill(text string) string {
	pairs := []string{"|", "\n", "<logs>", filepath.ToSlash(r.logs), "<storage>", filepath.ToSlash(r.storage)}
	for name, address := range r.names {
		pairs = append(pairs, name, address)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// tryLoad loads sites with everything logged, credentials too, to the file "all".
func (r *rig) tryLoad(options, sites string) error {
	r.Helper()
	if !strings.Contains(options, "admin") {
		options += " | admin off"
	}
	text := fmt.Sprintf(`{ | persist_config off | auto_https off | default_bind 127.0.0.1 | storage file_system "<storage>"
		servers { | %s | } | log { | level debug | output file "<logs>/all" | } | %s | } | %s`, r.serverOptions, options, sites)
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(r.fill(text)), nil)
	if err != nil {
		r.Fatal(err)
	}
	return caddy.Load(config, true)
}

func (r *rig) load(sites string) {
	r.Helper()
	if err := r.tryLoad("", sites); err != nil {
		r.Fatal(err)
	}
}

// get sends the key in each of headers and returns the answer's body.
func (r *rig) get(url string, headers ...string) string {
	r.Helper()
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, r.fill(url), nil)
	if err != nil {
		r.Fatal(err)
	}
	request.Close = true
	request.Header.Set("X-Plain", "visible")
	for _, name := range headers {
		request.Header[name] = []string{key}
	}
	response, err := http.DefaultClient.Do(request)
	// Just after a reload, the old server may accept a connection and drop it.
	for retries := 5; err != nil && retries > 0; retries-- {
		response, err = http.DefaultClient.Do(request)
	}
	if err != nil {
		r.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		r.Fatal(err)
	}
	return string(body)
}

// await waits for a line of the named log that holds all of parts, and returns it.
func (r *rig) await(file string, parts ...string) string {
	r.Helper()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		text, _ := os.ReadFile(filepath.Join(r.logs, file))
	lines:
		for line := range strings.Lines(string(text)) {
			for _, part := range parts {
				if !strings.Contains(line, part) {
					continue lines
				}
			}
			return line
		}
		if time.Now().After(deadline) {
			r.Fatalf("no line of log %q holds %q:\n%s", file, parts, text)
		}
	}
}

// expectNoKey searches every log.
func (r *rig) expectNoKey() {
	r.Helper()
	files, err := os.ReadDir(r.logs)
	if err != nil || len(files) == 0 {
		r.Fatalf("no logs to search: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(r.logs, file.Name()))
		if err != nil {
			r.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			if strings.Contains(line, key) {
				r.Errorf("log %q holds the key: %s", file.Name(), line)
			}
		}
	}
}

// serveDirectly gives server a request that has the key in header, over a
// connection that offers HTTP/2 push.
func serveDirectly(server *caddyhttp.Server, url, header string) {
	request := httptest.NewRequest(http.MethodGet, url, nil)
	request.Header.Set(header, key)
	server.ServeHTTP(pusher{httptest.NewRecorder()}, request)
}

type pusher struct{ http.ResponseWriter }

func (pusher) Push(string, *http.PushOptions) error { return nil }
