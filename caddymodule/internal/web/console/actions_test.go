package console

import (
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/inflight"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger/ledgertest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

func TestNoChangeIsMadeWhileTheLedgerCouldNotRecordItsAuthor(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := natsstore.Open(natsstore.Config{DataDir: t.TempDir()}, zap.NewNop())
	must(err)
	t.Cleanup(store.Close)
	older := quota.Entry{Open: 1, Reads: 3, Node: "old"}
	must(store.Log().Append(t.Context(), older.Encode()))
	l := ledgertest.Start(t, ledger.Config{Log: store.Log()})
	service := &admin.Service{Ledger: l, Store: store, Plans: standing.Plans{Set: plan.Set{"starter": {Terms: &quota.Terms{Plan: "starter"}}}}}
	service.Directory, err = directory.New(store.Directory(), l)
	must(err)
	t.Cleanup(service.Directory.Close)
	service.InFlight = &inflight.Updater{Ledger: l, Directory: service.Directory, Plans: func() standing.Plans { return service.Plans }}
	_, err = admin.CreateAccount.Run(service, t.Context(), admin.AccountChange{Account: "acme", Plan: new(quota.PlanName("starter"))})
	must(err)

	for action := range actions {
		_, err := attempt{order: order{Action: action, Account: "acme"}, service: service}.run(t.Context())
		if err == nil || !strings.Contains(err.Error(), "Nothing was changed: this needs version 4") {
			t.Errorf("%s beside an older node: %v", action, err)
		}
	}
}
