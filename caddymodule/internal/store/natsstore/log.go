package natsstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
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

// Log returns the store as the ledger's log.
func (s *Store) Log() ledger.Log { return log{s, objects{s, roleSnapshots}} }

// log implements ledger.Log. NATS republishes each entry once it is stored, and Follow subscribes to that.
type log struct {
	*Store
	snapshots objects
}

func (l log) Send(entry []byte) {
	_ = l.conn.Publish(l.subject("log"), entry) // the ledger appends again what it does not see stored
}

func (l log) Append(ctx context.Context, entry []byte) error {
	if _, err := l.ready(ctx); err != nil {
		return err
	}
	_, err := l.js.Publish(ctx, l.subject("log"), entry, jetstream.WithRetryAttempts(0))
	if err != nil && l.embedded != nil {
		return l.embedded.explain(err)
	}
	return err
}

func (l log) Follow(stored func(quota.Record), interrupted func()) {
	l.interrupted.Store(&interrupted)
	_, err := l.conn.Subscribe(l.subject("stored"), func(m *nats.Msg) {
		seq, badSeq := strconv.ParseUint(m.Header.Get(jetstream.SequenceHeader), 10, 64)
		at, badTime := time.Parse(time.RFC3339Nano, m.Header.Get(jetstream.TimeStampHeaer))
		if badSeq == nil && badTime == nil {
			stored(quota.Record{Seq: seq, Time: quota.At(at), Data: m.Data})
		}
	})
	if err != nil {
		l.logger.Error("cannot follow the log, so every entry is fetched", zap.Error(err))
	}
}

// toRecord converts the answer to a read of the log.
func toRecord(m *jetstream.RawStreamMsg, err error) (quota.Record, error) {
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return quota.Record{}, ledger.ErrMissing
	case err != nil:
		return quota.Record{}, err
	}
	return quota.Record{Seq: m.Sequence, Time: quota.At(m.Time), Data: m.Data}, nil
}

func (l log) Last(ctx context.Context) (quota.Record, error) {
	all, err := l.ready(ctx)
	if err != nil {
		return quota.Record{}, err
	}
	last, err := toRecord(firstAnswer(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return all.of[roleLog].GetLastMsgForSubject(ctx, l.subject("log"))
	}))
	deleted := errors.Is(err, jetstream.ErrStreamNotFound)
	l.noteSilence(err != nil && !deleted && !errors.Is(err, ledger.ErrMissing))
	if deleted {
		return last, fmt.Errorf("%w: stream %s has been deleted", ledger.ErrLost, l.name(roleLog))
	}
	return last, err
}

func (l log) Read(ctx context.Context, seq uint64) (quota.Record, error) {
	all, err := l.ready(ctx)
	if err != nil {
		return quota.Record{}, err
	}
	return toRecord(all.of[roleLog].GetMsg(ctx, seq))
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
	content, _, err := l.snapshots.Open(ctx, snapshotName(seq))
	if err == nil {
		snapshot, err = io.ReadAll(content)
	}
	if errors.Is(err, jobs.ErrNoFile) {
		return nil, fmt.Errorf("%w: %w", quota.ErrDamaged, err)
	}
	return snapshot, err
}

func (l log) DeleteSnapshot(ctx context.Context, seq uint64) error {
	return l.snapshots.Delete(ctx, snapshotName(seq))
}
