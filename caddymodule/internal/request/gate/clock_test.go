package gate_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger/ledgertest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/endpoints"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/route"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

// Here a month's last hours in UTC already belong to the next.
func init() { time.Local = time.FixedZone("UTC+14", 14*60*60) }

// timedGate serves one account.
type timedGate struct {
	t    testing.TB
	log  *ledgertest.ClockedLog
	node *node.Node
	gate *gate.Gate
}

func (g *timedGate) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func (g *timedGate) parse(text string) time.Time {
	at, err := time.Parse(time.RFC3339Nano, text)
	g.must(err)
	return at
}

func (g *timedGate) unix(text string) string { return strconv.FormatInt(g.parse(text).Unix(), 10) }

func startAt(t testing.TB, now string, terms quota.Terms) *timedGate {
	g, logger := &timedGate{t: t}, zap.NewNop()
	store, err := natsstore.Open(natsstore.Config{DataDir: t.TempDir()}, logger)
	g.must(err)
	t.Cleanup(store.Close)
	g.log = ledgertest.NewClockedLog(store.Log())
	g.log.StopAt(g.parse(now))
	g.node = &node.Node{
		Ledger:  ledgertest.Start(t, ledger.Config{Log: g.log, Sole: true}),
		Uploads: spool.NewSpace("", 1<<20), Answers: spool.NewSpace("", 1<<20), Metrics: metrics.New(nil),
	}
	g.node.Directory, err = directory.New(store.Directory(), g.node.Ledger)
	g.must(err)
	t.Cleanup(g.node.Directory.Close)

	handler := node.GateSettings{
		Gate:      gate.Config{Logger: logger, Asserted: true, DefaultPlan: "p", Routes: new(route.Table), Timeout: time.Minute, MaxRequest: 1 << 20},
		Backend:   backend.Config{MaxResponse: 1 << 20},
		Endpoints: endpoints.Config{Paths: map[endpoints.Name]string{endpoints.Usage: "/v1/usage"}},
	}
	handler.Gate.Dialect, err = dialect.New(dialect.Config{})
	g.must(err)
	terms.Plan = "p"
	g.gate = g.node.NewGate(handler, &node.Settings{Plans: plan.Set{"p": {Terms: &terms}}})
	return g
}

func (g *timedGate) setClock(now string) {
	g.log.StopAt(g.parse(now))
	g.must(g.node.Ledger.Barrier()) // a node learns the log's time from its entries
}

// get makes a request whose backend, if it is reached, succeeds if extract says so.
func (g *timedGate) get(path string, extract func() bool) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	visit, _ := gate.Begin(r)
	g.must(g.gate.Serve(&gate.Request{
		Request: r, Writer: w, Visit: visit, Asserted: directory.Identity{Account: "a"},
		Next: func(w http.ResponseWriter, _ *http.Request) error {
			_, err := fmt.Fprintf(w, `{"success": %t}`, extract())
			return err
		},
	}))
	return w
}

func (g *timedGate) scan() *httptest.ResponseRecorder { return g.get("/", func() bool { return true }) }

// expect takes names of headers and their values, of which "" means absent.
func (g *timedGate) expect(w *httptest.ResponseRecorder, status int, headers ...string) {
	g.t.Helper()
	if w.Code != status {
		g.t.Errorf("got %d %s, want %d", w.Code, w.Body, status)
	}
	for i := 0; i < len(headers); i += 2 {
		if got := w.Header().Get(headers[i]); got != headers[i+1] {
			g.t.Errorf("%s: got %q, want %q", headers[i], got, headers[i+1])
		}
	}
}

const (
	usedHeader = "X-IDParse-Scans-Used"
	endsHeader = "X-IDParse-Period-Ends"
)

func TestHoldBelongsToTheMonthInWhichItWasTaken(t *testing.T) {
	for success, used := range map[bool]string{false: "0", true: "1"} {
		g := startAt(t, "2027-01-31T23:59:58Z", quota.Terms{Included: 2})
		g.expect(g.get("/", func() bool {
			g.setClock("2027-02-01T00:00:01Z")
			return success
		}), 200, usedHeader, used, endsHeader, "2027-02-01T00:00:00Z")
		g.expect(g.scan(), 200, usedHeader, "1", endsHeader, "2027-03-01T00:00:00Z")
		g.expect(g.scan(), 200, usedHeader, "2")
		g.expect(g.scan(), 429, usedHeader, "2")
	}
}

func TestExhaustedQuotaCountsToTheEndOfTheMonth(t *testing.T) {
	g := startAt(t, "2027-01-01T00:00:00Z", quota.Terms{Included: 1, Overage: 1, Rate: quota.Rate{Limit: 60, Per: time.Minute}})
	g.expect(g.scan(), 200)
	g.expect(g.scan(), 200)
	g.setClock("2027-01-31T12:00:00Z")
	g.expect(g.scan(), 429, "Retry-After", "43200", endsHeader, "2027-02-01T00:00:00Z",
		"X-RateLimit-Limit", "2", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", g.unix("2027-02-01T00:00:00Z"))
	want := `{"calls_this_month":2,"quota":1,"plan_name":"p","resets_on":"2027-02-01"}` + "\n"
	if got := g.get("/v1/usage", nil).Body.String(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLeapDayEndsAtMidnightInUTC(t *testing.T) {
	g := startAt(t, "2028-02-01T00:00:00Z", quota.Terms{Included: 1})
	g.expect(g.scan(), 200)
	for _, now := range []string{"2028-02-29T23:59:59Z", "2028-02-29T23:59:59.999999999Z"} {
		g.setClock(now)
		g.expect(g.scan(), 429, "Retry-After", "1", endsHeader, "2028-03-01T00:00:00Z")
	}
	g.setClock("2028-03-01T00:00:00Z")
	g.expect(g.scan(), 200, usedHeader, "1", endsHeader, "2028-04-01T00:00:00Z")
}

func TestAnswersFollowACycleDayThatAMonthLacks(t *testing.T) {
	g := startAt(t, "2027-02-27T12:00:00Z", quota.Terms{Included: 1})
	_, err := g.node.Ledger.Do(&quota.SetAccount{Account: "a", Terms: &quota.Terms{}, Create: true, CycleDay: 31}, time.Minute)
	g.must(err)
	g.expect(g.scan(), 200, endsHeader, "2027-02-28T00:00:00Z")
	g.expect(g.scan(), 429, "Retry-After", "43200", "X-RateLimit-Reset", g.unix("2027-02-28T00:00:00Z"))
	g.setClock("2027-02-28T00:00:00Z")
	g.expect(g.scan(), 200, usedHeader, "1", endsHeader, "2027-03-31T00:00:00Z")
	g.setClock("2027-03-01T00:00:00Z")
	g.expect(g.scan(), 429, "Retry-After", "2592000")
}

func TestTrialNeverResets(t *testing.T) {
	g := startAt(t, "2026-12-15T10:00:00Z", quota.Terms{Included: 3, Once: true})
	g.expect(g.scan(), 200)
	g.expect(g.scan(), 200)
	g.setClock("2027-02-15T10:00:00Z")
	g.expect(g.scan(), 200, usedHeader, "3", "X-IDParse-Scans-Remaining", "0", endsHeader, "")
	g.expect(g.scan(), 429, "X-RateLimit-Limit", "3", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "", "Retry-After", "", endsHeader, "")
}

func TestRetryAfterOfAFullWindowIsTrue(t *testing.T) {
	g := startAt(t, "2027-01-10T10:00:00.25Z", quota.Terms{Included: quota.Unlimited, Rate: quota.Rate{Limit: 1, Per: time.Minute}})
	reset := g.unix("2027-01-10T10:01:01Z")
	g.expect(g.scan(), 200, "X-RateLimit-Limit", "1", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset)
	g.setClock("2027-01-10T10:01:00.15Z")
	g.expect(g.scan(), 429, "Retry-After", "1", "X-RateLimit-Limit", "1", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset)
	g.setClock("2027-01-10T10:01:01.15Z")
	g.expect(g.scan(), 200, "X-RateLimit-Reset", g.unix("2027-01-10T10:02:02Z"))
}
