package events

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// lookEvery is how often a node looks at the ends of the stream while nothing is amiss.
	lookEvery = 10 * time.Second
	// newestRead is how many of the newest messages a node reads when it starts. A crash damages those.
	newestRead = 256

	lossSubject problem.Subject = "usage events"
)

// Watcher looks for lost events, and keeps the operator told of those that any node has found.
type Watcher struct {
	History  History
	Problems *problem.Board

	lookedAt time.Time
	holes    uint64 // how many messages NATS lacked within the stream at the last look
}

// Tend is to be called about once a second, while the ledger is ready and no restore runs.
func (w *Watcher) Tend(ctx context.Context) error {
	defer w.report()
	if err := w.forgetMended(ctx); err != nil {
		return err
	}
	if w.History.Ledger.PublishedThrough() == 0 || time.Since(w.lookedAt) < lookEvery && w.History.Ledger.Kept().Begun {
		return nil
	}
	if err := w.look(ctx); err != nil {
		return err
	}
	w.lookedAt = time.Now()
	return nil
}

// look checks what is cheap to check. It reads the whole stream only if NATS says that it has new holes.
func (w *Watcher) look(ctx context.Context) error {
	h := w.History
	if err := h.Begin(ctx); err != nil {
		return err
	}
	e, lost, err := h.checkEnds(ctx)
	if err != nil {
		return err
	}
	search := walk{History: h, shard: AnyShard, next: e.last.Seq + 1, last: e.last.Seq, visit: func(*Message) (bool, error) { return true, nil }}
	switch holes := e.state.holes(); {
	case holes > max(w.holes, recordedHoles(h.Ledger.Kept(), e.state)):
		search.next = e.state.First
	case w.lookedAt.IsZero():
		search.next = max(1, e.state.First, e.last.Seq+1-min(e.last.Seq, newestRead))
	}
	if err := search.all(ctx); err != nil {
		return err
	}
	lost = append(lost, search.lost...)
	if archive := h.Ledger.Kept().Archive; archive.Dropped < archive.Last {
		for _, number := range [...]uint64{archive.Dropped + 1, archive.Last} {
			_, missing, err := h.readBundle(ctx, number)
			if err != nil {
				return err
			}
			lost = append(lost, missing...)
		}
	}
	if _, err := h.recordLosses(ctx, lost...); err != nil {
		return err
	}
	w.holes = e.state.holes()
	if err := h.SpaceMilestones(ctx); err != nil {
		return err
	}
	return h.Expire(ctx, e.state.Retention)
}

// recordedHoles counts the messages within the stream that are known to be lost.
func recordedHoles(kept quota.Kept, state State) (count uint64) {
	for _, loss := range kept.Losses {
		if from := max(loss.From, state.First); loss.Kind == quota.LostMessages && from <= loss.To {
			count += loss.To + 1 - from
		}
	}
	return count
}

// forgetMended removes from the ledger's list the losses that can be read again.
func (w *Watcher) forgetMended(ctx context.Context) error {
	for _, loss := range w.History.Ledger.Kept().Losses {
		if loss.Accepted || loss.Kind == quota.LostEarlier {
			continue
		}
		mended, err := w.History.readable(ctx, loss)
		if err == nil && mended {
			err = w.History.Update(ctx, func(k *quota.Kept) bool {
				before := len(k.Losses)
				k.Losses = slices.DeleteFunc(k.Losses, func(other quota.Loss) bool { return other == loss })
				return len(k.Losses) < before
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readable reports whether every message or bundle of a loss can be read.
func (h History) readable(ctx context.Context, loss quota.Loss) (bool, error) {
	if loss.Kind == quota.LostEnd {
		// The end was gone. A message in its place is the lost one only if its events had been published by then.
		m, ok, err := h.readAt(ctx, loss.From)
		if !ok {
			return false, err
		}
		batch, err := m.Events()
		return len(batch) > 0 && batch[0].Number() <= loss.Through, err
	}
	for at := loss.From; at <= loss.To; at++ {
		if loss.Kind == quota.LostBundles {
			if _, lost, err := h.readBundle(ctx, at); err != nil || len(lost) > 0 {
				return false, err
			}
		} else if _, ok, err := h.readAt(ctx, at); !ok {
			return false, err
		}
	}
	return true, nil
}

func (w *Watcher) report() {
	open := slices.DeleteFunc(w.History.Ledger.Kept().Losses, func(l quota.Loss) bool { return l.Accepted })
	if len(open) == 0 {
		w.Problems.Clear(lossSubject)
		return
	}
	what := open[0].String()
	if len(open) > 1 {
		what += fmt.Sprintf(`, which is the first of %d such losses that "audit" lists`, len(open))
	}
	w.Problems.Report(problem.Problem{Subject: lossSubject, What: what, Remedy: LossRemedy})
}
