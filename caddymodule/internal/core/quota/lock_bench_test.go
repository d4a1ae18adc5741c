//go:build linux || darwin

package quota_test

import (
	"math"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (n *node) sweepCrowd(lock *timedLock) {
	for range entriesToSweepCrowd {
		n.batchUnder(lock)
	}
}

// batchUnder holds the lock as the ledger does: while the entry is decoded and applied.
func (n *node) batchUnder(lock *timedLock, commands ...quota.Command) {
	n.sent++
	entry := quota.Entry{Incarnation: n.id, Batch: n.sent, Commands: commands}.Encode()
	lock.Lock()
	defer lock.Unlock()
	n.append(entry)
}

// timedLock records the longest time for which it is held: by the clock, and in
// its holder's CPU time, which leaves out what other work on the machine has taken.
type timedLock struct {
	since               time.Time
	cpuBefore           time.Duration
	longest, longestCPU time.Duration
	pacer               pace.Pacer
}

// Lock first pauses now and then, as a node does between two turns. Otherwise Go would interrupt some turn to collect garbage.
func (l *timedLock) Lock() {
	l.pacer.Step()
	l.cpuBefore, l.since = threadTime(), time.Now()
}

func (l *timedLock) Unlock() {
	l.longest, l.longestCPU = max(l.longest, time.Since(l.since)), max(l.longestCPU, threadTime()-l.cpuBefore)
}

func threadTime() time.Duration {
	var spent unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &spent) // it fails only for an unknown clock
	return time.Duration(spent.Nano())
}

// BenchmarkLock reports for how long each kind of bulk work holds the ledger's lock, with 100,000 accounts of 15 months each.
func BenchmarkLock(b *testing.B) {
	r, n := crowdedRig(b)
	run := func(name string, work func(*timedLock)) {
		b.Run(name, func(b *testing.B) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var lock timedLock
			for b.Loop() {
				work(&lock)
			}
			b.ReportMetric(lock.longest.Seconds()*1000, "ms-locked")
			b.ReportMetric(lock.longestCPU.Seconds()*1000, "cpu-ms-locked")
		})
	}
	snapshot := func(lock *timedLock) {
		lock.Lock()
		begun := r.state.BeginSnapshot()
		lock.Unlock()
		begun.Finish(lock)
	}
	run("snapshot", snapshot)
	run("sweep after all were used", func(lock *timedLock) {
		n.chargeCrowd()
		r.pass(time.Hour)
		n.sweepCrowd(lock)
	})
	run("the same during a snapshot", func(lock *timedLock) {
		n.chargeCrowd()
		r.pass(time.Hour)
		begun := r.state.BeginSnapshot()
		n.sweepCrowd(lock)
		begun.Finish(lock)
	})
	run("listing, statement and audit", func(lock *timedLock) {
		for id := range r.state.Accounts() {
			lock.Lock()
			r.state.Usage(id, r.clock, benchTerms)
			r.state.Extract(id, quota.Selection{To: math.MaxInt32, Keys: true, Days: true, Grants: true})
			lock.Unlock()
		}
	})
	run("import", func(lock *timedLock) {
		const atOnce, backlog = 500, quota.MaxBacklog / 16 // as the import command sends them
		balance := quota.Scans(r.state.Seq())
		for first := 0; first < crowd; first += atOnce {
			commands := make([]quota.Command, atOnce)
			for i := range commands {
				commands[i] = &quota.Import{Account: crowdMember(first + i), Terms: benchTerms, Scans: balance}
			}
			n.batchUnder(lock, commands...)
			if len(r.state.Unpublished()) > backlog {
				n.batchUnder(lock, &quota.Published{Through: r.state.LastEvent()})
			}
		}
	})
	n.keepAnswers(quota.MaxPurchases)
	run("snapshot beside an account with the most kept answers", snapshot)
	run("a new export", func(lock *timedLock) {
		n.batchUnder(lock, &quota.BeginExport{Name: "stripe", Bills: true}, &quota.ForgetExport{Name: "stripe"})
	})
}
