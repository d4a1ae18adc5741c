package gate

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// soon bounds the wait for what takes milliseconds on an idle machine.
const soon = 30 * time.Second

const (
	rateLimit     = "X-RateLimit-Limit"
	rateRemaining = "X-RateLimit-Remaining"
	rateReset     = "X-RateLimit-Reset"
	included      = "X-IDParse-Scans-Included"
	used          = "X-IDParse-Scans-Used"
	remaining     = "X-IDParse-Scans-Remaining"
	periodEnds    = "X-IDParse-Period-Ends"
	retryAfter    = "Retry-After"
	requestID     = "X-Request-ID"
	accountHeader = "X-Scanmeter-Account"
	shadowHeader  = "X-Scanmeter-Shadow"
)

// plans has windows of an hour, which no test outlasts.
const plans = `
plan open
plan roomy {
	rate 1000 1h
	scans 100
	features tables
}
plan rate2 {
	rate 2 1h
	scans 100
}
plan one {
	rate 1000 1h
	scans 1
}
plan five {
	scans 5
}`

func TestMain(m *testing.M) { rig.Main(m, 4) }

// site is a node and its backend.
type site struct {
	*rig.Node
	backend *rig.Backend
}

// start runs a node with the common plans. BACKEND in its Site stands for the backend's address.
func start(t *testing.T, config rig.Config) site {
	t.Helper()
	b := newBackend(t)
	return site{rig.Start(t, complete(config, b)), b}
}

func complete(config rig.Config, b *rig.Backend) rig.Config {
	config.App, config.Backend = plans+"\n"+config.App, b.Address
	config.Site = strings.ReplaceAll(config.Site, "BACKEND", b.Address)
	return config
}

// startThree runs three nodes that share a NATS server and a backend.
func startThree(t *testing.T, config rig.Config) (sites []site) {
	t.Helper()
	b := newBackend(t)
	config.Store = rig.StartNATS(t, 1).Store()
	for _, n := range rig.StartAll(t, 3, complete(config, b)) {
		sites = append(sites, site{n, b})
	}
	return sites
}

// reload keeps the store, the backend and the common plans.
func (s site) reload(t *testing.T, config rig.Config) {
	t.Helper()
	config.Store = s.Config.Store
	rig.Must(t, s.Reload(complete(config, s.backend)))
}

// admin posts pairs of names and values to an admin route, which costs far less than a command's process.
func (s site) admin(t *testing.T, route string, pairs ...string) *rig.Response {
	t.Helper()
	members := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		members[pairs[i]] = pairs[i+1]
	}
	body, err := json.Marshal(members)
	rig.Must(t, err)
	answer, err := s.AdminSend(rig.Request{Path: "/scanmeter/" + route, Header: header("Content-Type", "application/json"), Body: body})
	rig.Must(t, err)
	if answer.Status != http.StatusOK {
		t.Fatalf("%s: %d %s", route, answer.Status, answer.Body)
	}
	return answer
}

func (s site) awaitLog(t *testing.T, parts ...string) {
	t.Helper()
	rig.Eventually(t, soon, fmt.Sprintf("a log line has %q", parts), func() bool { return s.logLines(parts...) > 0 })
}

// logLines counts those that hold all the parts.
func (s site) logLines(parts ...string) (count int) {
lines:
	for line := range strings.Lines(s.Log()) {
		for _, part := range parts {
			if !strings.Contains(line, part) {
				continue lines
			}
		}
		count++
	}
	return count
}

func (s site) awaitMetric(t *testing.T, name string, want float64) {
	t.Helper()
	rig.Eventually(t, soon, fmt.Sprint(name, " is ", want), func() bool { return s.Metric(name) == want })
}

func (s site) awaitRunning(t *testing.T, want int64) {
	t.Helper()
	rig.Eventually(t, soon, fmt.Sprint("the backend has ", want, " requests"), func() bool { return s.backend.Running() == want })
}

// caller is a client of one site.
type caller struct {
	t       *testing.T
	site    site
	id, key string
	header  http.Header
}

func (s site) stranger(t *testing.T) caller { return caller{t: t, site: s} }

// customer creates an account and its key.
func (s site) customer(t *testing.T, plan string) caller {
	t.Helper()
	return s.named(t, uuid.NewString(), plan)
}

func (s site) named(t *testing.T, id, plan string) caller {
	t.Helper()
	s.admin(t, "account/create", "account", id, "plan", plan)
	return caller{t: t, site: s, id: id}.withNewKey()
}

func (c caller) withNewKey() caller {
	c.t.Helper()
	return c.withKey(c.site.admin(c.t, "key/create", "account", c.id).JSON("key").String())
}

func (c caller) withKey(key string) caller {
	c.key = key
	return c
}

// with replaces the headers that the caller sends besides its key.
func (c caller) with(pairs ...string) caller {
	c.header = header(pairs...)
	return c
}

// at moves the caller to another node, which has then learnt of its key.
func (c caller) at(s site) caller {
	c.t.Helper()
	s.admin(c.t, "account/show", "account", c.id)
	c.site = s
	return c
}

func header(pairs ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h.Add(pairs[i], pairs[i+1])
	}
	return h
}

func (c caller) send(r rig.Request) (*rig.Response, error) {
	r.Key, r.Header = c.key, c.header
	return c.site.Send(r)
}

// do also checks what holds of every answer. Any goroutine may call it.
func (c caller) do(r rig.Request) reply {
	c.t.Helper()
	answer, err := c.send(r)
	if err != nil {
		c.t.Errorf("%s %s: %v", r.Method, r.Path, err)
		return reply{&rig.Response{}, c.t}
	}
	if _, err := uuid.Parse(answer.Header.Get(requestID)); err != nil {
		c.t.Errorf("%s: the answer, a %d, has no request id of ours", r.Path, answer.Status)
	}
	for _, name := range []string{requestID, "Cache-Control", rateLimit, rateRemaining, rateReset, retryAfter, included, used, remaining, periodEnds} {
		if values := answer.Header.Values(name); len(values) > 1 {
			c.t.Errorf("%s: %s appears more than once: %q", r.Path, name, values)
		}
	}
	return reply{answer, c.t}
}

func (c caller) post(path string) reply {
	c.t.Helper()
	return c.do(rig.Request{Path: path})
}

func (c caller) get(path string) reply {
	c.t.Helper()
	return c.do(rig.Request{Method: http.MethodGet, Path: path})
}

// later makes a request in the background. The function that it returns waits for the answer.
func (c caller) later(r rig.Request) func() reply {
	answer := make(chan reply, 1)
	go func() { answer <- c.do(r) }()
	return func() reply { return <-answer }
}

// owes checks the account's charges, and that it is left with no hold. It takes no window slot.
func (c caller) owes(scans int64) {
	c.t.Helper()
	var account *rig.Response
	rig.Eventually(c.t, soon, "the account has no hold", func() bool {
		account = c.site.admin(c.t, "account/show", "account", c.id)
		return account.JSON("in_flight").Raw == "0"
	})
	rig.Equal(c.t, "scans charged", account.JSON("used").Int(), scans)
}

// connection is a caller's, for what an HTTP client does not let a test do.
type connection struct {
	net.Conn
	t      *testing.T
	reader *bufio.Reader
}

// open sends a request's head, with the given lines in it.
func (c caller) open(method, path string, lines ...string) connection {
	c.t.Helper()
	conn, err := net.Dial("tcp", c.site.Address)
	rig.Must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	rig.Must(c.t, conn.SetDeadline(time.Now().Add(2*soon)))
	opened := connection{conn, c.t, bufio.NewReader(conn)}
	opened.write(strings.Join(append([]string{method + " " + path + " HTTP/1.1", "Host: localhost", "Authorization: Bearer " + c.key}, lines...), "\r\n") + "\r\n\r\n")
	return opened
}

func (c connection) write(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	rig.Must(c.t, err)
}

func (c connection) head() *http.Response {
	c.t.Helper()
	answer, err := http.ReadResponse(c.reader, nil)
	rig.Must(c.t, err)
	return answer
}

func (c connection) reply() reply {
	c.t.Helper()
	answer := c.head()
	body, err := io.ReadAll(answer.Body)
	rig.Must(c.t, err)
	return reply{&rig.Response{Status: answer.StatusCode, Header: answer.Header, Body: body}, c.t}
}

// reply is an answer with checks that can be chained.
type reply struct {
	*rig.Response
	t *testing.T
}

// is checks the status, and that the answer is no error of ours.
func (r reply) is(status int) reply {
	r.t.Helper()
	return r.refused(status, "")
}

func (r reply) refused(status int, code string) reply {
	r.t.Helper()
	if r.Status != status || r.Code() != code {
		r.t.Errorf("got %d %.300s, want %d %s", r.Status, r.Body, status, code)
	} else if code != "" {
		r.has("Content-Type", "application/json")
	}
	return r
}

// has takes names of headers and their values.
func (r reply) has(pairs ...string) reply {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		rig.Equal(r.t, pairs[i], strings.Join(r.Header.Values(pairs[i]), "|"), pairs[i+1])
	}
	return r
}

func (r reply) lacks(names ...string) reply {
	r.t.Helper()
	for _, name := range names {
		r.has(name, "")
	}
	return r
}

func (r reply) says(parts ...string) reply {
	r.t.Helper()
	rig.Contains(r.t, "the body", string(r.Body), parts...)
	return r
}

func (r reply) body(want string) reply {
	r.t.Helper()
	if string(r.Body) != want {
		r.t.Errorf("got the body %.300q (%d bytes), want %.300q (%d bytes)", r.Body, len(r.Body), want, len(want))
	}
	return r
}

// within checks a header that holds a number.
func (r reply) within(name string, least, most int64) reply {
	r.t.Helper()
	if n, err := strconv.ParseInt(r.Header.Get(name), 10, 64); err != nil || n < least || n > most {
		r.t.Errorf("%s is %q, want %d to %d", name, r.Header.Get(name), least, most)
	}
	return r
}

// backendSaw takes names and values of the request's headers, as /echo reports them.
func (r reply) backendSaw(pairs ...string) reply {
	r.t.Helper()
	r.is(http.StatusOK)
	for i := 0; i < len(pairs); i += 2 {
		rig.Equal(r.t, pairs[i]+" at the backend", r.JSON("saw."+http.CanonicalHeaderKey(pairs[i])).String(), pairs[i+1])
	}
	return r
}

// tally counts answers by their status and code.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(r reply) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[strings.TrimSpace(fmt.Sprint(r.Status, " ", r.Code()))]++
}

func (t *tally) String() string { return fmt.Sprint(t.counts) }

func nextMonth() time.Time {
	year, month, _ := time.Now().UTC().Date()
	return time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
}
