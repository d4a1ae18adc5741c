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
	// syncEvery is how often a node asks for the end of the log, in case it has missed entries.
	syncEvery = time.Second
	// readWithin bounds one read of the store.
	readWithin = 2 * time.Second
	// readAhead is how many entries a node that is behind fetches at once.
	readAhead = 32
	// maxEarlyBytes bounds the entries kept until those before them have been fetched.
	maxEarlyBytes = 32 << 20
)

// follower is the part of a Ledger that reads the log.
//
// Entries normally arrive by themselves, through onStored. Once a second, and whenever
// one seems to be missing, a sync checks that the log is still the one that this node
// has been applying, and fetches the rest.
type follower struct {
	trusted bool // a sync has found that the log continues what was applied
	claimed bool // the store has the log's name, and the state has the same

	interruptions int // how often the connection was lost or the log looked wrong
	checked       int // the value of interruptions when the running sync began

	refusal     error  // why the log must not be used
	alarm       string // the refusal that was logged last
	unreachable error  // why the last sync could not read the log
	newest      uint64 // the end of the log at the last sync

	early      map[uint64]quota.Record // entries that arrived before their turn
	earlyBytes int
}

// refusal is a fault of the stored log. The node stops serving, because it would count wrongly.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// errOutdated ends a sync during which the connection was lost. The next one starts at once.
var errOutdated = errors.New("the connection was lost meanwhile")

const refusalAdvice = "; this node will not count from a wrong total. Put the NATS data back, or restore a backup into an empty store"

// onStored applies an entry that the log has pushed, or keeps it until its turn.
func (l *Ledger) onStored(rec quota.Record) {
	l.mu.Lock()
	defer l.sendAndUnlock()
	state := l.replica.State()
	next := state.Seq() + 1
	switch {
	case l.refusal != nil || l.replica.Closed():
	case rec.Seq < next:
		// A repeat of an old entry cannot be newer than the state. If it is, the log may have been replaced.
		if rec.Time > state.Now() {
			l.recheck()
		}
	case rec.Seq == next && l.trusted:
		if err := l.apply(rec); err != nil {
			signal(l.syncNow) // the sync meets the same error, and reports it
		}
	default:
		if l.earlyBytes < maxEarlyBytes {
			l.early[rec.Seq] = rec
			l.earlyBytes += len(rec.Data) + 100
		}
		signal(l.syncNow)
	}
}

// onInterrupted is told that the connection was lost.
func (l *Ledger) onInterrupted() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recheck()
}

// recheck stops applying entries until a new sync has checked the log.
func (l *Ledger) recheck() {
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

// apply applies the next record, and then any early ones that follow it.
func (l *Ledger) apply(rec quota.Record) error {
	for {
		state := l.replica.State()
		weightBefore, wasClosed, lastEvent := state.Weight(), l.replica.Closed(), state.LastEvent()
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
		l.announceEvents(lastEvent)
		if own {
			l.appendErr = nil
			if !l.claimed {
				signal(l.syncNow)
			}
		}
		justClosed := l.replica.Closed() && !wasClosed
		if (own || justClosed) && l.snapshotDue(weightBefore, state) {
			signal(l.snapshotNow)
		}
		next, arrived := l.early[rec.Seq+1]
		if !arrived {
			return nil
		}
		rec = next
	}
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
			wake = nil // a refusal is not worth checking more than once a tick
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

// position names the last entry that a state has applied.
type position struct {
	seq     uint64
	time    quota.Instant
	history quota.Nonce
}

func positionOf(s *quota.State) position { return position{s.Seq(), s.Now(), s.History()} }

func (l *Ledger) position() position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return positionOf(l.replica.State())
}

// traces are what a store keeps apart from its log, and which show that it has had one.
type traces struct {
	history     quota.Nonce
	snapshots   []uint64
	newestEvent quota.EventNumber
}

func (l *Ledger) readTraces(ctx context.Context) (found traces, err error) {
	found.history, err = within(ctx, l.config.Log.History)
	if err == nil {
		found.snapshots, err = l.snapshots(ctx)
	}
	if err == nil && l.config.NewestEvent != nil {
		found.newestEvent, err = within(ctx, l.config.NewestEvent)
	}
	return found, err
}

// sync checks that the log still continues what was applied, and applies what was missed.
func (l *Ledger) sync(ctx context.Context) (err error) {
	l.mu.Lock()
	l.checked = l.interruptions
	claimed, at := l.claimed, positionOf(l.replica.State())
	l.mu.Unlock()

	// A trace is written after the entries that it stands for, so it must be read before them.
	found := traces{history: at.history}
	if !claimed {
		found, err = l.readTraces(ctx)
		if errors.Is(err, ErrLost) {
			return refuse("%w"+refusalAdvice, err)
		}
		if err != nil {
			return err
		}
	}
	last, err := within(ctx, l.config.Log.Last)
	switch {
	case errors.Is(err, ErrMissing) && (found.history != 0 || at.seq > 0 || len(found.snapshots) > 0):
		return refuse("the log is empty, but this store has counted usage before" + refusalAdvice)
	case errors.Is(err, ErrMissing): // a new store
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
		err := l.catchUp(ctx, at, last)
		if errors.Is(err, ErrLost) {
			return refuse("%w"+refusalAdvice, err)
		}
		if err != nil {
			return err
		}
	}
	return l.checkTraces(ctx, found)
}

// checkTraces trusts the log if the state that it led to agrees with the traces. It stores a new log's name.
func (l *Ledger) checkTraces(ctx context.Context, found traces) error {
	l.mu.Lock()
	state := l.replica.State()
	history, lacksEvents := state.History(), state.LastEvent() < found.newestEvent && !state.Restoring()
	l.mu.Unlock()
	switch {
	case found.history != 0 && history != found.history:
		l.forget()
		return refuse("the log is not the one that this store has counted in" + refusalAdvice)
	case lacksEvents:
		return refuse("the usage stream has event %d, which this log never made: the log was lost or rolled back"+refusalAdvice, found.newestEvent)
	case found.history == 0 && history != 0:
		attempt, cancel := context.WithTimeout(ctx, readWithin)
		defer cancel()
		if err := l.config.Log.ClaimHistory(attempt, history); err != nil {
			return err
		}
		signal(l.syncNow) // to read it back
	}
	return l.trust(found.history != 0)
}

// forget drops what a starting node read from the wrong log, so that it shows
// none of it, and can follow the right one when that is put back.
func (l *Ledger) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.distrust()
	l.replica.Load(l.config.Reader.New(), l.now())
}

// trust ends a sync that found nothing wrong, and applies what arrived meanwhile.
func (l *Ledger) trust(claimed bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.checked != l.interruptions {
		return errOutdated
	}
	if !l.trusted && l.interruptions > 0 {
		signal(l.reconnected)
	}
	l.trusted, l.claimed = true, claimed
	if rec, ok := l.early[l.replica.State().Seq()+1]; ok {
		if err := l.apply(rec); err != nil {
			return err
		}
	}
	l.dropEarly() // those that are left follow a gap, and the next sync fetches them
	return nil
}

// within makes one read of the store, and gives it readWithin.
func within[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, readWithin)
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
		rec, err = l.read(ctx, at.seq)
		if err != nil {
			return err
		}
	}
	if rec.Time != at.time {
		return refuse("entry %d of the log is not the one that was applied: the log was replaced or rolled back"+refusalAdvice, at.seq)
	}
	return nil
}

// catchUp applies the log up to last. It loads a snapshot if the node is starting, or if entries have been trimmed.
func (l *Ledger) catchUp(ctx context.Context, at position, last quota.Record) error {
	var err error
	if at.seq > 0 {
		err = l.verify(ctx, at, last)
	} else {
		err = l.loadSnapshot(ctx, last)
	}
	if errors.Is(err, errNoSnapshot) {
		err = nil // the log may still be whole
	}
	for {
		if err == nil {
			err = l.fetch(ctx, last.Seq)
		}
		if !errors.Is(err, ErrMissing) {
			return err
		}
		err = l.loadSnapshot(ctx, last)
		if errors.Is(err, errNoSnapshot) {
			return refuse("the log lacks entries after %d, and %w"+refusalAdvice, l.position().seq, err)
		}
	}
}

// fetch reads and applies the entries up to last.
func (l *Ledger) fetch(ctx context.Context, last uint64) error {
	for {
		next := l.position().seq + 1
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
