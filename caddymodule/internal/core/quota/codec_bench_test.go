package quota_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

var benchTerms = &quota.Terms{
	Plan: "starter", Rate: quota.Rate{Limit: 600, Per: time.Minute}, PollRate: quota.Rate{Limit: 240, Per: time.Minute},
	Included: 20_000, Overage: 2000, Alerts: []quota.Threshold{{Value: 80, Percent: true}}, NotifyOperator: true,
}

// BenchmarkEntry encodes and decodes the batch of a busy node: 16 admissions and 16 settlements.
func BenchmarkEntry(b *testing.B) {
	entry := quota.Entry{Incarnation: 7, Batch: 100_000}
	for i := range uint64(16) {
		entry.Commands = append(entry.Commands,
			&quota.Admit{Request: requestID(i + 1), Account: "customer-1234", Terms: benchTerms, Reserve: 1},
			&quota.Settle{Request: requestID(i + 100), Cost: 1})
	}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := quota.DecodeEntry(entry.Encode()); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(len(entry.Encode())), "bytes")
}

// BenchmarkSnapshot has 20,000 accounts that were each charged on 10 days.
func BenchmarkSnapshot(b *testing.B) {
	r, n := oneNode(b)
	for range 10 {
		r.pass(day)
		var commands []quota.Command
		for i := range 20_000 {
			admit := r.request(benchTerms)
			admit.Account = quota.AccountID(fmt.Sprint("customer-", i))
			commands = append(commands, admit, &quota.Settle{Request: admit.Request, Cost: 1})
		}
		n.batch(commands...)
		n.batch(&quota.Published{Through: r.state.LastEvent()})
	}
	snapshot := r.state.Snapshot()
	b.Run("copy", func(b *testing.B) { // all that the ledger's lock is held for
		for b.Loop() {
			r.state.Image()
		}
	})
	b.Run("copy and encode", func(b *testing.B) {
		for b.Loop() {
			r.state.Snapshot()
		}
		b.ReportMetric(float64(len(snapshot)), "bytes")
	})
	b.Run("decode", func(b *testing.B) {
		for b.Loop() {
			decode(b, snapshot)
		}
	})
}
