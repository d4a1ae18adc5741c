package ledger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// snapshotWithin bounds the storing or loading of a snapshot.
	snapshotWithin = 2 * time.Minute
	// checkSnapshotsEvery is how often a node makes sure that it could start again from what is stored.
	checkSnapshotsEvery = 10 * time.Minute
	// checkAgainAfter is the least wait after such a check has failed.
	checkAgainAfter = 2 * time.Second
)

var errNoSnapshot = errors.New("no readable snapshot covers them")

// snapshotDue reports whether an entry took the log's weight past a multiple of the
// snapshot interval. Its author takes the snapshot, so that nodes need not agree on who
// does. The interval grows with the state, which bounds the share of work spent on it.
func (l *Ledger) snapshotDue(before int64, state *quota.State) bool {
	every := l.config.SnapshotEvery
	for every < 2*state.Size() {
		every *= 2
	}
	return before/every != state.Weight()/every
}

// snapshotLoop takes the snapshots that fall to this node, and replaces those that are lost.
// It does both once more when the node has left the log, and then ends.
func (l *Ledger) snapshotLoop(ctx context.Context) {
	defer close(l.snapshotsTaken)
	check := time.NewTimer(checkSnapshotsEvery)
	defer check.Stop()
	for {
		select {
		case <-l.left:
			if len(l.snapshotNow) > 0 {
				l.takeSnapshot(ctx)
			}
			_ = l.replaceLostSnapshots(ctx) // it has logged a loss, and there is no later try
			return
		case <-l.snapshotNow:
			l.takeSnapshot(ctx)
		case <-l.reconnected:
			check.Reset(0)
		case <-check.C:
			wait := checkSnapshotsEvery
			if err := l.replaceLostSnapshots(ctx); err != nil {
				wait = checkAgainAfter + rand.N(checkAgainAfter) // two nodes that store the same snapshot at once spoil it
			}
			check.Reset(wait)
		}
	}
}

func (l *Ledger) takeSnapshot(ctx context.Context) {
	attempt, cancel := context.WithTimeout(ctx, snapshotWithin)
	defer cancel()
	if err := l.compact(attempt); err != nil && ctx.Err() == nil {
		l.config.Logger.Warn("the log was not trimmed; the next snapshot tries again", zap.Error(err))
	}
}

// replaceLostSnapshots stores a snapshot if no node could start without one. The
// state is then only in the memory of the nodes that run.
func (l *Ledger) replaceLostSnapshots(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotWithin)
	defer cancel()
	l.mu.Lock()
	following := l.trusted && l.unreachable == nil && l.replica.State().Seq() > 0
	l.mu.Unlock()
	if !following {
		return errors.New("the node does not follow the log")
	}
	if err := l.checkStart(ctx); !errors.Is(err, errNoSnapshot) {
		return err
	}
	// A snapshot is named after its last entry, so a new entry keeps it apart from a damaged one.
	// This fails in a node that has left the log, but leaving has made an entry too.
	_ = l.Barrier()
	err := l.compact(ctx)
	l.config.Logger.Warn("no readable snapshot covered the trimmed log, so this node stores a new one", zap.Error(err))
	return err
}

// checkStart fails with errNoSnapshot unless the log has its first entry, or goes on from a snapshot that can be read.
func (l *Ledger) checkStart(ctx context.Context) error {
	if _, err := l.read(ctx, 1); !errors.Is(err, ErrMissing) {
		return err
	}
	stored, err := l.snapshots(ctx)
	if err != nil {
		return err
	}
	for _, seq := range stored {
		if l.checkSnapshot(ctx, seq) != nil {
			continue
		}
		if _, err := l.read(ctx, seq); !errors.Is(err, ErrMissing) {
			return err
		}
	}
	return errNoSnapshot
}

// checkSnapshot fails unless a stored snapshot can be read, and is whole.
func (l *Ledger) checkSnapshot(ctx context.Context, seq uint64) error {
	data, err := l.config.Log.LoadSnapshot(ctx, seq)
	if err != nil {
		return err
	}
	return quota.CheckSnapshot(data)
}

// Snapshot encodes the whole state as it is now. Commands go on meanwhile. rest is all that the snapshot holds but its accounts.
func (l *Ledger) Snapshot() (snapshot []byte, rest *quota.Image) {
	l.oneSnapshot.Lock()
	defer l.oneSnapshot.Unlock()
	l.mu.Lock()
	begun := l.replica.State().BeginSnapshot()
	l.mu.Unlock()
	return begun.Finish(&pacedLock{Locker: &l.mu}), begun.Rest()
}

// pacedLock gives way to requests between two turns with a lock.
type pacedLock struct {
	quota.Locker
	pacer pace.Pacer
}

func (p *pacedLock) Lock() {
	p.pacer.Step()
	p.Locker.Lock()
}

// compact stores a snapshot, reads it back, and trims the log up to the snapshot
// before it. So the store survives the loss of either of the two.
func (l *Ledger) compact(ctx context.Context) error {
	snapshot, rest := l.Snapshot()
	seq := rest.Seq
	l.mu.Lock()
	l.snapshotWeight = rest.Weight
	l.mu.Unlock()
	log := l.config.Log
	if err := log.SaveSnapshot(ctx, seq, snapshot); err != nil {
		return fmt.Errorf("saving snapshot %d: %w", seq, err)
	}
	stored, err := l.snapshots(ctx)
	if err != nil {
		return err
	}
	var whole []uint64 // the two newest that can be read
	for _, candidate := range stored {
		if candidate > seq || len(whole) == 2 {
			continue
		}
		err := l.checkSnapshot(ctx, candidate)
		switch {
		case err == nil:
			whole = append(whole, candidate)
		case candidate == seq || !errors.Is(err, quota.ErrDamaged):
			return fmt.Errorf("reading snapshot %d back: %w", candidate, err)
		}
	}
	if len(whole) == 2 {
		// The snapshot's own last entry stays, to tie it to this log.
		if err := log.Trim(ctx, whole[1]); err != nil {
			return err
		}
	}
	for _, old := range stored {
		if old < seq && !slices.Contains(whole, old) {
			if err := log.DeleteSnapshot(ctx, old); err != nil {
				return err
			}
		}
	}
	return nil
}

// snapshots lists the stored ones, newest first.
func (l *Ledger) snapshots(ctx context.Context) ([]uint64, error) {
	stored, err := within(ctx, l.config.Log.Snapshots)
	slices.Sort(stored)
	slices.Reverse(stored)
	return stored, err
}

// loadSnapshot adopts the newest snapshot that is ahead of the state, whole, and of this log.
func (l *Ledger) loadSnapshot(ctx context.Context, last quota.Record) error {
	stored, err := l.snapshots(ctx)
	if err != nil {
		return err
	}
	at := l.position()
	for _, seq := range stored {
		if seq <= at.seq {
			break
		}
		state, err := l.readSnapshot(ctx, seq)
		if err == nil {
			err = l.verify(ctx, positionOf(state), last)
		}
		if errors.Is(err, ErrMissing) {
			if now, err := within(ctx, l.config.Log.Last); err == nil && now.Seq < seq {
				return refuse("the log ends at entry %d, before snapshot %d: it was replaced or rolled back"+refusalAdvice, now.Seq, seq)
			}
		}
		switch {
		case errors.Is(err, quota.ErrDamaged) || errors.Is(err, ErrMissing):
			l.config.Logger.Warn("passing over a snapshot", zap.Uint64("snapshot", seq), zap.Error(err))
		case errors.Is(err, quota.ErrNewer):
			return refuse("snapshot %d cannot be read: %w", seq, err)
		case err != nil:
			return err
		case at.history != 0 && state.History() != at.history:
			return refuse("snapshot %d is of another log than this node has applied"+refusalAdvice, seq)
		default:
			l.adopt(state)
			return nil
		}
	}
	return errNoSnapshot
}

func (l *Ledger) readSnapshot(ctx context.Context, seq uint64) (*quota.State, error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotWithin)
	defer cancel()
	data, err := l.config.Log.LoadSnapshot(ctx, seq)
	if err != nil {
		return nil, err
	}
	return l.config.Reader.DecodeSnapshot(data)
}

// adopt replaces the state by a snapshot's, unless the state has overtaken it meanwhile.
func (l *Ledger) adopt(state *quota.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state.Seq() > l.replica.State().Seq() {
		l.replica.Load(state, l.now())
		l.snapshotWeight = state.Weight()
		l.config.Changed(nil)
		l.config.Work()
	}
}
