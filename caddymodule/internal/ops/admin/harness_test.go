package admin

import (
	"context"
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

// rig is a service on an embedded store, in a month of the test's choice.
type rig struct {
	*testing.T
	log     *ledgertest.ClockedLog
	service *Service
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) month(text string) quota.Month {
	month, err := quota.ParseMonth(text)
	r.must(err)
	return month
}

// advanceTo moves the log's clock to the start of a day, and has the ledger follow.
func (r *rig) advanceTo(date string) {
	r.Helper()
	day, err := time.Parse(time.DateOnly, date)
	r.must(err)
	r.log.StopAt(day)
	r.must(r.service.barrier())
}

// startRig starts the service on a log that begins with the entries of other nodes.
func startRig(t *testing.T, month string, others ...quota.Entry) *rig {
	r := &rig{T: t}
	store, err := natsstore.Open(natsstore.Config{DataDir: t.TempDir()}, zap.NewNop())
	r.must(err)
	t.Cleanup(store.Close)
	r.log = ledgertest.NewClockedLog(store.Log())
	r.log.StopAt(r.month(month).Start())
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
	return r
}

// expect posts rows of account, plan and used to a route, whose answer must hold each of the parts.
func (r *rig) expect(route, rows string, parts ...string) {
	r.Helper()
	r.post(route, "account,plan,used\n"+rows, parts...)
}

// post sends a body to a route, whose answer must hold each of the parts. It returns that answer.
func (r *rig) post(route, body string, parts ...string) string {
	r.Helper()
	answer := httptest.NewRecorder()
	handler := Handler{Enter: func() (*Service, func(), error) { return r.service, func() {}, nil }}
	handler.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, Prefix+route, strings.NewReader(body)))
	for _, part := range parts {
		if !strings.Contains(answer.Body.String(), part) {
			r.Errorf("%s of %q: the answer lacks %q: %s", route, body, part, answer.Body)
		}
	}
	return answer.Body.String()
}

func (r *rig) expectImported(account quota.AccountID, month string, want quota.Scans) {
	r.Helper()
	if got := r.service.Ledger.Imported(account, r.month(month), false); got != want {
		r.Errorf("%s has an opening balance of %d in %s, want %d", account, got, month, want)
	}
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
