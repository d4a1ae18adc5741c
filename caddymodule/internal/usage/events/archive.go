package events

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// At the size cap, free requests' events go first. NATS can only drop whole messages from
// the start of a stream, and a message mixes both kinds, so that subscribers get an account's
// events in order. So the oldest messages are moved: their other events go to the archive,
// compressed, as one bundle. Bundles are dropped only once they take half of the cap.

const (
	// maxMoveBytes bounds how much of the stream is moved at once.
	maxMoveBytes = 512 << 10
	// storedOverhead is more than NATS stores of a message beside its events.
	storedOverhead = 1 << 10
	// passLossAfter is how long messages must have been unreadable before they are given up to make room.
	passLossAfter = time.Minute
)

// Bundle is what the archive keeps of a run of messages.
type Bundle struct {
	// Moved is the sequence of the run's last message. Mark is that message's, with the Settled of the first.
	Moved uint64 `json:"moved"`
	Mark  Mark   `json:"mark"`
	// Data is a JSON array of Event, in gzip.
	Data []byte `json:"-"`
}

func (b *Bundle) size() int64 { return int64(len(b.Data)) + storedOverhead/2 }

// unpack returns the bundle as one message, which has the events of all shards.
func (b *Bundle) unpack() (Message, error) {
	m := Message{Seq: b.Moved, Shard: AnyShard, Mark: b.Mark}
	unzipped, err := gzip.NewReader(bytes.NewReader(b.Data))
	if err == nil {
		m.Data, err = io.ReadAll(unzipped)
	}
	return m, err
}

// split returns a message's events both decoded and as they are stored.
func (m *Message) split() (decoded []Event, stored []json.RawMessage, err error) {
	decoded, err = m.Events()
	if err == nil {
		err = json.Unmarshal(m.Data, &stored)
	}
	return decoded, stored, err
}

// messages returns the events that are newer than a mark, as a publisher would have sent them.
func (b *Bundle) messages(after Mark) (messages []Message, err error) {
	whole, err := b.unpack()
	if err != nil {
		return nil, err
	}
	decoded, stored, err := whole.split()
	if err != nil {
		return nil, err
	}
	var batches [Shards][]byte
	for i := range decoded {
		if shard := ShardOf(decoded[i].Subject); decoded[i].Number() > after.Through[shard] {
			batches[shard] = append(append(batches[shard], ','), stored[i]...)
		}
	}
	mark := Mark{Through: after.Through, Time: b.Mark.Time, Settled: b.Mark.Settled}
	for shard, batch := range batches {
		if len(batch) > 0 {
			batch[0], mark.Through[shard] = '[', b.Mark.Through[shard] // the bracket replaces the first comma
			messages = append(messages, Message{Seq: b.Moved, Shard: Shard(shard), Mark: mark, Data: append(batch, ']')})
		}
	}
	return messages, nil
}

// readBundle returns a bundle, or else its loss, or neither if it has been dropped.
func (h History) readBundle(ctx context.Context, number uint64) (*Bundle, []quota.Loss, error) {
	b, err := h.Stream.Bundle(ctx, number)
	if !errors.Is(err, ErrEnd) {
		return &b, nil, err
	}
	// Another node may have dropped it just now. It tells the ledger first.
	if number > h.Ledger.Kept().Archive.Dropped {
		if err := h.Ledger.Barrier(); err != nil {
			return nil, nil, err
		}
	}
	kept := h.Ledger.Kept()
	if number <= kept.Archive.Dropped {
		return nil, nil, nil
	}
	loss := quota.Loss{From: number, To: number, Archived: true, Through: kept.Dropped.FreeThrough, Until: kept.Archive.Until}
	if before, err := h.Stream.Bundle(ctx, number-1); err == nil {
		loss.Since = before.Mark.Settled
	}
	if after, err := h.Stream.Bundle(ctx, number+1); err == nil {
		loss.Through, loss.Until = after.Mark.newest(), after.Mark.Time
	}
	return nil, []quota.Loss{loss}, nil
}

// seekBundle returns the number of a bundle before which every archived event is older than at.
func (h History) seekBundle(ctx context.Context, at time.Time) (uint64, error) {
	archive := h.Ledger.Kept().Archive
	low, high := archive.Dropped+1, archive.Last+1
	if archive.Until.Time().Before(at) {
		return high, nil
	}
	for low < high {
		probe := low + (high-low)/2
		b, err := h.Stream.Bundle(ctx, probe)
		switch {
		case err != nil && !errors.Is(err, ErrEnd):
			return 0, err
		case err == nil && b.Mark.Time.Time().Before(at):
			low = probe + 1
		default:
			high = probe
		}
	}
	return low, nil
}

// Fit makes the stream and the archive fit into limit bytes together, with room bytes
// to spare. It returns how many are spare then.
func (h History) Fit(ctx context.Context, limit, room int64) (spare int64, err error) {
	for {
		state, err := h.Stream.State(ctx)
		if err != nil {
			return 0, err
		}
		archive := h.Ledger.Kept().Archive
		spare := limit - state.Bytes - archive.Bytes
		canMove, canDrop := state.First < state.Last, archive.Dropped < archive.Last
		switch {
		case spare >= room+storedOverhead:
			return spare, nil
		case canMove && state.First <= archive.Moved: // a node stopped halfway through a move
			err = h.Stream.DropBefore(ctx, archive.Moved+1)
		case canDrop && (archive.Bytes > limit/2 || !canMove):
			err = h.dropBundle(ctx, archive)
		case canMove:
			err = h.move(ctx, state, archive, min(limit/16, maxMoveBytes))
		default:
			return spare, nil
		}
		if err != nil {
			return 0, fmt.Errorf("making room for usage events: %w", err)
		}
	}
}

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
	} else if err != nil {
		return err
	}
	err = h.Update(ctx, func(k *quota.Kept) bool {
		if k.Archive.Last != archive.Last || b.Data == nil && k.Archive.Moved >= b.Moved {
			return false
		}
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

// pack makes a bundle of the messages that follow those in the archive. Its Data is nil if they have only free requests.
func (h History) pack(ctx context.Context, state State, archive quota.Archive, size int64) (b Bundle, err error) {
	var kept []byte
	// The last message stays, since its mark tells the publishers where to go on.
	w := walk{History: h, shard: AnyShard, next: max(archive.Moved+1, min(state.First, h.required(state).Seq)), last: state.Last - 1}
	w.visit = func(m *Message) (bool, error) {
		if b.Moved != 0 {
			m.Mark.Settled = b.Mark.Settled
		}
		b.Moved, b.Mark = m.Seq, m.Mark
		decoded, stored, err := m.split()
		for i := range stored {
			if decoded[i].Type != Released {
				kept = append(append(kept, ','), stored[i]...)
			}
		}
		size -= int64(len(m.Data)) + storedOverhead/4
		return size > 0, err
	}
	if err := w.run(ctx); err != nil {
		return b, err
	}
	if err := h.giveUp(ctx, w.lost, passLossAfter); err != nil {
		return b, err
	}
	if b.Moved == 0 { // all were lost
		b.Moved = w.last
	}
	if len(kept) == 0 {
		return b, nil
	}
	kept[0] = '[' // in place of the first comma
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(append(kept, ']')) // a buffer takes all
	err = zipper.Close()
	b.Data = zipped.Bytes()
	return b, err
}

// giveUp records losses, and fails unless each has been accepted, or has lasted so long
// that it is not taken for a passing read error.
func (h History) giveUp(ctx context.Context, lost []quota.Loss, patience time.Duration) error {
	all, err := h.record(ctx, lost...)
	if err != nil {
		return err
	}
	for _, loss := range lost {
		settled := func(recorded quota.Loss) bool {
			return covers(recorded, loss) && (recorded.Accepted || loss.To < loss.From || recorded.Found.Add(patience) < h.Ledger.Now())
		}
		if !slices.ContainsFunc(all, settled) {
			return errors.New(loss.String())
		}
	}
	return nil
}

// dropBundle drops the oldest bundle. It tells the ledger first, so that no reader takes that for a loss.
func (h History) dropBundle(ctx context.Context, archive quota.Archive) error {
	number := archive.Dropped + 1
	b, lost, err := h.readBundle(ctx, number)
	if err != nil {
		return err
	}
	var size int64
	var until quota.Instant
	switch {
	case b != nil:
		size, until = b.size(), b.Mark.Time
	case len(lost) > 0: // its size is unknown, and is taken to be the average
		size, until = archive.Bytes/int64(archive.Last-archive.Dropped), lost[0].Until
	}
	err = h.Update(ctx, func(k *quota.Kept) bool {
		if k.Archive.Dropped != archive.Dropped {
			return false
		}
		k.Archive.Dropped, k.Archive.Bytes, k.Dropped.Until = number, max(0, k.Archive.Bytes-size), max(k.Dropped.Until, until)
		return true
	})
	if err != nil {
		return err
	}
	return h.Stream.DropBundles(ctx, number)
}

// Expire brings the archive and the ledger's record up to date with a retention. NATS drops the
// stream's messages by itself. Call it before the retention changes, with the shorter of the two.
func (h History) Expire(ctx context.Context, retention time.Duration) error {
	if retention == 0 {
		return nil
	}
	cutoff := h.Ledger.Now().Add(-retention)
	for {
		archive := h.Ledger.Kept().Archive
		if archive.Dropped == archive.Last {
			break
		}
		b, lost, err := h.readBundle(ctx, archive.Dropped+1)
		if err != nil {
			return err
		}
		if b != nil && b.Mark.Time >= cutoff || len(lost) > 0 && lost[0].Until >= cutoff {
			break
		}
		if err := h.dropBundle(ctx, archive); err != nil {
			return err
		}
	}
	expired := h.expiredUntil(retention)
	return h.Update(ctx, func(k *quota.Kept) bool {
		milestones, losses := len(k.Milestones), len(k.Losses)
		k.Milestones = slices.DeleteFunc(k.Milestones, func(m quota.Milestone) bool { return m.Time <= expired })
		if len(k.Milestones) < milestones {
			k.Dropped.Until = max(k.Dropped.Until, expired)
		}
		k.Losses = slices.DeleteFunc(k.Losses, func(l quota.Loss) bool { return l.Until < cutoff })
		return len(k.Milestones) < milestones || len(k.Losses) < losses
	})
}
