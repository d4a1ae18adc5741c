package events

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/quota"
)

const (
	searchWithin = 20 * time.Second
	maxSearches  = 8
	// searchLanes is how many parts of a long stretch are read at once, to hide the round trips.
	searchLanes = 4
	// clientIDSpan is the stretch of time in which a client's own id is looked for.
	clientIDSpan = time.Hour
	// recentWithin bounds the search for an account's latest receipts, which is a courtesy.
	recentWithin = 2 * time.Second
)

// ErrNoReceipt means that no hold is known by that id.
var ErrNoReceipt = errors.New("no receipt")

// Receipts finds receipts: among the open holds, then among the unpublished
// events, then on the stream. An event moves only that way, so none is missed.
// The caller first brings the ledger up to date with a command of its own.
type Receipts struct {
	ledger   *ledger.Ledger
	stream   Stream
	searches chan struct{}
}

// NewReceipts returns a finder that bounds its searches in number and time.
func NewReceipts(l *ledger.Ledger, stream Stream) *Receipts {
	return &Receipts{ledger: l, stream: stream, searches: make(chan struct{}, maxSearches)}
}

// query selects receipts.
type query struct {
	account quota.AccountID // "" for any
	needle  []byte          // stands in every message that holds a match
	match   func(request quota.RequestID, clientID string, admitted, ended time.Time) bool
}

func (q *query) shard() Shard {
	if q.account == "" {
		return AnyShard
	}
	return ShardOf(q.account)
}

func (q *query) covers(account quota.AccountID) bool { return q.account == "" || q.account == account }

func needle(text string) []byte {
	encoded, _ := json.Marshal(text) // a string always encodes
	return encoded
}

// Find returns the receipt for our request id or else, as the newest of the
// last hour or of the hour around at, for a client's. With account "" it looks at all accounts.
func (r *Receipts) Find(ctx context.Context, account quota.AccountID, id string, at time.Time) (Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, searchWithin)
	defer cancel()
	var found []Receipt
	request, err := uuid.Parse(id)
	if err == nil && request.Version() == 7 {
		if found, err = r.byRequest(ctx, account, request); err != nil {
			return Receipt{}, err
		}
	}
	if len(found) == 0 && id != "" {
		if found, err = r.byClientID(ctx, account, ClientID(id), at); err != nil {
			return Receipt{}, err
		}
	}
	if len(found) == 0 {
		return Receipt{}, ErrNoReceipt
	}
	return r.newest(found, 1)[0], nil
}

// Recent returns up to limit of an account's latest receipts, newest first: as many as a short search finds.
func (r *Receipts) Recent(ctx context.Context, account quota.AccountID, limit int) ([]Receipt, error) {
	q := query{account: account, needle: needle(string(account)), match: func(quota.RequestID, string, time.Time, time.Time) bool { return true }}
	found := r.inLedger(&q, limit)
	lastDay := ledger.Query(r.ledger, func(s *quota.State) time.Time { return lastActiveDay(s.Books(account)) })
	if len(found) >= limit || lastDay.IsZero() {
		return r.newest(found, limit), nil
	}
	short, cancel := context.WithTimeout(ctx, recentWithin)
	defer cancel()
	stored, err := r.backwards(short, &q, time.Time{}, lastDay.Add(2*24*time.Hour), limit)
	if err != nil && (short.Err() == nil || ctx.Err() != nil) {
		return nil, err
	}
	return r.newest(append(found, stored...), limit), nil
}

// lastActiveDay is the last day with a charge, or the end of a later month without one.
func lastActiveDay(books []quota.Book) (last time.Time) {
	for _, b := range books {
		day := b.Month.End()
		if len(b.Days) > 0 && b.Month < quota.At(time.Now()).Month() {
			day = b.Month.Start().AddDate(0, 0, b.Days[len(b.Days)-1].Day)
		}
		if day.After(last) {
			last = day
		}
	}
	return last
}

// newest orders receipts by admission, drops repeats and notes refunds.
func (r *Receipts) newest(found []Receipt, limit int) []Receipt {
	slices.SortStableFunc(found, func(a, b Receipt) int {
		if order := b.Admitted.Compare(a.Admitted); order != 0 {
			return order
		}
		return bytes.Compare(b.Request[:], a.Request[:])
	})
	found = slices.CompactFunc(found, func(a, b Receipt) bool { return a.Request == b.Request })
	found = found[:min(limit, len(found))]
	r.ledger.View(func(s *quota.State, _ time.Duration) {
		for i := range found {
			found[i].noteRefund(s)
		}
	})
	return found
}

func (r *Receipts) byRequest(ctx context.Context, account quota.AccountID, request quota.RequestID) ([]Receipt, error) {
	q := query{account: account, needle: needle(request.String()), match: func(id quota.RequestID, _ string, _, _ time.Time) bool { return id == request }}
	if found := r.inLedger(&q, 1); len(found) > 0 {
		return found, nil
	}
	made := time.Unix(request.Time().UnixTime())
	from := made.Add(-time.Second)
	found, err := r.onwards(ctx, &q, from, made.Add(ClockSlack))
	if err != nil || len(found) > 0 {
		return found, err
	}
	// The clock that made the id may have been ahead of the log's.
	return r.backwards(ctx, &q, made.Add(-ClockSlack), from, 1)
}

func (r *Receipts) byClientID(ctx context.Context, account quota.AccountID, clientID string, at time.Time) ([]Receipt, error) {
	now := ledger.Query(r.ledger, (*quota.State).Now).Time()
	from, to := now.Add(-clientIDSpan), now.Add(ClockSlack)
	if !at.IsZero() {
		from, to = at.Add(-clientIDSpan/2), at.Add(clientIDSpan/2)
	}
	q := query{account: account, needle: needle(clientID), match: func(_ quota.RequestID, id string, admitted, ended time.Time) bool {
		return id == clientID && !admitted.After(to) && !ended.Before(from)
	}}
	if found := r.inLedger(&q, 1); len(found) > 0 {
		return found, nil
	}
	later, err := r.onwards(ctx, &q, to, to)
	if err != nil {
		return nil, err
	}
	found, err := r.backwards(ctx, &q, from, to, 1)
	return append(found, later...), err
}

// inLedger returns the open holds that match, and up to limit of the newest unpublished events.
func (r *Receipts) inLedger(q *query, limit int) (found []Receipt) {
	var unpublished []quota.Event
	r.ledger.View(func(s *quota.State, _ time.Duration) {
		unpublished = s.Unpublished()
		for _, h := range s.Holds(func(h quota.Hold) bool {
			return q.covers(h.Account) && q.match(h.Request, h.ClientID, h.Admitted.Time(), s.Now().Time())
		}) {
			found = append(found, pendingReceipt(h))
		}
	})
	for i := len(unpublished) - 1; i >= 0 && limit > 0; i-- {
		e := &unpublished[i]
		if !q.covers(e.Account) || !q.match(e.Request, e.ClientID, e.Admitted.Time(), e.At.Time()) {
			continue
		}
		if event := From(e); event.endsHold() {
			found, limit = append(found, event.receipt()), limit-1
		}
	}
	return found
}

func (q *query) search(m *Message) (found []Receipt, err error) {
	if !bytes.Contains(m.Data, q.needle) {
		return nil, nil
	}
	batch, err := m.Events()
	for i := range batch {
		if e := &batch[i]; e.endsHold() && q.covers(e.Subject) && q.match(e.Data.Request, e.Data.ClientID, e.Data.Admitted, e.Time) {
			found = append(found, e.receipt())
		}
	}
	return found, err
}

func (r *Receipts) enter(ctx context.Context) (leave func(), err error) {
	select {
	case r.searches <- struct{}{}:
		return func() { <-r.searches }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// onwards reads from a time until a match, or until every hold taken by admittedBy has ended.
func (r *Receipts) onwards(ctx context.Context, q *query, from, admittedBy time.Time) (found []Receipt, err error) {
	leave, err := r.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	start, err := Seek(ctx, r.stream, from)
	if err != nil {
		return nil, err
	}
	err = Walk(ctx, r.stream, q.shard(), start, func(m *Message) (more bool, err error) {
		found, err = q.search(m)
		return len(found) == 0 && !m.Mark.Settled.Time().After(admittedBy), err
	})
	return found, err
}

// backwards reads growing stretches from to towards from, until it has limit matches.
// With an error it still returns the matches of the stretches that it finished.
func (r *Receipts) backwards(ctx context.Context, q *query, from, to time.Time, limit int) (found []Receipt, err error) {
	leave, err := r.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	low, err := Seek(ctx, r.stream, from)
	if err != nil {
		return nil, err
	}
	high, err := Seek(ctx, r.stream, to)
	if err != nil {
		return nil, err
	}
	high += Shards // the round that straddles to
	for width := uint64(1); high > low && len(found) < limit; width *= 2 {
		var lanes [searchLanes][]Receipt
		group, ctx := errgroup.WithContext(ctx)
		for i := 0; i < searchLanes && high > low; i++ {
			start, end := high-min(width, high-low), high
			group.Go(func() error {
				return Walk(ctx, r.stream, q.shard(), start, func(m *Message) (bool, error) {
					if m.Seq >= end {
						return false, nil
					}
					matches, err := q.search(m)
					lanes[i] = append(lanes[i], matches...)
					lanes[i] = lanes[i][max(0, len(lanes[i])-limit):]
					return m.Seq+1 < end, err
				})
			})
			high = start
		}
		if err := group.Wait(); err != nil {
			return found, err
		}
		found = append(found, slices.Concat(lanes[:]...)...)
	}
	return found, nil
}
