package jobs_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// patience is longer than a lease and a sweep together, on a loaded machine.
const patience = 90 * time.Second

// call is a request as the backend got it.
type call struct {
	id, uri string
	header  http.Header
	body    []byte
	at      time.Time
}

// withID returns the calls that were made for one request or job.
func withID(calls []call, id string) []call {
	return slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return c.id != id })
}

// misbehave gives the answer that step names: "break", or a status, which may be followed by
// a Retry-After in seconds ("503-2") or as the date that lies so far ahead ("503-2s").
func misbehave(w http.ResponseWriter, step string) {
	text, wait, _ := strings.Cut(step, "-")
	status, err := strconv.Atoi(text)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if ahead, err := time.ParseDuration(wait); err == nil {
		wait = time.Now().Add(ahead).UTC().Format(http.TimeFormat)
	}
	w.Header().Set("Retry-After", wait)
	w.WriteHeader(status)
	fmt.Fprintf(w, "the backend says %d", status)
}

// recordingBackend is the rig's, and remembers what each account sent to it.
// A job's first calls get the steps in its parameters "first", one each: see misbehave.
type recordingBackend struct {
	*rig.Backend
	mu            sync.Mutex
	calls         map[string][]call
	running, peak map[string]int
}

func newBackend(t rig.T) *recordingBackend {
	b := &recordingBackend{Backend: rig.NewBackend(t), calls: map[string][]call{}, running: map[string]int{}, peak: map[string]int{}}
	b.HandleFunc("/{name}", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a body that is cut off fails the comparison
		account := r.Header.Get("X-Scanmeter-Account")
		b.mu.Lock()
		id := r.Header.Get("X-Request-ID")
		earlier := len(withID(b.calls[account], id))
		b.calls[account] = append(b.calls[account], call{id, r.RequestURI, r.Header.Clone(), body, time.Now()})
		b.running[account]++
		b.peak[account] = max(b.peak[account], b.running[account])
		b.mu.Unlock()
		defer func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.running[account]--
		}()
		w.Header().Set("X-Engine", "stand-in")
		w.Header().Set("Set-Cookie", "affinity=backend-crumb")
		switch query := r.URL.Query(); {
		case earlier < len(query["first"]):
			misbehave(w, query["first"][earlier])
		case query.Has("csv"):
			fmt.Fprint(w, "name,born\n")
		case query.Has("break"):
			panic(http.ErrAbortHandler)
		case query.Has("huge"):
			b.Extract(httptest.NewRecorder(), r) // for its waits
			fmt.Fprintf(w, `{"success": true, "text": %q}`, strings.Repeat("a", 2<<20))
		default:
			b.Extract(w, r)
		}
	})
	return b
}

// cluster is nodes on one NATS server, or one node on its embedded store.
type cluster struct {
	nodes   []*rig.Node
	nats    *rig.NATS
	js      jetstream.JetStream
	backend *recordingBackend
}

func startCluster(t rig.T, count int, change func(*rig.Config)) *cluster {
	c := &cluster{backend: newBackend(t)}
	config := rig.Config{App: plans + "\nwebhook_allow 127.0.0.1/32", Handler: "jobs /edits", Backend: c.backend.Address}
	if count > 1 {
		c.nats = rig.StartNATS(t, 1)
		c.js, config.Store = c.nats.JetStream(), c.nats.Store()
	}
	if change != nil {
		change(&config)
	}
	c.nodes = rig.StartAll(t, count, config)
	return c
}

// files lists what the store has of the given jobs.
func (c *cluster) files(t *testing.T, ids ...string) (names []string) {
	t.Helper()
	stream, err := c.js.Stream(context.Background(), "OBJ_scanmeter_jobs")
	rig.Must(t, err)
	info, err := stream.Info(context.Background(), jetstream.WithSubjectFilter("$O.scanmeter_jobs.C.>"))
	rig.Must(t, err)
	for subject := range info.State.Subjects {
		if slices.ContainsFunc(ids, func(id string) bool { return strings.Contains(subject, id) }) {
			names = append(names, strings.TrimPrefix(subject, "$O.scanmeter_jobs.C."))
		}
	}
	slices.Sort(names)
	return names
}

// events returns the usage events of one type and account that are published so far.
func (c *cluster) events(t *testing.T, account, kind string) (events []gjson.Result) {
	t.Helper()
	stream, err := c.js.Stream(context.Background(), "scanmeter_usage")
	rig.Must(t, err)
	for seq := range stream.CachedInfo().State.LastSeq {
		message, err := stream.GetMsg(context.Background(), seq+1)
		rig.Must(t, err)
		if !bytes.Contains(message.Data, []byte(account)) {
			continue
		}
		for _, event := range gjson.ParseBytes(message.Data).Array() {
			if event.Get("subject").String() == account && event.Get("type").String() == kind {
				events = append(events, event)
			}
		}
	}
	return events
}

// customer is an account's client. Its requests go to each of its nodes in turn.
type customer struct {
	t            *testing.T
	account, key string
	nodes        []*rig.Node
	backend      *recordingBackend
	turn         *atomic.Int64
}

var accounts atomic.Int64

func (c *cluster) customer(t *testing.T, plan string) customer {
	t.Helper()
	u := customer{t: t, account: fmt.Sprintf("acct-%03d", accounts.Add(1)), nodes: c.nodes, backend: c.backend, turn: new(atomic.Int64)}
	_, err := c.nodes[0].Try("account", "create", u.account, "--plan", plan)
	rig.Must(t, err)
	return u.withNewKey()
}

func (u customer) withNewKey() customer {
	u.t.Helper()
	key, err := u.nodes[0].Try("key", "create", u.account)
	rig.Must(u.t, err)
	for _, n := range u.nodes[1:] {
		if n.Alive() {
			n.ShowAccount(u.t, u.account) // the node catches up first, and else may refuse the key for a moment
		}
	}
	u.key = strings.TrimSpace(key)
	return u
}

func (u customer) at(nodes ...*rig.Node) customer {
	u.nodes = nodes
	return u
}

func (u customer) send(r rig.Request) (*rig.Response, error) {
	r.Key = u.key
	return u.nodes[int(u.turn.Add(1))%len(u.nodes)].Send(r)
}

// do may be called from any goroutine.
func (u customer) do(r rig.Request) *rig.Response {
	u.t.Helper()
	answer, err := u.send(r)
	if err != nil {
		u.t.Errorf("%s %s: %v", r.Method, r.Path, err)
		return &rig.Response{}
	}
	return answer
}

func (u customer) get(path string) *rig.Response {
	u.t.Helper()
	return u.do(rig.Request{Method: http.MethodGet, Path: path})
}

func (u customer) post(path string) *rig.Response {
	u.t.Helper()
	return u.do(rig.Request{Path: path})
}

func (u customer) quota(field string) int64 {
	u.t.Helper()
	answer := u.get("/v1/quota")
	expect(u.t, answer, http.StatusOK, "")
	return answer.JSON("data." + field).Int()
}

// job is a submission's 202.
type job struct {
	*rig.Response
	id, location string
}

func (u customer) submit(path string) job {
	u.t.Helper()
	return accepted(u.t, u.post(path))
}

func accepted(t *testing.T, answer *rig.Response) job {
	t.Helper()
	if answer.Status != http.StatusAccepted {
		t.Fatalf("the submission got %d %s", answer.Status, answer.Body)
	}
	return job{answer, answer.JSON("id").String(), answer.Header.Get("Location")}
}

// await polls until the job has ended, slowly enough for the default poll_rate.
func (u customer) await(j job, want string) (status *rig.Response) {
	u.t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 400*time.Millisecond) {
		status = u.get(j.location)
		if status.JSON("ended_at").Exists() || status.Status != http.StatusOK || time.Now().After(deadline) {
			break
		}
		time.Sleep(pause)
	}
	if status.JSON("status").String() != want {
		u.t.Fatalf("the job has not %s: %d %s", want, status.Status, status.Body)
	}
	return status
}

// calls are the account's that have reached the backend, in order.
func (u customer) calls() []call {
	u.backend.mu.Lock()
	defer u.backend.mu.Unlock()
	return slices.Clone(u.backend.calls[u.account])
}

func (u customer) awaitCalls(count int) []call {
	u.t.Helper()
	rig.Eventually(u.t, patience, fmt.Sprintf("the backend has had %d calls", count), func() bool { return len(u.calls()) >= count })
	return u.calls()
}

func (u customer) peak() int {
	u.backend.mu.Lock()
	defer u.backend.mu.Unlock()
	return u.backend.peak[u.account]
}

// held is a path at which the backend waits for release with the same name.
func (u customer) held(path string, name int) string {
	return fmt.Sprintf("%s?hold=%s-%d", path, u.account, name)
}

func (u customer) release(name int) { u.backend.Release(fmt.Sprintf("%s-%d", u.account, name)) }

func expect(t *testing.T, answer *rig.Response, status int, code string, mentions ...string) {
	t.Helper()
	if answer.Status != status || answer.Code() != code {
		t.Errorf("got %d %.400s, want %d %s", answer.Status, answer.Body, status, code)
	}
	rig.Contains(t, "the answer", strings.ReplaceAll(string(answer.Body), `\"`, `"`), mentions...)
}

func typed(contentType string) http.Header { return http.Header{"Content-Type": {contentType}} }
