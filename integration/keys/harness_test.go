package keys

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// soon bounds the wait for what takes a few seconds at most on an idle machine.
const soon = time.Minute

// The windows are so long that no request leaves one during a test.
const plans = `
plan unlimited {
	poll_rate 1000000
}
plan ten {
	scans 10
}
plan trial {
	scans 10 once
}
plan prepaid {
	scans 0
}
plan windowed {
	rate 30 1h
}
plan narrow {
	concurrency 1
	queue 1
	poll_rate 1000000
}
plan alerting {
	scans 10
	alert 1
}
webhook_allow 127.0.0.0/8`

var handler = strings.ReplaceAll(`
cost 'json("pages")'
jobs /edits
endpoint usage /v1/usage
endpoint account /account
endpoint notifications /v1/notifications
endpoint dashboard /dashboard
track /submit {
	id 'json("task_id")'
	status /status/{id}
	result /result/{id}
}`, "'", "`")

// newBackend is the rig's, with tasks that are done at once, and a route that answers with the Idempotency-Key that it got.
func newBackend(t *testing.T) *rig.Backend {
	b := rig.NewBackend(t)
	var tasks atomic.Int64
	b.HandleFunc("/submit", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"task_id": "t%d"}`, tasks.Add(1)) })
	b.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"success": true, "pages": 1, "key": %q}`, r.Header.Get("Idempotency-Key")+r.Header.Get("X-Idempotency-Key"))
	})
	return b
}

// start runs one node. A request below /parsurai gets that dialect, and one below /shadow shadow mode.
// One below /outside is identified by a verify URL, for which a key is its account's id and "-secret".
func start(t *testing.T) (*rig.Node, *rig.Backend) {
	b := newBackend(t)
	verify := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account, ok := strings.CutSuffix(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "-secret")
		if !ok {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintf(w, `{"account": %q, "plan": "ten"}`, account)
	}))
	site := fmt.Sprintf("handle {\nscanmeter {\n%s\n}\nreverse_proxy %s\n}\n", handler, b.Address)
	for prefix, lines := range map[string]string{
		"parsurai": "dialect parsurai", "outside": "verify http://" + verify, "shadow": "shadow\nverify http://" + verify,
	} {
		site += fmt.Sprintf("handle_path /%s/* {\nscanmeter {\n%s\n}\nreverse_proxy %s\n}\n", prefix, lines, b.Address)
	}
	return rig.Start(t, rig.Config{App: plans, Site: site}), b
}

// share runs checks in parallel on one node. Each gets the id of an account of its own, which it must create.
func share(t *testing.T, checks map[string]func(t *testing.T, s service)) {
	t.Parallel()
	n, b := start(t)
	for name, check := range checks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, service{Node: n, t: t, backend: b, account: strings.ReplaceAll(name, " ", "-")})
		})
	}
}

// service is a node as one account's operator uses it.
type service struct {
	*rig.Node
	t       *testing.T
	backend *rig.Backend
	account string
}

// run is Node.Run, but a failure ends the check's own test.
func (s service) run(args ...string) string {
	s.t.Helper()
	output, err := s.Try(args...)
	rig.Must(s.t, err)
	return strings.TrimSpace(output)
}

// open creates the account, and returns a key without limits.
func (s service) open(plan string, flags ...string) string {
	s.t.Helper()
	s.run(append([]string{"account", "create", s.account, "--plan", plan}, flags...)...)
	return s.key()
}

func (s service) key(flags ...string) string {
	s.t.Helper()
	return s.run(append([]string{"key", "create", s.account}, flags...)...)
}

// listed returns a key's entry in "key list".
func (s service) listed(key string) gjson.Result {
	s.t.Helper()
	return gjson.Get(s.run("key", "list", s.account, "--json"), fmt.Sprintf("#(id==%q)", idOf(key)))
}

// refuses runs a command that must fail with a message that holds parts.
func (s service) refuses(command string, parts ...string) {
	s.t.Helper()
	rig.Contains(s.t, command, s.Refused(s.t, strings.Fields(command)...), parts...)
}

// repeatable posts with an Idempotency-Key.
func (s service) repeatable(key, path, text string) *rig.Response {
	return s.Do(rig.Request{Key: key, Path: path, Header: http.Header{"Idempotency-Key": {text}}, Body: []byte("page")})
}

// later sends a request, and returns a function that waits for its answer.
func (s service) later(r rig.Request) func() *rig.Response {
	answer := make(chan *rig.Response, 1)
	go func() { answer <- s.Do(r) }()
	return sync.OnceValue(func() *rig.Response { return <-answer })
}

// awaitHeld waits until the account's requests hold this many scans.
func (s service) awaitHeld(key string, scans int64) {
	s.t.Helper()
	rig.Eventually(s.t, soon, "the scans are held", func() bool { return s.Get(key, "/v1/quota").JSON("data.in_flight").Int() == scans })
}

func idOf(key string) string { return fmt.Sprintf("key_%.8x", sha256.Sum256([]byte(key))) }

// want checks an answer's status and code, and that its body holds parts.
func want(t *testing.T, answer *rig.Response, status int, code string, parts ...string) {
	t.Helper()
	if answer.Status != status || answer.Code() != code {
		t.Errorf("got %d %s, want %d %s", answer.Status, answer.Body, status, code)
	}
	rig.Contains(t, "the answer", string(answer.Body), parts...)
}

// wantScans checks the headers Scans-Included, -Used and -Remaining.
func wantScans(t *testing.T, answer *rig.Response, included, used, remaining string) {
	t.Helper()
	get := func(name string) string { return answer.Header.Get("X-IDParse-Scans-" + name) }
	rig.Equal(t, "included, used and remaining", [3]string{get("Included"), get("Used"), get("Remaining")}, [3]string{included, used, remaining})
}

func wantHeader(t *testing.T, answer *rig.Response, name, value string) {
	t.Helper()
	rig.Equal(t, name, answer.Header.Get(name), value)
}
