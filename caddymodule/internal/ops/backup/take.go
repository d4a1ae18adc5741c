package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	// pinFor is how long one pin lasts: long enough that its renewal can wait for NATS to elect a leader.
	pinFor     = 45 * time.Second
	renewEvery = 10 * time.Second
)

// Take writes a backup while the node goes on serving. After an error, what it wrote does not pass [Verify].
func (p Parts) Take(ctx context.Context, out io.Writer) error {
	pinned, unpin, err := pin(ctx, p.Ledger)
	if err != nil {
		return err
	}
	defer unpin()
	snapshot := p.Ledger.Snapshot()
	state, err := quota.DecodeSnapshot(snapshot)
	if err != nil {
		return fmt.Errorf("the ledger's snapshot: %w", err)
	}
	summary := Summary{Taken: state.Now().Time(), LastEvent: state.LastEvent(), Jobs: len(state.Jobs()), Warnings: []string{}}
	w, err := newWriter(out, summary.Taken, snapshot)
	if err != nil {
		return err
	}
	if err := takeFiles(pinned, w, p.Store.JobFiles(), filesOf(state.Jobs()), &summary); err != nil {
		return fmt.Errorf("copying jobs' files: %w", err)
	}
	unpin()
	if err := p.takeDirectory(ctx, w, &summary); err != nil {
		return fmt.Errorf("copying accounts and keys: %w", err)
	}
	if err := p.takeEvents(ctx, w, state, &summary); err != nil {
		return fmt.Errorf("copying usage events: %w", err)
	}
	return w.finish(summary)
}

// pin keeps jobs' files from being deleted for as long as the context that it returns lasts.
// unpin only stops renewing the pin and lets it run out, since another backup may rely on it.
func pin(ctx context.Context, l *ledger.Ledger) (pinned context.Context, unpin func(), err error) {
	if _, err := l.Do(&quota.Pin{For: pinFor}, ledger.SettleWithin); err != nil {
		return nil, nil, err
	}
	pinned, cancel := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-pinned.Done():
				return
			case <-time.After(renewEvery):
			}
			if _, err := l.Do(&quota.Pin{For: pinFor}, ledger.SettleWithin); err != nil {
				cancel(err)
			}
		}
	})
	return pinned, func() {
		cancel(nil)
		renewing.Wait()
	}, nil
}

// filesOf names the jobs' uploads and results. It leaves out a job whose upload is still
// being stored: no client knows of it, and a restore releases it.
func filesOf(all []quota.Job) (names []string) {
	for i := range all {
		if name := jobs.FileOf(&all[i]); name != "" && all[i].Status != quota.JobStoring {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func takeFiles(ctx context.Context, w *writer, files jobs.Files, names []string, summary *Summary) error {
	for _, name := range names {
		content, size, err := files.Open(ctx, name)
		if errors.Is(err, jobs.ErrNoFile) {
			continue // one lost file is no reason to have no backup; the summary warns of it
		}
		if err == nil {
			err = w.add(jobsName+"/"+name, size, content)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
		summary.JobFiles++
	}
	if lost := len(names) - summary.JobFiles; lost > 0 {
		summary.Warnings = append(summary.Warnings, fmt.Sprintf("the store had lost the upload or result of %d of its jobs before the backup", lost))
	}
	return nil
}

// takeDirectory copies the accounts and keys. It reads the keys first: a new key is listed in
// its account before it is stored, so every key in the copy is listed in its account there.
func (p Parts) takeDirectory(ctx context.Context, w *writer, summary *Summary) error {
	keys, err := p.Directory.AllKeys(ctx)
	if err != nil {
		return err
	}
	if err := p.Ledger.Barrier(); err != nil {
		return err
	}
	accounts, err := p.Directory.AllAccounts(ctx)
	if err != nil {
		return err
	}
	records := make([]keyRecord, len(keys))
	for i, key := range keys {
		records[i] = keyRecord{Hash: key.Hash, Key: *key}
	}
	summary.Accounts, summary.Keys = len(accounts), len(keys)
	if err := addRecords(w, accountsName, accounts); err != nil {
		return err
	}
	return addRecords(w, keysName, records)
}

// takeEvents copies the usage events up to the last one of state, which is the backup's own copy of the ledger.
func (p Parts) takeEvents(ctx context.Context, w *writer, state *quota.State, summary *Summary) error {
	if err := events.AwaitPublished(ctx, p.Ledger, state.LastEvent()); err != nil {
		return err
	}
	stream := p.Store.Usage()
	_, end, err := stream.Bounds(ctx)
	if err != nil {
		return err
	}
	packed, members := newPacker(state, w.addMessage), w.members
	var previous uint64
	err = events.Walk(ctx, stream, events.AnyShard, 1, func(m *events.Message) (bool, error) {
		if previous != 0 && m.Seq != previous+1 {
			// Messages are missing. If retention dropped them while we read, the copy would have a
			// gap, so it starts again from here. That works only while nothing has been written.
			first, _, err := stream.Bounds(ctx)
			switch {
			case err != nil:
				return false, err
			case first >= m.Seq && w.members > members:
				return false, errors.New("they were dropped faster than they were read; try again")
			case first >= m.Seq:
				packed = newPacker(state, w.addMessage)
			}
		}
		previous = m.Seq
		return m.Seq < end, packed.add(m)
	})
	if err != nil {
		return err
	}
	summary.Events = packed.count
	return packed.flush()
}
