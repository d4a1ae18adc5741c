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
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	// pinFor leaves room for a renewal that waits out an election.
	pinFor     = 45 * time.Second
	renewEvery = 10 * time.Second
)

// Take writes a backup of a node that goes on serving. After an error, what it wrote will not verify.
func Take(ctx context.Context, n *node.Node, out io.Writer) error {
	pinned, unpin, err := pin(ctx, n.Ledger)
	if err != nil {
		return err
	}
	defer unpin()
	snapshot := ledger.Query(n.Ledger, (*quota.State).Snapshot)
	state, err := quota.DecodeSnapshot(snapshot)
	if err != nil {
		return fmt.Errorf("the ledger's snapshot: %w", err)
	}
	summary := Summary{Taken: state.Now().Time(), LastEvent: state.LastEvent(), Jobs: len(state.Jobs()), Warnings: []string{}}
	w, err := newWriter(out, summary.Taken, snapshot)
	if err != nil {
		return err
	}
	if err := takeFiles(pinned, w, n.Store.JobFiles(), filesOf(state.Jobs()), &summary); err != nil {
		return fmt.Errorf("copying jobs' files: %w", err)
	}
	unpin()
	if err := takeDirectory(ctx, w, n, &summary); err != nil {
		return fmt.Errorf("copying accounts and keys: %w", err)
	}
	if err := takeEvents(ctx, w, n, state, &summary); err != nil {
		return fmt.Errorf("copying usage events: %w", err)
	}
	return w.finish(summary)
}

// pin keeps jobs' files from being deleted for as long as the context that it returns lasts.
// The pin is left to run out, since another backup may rely on it.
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

// filesOf leaves out a job whose upload is still being stored: no client knows of it, and a restore releases it.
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
			continue // a lost file must not cost the books their backup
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

// takeDirectory reads the keys first. An account lists a key before it is stored, so none is copied unlisted.
func takeDirectory(ctx context.Context, w *writer, n *node.Node, summary *Summary) error {
	keys, err := n.Directory.AllKeys(ctx)
	if err != nil {
		return err
	}
	if err := n.Ledger.Barrier(); err != nil {
		return err
	}
	accounts, err := n.Directory.AllAccounts(ctx)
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

func takeEvents(ctx context.Context, w *writer, n *node.Node, state *quota.State, summary *Summary) error {
	if err := events.AwaitPublished(ctx, n.Ledger, state.LastEvent()); err != nil {
		return err
	}
	stream := n.Store.Usage()
	_, end, err := stream.Bounds(ctx)
	if err != nil {
		return err
	}
	p, members := newPacker(state, w.addMessage), w.members
	var previous uint64
	err = events.Walk(ctx, stream, events.AnyShard, 1, func(m *events.Message) (bool, error) {
		if previous != 0 && m.Seq != previous+1 {
			// Retention may have overtaken the reading, which would leave a gap in the copy.
			switch first, _, err := stream.Bounds(ctx); {
			case err != nil:
				return false, err
			case first >= m.Seq && w.members > members:
				return false, errors.New("they were dropped faster than they were read; try again")
			case first >= m.Seq:
				p = newPacker(state, w.addMessage)
			}
		}
		previous = m.Seq
		return m.Seq < end, p.add(m)
	})
	if err != nil {
		return err
	}
	summary.Events = p.count
	return p.flush()
}
