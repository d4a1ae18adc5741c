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

const (
	crowd = 100_000
	// entriesToSweepCrowd are enough to end one sweep and do the next.
	entriesToSweepCrowd = 2 * (crowd/quota.SweptPerEntry + 1)
)

func crowdMember(i int) quota.AccountID { return quota.AccountID(fmt.Sprint("customer-", i)) }

// crowdedRig has a crowd of accounts that were each charged in 15 months, and that are idle and swept.
func crowdedRig(b *testing.B) (*rig, *node) {
	r, n := oneNode(b)
	for range quota.MonthsKept {
		r.pass(31 * day)
		n.chargeCrowd()
	}
	r.pass(time.Hour)
	for range entriesToSweepCrowd {
		n.batch()
	}
	return r, n
}

func (n *node) chargeCrowd() {
	var commands []quota.Command
	for i := range crowd {
		admit := n.withKey(benchTerms, "key_0123456789abcdef", quota.KeyLimits{})
		admit.Account = crowdMember(i)
		commands = append(commands, admit, &quota.Settle{Request: admit.Request, Cost: 1})
	}
	n.batch(commands...)
	n.batch(&quota.Published{Through: n.state.LastEvent()})
}

// BenchmarkSnapshot has 100,000 accounts that were each charged in 15 months.
func BenchmarkSnapshot(b *testing.B) {
	r, _ := crowdedRig(b)
	snapshot := r.state.Snapshot()
	b.Run("encode", func(b *testing.B) {
		for b.Loop() {
			r.state.BeginSnapshot().Finish(meanwhile(func() {}))
		}
		b.ReportMetric(float64(len(snapshot)), "bytes")
	})
	b.Run("decode", func(b *testing.B) {
		for b.Loop() {
			decode(b, snapshot)
		}
	})
}
