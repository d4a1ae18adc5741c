package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/inflight"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger/ledgertest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

// importRig is a service on an embedded store, in a month of the test's choice.
type importRig struct {
	*testing.T
	log     *ledgertest.ClockedLog
	service *Service
}

func (r *importRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *importRig) month(text string) quota.Month {
	month, err := quota.ParseMonth(text)
	r.must(err)
	return month
}

func (r *importRig) setMonth(text string) { r.log.StopAt(r.month(text).Start()) }

// awaitMonth moves the log's clock, and waits until the ledger has followed.
func (r *importRig) awaitMonth(text string) {
	r.setMonth(text)
	deadline := time.Now().Add(time.Minute)
	for r.service.Ledger.Barrier() != nil || r.service.Ledger.Now().Month() != r.month(text) {
		if time.Now().After(deadline) {
			r.Fatalf("the ledger has not reached %s", text)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// startImportRig starts the service on a log that begins with the entries of other nodes.
func startImportRig(t *testing.T, month string, others ...quota.Entry) *importRig {
	r := &importRig{T: t}
	store, err := natsstore.Open(natsstore.Config{DataDir: t.TempDir()}, zap.NewNop())
	r.must(err)
	t.Cleanup(store.Close)
	r.log = ledgertest.NewClockedLog(store.Log())
	r.setMonth(month)
	for _, entry := range others {
		r.must(r.log.Append(t.Context(), entry.Encode()))
	}
	l := ledgertest.Start(t, ledger.Config{Log: r.log, Sole: len(others) == 0})
	r.service = &Service{Ledger: l, Store: store, Spool: &spool.Folder{Path: t.TempDir()}, Plans: standing.Plans{Set: plan.Set{
		"starter": {Terms: &quota.Terms{Plan: "starter", Included: 100}},
		"trial":   {Terms: &quota.Terms{Plan: "trial", Included: 100, Once: true}},
	}}}
	r.service.Sweep = func(context.Context) error { return nil }
	r.service.Directory, err = directory.New(store.Directory(), evicting{l, r.service})
	r.must(err)
	t.Cleanup(r.service.Directory.Close)
	r.service.InFlight = &inflight.Updater{Ledger: l, Directory: r.service.Directory, Plans: func() standing.Plans { return r.service.Plans }}
	r.awaitMonth(month)
	return r
}

// expect posts rows of account, plan and used to a route, whose answer must hold each of the parts.
func (r *importRig) expect(route, rows string, parts ...string) {
	r.Helper()
	r.post(route, "account,plan,used\n"+rows, parts...)
}

// post sends a body to a route, whose answer must hold each of the parts.
func (r *importRig) post(route, body string, parts ...string) {
	r.Helper()
	answer := httptest.NewRecorder()
	handler := Handler{Enter: func() (*Service, func(), error) { return r.service, func() {}, nil }}
	handler.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, Prefix+route, strings.NewReader(body)))
	for _, part := range parts {
		if !strings.Contains(answer.Body.String(), part) {
			r.Errorf("%s of %q: the answer lacks %q: %s", route, body, part, answer.Body)
		}
	}
}

func (r *importRig) expectImported(account quota.AccountID, month string, want quota.Scans) {
	r.Helper()
	if got := r.service.Ledger.Imported(account, r.month(month), false); got != want {
		r.Errorf("%s has an opening balance of %d in %s, want %d", account, got, month, want)
	}
}

func TestAnEarlierMonthsFileIsRefusedUnlessTheMonthIsNamed(t *testing.T) {
	const january, february = "ann,trial,2\nacme,starter,40\n", "ann,trial,2\nacme,starter,7\n"
	r := startImportRig(t, "2027-01")
	r.expect("import", "acme,starter,30\nidle,starter,0\n", `"balances_set":1`)
	r.expect("import", january, `"balances_set":2`)

	r.awaitMonth("2027-02")
	for _, route := range []string{"import", "import/dry-run"} {
		r.expect(route, january, "nothing was imported", "the file of 2027-01", "--month 2027-02")
		r.expect(route+"?month=2027-01", january, "nothing was imported", "2027-02")
	}
	r.expectImported("acme", "2027-02", 0)

	// None of these can add January's usage to February.
	r.expect("import", "acme,starter,\n", `"unchanged":1`)
	r.expect("import", "ann,trial,3\nidle,starter,5\nnewcomer,starter,5\n", `"balances_set":3`)

	r.expect("import?month=2027-02", february, `"balances_set":2`)
	r.expect("import", february, `"unchanged":2`)
	r.expect("import", january, "nothing was imported")
	r.expectImported("acme", "2027-01", 40)
	r.expectImported("acme", "2027-02", 7)

	r.awaitMonth("2027-06")
	r.expect("import", february, "the file of 2027-02", "--month 2027-06")
}

func TestAnImportStopsWhenItsMonthEnds(t *testing.T) {
	r := startImportRig(t, "2027-01")
	p, err := planImport(t.Context(), r.service, strings.NewReader("account,plan,used\nacme,starter,40\n"), ImportOptions{}, false, func(int, int) {})
	r.must(err)
	r.awaitMonth("2027-02")
	if err := p.setBalances(t.Context(), p.those((*plannedAccount).setsBalance)); err == nil || !strings.Contains(err.Error(), "2027-01 ended") {
		t.Errorf("got %v", err)
	}
	r.expectImported("acme", "2027-02", 0)
}

// evicting is a ledger that tells the service's directory of the pages that are announced.
type evicting struct {
	*ledger.Ledger
	service *Service
}

func (e evicting) Announce(pages []quota.PageRevision) error {
	defer e.service.Directory.Evict(nil)
	return e.Ledger.Announce(pages)
}

func TestAnImportGivesAnIDThatWasDeletedNoNewAllowance(t *testing.T) {
	t.Parallel()
	r := startImportRig(t, "2027-02")
	r.expect("import", "ann,trial,100\nacme,starter,90\n", `"balances_set":2`)
	r.advanceTo("2027-02-10")
	for _, id := range []string{"ann", "acme"} {
		r.post("account/delete", fmt.Sprintf(`{"account":%q}`, id), `"standing":"deleted"`)
	}
	r.post("account/create", `{"account":"acme","plan":"starter"}`, `"used":90`)
	for range 2 {
		r.expect("import", "ann,trial,0\nacme,starter,5\n", `"balances_set":0`, `"balances_kept":2`)
	}
	r.post("account/show", `{"account":"ann"}`, `"used":100`, `"standing":"exhausted"`)
	r.expect("import", "acme,starter,95\n", `"balances_set":1`, `"balances_kept":0`)
	r.expectImported("acme", "2027-02", 95)

	// A later period is the new account's alone. A trial has no later one.
	r.advanceTo("2027-03-01")
	r.expect("import?month=2027-03", "acme,starter,50\n", `"balances_set":1`)
	r.expect("import?month=2027-03", "acme,starter,5\nann,trial,0\n", `"balances_set":1`, `"balances_kept":1`)
	r.expectImported("acme", "2027-03", 5)
}
