// Package ledger runs the quota state machine on one node: it batches the
// node's commands into the shared log, applies every node's entries in order,
// and hands each caller its result.
//
// [Replica] holds that logic, and has no I/O or clock of its own, so that it can be
// simulated. [Ledger] runs one with a real clock and a [Log].
package ledger

import (
	"context"
	"errors"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

var (
	// ErrMissing means that the log has no such entry, or no entry at all.
	ErrMissing = errors.New("no such entry in the log")
	// ErrLost means that the store knows it once had a log, and has none now, or a damaged one.
	ErrLost = errors.New("the log is lost")
)

// Log is an ordered, durable log that all nodes share, with a place for
// snapshots. Reads reflect all that was stored before they began.
type Log interface {
	// Send offers an entry and waits for no answer. It may be lost.
	Send(entry []byte)
	// Append offers an entry and says why it was not taken. After an error it may be stored all the same.
	Append(ctx context.Context, entry []byte) error
	// Follow calls stored with each entry once it is durable, one at a time,
	// but may miss or repeat some. It calls interrupted when the connection was lost.
	Follow(stored func(quota.Record), interrupted func())

	// Last returns the newest entry, ErrMissing or ErrLost.
	Last(ctx context.Context) (quota.Record, error)
	// Read returns one entry, ErrMissing or ErrLost.
	Read(ctx context.Context, seq uint64) (quota.Record, error)
	// Trim removes the entries before seq.
	Trim(ctx context.Context, seq uint64) error

	// Snapshots lists the sequences of the snapshots, half-written ones too, in no order.
	Snapshots(ctx context.Context) ([]uint64, error)
	SaveSnapshot(ctx context.Context, seq uint64, snapshot []byte) error
	// LoadSnapshot fails with quota.ErrDamaged if the snapshot is half written or gone.
	LoadSnapshot(ctx context.Context, seq uint64) ([]byte, error)
	DeleteSnapshot(ctx context.Context, seq uint64) error

	// History returns the name that ClaimHistory stored, or 0. It is kept apart
	// from the log, so that a log which was lost is not taken for a new one. It fails with
	// ErrLost if the name and the log are both gone from a store that has been used.
	History(ctx context.Context) (quota.Nonce, error)
	// ClaimHistory stores the name unless there is one.
	ClaimHistory(ctx context.Context, history quota.Nonce) error
}
