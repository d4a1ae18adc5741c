package events

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// searchWithin bounds the search for one receipt.
	searchWithin = 20 * time.Second
	// usualSlack is how near to the time in its id nearly every request is admitted. Our ids
	// are UUIDv7, which hold the time when they were made.
	usualSlack = 5 * time.Second
	// clientIDSpan is the stretch of time in which a client's own id is looked for.
	clientIDSpan = time.Hour
	// shortChain is how many reads a search spends on an account's newer events before it works out what a search by time would cost.
	shortChain = 32
)

// ErrNoReceipt means that no hold is known by that id.
var ErrNoReceipt = errors.New("no receipt")

// Receipts finds receipts: among the open holds, then among the unpublished
// events, then on the stream, then in the archive. An event moves only that way, so none is missed.
// The caller first brings the ledger up to date with a command of its own.
type Receipts struct {
	ledger  *ledger.Ledger
	stream  Stream
	recent  *Recent
	limiter *searchLimiter
}

// NewReceipts returns a finder that bounds its searches in number and time. recent should be given the ledger's new events.
func NewReceipts(l *ledger.Ledger, stream Stream, recent *Recent) *Receipts {
	return &Receipts{ledger: l, stream: stream, recent: recent, limiter: newSearchLimiter()}
}

func (r *Receipts) history() History { return History{Ledger: r.ledger, Stream: r.stream} }

// parseRequestID reports whether an id has the form of ours.
func parseRequestID(id string) (request quota.RequestID, likeOurs bool) {
	request, err := uuid.Parse(id)
	return request, err == nil && request.Version() == 7
}

// Find returns the receipt of a request in a scope. id is our id for it, or the client's own. A client may
// reuse its ids, so of those Find takes the newest in the last hour, or in the hour around at if that is not zero.
// If the receipt may be among lost events, the error is a [LostError] and not ErrNoReceipt.
func (r *Receipts) Find(ctx context.Context, scope Scope, id string, at time.Time) (Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, searchWithin)
	defer cancel()
	r = r.withReadCache()
	request, likeOurs := parseRequestID(id)

	failure := ErrNoReceipt
	for _, way := range []struct {
		applies bool
		search  func() (*Receipt, error)
	}{
		{likeOurs, func() (*Receipt, error) { return r.byRequest(ctx, scope, request, usualSlack) }},
		// A client's own id may be a UUIDv7 too, so it is tried before the wide, slow search for ours.
		{id != "", func() (*Receipt, error) { return r.byClientID(ctx, scope, ClientID(id), at) }},
		{likeOurs, func() (*Receipt, error) { return r.byRequest(ctx, scope, request, ClockSlack) }},
	} {
		if !way.applies {
			continue
		}
		found, err := way.search()
		switch {
		case errors.As(err, new(LostError)): // another way may still find it
			failure = err
		case err != nil:
			return Receipt{}, err
		case found != nil:
			r.noteRefund(found)
			return *found, nil
		}
	}
	return Receipt{}, failure
}

// noteRefund updates the receipt of a charge that has been refunded since.
func (r *Receipts) noteRefund(receipt *Receipt) {
	if receipt.Outcome != OutcomeCharged {
		return
	}
	if refund, ok := r.ledger.Refund(receipt.Account, receipt.Request); ok {
		receipt.Outcome, receipt.Scans, receipt.RefundedScans = OutcomeRefunded, 0, receipt.Scans
		receipt.Reason, receipt.Time = refund.Reason, refund.At.Time()
	}
}

// timeRange is the time in which a search looks for a request's admission.
type timeRange struct {
	from, to time.Time
	// slack is how far the log's clock may have stepped back since, so that later events seem older.
	slack time.Duration
}

// searchPublished carries out a search of the published events. There are two ways, and it takes the shorter. The account's
// chain costs as much as the account has done since. byTime costs as much as its whole shard did at that time.
func (r *Receipts) searchPublished(ctx context.Context, q *query, within timeRange, byTime func() error) (*Receipt, error) {
	finished := false
	err := r.limiter.run(ctx, q.Account, func() (err error) {
		if q.Account != "" {
			finished, err = r.byChain(ctx, q, within)
		}
		if err == nil && !finished {
			err = byTime()
		}
		return err
	})
	if err != nil || q.found == nil || q.found.Outcome != OutcomeCharged {
		return q.found, err
	}
	if finished { // the chain has passed all that came after the charge
		q.found.Delivery = q.deliveries.of(q.found.Request)
		return q.found, nil
	}
	q.found.Delivery, err = r.findDelivery(ctx, *q.found)
	return q.found, err
}

// byChain searches the account's events from the newest down. It gives up at a loss, and
// if it would read more on its way to the time in question than a search of that time does.
func (r *Receipts) byChain(ctx context.Context, q *query, within timeRange) (finished bool, err error) {
	wants := func(stored []byte) bool { return bytes.Contains(stored, q.text) || isDelivery(stored) }
	c := r.newChain(q.Account, wants, later(within.from.Add(-within.slack), q.floor()))
	costByTime := sync.OnceValues(func() (int, error) { return r.costByTime(ctx, within) })
	for !c.done() && !q.isAnsweredBy(c.reached) {
		if c.reads > shortChain && c.reached.After(within.to) {
			cost, err := costByTime()
			if err != nil || c.reads > shortChain+cost {
				return false, err
			}
		}
		batch, err := c.step(ctx)
		if errors.As(err, new(LostError)) || c.passedLoss {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		for i := range batch {
			q.take(&batch[i])
		}
	}
	return true, nil
}

// byRequest looks for one of our ids, whose hold was taken within slack of the time in it.
func (r *Receipts) byRequest(ctx context.Context, scope Scope, request quota.RequestID, slack time.Duration) (*Receipt, error) {
	q := queryFor(scope, request)
	r.searchLedger(q)
	if q.satisfied() { // it is not yet published, so nothing after it is
		q.found.Delivery = q.deliveries.of(request)
		return q.found, nil
	}
	made := time.Unix(request.Time().UnixTime())
	from, to := made.Add(-slack), made.Add(slack)
	return r.searchPublished(ctx, q, timeRange{from, to, slack}, func() error {
		around, err := r.messagesBetween(ctx, from, to)
		if err == nil {
			err = r.searchBackwards(ctx, q, &around, q.satisfied)
		}
		if err == nil && !q.satisfied() {
			err = r.searchForwards(ctx, q, around, to, q.satisfied)
		}
		if err == nil && !q.satisfied() {
			err = r.searchArchive(ctx, q, from, func(m *Mark) bool { return q.satisfied() || m.Settled.Time().After(to) })
		}
		if err != nil || q.satisfied() {
			return err
		}
		return r.checkLosses(ctx, q, from, to)
	})
}

// byClientID looks for the request that was admitted last. A client that retries
// under one id may see its first attempt end last, when a dead node's lease runs out.
func (r *Receipts) byClientID(ctx context.Context, scope Scope, clientID string, at time.Time) (*Receipt, error) {
	now := r.ledger.Now().Time()
	within := timeRange{from: now.Add(-clientIDSpan), to: now.Add(ClockSlack)}
	if !at.IsZero() {
		within = timeRange{from: at.Add(-clientIDSpan / 2), to: at.Add(clientIDSpan / 2), slack: ClockSlack}
	}
	from, to := within.from, within.to
	q := &query{Scope: scope, text: member("client_request_id", clientID), deliveries: deliveries{}}
	q.match = func(_ quota.RequestID, id string, admitted, ended time.Time) bool {
		return id == clientID && !admitted.After(to) && !ended.Before(from)
	}
	r.searchLedger(q)
	return r.searchPublished(ctx, q, within, func() error {
		hour, err := r.messagesBetween(ctx, from, to)
		if err == nil {
			err = r.searchForwards(ctx, q, hour, to, never)
		}
		if err == nil {
			err = r.searchBackwards(ctx, q, &hour, q.satisfied)
		}
		if err == nil && q.satisfied() {
			// A request that was admitted later has also ended later than that.
			var since uint64
			since, err = r.history().seekMessage(ctx, hour.state, q.found.Admitted)
			hour.low = max(hour.low, since)
		}
		if err == nil {
			err = r.searchBackwards(ctx, q, &hour, never)
		}
		if err == nil {
			err = r.searchArchive(ctx, q, q.newestOr(from), func(m *Mark) bool { return m.Settled.Time().After(to) })
		}
		if err != nil {
			return err
		}
		return r.checkLosses(ctx, q, q.newestOr(from), to)
	})
}

// searchLedger searches the open holds and the unpublished events.
func (r *Receipts) searchLedger(q *query) {
	now := r.ledger.Now().Time()
	holds := r.ledger.Holds(func(h quota.Hold) bool {
		return q.covers(h.Account, h.KeyID, h.Admitted.Time()) && q.match(h.Request, h.ClientID, h.Admitted.Time(), now)
	})
	unpublished := r.ledger.Unpublished() // after the holds, so that one which ends meanwhile is found here
	for _, h := range holds {
		q.keep(pendingReceipt(h))
	}
	for i := len(unpublished) - 1; i >= 0; i-- {
		if e := &unpublished[i]; q.match(e.Request, e.ClientID, e.Admitted.Time(), e.At.Time()) {
			q.take(new(From(e)))
		}
	}
}
