package ledgertest

import (
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Start returns a ledger that is ready, and that is closed when the test ends.
// It sets the config's Logger, Changed and Work to do nothing.
func Start(t testing.TB, config ledger.Config) *ledger.Ledger {
	t.Helper()
	config.Logger, config.Changed, config.Work = zap.NewNop(), func([]quota.Page) {}, func() {}
	l := ledger.Start(config)
	t.Cleanup(l.Close)
	deadline := time.Now().Add(time.Minute)
	for err := l.Ready(); err != nil; err = l.Ready() {
		if time.Now().After(deadline) {
			t.Fatalf("the ledger is not ready: %v", err)
		}
		time.Sleep(2 * time.Millisecond)
	}
	return l
}
