package events

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// maxMoveBytes bounds how much of the stream is moved at once.
	maxMoveBytes = 512 << 10
	// storedOverhead is more than NATS stores of a message beside its events.
	storedOverhead = 1 << 10
	// shrinkWithin is how long publishers keep to a lower cap that is announced and not yet in force.
	shrinkWithin = time.Minute
)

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

// Shrink makes the events fit a lower size cap, and then calls enforce, which has NATS keep to it.
func (h History) Shrink(ctx context.Context, size int64, enforce func() error) error {
	announce := func(ctx context.Context, shrinking quota.Shrinking) error {
		return h.Update(ctx, func(k *quota.Kept) bool {
			k.Shrinking = shrinking
			return true
		})
	}
	// The first pass may take long. The second is for what was published meanwhile.
	if _, err := h.Fit(ctx, size, size/16); err != nil {
		return err
	}
	defer func() { _ = announce(context.WithoutCancel(ctx), quota.Shrinking{}) }() // it also ends by itself
	if err := announce(ctx, quota.Shrinking{Size: size, Until: h.Ledger.Now().Add(shrinkWithin)}); err != nil {
		return err
	}
	if _, err := h.Fit(ctx, size, size/16); err != nil {
		return err
	}
	return enforce()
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
