package events

import (
	"context"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// breaksWithin is how long after a charge a search looks for the break of its delivery.
	breaksWithin = 6 * time.Hour
	// mendsWithin is how long after a charge its answer can be fetched again: the longest replay, and a day to spare.
	mendsWithin = 31 * 24 * time.Hour
	// deliveryBundles is how many bundles after a charge's are read for its delivery, since none can be skipped.
	// They stand for about 300,000 events.
	deliveryBundles = 256
)

// noteDelivery keeps the event of a delivery, unless the request has a later one.
func (q *query) noteDelivery(e *Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deliveries == nil {
		q.deliveries = map[quota.RequestID]Event{}
	}
	if known := q.deliveries[e.Data.Request]; known.Number() < e.Number() {
		q.deliveries[e.Data.Request] = *e
	}
}

// delivery returns the last word that the search has met on a request's delivery, or nil.
func (q *query) delivery(request quota.RequestID) *Delivery {
	e := q.deliveries[request]
	if e.Data.Sent == nil {
		return nil
	}
	return &Delivery{Delivered: e.Type == Delivered, Sent: *e.Data.Sent}
}

// findDelivery returns the last word on the delivery of a charged answer, or nil if no break is known.
// Lost events do not fail it, since a charge that can be read must be shown, and refunded if need be.
func (r *Receipts) findDelivery(ctx context.Context, charge Receipt) (*Delivery, error) {
	q := queryFor(charge.Account, charge.Request)
	r.searchLedger(q)
	if q.satisfied() { // the charge is not yet published, so nothing after it is
		return q.delivery(charge.Request), nil
	}
	searchFor := func(span time.Duration) error {
		until, bundles := charge.Time.Add(span), 0
		if err := r.skimDeliveries(ctx, q, charge.Time.Add(-ClockSlack), until); err != nil {
			return err
		}
		return r.searchArchive(ctx, q, charge.Time, func(m *Mark) bool {
			bundles++
			return bundles > deliveryBundles || m.Time.Time().After(until)
		})
	}
	err := r.turns.run(ctx, charge.Account, func() error {
		err := searchFor(breaksWithin)
		if found := q.delivery(charge.Request); err == nil && found != nil && !found.Delivered {
			err = searchFor(mendsWithin)
		}
		return err
	})
	return q.delivery(charge.Request), err
}

// skimDeliveries searches an account's events of deliveries, from one time to another.
func (r *Receipts) skimDeliveries(ctx context.Context, q *query, from, until time.Time) error {
	state, err := r.stream.State(ctx)
	if err != nil {
		return err
	}
	start, err := seekIn(ctx, r.stream, state, from)
	if err != nil {
		return err
	}
	return r.skim(ctx, q, q.shard(), start, state.Last, deliveryEvents, func(m *Message) bool {
		// The rest of a full message's round follows it, under the same time.
		return m.Shard == q.shard() && m.Mark.Time.Time().After(until) && len(m.Data) < maxMessageBytes
	})
}
