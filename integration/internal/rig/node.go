package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Config is the parts of a Caddyfile that tests vary.
type Config struct {
	Global string // further global options
	Store  string // a nats option; default: an embedded store in the node's folder
	App    string // the rest of the global scanmeter block: the plans

	// Handler is the inside of the scanmeter directive, which a reverse_proxy to Backend follows.
	Handler string
	Backend string
	// Site, if set, is the whole inside of the site block instead.
	Site string

	Env    []string
	Binary string // default: cmd/caddy
}

// Node is one Caddy process, with its admin API on a Unix socket.
type Node struct {
	*Process
	Dir     string
	Address string
	URL     string
	Config  Config
	client  *http.Client
}

// NewNode writes the Caddyfile and starts nothing.
func NewNode(t T, config Config) *Node {
	t.Helper()
	if config.Binary == "" {
		config.Binary = Caddy(t)
	}
	n := &Node{Dir: Dir(t), Address: Address(t), Config: config, client: NewClient(t)}
	n.URL = "http://" + n.Address
	n.Process = NewProcess(t, filepath.Join(n.Dir, "caddy.log"), func() *exec.Cmd { return n.Command("run", "--config", n.Caddyfile()) })
	n.Write(config)
	return n
}

// Start returns a node that is ready.
func Start(t T, config Config) *Node {
	t.Helper()
	n := NewNode(t, config)
	n.Start()
	return n
}

// StartAll starts several nodes at once, and waits until all are ready.
func StartAll(t T, count int, config Config) []*Node {
	t.Helper()
	nodes := make([]*Node, count)
	for i := range nodes {
		nodes[i] = NewNode(t, config)
	}
	for _, n := range nodes {
		n.Launch()
	}
	for _, n := range nodes {
		n.AwaitReady()
	}
	return nodes
}

// Start launches the node, or a node that has ended, and waits until it is ready.
func (n *Node) Start() {
	n.t.Helper()
	n.Launch()
	n.AwaitReady()
}

// AwaitListening waits until the site takes connections.
func (n *Node) AwaitListening() {
	n.t.Helper()
	Eventually(n.t, time.Minute, "the node listens", func() bool {
		if !n.Alive() {
			n.t.Fatalf("the node has ended")
		}
		conn, err := net.Dial("tcp", n.Address)
		return err == nil && conn.Close() == nil
	})
}

// AwaitLoaded waits until Caddy has started all of its apps, for a node that may not become ready.
// Caddy starts them in any order, so the site can listen before Scanmeter takes commands.
func (n *Node) AwaitLoaded() {
	n.t.Helper()
	n.AwaitListening()
	_, err := n.AdminGet("/config/") // Caddy answers this only once the load is over
	Must(n.t, err)
}

// Terminate sends SIGTERM, and waits until the site takes no new connection. The node may still be finishing requests.
func (n *Node) Terminate(t T) {
	t.Helper()
	n.Signal(syscall.SIGTERM)
	Eventually(t, time.Minute, "the node has stopped listening", func() bool {
		conn, err := net.Dial("tcp", n.Address)
		return err != nil || conn.Close() != nil
	})
}

// AwaitReady waits until the node can admit requests.
func (n *Node) AwaitReady() {
	n.t.Helper()
	n.AwaitListening()
	Eventually(n.t, time.Minute, "the node is ready", func() bool { return n.Metric("scanmeter_ready") == 1 })
}

// Caddyfile is the path of the node's configuration.
func (n *Node) Caddyfile() string { return filepath.Join(n.Dir, "Caddyfile") }

// DataDir is where an embedded store lies by default.
func (n *Node) DataDir() string { return filepath.Join(n.Dir, "data") }

// Admin is the address of the admin API, as --address takes it.
func (n *Node) Admin() string { return "unix/" + filepath.Join(n.Dir, "admin.sock") }

// Write replaces the Caddyfile, and tells the node nothing.
func (n *Node) Write(config Config) {
	n.t.Helper()
	config.Binary = cmp.Or(config.Binary, n.Config.Binary)
	n.Config = config
	site := cmp.Or(config.Site, fmt.Sprintf("scanmeter {\n%s\n}\nreverse_proxy %s", config.Handler, config.Backend))
	text := fmt.Sprintf("{\nadmin %s\npersist_config off\nauto_https off\n%s\nscanmeter {\n%s\n%s\n}\n}\n:%s {\nbind 127.0.0.1\n%s\n}\n",
		n.Admin(), config.Global, cmp.Or(config.Store, "data_dir "+n.DataDir()), config.App, n.Address[strings.LastIndex(n.Address, ":")+1:], site)
	Must(n.t, os.WriteFile(n.Caddyfile(), []byte(text), 0o600))
}

// Reload writes the Caddyfile and has the node load it.
func (n *Node) Reload(config Config) error {
	n.t.Helper()
	n.Write(config)
	return n.ReloadFile(n.Caddyfile())
}

// ReloadFile runs "caddy reload --force", and then waits for the old site and admin servers to stop.
// Caddy stops them in the background, and either would close a connection under the test's next request.
func (n *Node) ReloadFile(path string) error {
	site, err := idleConnection("tcp", n.Address)
	if err != nil {
		return err
	}
	defer site.Close()
	admin, err := idleConnection("unix", strings.TrimPrefix(n.Admin(), "unix/"))
	if err != nil {
		return err
	}
	defer admin.Close()
	if _, err := n.Caddy("reload", "--force", "--config", path, "--address", n.Admin()); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, io.MultiReader(site, admin)) // ends when the old servers close their idle connections
	n.client.CloseIdleConnections()
	return nil
}

// idleConnection has had one answer. net/http gives that itself, so no handler or log sees the request.
func idleConnection(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, "OPTIONS * HTTP/1.1\r\nHost: node\r\n\r\n")
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, answer.Body.Close()
}

// Command is the binary with the node's environment, which keeps it inside the node's folder.
func (n *Node) Command(args ...string) *exec.Cmd {
	command := exec.Command(n.Config.Binary, args...)
	command.Dir = n.Dir
	command.Env = append(os.Environ(), "XDG_DATA_HOME="+n.Dir, "XDG_CONFIG_HOME="+n.Dir, "TMPDIR="+n.Dir, "KUBERNETES_SERVICE_HOST=", "GORACE=atexit_sleep_ms=0")
	command.Env = append(command.Env, n.Config.Env...)
	return command
}

// commandError is a run of the binary that failed.
type commandError struct {
	args   []string
	cause  error
	stderr string
}

func (e *commandError) Error() string {
	return fmt.Sprintf("caddy %s: %v: %s", strings.Join(e.args, " "), e.cause, e.stderr)
}

// Caddy runs the binary and returns its standard output. An error holds its standard error.
func (n *Node) Caddy(args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	command := n.Command(args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		return stdout.String(), &commandError{args: args, cause: err, stderr: stderr.String()}
	}
	return stdout.String(), nil
}

// Try runs "caddy scanmeter …" against the node.
func (n *Node) Try(args ...string) (string, error) {
	return n.Caddy(append(append([]string{"scanmeter"}, args...), "--address", n.Admin())...)
}

// Run is Try for a command that must succeed.
func (n *Node) Run(args ...string) string {
	n.t.Helper()
	output, err := n.Try(args...)
	Must(n.t, err)
	return output
}

// Refused runs a command that must fail, and returns its standard error. Try's error
// would also hold the command line, in which a test could find the words that it looks for.
func (n *Node) Refused(t T, args ...string) string {
	t.Helper()
	output, err := n.Try(args...)
	failure, failed := errors.AsType[*commandError](err)
	if !failed {
		t.Fatalf("%q succeeded: %s", args, output)
	}
	return failure.stderr
}

// RunJSON is Run with --json, decoded.
func RunJSON[V any](n *Node, args ...string) (value V) {
	n.t.Helper()
	Must(n.t, json.Unmarshal([]byte(n.Run(append(args, "--json")...)), &value))
	return value
}

// Account creates an account and returns a key of it.
func (n *Node) Account(id, plan string) string {
	n.t.Helper()
	n.Run("account", "create", id, "--plan", plan)
	return n.Key(id)
}

// Key creates a key.
func (n *Node) Key(account string) string {
	n.t.Helper()
	return strings.TrimSpace(n.Run("key", "create", account))
}

// AdminGet reads a path of the admin API.
func (n *Node) AdminGet(path string) (*Response, error) {
	return n.AdminSend(Request{Method: http.MethodGet, Path: path})
}

// AdminSend makes a request of the admin API, on a connection of its own.
func (n *Node) AdminSend(r Request) (*Response, error) {
	client := &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(n.Admin(), "unix/"))
		},
	}}
	return Send(client, "http://127.0.0.1", r)
}

// ShowAccount is "account show --json" without a process of its own, and so cheap enough to poll.
func (n *Node) ShowAccount(t T, id string) *Response {
	t.Helper()
	body, err := json.Marshal(map[string]string{"account": id})
	Must(t, err)
	answer, err := n.AdminSend(Request{Path: "/scanmeter/account/show", Body: body})
	Must(t, err)
	if answer.Status != http.StatusOK {
		t.Fatalf("account/show: %d %s", answer.Status, answer.Body)
	}
	return answer
}

// Metric sums the series of a metric whose labels hold all the given texts, such as plan="starter".
// If the node does not answer, the sum is NaN, so that a node which has ended does not pass for one with nothing left.
func (n *Node) Metric(name string, labels ...string) (sum float64) {
	answer, err := n.AdminGet("/metrics")
	if err != nil || answer.Status != http.StatusOK {
		return math.NaN()
	}
lines:
	for line := range strings.Lines(string(answer.Body)) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		for _, label := range labels {
			if !strings.Contains(line, label) {
				continue lines
			}
		}
		var value float64
		_, _ = fmt.Sscan(line[strings.LastIndex(line, " "):], &value)
		sum += value
	}
	return sum
}
