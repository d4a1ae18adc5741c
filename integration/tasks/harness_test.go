package tasks

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// soon bounds the wait for what takes a few seconds at most on an idle machine.
const soon = 30 * time.Second

// text is what the backend extracts.
const text = "Invoice 4821 is paid"

const plans = `
plan unlimited
plan large {
	scans 1000
}
plan three {
	scans 3
}
plan narrow {
	concurrency 1
	queue 1
}
plan slow {
	rate 2
	poll_rate 3
}`

// track returns a track block for the stand-in backend, with more lines in it. A result costs its pages.
func track(more ...string) string {
	return strings.ReplaceAll(`track /submit {
		id 'json("task_id")'
		status /status/{id}
		result /result/{id}
		failed 'json("state") == "failed"'
		cost 'json("pages")'
		`+strings.Join(more, "\n")+"\n}\n", "'", "`")
}

// reply is an answer of the backend.
type reply struct {
	status int // 200 if 0
	header http.Header
	body   string
}

var (
	running = reply{body: `{"state": "running"}`}
	failed  = reply{body: `{"state": "failed"}`}
)

func pages(count int) reply {
	return reply{body: fmt.Sprintf(`{"success": true, "pages": %d, "text": %q}`, count, text)}
}

// backend is a stand-in with a task API, and as lenient as a server can be. A path with "submit" in
// it starts a task. Any other request gets the status or, without "status" in its path, the result
// of the last task that its path, query or body names, whatever the method and the letter case.
type backend struct {
	*rig.Backend
	lastID atomic.Int64

	mu       sync.Mutex
	statuses map[string]reply // running if missing
	results  map[string]reply // one page if missing
	accepted *reply           // replaces the usual answer to a submission
}

var taskID = regexp.MustCompile(`70\d\d`)

func newBackend(t *testing.T) *backend {
	b := &backend{Backend: rig.NewBackend(t), statuses: map[string]reply{}, results: map[string]reply{}}
	b.lastID.Store(7000)
	b.HandleFunc("/{first}", b.serve)
	b.HandleFunc("/{first}/", b.serve)
	b.HandleFunc("/slow/submit", b.Extract)
	return b
}

func (b *backend) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	answer := b.replyTo(strings.ToLower(r.URL.Path), r.URL.RawQuery+" "+string(body))
	for name, values := range answer.header {
		w.Header()[name] = values
	}
	if answer.status == 0 { // which honours Range and If-None-Match
		w.Header().Set("Etag", `"1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(answer.body))
		return
	}
	w.WriteHeader(answer.status)
	_, _ = io.WriteString(w, answer.body)
}

func (b *backend) replyTo(path, rest string) reply {
	b.mu.Lock()
	defer b.mu.Unlock()
	if strings.Contains(path, "submit") {
		id := strconv.FormatInt(b.lastID.Add(1), 10)
		return *cmp.Or(b.accepted, &reply{
			status: http.StatusAccepted, header: http.Header{"X-Task": {id}, "Location": {"/status/" + id}},
			body: fmt.Sprintf(`{"task_id": "%s", "number": %[1]s}`, id),
		})
	}
	ids := taskID.FindAllString(path+" "+rest, -1)
	if len(ids) == 0 {
		return reply{body: "no task"}
	}
	replies, usual := b.results, pages(1)
	if strings.Contains(path, "status") {
		replies, usual = b.statuses, running
	}
	if answer, ok := replies[ids[len(ids)-1]]; ok {
		return answer
	}
	return usual
}

func (b *backend) change(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

func (b *backend) setStatus(id string, answer reply) { b.change(func() { b.statuses[id] = answer }) }
func (b *backend) setResult(id string, answer reply) { b.change(func() { b.results[id] = answer }) }
func (b *backend) acceptWith(answer *reply)          { b.change(func() { b.accepted = answer }) }

// site is one node and its backend.
type site struct {
	*rig.Node
	backend *backend
}

// start takes the inside of the scanmeter directive.
func start(t *testing.T, handler string) site {
	t.Helper()
	return startSite(t, "scanmeter {\n"+handler+"\n}\nreverse_proxy BACKEND")
}

// startSite takes the inside of the site block, in which BACKEND stands for the backend's address.
func startSite(t *testing.T, lines string) site {
	t.Helper()
	b := newBackend(t)
	return site{rig.Start(t, rig.Config{App: plans, Site: strings.ReplaceAll(lines, "BACKEND", b.Address)}), b}
}

// customer is an account's client.
type customer struct {
	site
	t       *testing.T
	id, key string
	prefix  string // of every path that it asks for
}

func (s site) customer(t *testing.T, id, plan string) customer {
	t.Helper()
	return customer{site: s, t: t, id: id, key: s.Account(id, plan)}
}

// under returns the same client for the API below a prefix.
func (c customer) under(prefix string) customer {
	c.prefix = prefix
	return c
}

func (c customer) do(r rig.Request) *rig.Response {
	c.t.Helper()
	r.Key, r.Path, r.Method = c.key, c.prefix+r.Path, cmp.Or(r.Method, http.MethodGet)
	return c.Do(r)
}

func (c customer) get(path string) *rig.Response {
	c.t.Helper()
	return c.do(rig.Request{Path: path})
}

func (c customer) post(path string) *rig.Response {
	c.t.Helper()
	return c.do(rig.Request{Method: http.MethodPost, Path: path})
}

// submit starts a task. It returns the backend's id for it, and ours for the request.
func (c customer) submit() (id, request string) {
	c.t.Helper()
	answer := c.post("/submit")
	if answer.Status != http.StatusAccepted {
		c.t.Fatalf("submitting a task: %d %s", answer.Status, answer.Body)
	}
	return answer.JSON("task_id").String(), answer.Header.Get("X-Request-ID")
}

// gets checks that the client is given an answer as the backend sent it.
func (c customer) gets(path string, want reply) *rig.Response {
	c.t.Helper()
	answer := c.get(path)
	if answer.Status != cmp.Or(want.status, http.StatusOK) || string(answer.Body) != want.body {
		c.t.Errorf("%s%s: got %d %.300s, want %+v", c.prefix, path, answer.Status, answer.Body, want)
	}
	return answer
}

// refused checks that an answer is an error of ours, with nothing of the backend's in it.
func (c customer) refused(answer *rig.Response, status int, code string) {
	c.t.Helper()
	if answer.Status != status || answer.Code() != code || answer.Header.Get("X-Task")+answer.Header.Get("Location") != "" {
		c.t.Errorf("got %d %v %.300s, want %d %s", answer.Status, answer.Header, answer.Body, status, code)
	}
}

// findsNothing checks that a request gets 404 before the backend.
func (c customer) findsNothing(r rig.Request) {
	c.t.Helper()
	calls := c.backend.Calls()
	answer := c.do(r)
	if answer.Status != http.StatusNotFound || c.backend.Calls() != calls {
		c.t.Errorf("%s %s%s for %s: got %d %.300s, want 404 before the backend", r.Method, c.prefix, r.Path, c.id, answer.Status, answer.Body)
	}
}

// scans are those that an account has been charged, and those that it holds.
type scans struct{ used, held int64 }

// scans asks as the operator, which takes no slot in the account's window.
func (c customer) scans() scans {
	c.t.Helper()
	shown := gjson.Parse(c.Run("account", "show", c.id, "--json"))
	return scans{shown.Get("used").Int(), shown.Get("in_flight").Int()}
}

func (c customer) has(want scans) {
	c.t.Helper()
	rig.Equal(c.t, "the scans of "+c.id, c.scans(), want)
}

func (c customer) awaits(want scans) {
	c.t.Helper()
	rig.Eventually(c.t, soon, fmt.Sprintf("%s has %+v", c.id, want), func() bool {
		shown := c.ShowAccount(c.t, c.id)
		return scans{shown.JSON("used").Int(), shown.JSON("in_flight").Int()} == want
	})
}

// hasReceipt checks a receipt's outcome, scans and reason.
func (c customer) hasReceipt(request, want string) {
	c.t.Helper()
	receipt := c.get("/v1/receipts/" + request).JSON("data")
	rig.Equal(c.t, "the receipt", fmt.Sprint(receipt.Get("outcome"), " ", receipt.Get("scans"), " ", receipt.Get("reason")), want)
}

// isBilled checks the account's statement, and that the events agree with the ledger.
func (c customer) isBilled(want int64) {
	c.t.Helper()
	statement := c.Run("statement", "--account", c.id, "--month", time.Now().UTC().Format("2006-01"), "--json")
	rig.Equal(c.t, "the scans on the statement", gjson.Get(statement, "0.scans").Int(), want)
	c.Run("audit")
}
