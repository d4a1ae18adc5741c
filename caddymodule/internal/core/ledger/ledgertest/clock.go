// Package ledgertest starts ledgers for the tests of other packages, on logs whose clocks the test controls.
package ledgertest

import (
	"context"
	"sync"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// ClockedLog is a real log whose clock a test can stop or step. An entry keeps
// the time that it had when it was first read.
type ClockedLog struct {
	ledger.Log

	mu        sync.Mutex
	stoppedAt quota.Instant // 0 while the clock runs
	offset    time.Duration
	stamps    map[uint64]quota.Instant
}

// NewClockedLog wraps log. Its clock starts as that of log.
func NewClockedLog(log ledger.Log) *ClockedLog {
	return &ClockedLog{Log: log, stamps: map[uint64]quota.Instant{}}
}

// StopAt sets the clock to a time, and keeps it there.
func (l *ClockedLog) StopAt(at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stoppedAt, l.offset = quota.At(at), 0
}

// Step moves the clock forwards, or backwards if by is negative.
func (l *ClockedLog) Step(by time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.offset += by
}

// Now returns the time that a new entry would get.
func (l *ClockedLog) Now() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clock(quota.At(time.Now())).Time()
}

// clock returns what this log's clock shows when the real one shows actual.
func (l *ClockedLog) clock(actual quota.Instant) quota.Instant {
	if l.stoppedAt != 0 {
		return l.stoppedAt.Add(l.offset)
	}
	return actual.Add(l.offset)
}

// stamp gives the result of a read its time on this log's clock.
func (l *ClockedLog) stamp(record quota.Record, err error) (quota.Record, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && l.stamps[record.Seq] == 0 {
		l.stamps[record.Seq] = l.clock(record.Time)
	}
	record.Time = l.stamps[record.Seq]
	return record, err
}

// Follow implements [ledger.Log].
func (l *ClockedLog) Follow(stored func(quota.Record), interrupted func()) {
	l.Log.Follow(func(record quota.Record) {
		record, _ = l.stamp(record, nil)
		stored(record)
	}, interrupted)
}

// Last implements [ledger.Log].
func (l *ClockedLog) Last(ctx context.Context) (quota.Record, error) {
	return l.stamp(l.Log.Last(ctx))
}

// Read implements [ledger.Log].
func (l *ClockedLog) Read(ctx context.Context, seq uint64) (quota.Record, error) {
	return l.stamp(l.Log.Read(ctx, seq))
}
