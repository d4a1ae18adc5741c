package ledgertest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

var errCutOff = errors.New("the node is cut off from the log")

// MemoryLog is a log for tests in a synctest bubble, where NATS cannot run. It stores no snapshots.
type MemoryLog struct {
	now  func() time.Time
	done chan struct{}

	mu      sync.Mutex
	records []quota.Record
	echoes  []chan quota.Record // one for each node
	history quota.Nonce
}

// NewMemoryLog returns an empty log with the given clock. It lasts until the test ends.
func NewMemoryLog(t testing.TB, now func() time.Time) *MemoryLog {
	m := &MemoryLog{now: now, done: make(chan struct{})}
	t.Cleanup(func() { close(m.done) })
	return m
}

// Connect returns the log as one node uses it. Its reads and writes of entries fail while isCutOff says so.
func (m *MemoryLog) Connect(isCutOff func() bool) ledger.Log {
	return &connection{MemoryLog: m, isCutOff: isCutOff}
}

type connection struct {
	ledger.Log // nil, since only snapshots need the methods that are left out
	*MemoryLog
	isCutOff func() bool
}

func (c *connection) Send(entry []byte) { _ = c.Append(context.Background(), entry) }

func (c *connection) Append(_ context.Context, entry []byte) error {
	if c.isCutOff() {
		return errCutOff
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Adding the sequence makes timestamps differ, as real ones do, while the bubble's clock stands still.
	seq := len(c.records) + 1
	record := quota.Record{Seq: uint64(seq), Time: quota.At(c.now()) + quota.Instant(seq), Data: entry}
	c.records = append(c.records, record)
	for _, echoes := range c.echoes {
		select {
		case echoes <- record:
		default: // the node reads what it has missed
		}
	}
	return nil
}

func (c *connection) Follow(stored func(quota.Record), _ func()) {
	echoes := make(chan quota.Record, 1024)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.echoes = append(c.echoes, echoes)
	go func() {
		for {
			select {
			case record := <-echoes:
				stored(record)
			case <-c.done:
				return
			}
		}
	}()
}

func (c *connection) Last(ctx context.Context) (quota.Record, error) {
	c.mu.Lock()
	last := len(c.records)
	c.mu.Unlock()
	return c.Read(ctx, uint64(last))
}

func (c *connection) Read(_ context.Context, seq uint64) (quota.Record, error) {
	if c.isCutOff() {
		return quota.Record{}, errCutOff
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if seq == 0 || seq > uint64(len(c.records)) {
		return quota.Record{}, ledger.ErrMissing
	}
	return c.records[seq-1], nil
}

func (*connection) Snapshots(context.Context) ([]uint64, error) { return nil, nil }

func (c *connection) History(context.Context) (quota.Nonce, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.history, nil
}

func (c *connection) ClaimHistory(_ context.Context, history quota.Nonce) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.history == 0 {
		c.history = history
	}
	return nil
}
