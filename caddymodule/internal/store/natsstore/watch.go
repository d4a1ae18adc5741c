package natsstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
)

// watchEvery is how often the streams are looked at.
const watchEvery = time.Second

// watcher finds the streams that have lost messages or files, or that take no writes.
type watcher struct {
	*Store
	// last is from the look before.
	last [roles]*jetstream.StreamInfo
	// noted has the names of the notes that it has written, so that one which the operator deletes stays away.
	noted map[string]bool
}

// watch looks at the streams, and restarts an embedded server that has failed, until ctx ends.
func (s *Store) watch(ctx context.Context) {
	w := &watcher{Store: s, noted: map[string]bool{}}
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		s.leaveUnfitServer()
		if s.streams.Load() != nil && s.checkConnection() == nil {
			w.lookAtAll(ctx)
		}
		if s.embedded != nil {
			s.embedded.restartIfFailed(w.settings())
			s.embedded.reportNotes()
		}
	}
}

func (w *watcher) lookAtAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, attemptWithin)
	defer cancel()
	var logIsGone bool
	for r := range roles {
		if w.streams.Load().lacks(r) != nil {
			continue
		}
		info, err := w.describe(ctx, r)
		if errors.Is(err, jetstream.ErrStreamNotFound) && w.embedded == nil { // an embedded server starts with all of them
			logIsGone = logIsGone || r == roleLog // which comes first
			if logIsGone {
				w.config.Problems.Clear(w.missingSubject(r)) // the node refuses to serve, and that has another remedy
			} else {
				w.reportMissing(r)
			}
		}
		if err != nil {
			continue // Health reports a stream that does not answer
		}
		w.config.Problems.Clear(w.missingSubject(r))
		w.reportLost(r, info)
		if w.embedded != nil {
			w.checkFiles(ctx, r, info)
		} else {
			w.checkWrites(r, info)
		}
		w.last[r] = info
	}
}

// describe asks once for a stream's state.
func (w *watcher) describe(ctx context.Context, r role) (*jetstream.StreamInfo, error) {
	stream, err := w.js.Stream(ctx, w.layout(r).Name)
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

// settings returns the configuration of each stream that the node uses. As last seen, it has the stream's limits.
func (w *watcher) settings() (configs []jetstream.StreamConfig) {
	all := w.streams.Load()
	for r := range roles {
		if all != nil && all.lacks(r) != nil {
			continue
		}
		config := w.layout(r)
		if w.last[r] != nil {
			config = w.last[r].Config
		}
		configs = append(configs, config)
	}
	return configs
}

func (w *watcher) missingSubject(r role) problem.Subject {
	return problem.Subject("stream " + w.layout(r).Name)
}

// reportMissing reports a stream that an external server no longer has. It need not have been deleted: NATS
// writes a stream's settings and then their checksum, and a single server that dies in between starts without the stream.
func (w *watcher) reportMissing(r role) {
	w.config.Problems.Report(problem.Problem{
		Subject: w.missingSubject(r), What: "NATS has no stream " + w.layout(r).Name,
		// A node that stops while the snapshots are missing may have the only copy of the totals.
		Remedy: `keep this node running, restart the server, and read what it logs about the stream; ` +
			`"NATS has no stream" in docs/troubleshooting.md has the steps from there`,
	})
}

// reportLost passes on what NATS itself says that a stream has lost.
func (w *watcher) reportLost(r role, info *jetstream.StreamInfo) {
	subject := problem.Subject("messages of " + info.Config.Name)
	lost := info.State.Lost
	// An embedded server counts a write that failed as lost, until its restart.
	if lost == nil || len(lost.Msgs) == 0 || w.embedded != nil && w.embedded.failed() != nil {
		w.config.Problems.Clear(subject)
		return
	}
	what := fmt.Sprintf("NATS reports that stream %s has lost %s", info.Config.Name, words.Count(len(lost.Msgs), "message"))
	if w.embedded != nil {
		name := fmt.Sprintf("%s-lost-%d", info.Config.Name, lost.Msgs[0])
		if !w.noted[name] {
			err := w.embedded.note(name, what)
			w.noted[name] = err == nil
		}
		if w.noted[name] {
			return
		}
	}
	w.config.Problems.Report(problem.Problem{
		Subject: subject, What: what,
		Remedy: "check the server's disk; " + remedies[r] + "; then, or to go on with what is left, restart the server",
	})
}

// checkFiles records how far an embedded stream has gone, and asks for a restart if files of it are gone.
func (w *watcher) checkFiles(ctx context.Context, r role, info *jetstream.StreamInfo) {
	e := w.embedded
	if e.failed() != nil {
		return
	}
	if r != roleLog { // confirm records the log's entries
		if err := e.witness.advance(r, info.State.LastSeq); err != nil {
			e.fail(err)
		}
	}
	if !e.lacksFiles(r, info) {
		return
	}
	// Files also go when messages are removed. It is a loss only if none was removed meanwhile.
	after, err := w.describe(ctx, r)
	if err != nil || removed(after) != removed(info) {
		return
	}
	if e.lacksFiles(r, info) { // a purge moves even an empty stream's files for a moment
		e.sizeBeforeLoss[r] = int64(info.State.Bytes)
		e.fail(fmt.Errorf("a file of stream %s has been deleted or cut", info.Config.Name))
	}
}

// removed counts the messages that a stream has had and has no more.
func removed(info *jetstream.StreamInfo) uint64 { return info.State.LastSeq - info.State.Msgs }

// checkWrites reports a stream of an external server that answers questions but no writes, as it
// does after one has failed. With replicas another server takes over, and Health shows the one that is behind.
func (w *watcher) checkWrites(r role, info *jetstream.StreamInfo) {
	subject := problem.Subject("writes to " + info.Config.Name)
	replicated := info.Config.Replicas > 1
	if !replicated && (w.last[r] == nil || w.last[r].State.LastSeq != info.State.LastSeq) {
		w.stalls[r].Store(nil)
	}
	stalled := w.stalls[r].Load()
	if replicated || stalled == nil || stalled.connection != w.connection() { // on a new connection, the server may have been restarted
		w.config.Problems.Clear(subject)
		return
	}
	w.config.Problems.Report(problem.Problem{
		Subject: subject, What: w.explain(fmt.Sprintf("stream %s takes no writes", info.Config.Name)).Error(), Remedy: deadStreamRemedy,
	})
}
