package events

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// move takes about size bytes from the start of the stream, and archives all but their free
// requests. It stores the bundle, then tells the ledger, and only then drops the messages.
// So any node can go on from any step, and two may try at once.
func (h History) move(ctx context.Context, state State, archive quota.Archive, size int64) error {
	// A bundle that the ledger does not know of is another node's, which has not got further.
	b, err := h.Stream.Bundle(ctx, archive.Last+1)
	if errors.Is(err, ErrEnd) {
		b, err = h.pack(ctx, state, archive, size)
		if err == nil && b.Data != nil {
			b, err = h.Stream.AddBundle(ctx, archive.Last+1, b)
		}
	}
	if errors.Is(err, errMoved) {
		return nil
	}
	if err != nil {
		return err
	}
	err = h.Update(ctx, func(k *quota.Kept) bool {
		nothingNew := b.Data == nil && k.Archive.Moved >= b.Moved
		if k.Archive.Last != archive.Last || nothingNew {
			return false
		}
		k.Losses = b.withoutRecovered(k.Losses)
		if b.Data != nil {
			k.Archive.Last++
			k.Archive.Bytes += b.size()
		}
		k.Archive.Moved, k.Archive.Until = max(k.Archive.Moved, b.Moved), max(k.Archive.Until, b.Mark.Time)
		k.Dropped.FreeThrough = max(k.Dropped.FreeThrough, b.Mark.newest())
		return true
	})
	if err != nil {
		return err
	}
	return h.Stream.DropBefore(ctx, h.Ledger.Kept().Archive.Moved+1)
}

// withoutRecovered returns the losses without the messages that were read for the bundle, which a read error had only hidden.
func (b *Bundle) withoutRecovered(losses []quota.Loss) (left []quota.Loss) {
	for _, loss := range losses {
		if loss.Kind == quota.LostMessages && !loss.Accepted && b.First <= loss.From && loss.From <= b.Moved {
			if loss.To <= b.Moved {
				continue
			}
			loss.From = b.Moved + 1
		}
		left = append(left, loss)
	}
	return left
}

// pack makes a bundle of the messages that follow those in the archive, up to the first
// that cannot be read. Its Data is nil if they have only free requests.
func (h History) pack(ctx context.Context, state State, archive quota.Archive, size int64) (b Bundle, err error) {
	var kept []json.RawMessage
	// The last message stays, since its mark tells the publishers where to go on.
	start := max(archive.Moved+1, min(state.First, h.firstRequired(state).Seq))
	w := walk{History: h, shard: AnyShard, next: start, last: state.Last - 1}
	left := size
	w.visit = func(m *Message) (bool, error) {
		switch {
		case len(w.lost) > 0, b.First != 0 && m.Seq != b.Moved+1:
			return false, nil
		case b.First == 0:
			b.First, b.Mark = m.Seq, m.Mark
		}
		first := b.Mark
		b.Moved, b.Mark = m.Seq, m.Mark
		b.Mark.Settled, b.Mark.Billable = first.Settled, first.Billable
		stored, err := m.stored()
		for _, event := range stored {
			if typeOf(event) != Released {
				kept = append(kept, event)
			}
		}
		left -= int64(len(m.Data)) + storedOverhead/4
		return left > 0, err
	}
	if err := w.run(ctx); err != nil {
		return b, err
	}
	switch {
	case b.First == 0 && len(w.lost) > 0:
		return h.moveOverLoss(ctx, state, w.lost[0], size)
	case b.First == 0: // there was nothing of ours
		return Bundle{First: w.last + 1, Moved: w.last}, nil
	case len(kept) == 0:
		return b, nil
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(Join(kept)) // a buffer takes all
	err = zipper.Close()
	b.Data = zipped.Bytes()
	return b, err
}

// moveOverLoss records a loss at the start of the stream, and returns an empty bundle that moves past about size bytes
// of it. Messages that NATS still holds may only be hidden by a read error, so it fails unless their loss is accepted.
func (h History) moveOverLoss(ctx context.Context, state State, loss quota.Loss, size int64) (Bundle, error) {
	recorded, err := h.recordLoss(ctx, loss)
	if err != nil {
		return Bundle{}, err
	}
	held, err := h.firstHeld(ctx, state, loss.From)
	if err != nil {
		return Bundle{}, err
	}
	moved := held - 1
	if held == loss.From {
		if !recorded.Accepted {
			return Bundle{}, errors.New(loss.String())
		}
		moved = loss.From + uint64(size)*state.Messages/uint64(max(1, state.Bytes))
	}
	moved = min(moved, loss.To, state.Last-1)
	return Bundle{First: moved + 1, Moved: moved}, nil
}
