package gate_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
)

var roomy = quota.Terms{Included: quota.MaxScans, Rate: quota.Rate{Limit: 1 << 29, Per: time.Minute}}

// upload makes a request whose backend reads the body and succeeds.
func (g *timedGate) upload(body []byte) {
	w, r := httptest.NewRecorder(), &http.Request{
		Method: http.MethodPost, URL: extractURL, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
	visit, _ := gate.Begin(r)
	g.must(g.gate.Serve(&gate.Request{
		Request: r, Writer: w, Visit: visit, Asserted: directory.Identity{Account: "a"},
		Next: func(w http.ResponseWriter, r *http.Request) error {
			_, _ = io.Copy(io.Discard, r.Body)
			_, err := w.Write(successBody)
			return err
		},
	}))
	g.expect(w, http.StatusOK)
}

var (
	extractURL  = httptest.NewRequest(http.MethodPost, "/extract", nil).URL
	successBody = []byte(`{"success": true}`)
)

// countingLedger counts the commands that a gate sends before its charge.
type countingLedger struct {
	gate.Ledger
	commands int
}

func (l *countingLedger) Submit(command quota.Command, options ledger.Options) *ledger.Call {
	l.commands++
	return l.Ledger.Submit(command, options)
}

func TestOnlyALargeBodyTakesItsSlotInACommandOfItsOwn(t *testing.T) {
	g := startAt(t, "2027-01-10T10:00:00Z", roomy)
	for size, want := range map[int]int{0: 1, 256 << 10: 1, 256<<10 + 1: 2} {
		counting := &countingLedger{Ledger: g.node.Ledger}
		g.gate.Ledger = counting
		g.upload(make([]byte, size))
		if counting.commands != want {
			t.Errorf("a body of %d bytes: %d commands before the charge, want %d", size, counting.commands, want)
		}
	}
}

// BenchmarkPlainRequest is for the allocations of a charged request, the ledger's and the embedded store's included.
func BenchmarkPlainRequest(b *testing.B) {
	g, body := startAt(b, "2027-01-10T10:00:00Z", roomy), make([]byte, 1024)
	b.ReportAllocs()
	b.SetParallelism(32)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			g.upload(body)
		}
	})
}
