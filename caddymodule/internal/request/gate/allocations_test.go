package gate_test

import (
	"context"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
)

// instantLedger applies each command in its caller's goroutine, with a real replica and no store.
type instantLedger struct {
	gate.Ledger
	g       *timedGate
	replica *ledger.Replica
}

func (l *instantLedger) Submit(command quota.Command, options ledger.Options) *ledger.Call {
	call := l.replica.Submit(command, options, 0)
	for !call.IsDone() {
		entry, _ := l.replica.Outgoing(0)
		_, _, err := l.replica.Apply(quota.Record{Seq: l.replica.State().Seq() + 1, Time: l.Now(), Data: entry}, 0)
		l.g.must(err)
	}
	return call
}

func (l *instantLedger) Settle(_ context.Context, command quota.Settle, _ time.Duration, options ledger.Options) (quota.Result, time.Duration) {
	call := l.Submit(&command, options)
	defer call.Recycle()
	return call.Result(), 0
}

// The figures include the test's own request and recorder, and two whole log entries, which under load many requests share.
// If a change must raise them, see what it costs with "go run ./integration/bench throughput".
func TestAChargedRequestAllocatesLittle(t *testing.T) {
	const mostObjects, mostBytes = 57, 7500
	g, body := startAt(t, "2027-01-10T10:00:00Z", roomy), make([]byte, 1024)
	g.gate.Ledger = &instantLedger{Ledger: g.node.Ledger, g: g, replica: ledger.NewReplica(ledger.NewNonce, true)}

	// Other goroutines, lists that grow and pools that drop an item can only add to a count. So the least
	// of many is steady, where the mean is not: under the race detector a pool drops one item in four.
	objects, bytes := uint64(math.MaxUint64), uint64(math.MaxUint64)
	var before, after runtime.MemStats
	for try := 0; try < 2000 && (objects > mostObjects || bytes > mostBytes); try++ {
		runtime.ReadMemStats(&before)
		g.upload(body)
		runtime.ReadMemStats(&after)
		objects, bytes = min(objects, after.Mallocs-before.Mallocs), min(bytes, after.TotalAlloc-before.TotalAlloc)
	}
	if objects > mostObjects || bytes > mostBytes {
		t.Errorf("got %d bytes in %d objects, want at most %d in %d", bytes, objects, mostBytes, mostObjects)
	}
}
