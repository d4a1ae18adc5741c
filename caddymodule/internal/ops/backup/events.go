package backup

import (
	"context"
	"errors"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// takeEvents copies the usage events up to the last one of state, which is the backup's own copy of the ledger.
func (t *taking) takeEvents(ctx context.Context, state *quota.State) error {
	if err := events.AwaitPublished(ctx, t.Ledger, state.LastEvent()); err != nil {
		return err
	}
	stream := t.Store.Usage()
	_, end, err := stream.Bounds(ctx)
	if err != nil {
		return err
	}
	packed, members := newPacker(state, t.w.addMessage), t.w.members
	var previous uint64
	err = events.Walk(ctx, stream, events.AnyShard, 1, func(m *events.Message) (bool, error) {
		if previous != 0 && m.Seq != previous+1 {
			// Messages are missing. If retention dropped them while we read, the copy would have a
			// gap, so it starts again from here. That works only while nothing has been written.
			first, _, err := stream.Bounds(ctx)
			switch {
			case err != nil:
				return false, err
			case first >= m.Seq && t.w.members > members:
				return false, errors.New("they were dropped faster than they were read; try again")
			case first >= m.Seq:
				packed = newPacker(state, t.w.addMessage)
			}
		}
		previous = m.Seq
		return m.Seq < end, packed.add(m)
	})
	if err != nil {
		return err
	}
	t.summary.Events = packed.count
	return packed.flush()
}
