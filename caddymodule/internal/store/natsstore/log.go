package natsstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
)

// maxRoomAhead is the most memory that is taken for a snapshot on the word of its description, which may be damaged.
const maxRoomAhead = 1 << 30

// Log returns the store as the ledger's log.
func (s *Store) Log() ledger.Log { return log{s, objects{s, roleSnapshots}} }

// log implements ledger.Log. NATS republishes each entry once it is stored, and Follow subscribes to that.
type log struct {
	*Store
	snapshots objects
}

func (l log) Send(entry []byte) {
	if l.checkConnection() == nil {
		_ = l.conn.Publish(l.subject("log"), entry) // the ledger appends again what it does not see stored
	}
}

func (l log) Append(ctx context.Context, entry []byte) error {
	if _, err := l.ready(ctx); err != nil {
		return err
	}
	_, err := l.js.Publish(ctx, l.subject("log"), entry, jetstream.WithRetryAttempts(0))
	switch {
	case err == nil:
		return nil
	case l.embedded != nil:
		return cmp.Or(l.embedded.failed(), err)
	case !answered(err):
		return fmt.Errorf("%w; %s", err, deadStreamRemedy)
	}
	return err
}

// confirm fails if the ledger must not count on an entry that NATS has stored.
func (l log) confirm(seq uint64) error {
	if l.embedded == nil {
		return nil
	}
	return l.embedded.confirm(seq)
}

func (l log) Follow(stored func(quota.Record), interrupted func()) {
	l.interrupted.Store(&interrupted)
	_, err := l.conn.Subscribe(l.subject("stored"), func(m *nats.Msg) {
		seq, badSeq := strconv.ParseUint(m.Header.Get(jetstream.SequenceHeader), 10, 64)
		at, badTime := time.Parse(time.RFC3339Nano, m.Header.Get(jetstream.TimeStampHeaer))
		if badSeq != nil || badTime != nil {
			return
		}
		l.stalls[roleLog].Store(nil)
		if err := l.confirm(seq); err == nil { // else the ledger's next look at the log is told why
			stored(quota.Record{Seq: seq, Time: quota.At(at), Data: m.Data})
		}
	})
	if err != nil {
		l.logger.Error("cannot follow the log, so every entry is fetched", zap.Error(err))
	}
}

// toRecord converts the answer to a read of the log.
func (l log) toRecord(m *jetstream.RawStreamMsg, err error) (quota.Record, error) {
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return quota.Record{}, ledger.ErrMissing
	case err != nil:
		return quota.Record{}, err
	case m.Subject != l.subject("log"):
		// NATS's checksum leaves the subject's length out. If that is damaged, the entry starts at
		// the wrong byte, and the ledger would pass over it as someone else's message.
		return quota.Record{}, fmt.Errorf("%w: entry %d is damaged", ledger.ErrLost, m.Sequence)
	}
	return quota.Record{Seq: m.Sequence, Time: quota.At(m.Time), Data: m.Data}, nil
}

func (l log) Last(ctx context.Context) (quota.Record, error) {
	if l.embedded == nil {
		return l.last(ctx)
	}
	if err := l.embedded.failed(); errors.Is(err, ledger.ErrLost) {
		return quota.Record{}, err
	}
	reached := l.embedded.witness.reached(roleLog) // before the read, since the log may grow meanwhile
	last, err := l.last(ctx)
	if err != nil {
		if errors.Is(err, ledger.ErrMissing) {
			return last, cmp.Or(l.embedded.checkLogEnd(0, reached), err)
		}
		return last, cmp.Or(l.embedded.failed(), err)
	}
	if err := l.embedded.checkLogEnd(last.Seq, reached); err != nil {
		return last, err
	}
	return last, l.confirm(last.Seq)
}

// last returns the newest entry that NATS has.
func (l log) last(ctx context.Context) (quota.Record, error) {
	all, err := l.ready(ctx)
	if err != nil {
		return quota.Record{}, err
	}
	last, err := l.toRecord(firstAnswer(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return all.of[roleLog].GetLastMsgForSubject(ctx, l.subject("log"))
	}))
	deleted := errors.Is(err, jetstream.ErrStreamNotFound)
	l.noteSilence(err != nil && !deleted && !errors.Is(err, ledger.ErrMissing) && !errors.Is(err, ledger.ErrLost))
	if deleted {
		return last, fmt.Errorf("%w: stream %s has been deleted", ledger.ErrLost, l.name(roleLog))
	}
	if !errors.Is(err, ledger.ErrMissing) {
		return last, err
	}
	// NATS also says "not found" when it cannot read, so the log is empty only if it counts no entries.
	info, err := l.info(ctx, roleLog)
	switch {
	case err != nil:
		return last, err
	case info.State.Msgs == 0:
		return last, ledger.ErrMissing
	}
	return l.Read(ctx, info.State.LastSeq)
}

func (l log) Read(ctx context.Context, seq uint64) (quota.Record, error) {
	all, err := l.ready(ctx)
	if err != nil {
		return quota.Record{}, err
	}
	rec, err := l.toRecord(all.of[roleLog].GetMsg(ctx, seq))
	if !errors.Is(err, ledger.ErrMissing) {
		return rec, err
	}
	// NATS also says "not found" when it cannot read, so an entry is missing only if the log does not count it.
	info, err := l.info(ctx, roleLog, jetstream.WithDeletedDetails(true))
	if err != nil {
		return rec, err
	}
	if state := info.State; seq < state.FirstSeq || seq > state.LastSeq || slices.Contains(state.Deleted, seq) {
		return rec, ledger.ErrMissing
	}
	rec, err = l.toRecord(all.of[roleLog].GetMsg(ctx, seq)) // it may have been stored since the first read
	if errors.Is(err, ledger.ErrMissing) {
		return rec, fmt.Errorf("NATS has entry %d and cannot read it; if it is out of descriptors, raise its limit on open files; "+
			"if not, its file is damaged: put the NATS data back, or restore a backup into an empty store", seq)
	}
	return rec, err
}

// readFailures counts the files that an embedded server could not open or read. An external one does not tell.
func (l log) readFailures() int64 {
	if l.embedded == nil {
		return 0
	}
	return l.embedded.readFailures.Load()
}

func (l log) Trim(ctx context.Context, seq uint64) error {
	if seq <= 1 {
		return nil
	}
	return l.purge(ctx, roleLog, jetstream.WithPurgeSequence(seq))
}

func snapshotName(seq uint64) string { return "after-" + strconv.FormatUint(seq, 10) }

func (l log) Snapshots(ctx context.Context) ([]uint64, error) {
	names, err := l.snapshots.List(ctx)
	var seqs []uint64
	for _, name := range names {
		if seq, err := strconv.ParseUint(strings.TrimPrefix(name, "after-"), 10, 64); err == nil {
			seqs = append(seqs, seq)
		}
	}
	return seqs, err
}

func (l log) SaveSnapshot(ctx context.Context, seq uint64, snapshot []byte) error {
	_, err := l.snapshots.Put(ctx, snapshotName(seq), bytes.NewReader(snapshot))
	return err
}

func (l log) LoadSnapshot(ctx context.Context, seq uint64) (snapshot []byte, err error) {
	failuresBefore := l.readFailures()
	content, size, err := l.snapshots.Open(ctx, snapshotName(seq))
	if err == nil {
		// io.ReadAll would end with long copies, which Go cannot interrupt for requests.
		buffer := bytes.NewBuffer(make([]byte, 0, min(uint64(size), maxRoomAhead)+bytes.MinRead))
		_, err = buffer.ReadFrom(content)
		snapshot = buffer.Bytes()
	}
	if err != nil && l.readFailures() != failuresBefore {
		return nil, fmt.Errorf("NATS could not open the file of snapshot %d", seq)
	}
	if errors.Is(err, jobs.ErrNoFile) {
		return nil, fmt.Errorf("%w: %w", quota.ErrDamaged, err)
	}
	return snapshot, err
}

func (l log) DeleteSnapshot(ctx context.Context, seq uint64) error {
	return l.snapshots.Delete(ctx, snapshotName(seq))
}
