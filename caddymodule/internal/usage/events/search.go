package events

import (
	"cmp"
	"context"
	"errors"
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
	// recentWithin bounds the search for an account's latest receipts. A page shows what was found by then.
	recentWithin = 2 * time.Second
)

// ErrNoReceipt means that no hold is known by that id.
var ErrNoReceipt = errors.New("no receipt")

// Receipts finds receipts: among the open holds, then among the unpublished
// events, then on the stream, then in the archive. An event moves only that way, so none is missed.
// The caller first brings the ledger up to date with a command of its own.
type Receipts struct {
	ledger *ledger.Ledger
	stream Stream
	turns  *turns
}

// NewReceipts returns a finder that bounds its searches in number and time.
func NewReceipts(l *ledger.Ledger, stream Stream) *Receipts {
	return &Receipts{ledger: l, stream: stream, turns: newTurns()}
}

func (r *Receipts) history() History { return History{Ledger: r.ledger, Stream: r.stream} }

// Find returns the receipt of a request. id is our id for it, or the client's own. A client
// may reuse its ids, so of those Find takes the newest in the last hour, or in the hour around
// at if that is not zero. If account is "", it looks at all accounts.
// If the receipt may be among lost events, the error is a [LostError] and not ErrNoReceipt.
func (r *Receipts) Find(ctx context.Context, account quota.AccountID, id string, at time.Time) (Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, searchWithin)
	defer cancel()
	r = r.forOneSearch()
	request, parseErr := uuid.Parse(id)
	likeOurs := parseErr == nil && request.Version() == 7

	var found []Receipt
	var err, doubt error
	search := func(receipts []Receipt, failure error) {
		found, err = receipts, failure
		if errors.As(failure, new(LostError)) { // another way of searching may still find it
			found, err, doubt = nil, nil, failure
		}
	}
	if likeOurs {
		search(r.byRequest(ctx, account, request, usualSlack))
	}
	// A client's own id may be a UUIDv7 too, so it is tried before the wide, slow search for ours.
	if err == nil && len(found) == 0 && id != "" {
		search(r.byClientID(ctx, account, ClientID(id), at))
	}
	if err == nil && len(found) == 0 && likeOurs {
		search(r.byRequest(ctx, account, request, ClockSlack))
	}
	switch {
	case err != nil:
		return Receipt{}, err
	case len(found) == 0:
		return Receipt{}, cmp.Or(doubt, ErrNoReceipt)
	}
	if found[0].Outcome == OutcomeCharged {
		found[0].Delivery, err = r.findDelivery(ctx, found[0])
	}
	return r.noteRefunds(found)[0], err
}

// Recent returns up to limit of an account's latest receipts, newest first: as many as a short search finds.
func (r *Receipts) Recent(ctx context.Context, account quota.AccountID, limit int) ([]Receipt, error) {
	q := query{account: account, text: quoted(string(account)), keep: limit, match: func(quota.RequestID, string, time.Time, time.Time) bool { return true }}
	r.searchLedger(&q)
	books, _ := r.ledger.Books(account)
	if q.satisfied() || len(books) == 0 {
		return r.latest(&q), nil
	}
	short, cancel := context.WithTimeout(ctx, recentWithin)
	defer cancel()
	err := r.turns.run(short, account, func() error {
		lastActive := lastActiveDay(books).Add(2 * 24 * time.Hour)
		all, err := r.between(short, books[0].Month.Start(), lastActive)
		if err != nil {
			return err
		}
		err = r.backwards(short, &q, &all, q.satisfied)
		archive := r.ledger.Kept().Archive
		for number := archive.Last; err == nil && number > archive.Dropped && !q.satisfied(); number-- {
			var mark Mark
			mark, err = r.searchBundle(short, &q, number)
			if mark.Time != 0 && mark.Time.Month() < books[0].Month {
				break
			}
		}
		if err == nil {
			err = r.onwards(short, &q, all, lastActive, never)
		}
		if err == nil {
			err = r.proveRecent(short, &q, books[0].Month.Start())
		}
		if err != nil {
			return err
		}
		return r.skimDeliveries(short, &q, lastActive, lastActive.Add(mendsWithin))
	})
	if err != nil && (short.Err() == nil || ctx.Err() != nil) {
		return nil, err
	}
	return r.latest(&q), nil
}

// latest returns the receipts of a search that has also read all that came after them.
func (r *Receipts) latest(q *query) []Receipt {
	for i := range q.found {
		q.found[i].Delivery = q.delivery(q.found[i].Request)
	}
	return r.noteRefunds(q.found)
}

// proveRecent fails if a list of the latest receipts may lack one, unless the operator has accepted that loss.
func (r *Receipts) proveRecent(ctx context.Context, q *query, from time.Time) error {
	if q.satisfied() {
		from = q.found[len(q.found)-1].Admitted
	}
	err := r.prove(ctx, q, from, r.ledger.Now().Time())
	if lost, ok := errors.AsType[LostError](err); ok && lost.Loss.Accepted {
		return nil
	}
	return err
}

// lastActiveDay returns a day after which the account has had no request, as far as its books
// tell: a past month's last day with a charge, or else the end of the month.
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

// noteRefunds updates, in place, the receipts of charges that have been refunded since.
func (r *Receipts) noteRefunds(found []Receipt) []Receipt {
	for i := range found {
		receipt := &found[i]
		if refund, ok := r.ledger.Refund(receipt.Account, receipt.Request); ok && receipt.Outcome == OutcomeCharged {
			receipt.Outcome, receipt.Scans, receipt.RefundedScans = OutcomeRefunded, 0, receipt.Scans
			receipt.Reason, receipt.Time = refund.Reason, refund.At.Time()
		}
	}
	return found
}

// byRequest looks for one of our ids, whose hold was taken within slack of the time in it.
func (r *Receipts) byRequest(ctx context.Context, account quota.AccountID, request quota.RequestID, slack time.Duration) ([]Receipt, error) {
	q := queryFor(account, request)
	r.searchLedger(q)
	if q.satisfied() {
		return q.found, nil
	}
	made := time.Unix(request.Time().UnixTime())
	err := r.turns.run(ctx, account, func() error {
		around, err := r.between(ctx, made.Add(-slack), made.Add(slack))
		if err == nil {
			err = r.backwards(ctx, q, &around, q.satisfied)
		}
		if err == nil && !q.satisfied() {
			err = r.onwards(ctx, q, around, made.Add(slack), q.satisfied)
		}
		if err == nil && !q.satisfied() {
			err = r.searchArchive(ctx, q, made.Add(-slack), func(m *Mark) bool { return q.satisfied() || m.Settled.Time().After(made.Add(slack)) })
		}
		if err != nil || q.satisfied() {
			return err
		}
		return r.prove(ctx, q, made.Add(-slack), made.Add(slack))
	})
	return q.found, err
}

// byClientID looks for the request that was admitted last. A client that retries
// under one id may see its first attempt end last, when a dead node's lease runs out.
func (r *Receipts) byClientID(ctx context.Context, account quota.AccountID, clientID string, at time.Time) ([]Receipt, error) {
	now := r.ledger.Now().Time()
	from, to := now.Add(-clientIDSpan), now.Add(ClockSlack)
	if !at.IsZero() {
		from, to = at.Add(-clientIDSpan/2), at.Add(clientIDSpan/2)
	}
	q := query{account: account, text: quoted(clientID), keep: 1, match: func(_ quota.RequestID, id string, admitted, ended time.Time) bool {
		return id == clientID && !admitted.After(to) && !ended.Before(from)
	}}
	r.searchLedger(&q)
	err := r.turns.run(ctx, account, func() error {
		hour, err := r.between(ctx, from, to)
		if err == nil {
			err = r.onwards(ctx, &q, hour, to, never)
		}
		if err == nil {
			err = r.backwards(ctx, &q, &hour, q.satisfied)
		}
		if err == nil && q.satisfied() {
			// A request that was admitted later has also ended later than that.
			var since uint64
			since, err = Seek(ctx, r.stream, q.found[0].Admitted)
			hour.low = max(hour.low, since)
		}
		if err == nil {
			err = r.backwards(ctx, &q, &hour, never)
		}
		if err == nil {
			err = r.searchArchive(ctx, &q, q.newestOr(from), func(m *Mark) bool { return m.Settled.Time().After(to) })
		}
		if err != nil {
			return err
		}
		return r.prove(ctx, &q, q.newestOr(from), to)
	})
	return q.found, err
}

// searchLedger searches the open holds and the unpublished events.
func (r *Receipts) searchLedger(q *query) {
	now := r.ledger.Now().Time()
	holds := r.ledger.Holds(func(h quota.Hold) bool {
		return q.covers(h.Account) && q.match(h.Request, h.ClientID, h.Admitted.Time(), now)
	})
	unpublished := r.ledger.Unpublished() // after the holds, so that one which ends meanwhile is found here
	for _, h := range holds {
		q.add(pendingReceipt(h))
	}
	for i := len(unpublished) - 1; i >= 0; i-- {
		if e := &unpublished[i]; q.covers(e.Account) && q.match(e.Request, e.ClientID, e.Admitted.Time(), e.At.Time()) {
			q.take(new(From(e)))
		}
	}
}
