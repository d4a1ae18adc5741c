package export

import (
	"context"
	"errors"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	// maxRead is the most events that one step reads, and readWithin how long it may take.
	maxRead, readWithin = 10_000, 5 * time.Second
	// readAgainAfter is the pause after the events could not be read.
	readAgainAfter = 2 * time.Second
)

// collector turns events into items.
type collector interface {
	// add takes the next event in. It returns false if it is full, and has not.
	add(*events.Entry) bool
	items() []quota.ExportItem
}

func feedCursor(c quota.ExportCursor) events.Cursor {
	return events.Cursor{After: c.Read, Excused: c.Excused}
}

func storedCursor(c events.Cursor) quota.ExportCursor {
	return quota.ExportCursor{Read: c.After, Excused: c.Excused}
}

// reader keeps a feed open from step to step, with the events that it has fetched and no collector has taken.
type reader struct {
	open func(events.Cursor) Feed

	feed    Feed
	fetched []events.Entry
	at      quota.ExportCursor // just before fetched
	reached quota.Instant      // the time of the event before that

	failure error // why the event after at could not be read, or nil
	retryAt time.Time
}

// collect gives the collector the events from a cursor on, until it is full or there are no more, and moves r.at past them.
func (r *reader) collect(ctx context.Context, from quota.ExportCursor, into collector) error {
	if r.feed == nil || r.at != from {
		r.feed, r.fetched, r.at, r.reached = r.open(feedCursor(from)), nil, from, 0
	}
	for range maxRead {
		if len(r.fetched) == 0 {
			fetched, err := r.feed.Next(ctx)
			if err != nil {
				return err
			}
			r.fetched = fetched
		}
		if len(r.fetched) == 0 {
			r.at = storedCursor(r.feed.Cursor()) // past any free requests that retention has dropped
			return nil
		}
		entry := &r.fetched[0]
		added := into.add(entry)
		if !added {
			return nil
		}
		r.at, r.reached, r.fetched = storedCursor(entry.Cursor), quota.At(entry.Event.Time), r.fetched[1:]
	}
	return nil
}

// read turns the export's next events into items. It reports whether the cursor moved.
func (w *worker) read(ctx context.Context, d Destination, export quota.ExportView) bool {
	into := d.collector(export)
	if into == nil || w.Ledger.PublishedThrough() <= export.Cursor.Read || time.Now().Before(w.reader.retryAt) {
		return false
	}
	reading, cancel := context.WithTimeout(ctx, readWithin)
	err := w.reader.collect(reading, export.Cursor, into)
	cancel()
	queue := &quota.QueueExport{Name: w.name, From: export.Cursor, To: w.reader.at, Items: into.items(), Reached: w.reader.reached}
	gap, isGap := errors.AsType[*events.GapError](err)
	switch {
	case err == nil || queue.To != queue.From: // an error will come again, once what was read before it is stored
	case isGap && isFinal(gap):
		queue.To, queue.Items = storedCursor(gap.Resume), []quota.ExportItem{gapItem(gap)}
	default:
		w.reader.failure, w.reader.retryAt = err, time.Now().Add(readAgainAfter)
		return false
	}
	w.reader.failure = nil
	if queue.To == queue.From {
		return false
	}
	outcome := w.do(ctx, queue)
	return outcome == quota.Done
}

// isFinal reports whether events are gone for good. A loss may yet be repaired until the operator accepts it.
func isFinal(gap *events.GapError) bool { return gap.Loss == nil || gap.Loss.Accepted }

// gapItem stands for events that are gone.
func gapItem(gap *events.GapError) quota.ExportItem {
	return quota.ExportItem{
		Listed: quota.EventsGone, Failure: gap.Error(), After: quota.ExportCursor{Read: gap.After}, Through: gap.Through, From: gap.Since, To: gap.Until,
	}
}

// mayRepeatEarlierStore reports whether an event is the charge or refund of a request that a restored backup had too.
// A job that was unfinished then runs again, though the earlier store may have finished it and sent its charge.
func mayRepeatEarlierStore(export quota.ExportView, event *events.Event) bool {
	changesUsage := event.Type == events.Charged || event.Type == events.Refunded
	return changesUsage && quota.At(event.Data.Admitted) <= export.LastBackup
}

// room is how many more items an export can take.
func room(export quota.ExportView) int { return quota.MaxExportItems - export.Waiting - export.Listed }
