package events

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// DefaultLimit is how many receipts a page has unless the listing says.
	DefaultLimit = 50
	// MaxLimit is the most that it may say.
	MaxLimit = 500
	// listWithin is how long a listing searches for one page.
	listWithin = 2 * time.Second
)

// ErrBadListing means that a [Listing] asks for what cannot be. The error's text can be shown to whoever asked.
var ErrBadListing = errors.New("the requests cannot be listed")

// Listing asks for a page of one account's requests.
type Listing struct {
	Scope
	// Outcome is "" for any.
	Outcome Outcome
	// ID, unless it is "", asks for the requests that have it as our id or as the client's own.
	ID string
	// Limit is the most receipts on the page, or 0 for [DefaultLimit].
	Limit int
	// Token is the Next of the page before, or "" for the first.
	Token string
	// Within is how long to search before a page is returned as it is, or 0 for 2 s.
	Within time.Duration
}

// Page is a part of a listing.
type Page struct {
	Receipts []Receipt
	// Next is the token of the next page, or "" if there is none. A page may be short, or empty, and still have one.
	Next string
	// Incomplete says that requests of this page's time may be missing, in a loss that the operator has accepted.
	Incomplete bool
}

func (l *Listing) check() error {
	switch {
	case l.Account == "":
		return fmt.Errorf("%w: an account is required", ErrBadListing)
	case l.Limit < 0 || l.Limit > MaxLimit:
		return fmt.Errorf("%w: a page has from 1 to %d", ErrBadListing, MaxLimit)
	case !slices.Contains([]Outcome{"", OutcomeCharged, OutcomeFree, OutcomePending, OutcomeRefunded}, l.Outcome):
		return fmt.Errorf("%w: an outcome is charged, free, pending or refunded", ErrBadListing)
	}
	return nil
}

// List returns a page of all the requests in a scope that are retained. Those in progress come first, by their admission,
// and then the others by their end, newest first. Requests that are admitted after the first page is read are left out,
// and no other is repeated or skipped. If the next may be lost, the error is a [LostError].
func (r *Receipts) List(ctx context.Context, l Listing) (Page, error) {
	if err := l.check(); err != nil {
		return Page{}, err
	}
	p := &pager{Receipts: r, Listing: l, until: time.Now().Add(cmp.Or(l.Within, listWithin)), deliveries: deliveries{}}
	p.Limit, p.clientID, p.page.Receipts = cmp.Or(l.Limit, DefaultLimit), ClientID(l.ID), []Receipt{}
	p.request, p.likeOurs = parseRequestID(l.ID)
	p.wants = p.storedFilter()
	ctx, cancel := context.WithTimeout(ctx, searchWithin)
	defer cancel()

	if p.likeOurs && l.Token == "" {
		// Our ids hold their time, which is a shorter way to an old request of a busy account.
		found, err := r.withReadCache().byRequest(ctx, l.Scope, p.request, usualSlack)
		if err != nil && !errors.As(err, new(LostError)) {
			return Page{}, err
		}
		if found != nil {
			r.noteRefund(found)
			p.add(*found)
			return p.page, nil
		}
	}
	err := r.limiter.run(ctx, l.Account, func() error { return p.fill(ctx) })
	if err != nil {
		return Page{}, err
	}
	return p.page, nil
}

// pager makes one page.
type pager struct {
	*Receipts
	Listing
	until time.Time
	wants func(stored []byte) bool

	// ID as the ledger stores a client's, and as one of ours if it can be.
	clientID string
	request  quota.RequestID
	likeOurs bool

	page Page
	// deliveries are those whose charges are yet to come.
	deliveries deliveries
}

func (p *pager) full() bool { return len(p.page.Receipts) >= p.Limit }

// storedFilter returns what tells, without decoding it, that an event is of no use to the listing.
func (p *pager) storedFilter() func(stored []byte) bool {
	kinds := [][]byte{member("type", Charged), member("type", Released)}
	switch p.Outcome {
	case OutcomeCharged, OutcomeRefunded:
		kinds = kinds[:1]
	case OutcomeFree:
		kinds = kinds[1:]
	default:
	}
	ids := [][]byte{member("client_request_id", p.clientID), member("request_id", p.request.String())}
	return func(stored []byte) bool {
		has := func(text []byte) bool { return bytes.Contains(stored, text) }
		return isDelivery(stored) || slices.ContainsFunc(kinds, has) && (p.ID == "" || slices.ContainsFunc(ids, has))
	}
}

// asksFor reports whether the listing includes a request.
func (p *pager) asksFor(receipt *Receipt) bool {
	hasID := p.ID == "" || receipt.ClientID == p.clientID || p.likeOurs && receipt.Request == p.request
	return hasID && p.covers(receipt.Account, receipt.KeyID, receipt.Admitted) && (p.Outcome == "" || p.Outcome == receipt.Outcome)
}

// add puts a receipt on the page, if the listing asks for it.
func (p *pager) add(receipt Receipt) {
	if p.asksFor(&receipt) {
		p.page.Receipts = append(p.page.Receipts, receipt)
	}
}

// receiptOf takes in the account's events, newest first. It returns the receipt of each that ends a hold.
func (p *pager) receiptOf(e *Event) (receipt Receipt, ok bool) {
	if e.Type.IsDelivery() {
		p.deliveries.note(e)
	}
	if !e.Type.endsHold() {
		return Receipt{}, false
	}
	receipt = e.receipt()
	receipt.Delivery = p.deliveries.of(receipt.Request)
	delete(p.deliveries, receipt.Request)
	p.noteRefund(&receipt)
	return receipt, true
}

// fill makes the page and its token.
func (p *pager) fill(ctx context.Context) error {
	c := p.newChain(p.Account, p.wants, p.floor())
	at := token{Next: c.next}
	var err error
	if p.Token != "" {
		at, err = parseToken(p.Token)
	}
	if err != nil {
		return err
	}
	if (p.Token == "" || at.Open != nil) && (p.Outcome == "" || p.Outcome == OutcomePending) {
		at.Open, err = p.addOpen(ctx, at)
	}
	switch {
	case err != nil:
		return err
	case at.Open != nil:
		p.page.Next = at.String()
		return nil
	case p.Outcome == OutcomePending:
		return nil
	}
	c.next = at.Next
	if err := p.recall(ctx, c, at.Deliveries); err != nil {
		return err
	}
	if err := p.addEnded(ctx, c); err != nil {
		return err
	}
	p.page.Incomplete = c.passedLoss
	if !c.done() {
		p.page.Next = token{Next: c.next, Deliveries: p.carried()}.String()
	}
	return nil
}

// addOpen lists the requests that were in progress at the first page. If they fill this one, it returns the last that it has listed.
func (p *pager) addOpen(ctx context.Context, at token) (*admission, error) {
	var open []Receipt // in order. One more than fit shows that the page is not the last
	offer := func(receipt Receipt) {
		listed := at.Open != nil && lastAdmittedFirst(receipt, Receipt{Admitted: at.Open.At.Time(), Request: at.Open.Request}) <= 0
		if !listed && p.asksFor(&receipt) {
			i, _ := slices.BinarySearchFunc(open, receipt, lastAdmittedFirst)
			open = slices.Insert(open, i, receipt)
			open = open[:min(len(open), p.Limit+1)]
		}
	}
	holds := map[quota.RequestID]quota.Hold{}
	for _, h := range p.ledger.Holds(func(h quota.Hold) bool { return h.Account == p.Account }) {
		holds[h.Request] = h
	}
	// Some may have ended since. Their events are newer than those that the later pages will read.
	for c := p.newChain(p.Account, p.wants, p.floor()); c.next.Number > at.Next.Number && !c.done(); {
		batch, err := c.step(ctx)
		if err != nil {
			return nil, err
		}
		for i := 0; i < len(batch) && batch[i].Number() > at.Next.Number; i++ {
			if receipt, ok := p.receiptOf(&batch[i]); ok {
				delete(holds, receipt.Request)
				offer(receipt)
			}
		}
	}
	for _, h := range holds {
		offer(pendingReceipt(h))
	}
	p.page.Receipts = append(p.page.Receipts, open[:min(len(open), p.Limit)]...)
	if len(open) <= p.Limit {
		return nil, nil
	}
	last := open[p.Limit-1]
	return &admission{At: quota.At(last.Admitted), Request: last.Request}, nil
}

// addEnded lists requests from the chain, until the page is full or its time is up. It leaves the chain just after the last that it has looked at.
func (p *pager) addEnded(ctx context.Context, c *chain) error {
	for begun := false; !p.full() && !c.done() && (!begun || time.Now().Before(p.until)); {
		before := c.next.Number
		batch, err := c.step(ctx)
		if errors.As(err, new(LostError)) && len(p.page.Receipts) > 0 {
			return nil // the next page tells of it
		}
		if err != nil {
			return err
		}
		begun = begun || c.next.Number < before
		for i := range batch {
			if p.full() {
				c.moveAfter(&batch[i-1])
				break
			}
			if receipt, ok := p.receiptOf(&batch[i]); ok {
				p.add(receipt)
			}
		}
	}
	return nil
}

// carried returns the events of deliveries that later pages need. If they are too many, it takes those whose charges come first.
func (p *pager) carried() (numbers []quota.EventNumber) {
	waiting := slices.SortedFunc(maps.Values(p.deliveries), func(a, b Event) int { return b.Data.Admitted.Compare(a.Data.Admitted) })
	for _, e := range waiting[:min(len(waiting), maxCarried)] {
		numbers = append(numbers, e.Number())
	}
	return numbers
}

// recall reads again the events of deliveries that a token has carried.
func (p *pager) recall(ctx context.Context, c *chain, numbers []quota.EventNumber) error {
	resume, reached := c.next, c.reached
	for _, number := range numbers {
		c.next = link{Number: number, Exact: true}
		batch, err := c.step(ctx)
		if err != nil {
			return err
		}
		if len(batch) > 0 && batch[0].Type.IsDelivery() {
			p.deliveries.note(&batch[0])
		}
	}
	c.next, c.reached = resume, reached
	return nil
}
