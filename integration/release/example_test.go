package release

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(rig.Root(), path))
	rig.Must(t, err)
	return string(content)
}

// startExample runs Caddyfile.example as it is, set up through its environment variables.
func startExample(t *testing.T, binary, backend string) *rig.Node {
	t.Helper()
	node := rig.NewNode(t, rig.Config{Binary: binary})
	node.Config.Env = []string{
		"SCANMETER_SOCKET=" + filepath.Join(node.Dir, "admin.sock"), "SCANMETER_DATA=" + node.DataDir(), "SCANMETER_BACKEND=" + backend,
		"SCANMETER_SITE=" + node.URL,
	}
	example := strings.Replace(read(t, "Caddyfile.example"), "\tlog\n", "\tbind 127.0.0.1\n\tlog\n", 1)
	rig.Must(t, os.WriteFile(node.Caddyfile(), []byte(example), 0o600))
	node.Start()
	return node
}

func TestTheExampleMetersItsBackend(t *testing.T) {
	t.Parallel()
	node := startExample(t, "", rig.NewBackend(t).Address)
	_, err := node.Caddy("scanmeter", "account", "create", "acme", "--plan", "starter", "--config", node.Caddyfile())
	rig.Must(t, err)
	key, err := node.Caddy("scanmeter", "key", "create", "acme", "--config", node.Caddyfile())
	rig.Must(t, err)
	key = strings.TrimSpace(key)

	rig.Equal(t, "without a key", node.Post("", "/extract").Status, http.StatusUnauthorized)
	rig.Equal(t, "the public route", node.Get("", "/health").Status, http.StatusOK)
	rig.Equal(t, "the dashboard", node.Get("", "/dashboard").Status, http.StatusOK)
	rig.Equal(t, "scans left after a success", node.Post(key, "/extract").Header.Get("X-IDParse-Scans-Remaining"), "1999")
	rig.Equal(t, "scans left after a failure", node.Post(key, "/extract?fail").Header.Get("X-IDParse-Scans-Remaining"), "1999")

	rig.Equal(t, "exit code", node.Stop(), 0)
	rig.Contains(t, "the access log", node.Log(), `"account":"acme"`, `"outcome":"charged"`, `"scans":1`)
	rig.Equal(t, "the log holds the key", strings.Contains(node.Log(), key), false)
}

func TestTheExampleIsFormattedAndValidAsItStands(t *testing.T) {
	t.Parallel()
	node, path := rig.NewNode(t, rig.Config{}), filepath.Join(rig.Root(), "Caddyfile.example")
	formatted, err := node.Caddy("fmt", path)
	rig.Must(t, err)
	rig.Equal(t, "after caddy fmt", formatted, read(t, "Caddyfile.example"))
	_, err = node.Caddy("validate", "--config", path)
	rig.Must(t, err)
}

func TestTheReadmesConfigurationAndCommandsWork(t *testing.T) {
	t.Parallel()
	node, readme := rig.NewNode(t, rig.Config{}), read(t, "README.md")
	caddyfile := regexp.MustCompile("(?s)```caddyfile\n(.*?)```").FindStringSubmatch(readme)[1]
	caddyfile = strings.NewReplacer(":8080 {", node.URL+" {\nbind 127.0.0.1", "localhost:9000", rig.NewBackend(t).Address).Replace(caddyfile)
	rig.Must(t, os.WriteFile(node.Caddyfile(), []byte(caddyfile), 0o600))
	node.Launch()
	node.AwaitListening()
	rig.Eventually(t, time.Minute, "the node is ready", func() bool { return node.Get("", "/readyz").Status == http.StatusOK })

	var key string
	for _, command := range regexp.MustCompile(`(?m)^\./caddy (scanmeter .*)`).FindAllStringSubmatch(readme, -1) {
		output, err := node.Caddy(strings.Fields(command[1])...)
		rig.Must(t, err)
		key = strings.TrimSpace(output)
	}
	rig.Equal(t, "scans left", node.Post(key, "/extract").Header.Get("X-IDParse-Scans-Remaining"), "1999")
}

func manifestCaddyfile(t *testing.T) string {
	t.Helper()
	var caddyfile string
	for decoder := yaml.NewDecoder(strings.NewReader(read(t, "docs/deploy/kubernetes.yaml"))); ; {
		var object struct{ Data map[string]string }
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return caddyfile
		}
		rig.Must(t, err)
		caddyfile += object.Data["Caddyfile"]
	}
}

// extractorProbe returns the path and port of the readiness probe of the manifest's extractor.
func extractorProbe(t *testing.T) (path, port string) {
	t.Helper()
	probe := regexp.MustCompile(`(?s)initContainers:.*readinessProbe:\s+httpGet: \{path: (\S+), port: (\d+)\}.*\n +containers:`).FindStringSubmatch(read(t, "docs/deploy/kubernetes.yaml"))
	if probe == nil {
		t.Fatal("the extractor has no readiness probe")
	}
	return probe[1], probe[2]
}

func TestTheKubernetesCaddyfileServesAndDrains(t *testing.T) {
	t.Parallel()
	backend, metrics := rig.NewBackend(t), rig.Address(t)
	probePath, probePort := extractorProbe(t)
	var extractorIsUp atomic.Bool
	backend.HandleFunc(probePath, func(http.ResponseWriter, *http.Request) {
		if !extractorIsUp.Load() {
			panic(http.ErrAbortHandler)
		}
	})
	nats := rig.NewNATS(t, 1, "authorization { user: scanmeter, password: sesame }")
	nats.Start()
	node := rig.NewNode(t, rig.Config{Env: []string{"KUBERNETES_SERVICE_HOST=kubernetes"}})
	rig.Must(t, os.WriteFile(filepath.Join(node.Dir, "nats-password"), []byte("sesame"), 0o600))
	rig.Must(t, os.WriteFile(node.Caddyfile(), []byte(strings.NewReplacer(
		"/run/scanmeter", node.Dir, "/etc/scanmeter-secret", node.Dir, "nats://nats:4222", nats.URLs()[0], "127.0.0.1:9000", backend.Address,
		":"+probePort+" {", node.URL+" {\nbind 127.0.0.1", ":9180 {", "http://"+metrics+" {\nbind 127.0.0.1", "shutdown_delay 5s", "shutdown_delay 50ms",
	).Replace(manifestCaddyfile(t))), 0o600))
	node.Start()
	key := node.Account("acme", "starter")
	rig.Equal(t, "the probe", node.Get("", "/readyz").Status, http.StatusOK)
	rig.Equal(t, "the extractor's probe before it is up", node.Get("", probePath).Status, http.StatusBadGateway)
	extractorIsUp.Store(true)
	rig.Equal(t, "the extractor's probe", node.Get("", probePath).Status, http.StatusOK)
	probes := backend.Calls()
	scraped, err := rig.Send(rig.NewClient(t), "http://"+metrics, rig.Request{Method: http.MethodGet, Path: "/metrics"})
	rig.Must(t, err)
	rig.Contains(t, "the metrics port", string(scraped.Body), "scanmeter_ready 1")

	answered := make(chan *rig.Response)
	go func() { answered <- node.Post(key, "/extract?hold=stop") }()
	rig.Eventually(t, time.Minute, "the request is at the backend", func() bool { return backend.Calls() == probes+1 })
	node.Terminate(t)
	backend.Release("stop")
	rig.Equal(t, "exit code", node.Wait(), 0)
	rig.Equal(t, "scans used by the request that was running", (<-answered).Header.Get("X-IDParse-Scans-Used"), "1")
}
