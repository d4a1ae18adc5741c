package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
)

const (
	tryAccount = "demo"
	tryListen  = "127.0.0.1:8080"
)

// Sandbox is the node that "try" asks for. It has no admin API and saves nothing outside Dir.
type Sandbox struct {
	Dir       string
	Listen    string
	Backend   *url.URL // a scheme, a host and a port
	Routes    RouteSource
	Dashboard string

	Plan        quota.PlanName
	Rate, Scans int64
}

// Launch runs Caddy in this process until stop is called. It returns once the node is ready.
type Launch func(Sandbox) (service *admin.Service, stop func() error, err error)

// tour is what "try" tells its user.
type tour struct {
	URL       string           `json:"url"`
	Dashboard string           `json:"dashboard"`
	Backend   string           `json:"backend"`
	StandIn   bool             `json:"stand_in"`
	Account   quota.AccountID  `json:"account"`
	Key       directory.Secret `json:"key"`
	Rate      int64            `json:"rate"`
	Scans     int64            `json:"scans"`
	Sample    string           `json:"sample"`
	Stops     []tourStop       `json:"examples"`
}

type tourStop struct {
	Shows   string `json:"shows"`
	Command string `json:"command"`
}

func tryCommand(launch Launch, load LoadRoutes) *cobra.Command {
	box := Sandbox{Dashboard: "/dashboard", Plan: "demo", Rate: 30, Scans: 10}
	var to, listen string
	cmd := offline("try [--to ADDR] [--listen ADDR]", "Runs a throw-away node on loopback, and prints requests to try on it", func(s *session) error {
		if to == "" && box.Routes != (RouteSource{}) {
			return errors.New("--preset, --success, --failure and --cost describe your own backend; name it with --to")
		}
		table, err := load(box.Routes)
		if err != nil {
			return err
		}
		example := route.Pattern{Path: "/v1/extract"}
		if len(table.Preset.Meters) > 0 {
			example = table.Preset.Meters[0].Routes.Patterns[0]
		}
		if to != "" {
			box.Backend, example.Path, err = parseBackend(to, example.Path)
			if err != nil {
				return err
			}
		}
		box.Listen, err = pickListen(listen, box.Backend)
		if err != nil {
			return err
		}
		return s.try(launch, box, example)
	})
	cmd.Flags().StringVar(&to, "to", "", "Your extractor, as HOST:PORT or a URL, whose path the examples then use (default: a stand-in)")
	cmd.Flags().StringVar(&listen, "listen", "", "A loopback address to serve on (default: "+tryListen+", or any free port)")
	ruleFlags(cmd, &box.Routes)
	return cmd
}

func parseBackend(to, defaultPath string) (backend *url.URL, path string, err error) {
	if !strings.Contains(to, "://") {
		to = "http://" + to
	}
	u, err := url.Parse(to)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		return nil, "", errors.New("--to takes HOST:PORT, or an http or https URL without a password")
	}
	path = u.RequestURI()
	if path == "/" && u.Path == "" {
		path = defaultPath
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	return &url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), port)}, path, nil
}

// pickListen finds out for itself whether a port is free: Caddy would share one that another Caddy has.
func pickListen(given string, backend *url.URL) (string, error) {
	host, port, err := net.SplitHostPort(cmp.Or(given, tryListen))
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return "", errors.New("--listen takes a loopback address, such as 127.0.0.1:8080 or :8080")
	}
	// A backend that is not running yet has not taken its port.
	if backend != nil && backend.Port() == port && (backend.Hostname() == "localhost" || backend.Hostname() == host) {
		if given != "" {
			return "", errors.New("--listen and --to are the same address")
		}
		port = "0"
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil && given == "" {
		listener, err = net.Listen("tcp", net.JoinHostPort(host, "0"))
	}
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func (s *session) try(launch Launch, box Sandbox, example route.Pattern) (err error) {
	// A closed terminal or pipe must not leave the store behind.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stopListening := signal.NotifyContext(s.ctx, syscall.SIGHUP)
	defer stopListening()
	box.Dir, err = os.MkdirTemp("", "scanmeter-try-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(box.Dir)) }()
	t := tour{
		URL: "http://" + box.Listen, Dashboard: "http://" + box.Listen + box.Dashboard, StandIn: box.Backend == nil,
		Account: tryAccount, Rate: box.Rate, Scans: box.Scans, Sample: filepath.Join(box.Dir, "sample.png"),
	}
	sample, err := sampleImage()
	if err == nil {
		err = os.WriteFile(t.Sample, sample, 0o600)
	}
	if err != nil {
		return err
	}
	if t.StandIn {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		server := &http.Server{Handler: http.HandlerFunc(standIn), ReadHeaderTimeout: time.Minute}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		box.Backend = &url.URL{Scheme: "http", Host: listener.Addr().String()}
	}

	service, stop, err := launch(box)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	if _, err := admin.CreateAccount.Run(service, s.cmd.Context(), admin.AccountChange{Account: tryAccount, Plan: &box.Plan}); err != nil {
		return err
	}
	key, err := admin.CreateKey.Run(service, s.cmd.Context(), admin.NewKey{Account: tryAccount})
	if err != nil {
		return err
	}
	t.Backend, t.Key = box.Backend.String(), key.Secret
	t.addStops(example)
	if err := show(s, t, printTour); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWord(word string) string {
	if needsNoQuotes.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// addStops writes the commands to try, of which two call the example route.
func (t *tour) addStops(example route.Pattern) {
	curl := "curl -H " + shellWord("Authorization: Bearer "+string(t.Key))
	target := shellWord(t.URL + example.Path)
	image := fmt.Sprintf("%s -i -F %s %s", curl, shellWord("file=@"+t.Sample), target)
	if example.Method == http.MethodPut { // which takes the file as its body
		target = "-X PUT " + target
		image = fmt.Sprintf("%s -i -H 'Content-Type: image/png' --data-binary %s %s", curl, shellWord("@"+t.Sample), target)
	}
	notImage := fmt.Sprintf("%s -i -H 'X-Request-ID: first-failure' -d 'not an image' %s", curl, target)
	t.Stops = []tourStop{
		{"A success is charged: see the Scans-Used header. After the last scan comes a 429.", image},
		{`A failure is free, even one that the extractor answers with "200 OK".`, notImage},
		{"Its receipt says why.", fmt.Sprintf("%s -w '\\n' %s", curl, shellWord(t.URL+"/v1/receipts/first-failure"))},
		{"What is used, and what is left.", fmt.Sprintf("%s -w '\\n' %s", curl, shellWord(t.URL+"/v1/quota"))},
	}
	if !t.StandIn {
		t.Stops[0].Shows += " Change the path and the upload to what your extractor takes."
	}
}

func printTour(p *page, t tour) {
	backend := t.Backend
	if t.StandIn {
		backend = "a stand-in extractor.\nThe stand-in reads no text: it succeeds on a real image and fails on anything else"
	}
	p.line("Scanmeter is running at %s, in front of %s.\n", t.URL, backend)
	p.line("  account\t%s, with %d scans a month and %d requests a minute", t.Account, t.Scans, t.Rate)
	p.line("  key\t%s\n  dashboard\t%s\n\nPaste these into another terminal:", string(t.Key), t.Dashboard)
	for _, stop := range t.Stops {
		p.line("\n# %s\n%s", stop.Shows, stop.Command)
	}
	if t.StandIn {
		p.line("\nTo meter your own extractor, add --to HOST:PORT.")
	}
	p.line("\nCtrl-C stops the node and deletes all that it stored.")
}
