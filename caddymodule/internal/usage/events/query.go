package events

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// searchLanes is how many parts of a long stretch are read at once, to hide the round trips.
const searchLanes = 8

// query selects receipts, and collects the newest.
type query struct {
	account quota.AccountID // "" for any
	needle  []byte          // stands in every message that holds a match
	match   func(request quota.RequestID, clientID string, admitted, ended time.Time) bool
	keep    int

	mu    sync.Mutex
	found []Receipt // the last admitted first
}

func needle(text string) []byte {
	encoded, _ := json.Marshal(text) // a string always encodes
	return encoded
}

func (q *query) shard() Shard {
	if q.account == "" {
		return AnyShard
	}
	return ShardOf(q.account)
}

func (q *query) covers(account quota.AccountID) bool { return q.account == "" || q.account == account }

func (q *query) satisfied() bool { return len(q.found) >= q.keep }

func never() bool { return false }

// add lets a request's end replace its open hold, which was seen a moment earlier.
func (q *query) add(receipt Receipt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	at, seen := slices.BinarySearchFunc(q.found, receipt, func(a, b Receipt) int {
		if order := b.Admitted.Compare(a.Admitted); order != 0 {
			return order
		}
		return bytes.Compare(b.Request[:], a.Request[:])
	})
	if seen {
		q.found[at] = receipt
	} else if at < q.keep {
		q.found = slices.Insert(q.found[:min(len(q.found), q.keep-1)], at, receipt)
	}
}

func (q *query) search(m *Message) error {
	if !bytes.Contains(m.Data, q.needle) {
		return nil
	}
	batch, err := m.Events()
	for i := range batch {
		if e := &batch[i]; e.endsHold() && q.covers(e.Subject) && q.match(e.Data.Request, e.Data.ClientID, e.Data.Admitted, e.Time) {
			q.add(e.receipt())
		}
	}
	return err
}

// stretch is the messages from low up to end. Those from high on have been searched.
type stretch struct{ low, high, end uint64 }

// between returns a stretch that starts before the events of from, and ends about those of to.
func (r *Receipts) between(ctx context.Context, from, to time.Time) (stretch, error) {
	low, err := Seek(ctx, r.stream, from)
	if err != nil {
		return stretch{}, err
	}
	end, err := Seek(ctx, r.stream, to)
	end = max(low, end)
	return stretch{low: low, high: end, end: end}, err
}

// onwards reads from a sequence until done, or until every hold taken by admittedBy has ended.
func (r *Receipts) onwards(ctx context.Context, q *query, from uint64, admittedBy time.Time, done func() bool) error {
	return Walk(ctx, r.stream, q.shard(), from, func(m *Message) (more bool, err error) {
		err = q.search(m)
		return !done() && !m.Mark.Settled.Time().After(admittedBy), err
	})
}

// backwards reads growing parts from the top of a stretch, until done.
func (r *Receipts) backwards(ctx context.Context, q *query, s *stretch, done func() bool) error {
	for width := uint64(1); s.high > s.low && !done(); width *= 2 {
		lanes, ctx := errgroup.WithContext(ctx)
		part := min(width, (s.high-s.low+searchLanes-1)/searchLanes)
		for i := 0; i < searchLanes && s.high > s.low; i++ {
			start, end := s.high-min(part, s.high-s.low), s.high
			lanes.Go(func() error {
				return Walk(ctx, r.stream, q.shard(), start, func(m *Message) (bool, error) {
					if m.Seq >= end {
						return false, nil
					}
					return m.Seq+1 < end, q.search(m)
				})
			})
			s.high = start
		}
		if err := lanes.Wait(); err != nil {
			return err
		}
	}
	return nil
}
