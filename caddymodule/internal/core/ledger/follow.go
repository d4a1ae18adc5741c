package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	syncEvery  = time.Second
	readWithin = 2 * time.Second
	// readAhead is how many entries a node that is behind fetches at once.
	readAhead = 32
	// maxEarlyBytes bounds the entries kept until those before them have been fetched.
	maxEarlyBytes = 32 << 20
)

// follower is what a Ledger knows of the log beyond its replica.
type follower struct {
	trusted       bool // the log is known to continue what was applied
	claimed       bool // the log's name is stored, and is the state's
	interruptions int
	checked       int    // interruptions, when the running sync began
	refusal       error  // why the log is not to be trusted
	alarm         string // the refusal that was logged last
	unreachable   error
	newest        uint64

	early      map[uint64]quota.Record
	earlyBytes int
}

// refusal is a fault of the stored log, which counting on would hide.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// errOutdated ends a sync whose checks came before an interruption. Another is due.
var errOutdated = errors.New("the connection was lost meanwhile")

const refusalAdvice = "; this node will not count from a wrong total. Put the NATS data back, or restore a backup into an empty store"

func (l *Ledger) stored(rec quota.Record) {
	l.mu.Lock()
	defer l.sendAndUnlock()
	state := l.replica.State()
	switch next := state.Seq() + 1; {
	case l.refusal != nil || l.replica.Closed():
	case rec.Seq < next:
		// An old place with a new time: the log may have been replaced under a connection that held.
		if rec.Time > state.Now() {
			l.doubt()
		}
	case rec.Seq == next && l.trusted:
		if l.apply(rec) != nil {
			signal(l.syncNow) // which reads it again, and says why it stops
		}
	default:
		if l.earlyBytes < maxEarlyBytes {
			l.early[rec.Seq] = rec
			l.earlyBytes += len(rec.Data) + 100
		}
		signal(l.syncNow)
	}
}

func (l *Ledger) interrupted() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.doubt()
}

// doubt applies nothing more until a sync that begins later has checked the log.
func (l *Ledger) doubt() {
	l.interruptions++
	l.distrust()
	signal(l.syncNow)
}

func (l *Ledger) distrust() {
	l.trusted = false
	l.dropEarly()
}

func (l *Ledger) dropEarly() {
	clear(l.early)
	l.earlyBytes = 0
}

// apply takes the next record and any early ones that follow it.
func (l *Ledger) apply(rec quota.Record) error {
	for more := true; more; rec, more = l.early[rec.Seq+1] {
		state := l.replica.State()
		before, closed := state.Weight(), l.replica.Closed()
		effects, own, err := l.replica.Apply(rec, l.now())
		if err != nil {
			return refuse("entry %d of the log cannot be applied: %w", rec.Seq, err)
		}
		if len(effects.Changed) > 0 {
			l.config.Changed(effects.Changed)
		}
		if effects.Work {
			l.config.Work()
		}
		if own {
			l.appendErr = nil
			if !l.claimed {
				signal(l.syncNow)
			}
		}
		if (own || l.replica.Closed() != closed) && l.snapshotDue(before, state) {
			signal(l.snapshotNow)
		}
	}
	return nil
}

func (l *Ledger) syncLoop(ctx context.Context) {
	ticker := time.NewTicker(syncEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		err := l.sync(ctx)
		if ctx.Err() == nil && !errors.Is(err, errOutdated) {
			l.report(err)
		}
		wake := l.syncNow
		if errors.As(err, new(refusal)) {
			wake = nil
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-wake:
		}
	}
}

// report records how a sync went, and logs each change.
func (l *Ledger) report(err error) {
	l.mu.Lock()
	defer l.sendAndUnlock()
	logger := l.config.Logger
	switch {
	case err == nil:
		if l.refusal != nil || l.unreachable != nil {
			logger.Info("the ledger is reachable", zap.Uint64("applied", l.replica.State().Seq()))
		}
		l.refusal, l.unreachable, l.alarm = nil, nil, ""
	case errors.As(err, new(refusal)):
		// A server that is stopping, or has just lost the lead, may misreport once.
		// The node stops at once, but raises the alarm only at the second time.
		if l.refusal != nil && l.alarm != err.Error() {
			l.alarm = err.Error()
			logger.Error("refusing to serve", zap.Error(err))
		}
		l.refusal = err
		l.distrust()
	default:
		err = fmt.Errorf("the log cannot be read: %w", err)
		if l.unreachable == nil || l.unreachable.Error() != err.Error() {
			logger.Warn("the ledger is unreachable", zap.Error(err))
		}
		l.unreachable = err
	}
}

// position is the last entry applied.
type position struct {
	seq     uint64
	time    quota.Instant
	history quota.Nonce
}

func positionOf(s *quota.State) position { return position{s.Seq(), s.Now(), s.History()} }

// sync checks that the log still continues what was applied, and applies what was missed.
func (l *Ledger) sync(ctx context.Context) error {
	l.mu.Lock()
	l.checked = l.interruptions
	claimed, at := l.claimed, positionOf(l.replica.State())
	l.mu.Unlock()

	// The name, the snapshots and the events are read before the log, as they are written after its entries.
	history := at.history
	var snapshots []uint64
	var newestEvent quota.EventNumber
	if !claimed {
		var err error
		if history, err = within(ctx, readWithin, l.config.Log.History); err != nil {
			return err
		}
		if snapshots, err = l.snapshots(ctx); err != nil {
			return err
		}
		if l.config.NewestEvent != nil {
			if newestEvent, err = within(ctx, readWithin, l.config.NewestEvent); err != nil {
				return err
			}
		}
	}
	last, err := within(ctx, readWithin, l.config.Log.Last)
	switch {
	case errors.Is(err, ErrMissing) && (history != 0 || at.seq > 0 || len(snapshots) > 0):
		return refuse("the log is empty, but this store has counted usage before" + refusalAdvice)
	case errors.Is(err, ErrMissing):
	case errors.Is(err, ErrLost):
		return refuse("%w"+refusalAdvice, err)
	case err != nil:
		return err
	case last.Seq < at.seq:
		return refuse("the log ends at entry %d, before entries that this node has applied"+refusalAdvice, last.Seq)
	default:
		l.mu.Lock()
		l.newest = last.Seq
		l.mu.Unlock()
		if err := l.catchUp(ctx, at, last); err != nil {
			return err
		}
	}

	at = Query(l, positionOf)
	switch {
	case history != 0 && at.history != history:
		l.forget()
		return refuse("the log is not the one that this store has counted in" + refusalAdvice)
	case Query(l, func(s *quota.State) bool { return s.LastEvent() < newestEvent && !s.Restoring() }):
		return refuse("the usage stream has event %d, which this log never made: the log was lost or rolled back"+refusalAdvice, newestEvent)
	case history == 0 && at.history != 0:
		attempt, cancel := context.WithTimeout(ctx, readWithin)
		defer cancel()
		if err := l.config.Log.ClaimHistory(attempt, at.history); err != nil {
			return err
		}
		signal(l.syncNow) // to read it back
	}
	return l.trust(history != 0)
}

// forget drops what a starting node read from the wrong log, so that it shows
// none of it, and can follow the right one when that is put back.
func (l *Ledger) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.distrust()
	l.replica.Load(l.config.Reader.New(), l.now())
}

func (l *Ledger) trust(claimed bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.checked != l.interruptions {
		return errOutdated
	}
	l.trusted, l.claimed = true, claimed
	if rec, ok := l.early[l.replica.State().Seq()+1]; ok {
		if err := l.apply(rec); err != nil {
			return err
		}
	}
	l.dropEarly() // any that lie past a gap came during this sync, and have asked for the next
	return nil
}

func within[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}

func (l *Ledger) read(ctx context.Context, seq uint64) (quota.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, readWithin)
	defer cancel()
	return l.config.Log.Read(ctx, seq)
}

// verify checks that the log holds the very entry that a state ends with.
func (l *Ledger) verify(ctx context.Context, at position, last quota.Record) (err error) {
	rec := last
	if at.seq != last.Seq {
		if rec, err = l.read(ctx, at.seq); err != nil {
			return err
		}
	}
	if rec.Time != at.time {
		return refuse("entry %d of the log is not the one that was applied: the log was replaced or rolled back"+refusalAdvice, at.seq)
	}
	return nil
}

// catchUp applies the log up to last, by way of a snapshot if it is far behind or entries are gone.
func (l *Ledger) catchUp(ctx context.Context, at position, last quota.Record) error {
	var err error
	if at.seq > 0 {
		err = l.verify(ctx, at, last)
	} else if err = l.loadSnapshot(ctx, last); errors.Is(err, errNoSnapshot) {
		err = nil
	}
	for {
		if err == nil {
			err = l.fetch(ctx, last.Seq)
		}
		if !errors.Is(err, ErrMissing) {
			return err
		}
		if err = l.loadSnapshot(ctx, last); errors.Is(err, errNoSnapshot) {
			return refuse("the log lacks entries after %d, and %w"+refusalAdvice, Query(l, positionOf).seq, err)
		}
	}
}

// fetch reads and applies the entries up to last.
func (l *Ledger) fetch(ctx context.Context, last uint64) error {
	for {
		next := Query(l, positionOf).seq + 1
		if next > last {
			return nil
		}
		records := make([]quota.Record, min(readAhead, last-next+1))
		var readers errgroup.Group
		for i := range records {
			readers.Go(func() (err error) {
				records[i], err = l.read(ctx, next+uint64(i))
				return err
			})
		}
		if err := errors.Join(readers.Wait(), l.applyFetched(records)); err != nil {
			return err
		}
	}
}

func (l *Ledger) applyFetched(records []quota.Record) error {
	l.mu.Lock()
	defer l.sendAndUnlock()
	if l.checked != l.interruptions {
		return errOutdated
	}
	for _, rec := range records {
		if rec.Seq == l.replica.State().Seq()+1 {
			if err := l.apply(rec); err != nil {
				return err
			}
		}
	}
	return nil
}
