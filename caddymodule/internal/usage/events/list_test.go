package events_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

var acme = events.Scope{Account: "acme"}

// page returns one page. Unless the listing sets a time, it has so much that a slow machine cannot cut it short.
func (s *site) page(l events.Listing) events.Page {
	s.t.Helper()
	l.Within = cmp.Or(l.Within, time.Minute)
	page, err := s.receipts().List(s.t.Context(), l)
	must(s.t, err)
	return page
}

// list returns the receipts of all pages.
func (s *site) list(l events.Listing) (all []events.Receipt) {
	s.t.Helper()
	for {
		page := s.page(l)
		if l.Limit != 0 && len(page.Receipts) > l.Limit || page.Next != "" && page.Next == l.Token {
			s.t.Fatalf("a page of %d has %d, and the token %q after %q", l.Limit, len(page.Receipts), page.Next, l.Token)
		}
		all, l.Token = append(all, page.Receipts...), page.Next
		if page.Next == "" {
			return all
		}
	}
}

func idsOf(receipts []events.Receipt) (ids []quota.RequestID) {
	for _, receipt := range receipts {
		ids = append(ids, receipt.Request)
	}
	return ids
}

// made is a request of acme, as a test remembers it.
type made struct {
	request
	id      quota.RequestID
	number  quota.EventNumber
	outcome events.Outcome
}

// traffic makes requests of acme, its neighbour and others, and returns acme's, newest first.
func (s *site) traffic(random *rand.Rand, rounds int) (own []made) {
	accounts := []quota.AccountID{"acme", "acme", neighbour(), "other"}
	for range rounds {
		requests := make([]request, 1+random.IntN(6))
		for i := range requests {
			requests[i] = request{
				account: accounts[random.IntN(len(accounts))], key: quota.KeyID(fmt.Sprint("key", random.IntN(3))),
				clientID: fmt.Sprint(`","subject":"acme" `, random.IntN(4)), free: random.IntN(3) == 0,
			}
		}
		first := s.ledger.LastEvent() + 1
		for i, id := range s.serve(requests...) {
			m := made{request: requests[i], id: id, number: first + quota.EventNumber(i), outcome: events.OutcomeCharged}
			if m.free {
				m.outcome = events.OutcomeFree
			}
			if m.account == "acme" {
				own = slices.Insert(own, 0, m)
			}
		}
		s.publish()
	}
	return own
}

// wantListings compares listings, whole and in pages of several sizes, with the requests that are still stored.
func (s *site) wantListings(own []made, withKeys bool) {
	s.t.Helper()
	stored, published := s.stored(s.stream), s.ledger.PublishedThrough()
	want := func(l events.Listing, includes func(made) bool) {
		s.t.Helper()
		var ids []quota.RequestID
		for _, m := range own {
			if includes(m) && (m.number > published || slices.Contains(stored, m.number)) {
				ids = append(ids, m.id)
			}
		}
		for _, pages := range []events.Listing{{}, {Limit: 3}, {Within: time.Nanosecond}} {
			l.Account, l.Limit, l.Within = "acme", pages.Limit, pages.Within
			wantSame(s.t, fmt.Sprintf("%+v", l), idsOf(s.list(l)), ids)
		}
	}
	want(events.Listing{}, func(made) bool { return true })
	for _, outcome := range []events.Outcome{events.OutcomeCharged, events.OutcomeFree, events.OutcomeRefunded, events.OutcomePending} {
		want(events.Listing{Outcome: outcome}, func(m made) bool { return m.outcome == outcome })
	}
	oldest := own[len(own)-1]
	want(events.Listing{ID: oldest.clientID}, func(m made) bool { return m.clientID == oldest.clientID })
	want(events.Listing{ID: strings.ToUpper(oldest.id.String())}, func(m made) bool { return m.id == oldest.id })
	if withKeys {
		want(events.Listing{Scope: events.Scope{Keys: []quota.KeyID{"key0", "key2"}}}, func(m made) bool { return m.key != "key1" })
	}
	want(events.Listing{Scope: events.Scope{Keys: []quota.KeyID{}}}, func(made) bool { return false })
}

func TestAListingHasEveryRetainedRequestOnceWhereverItIsKept(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	own := s.traffic(rand.New(rand.NewPCG(15, 1)), 16)
	refunded := &own[slices.IndexFunc(own, func(m made) bool { return !m.free })]
	charge := s.wantReceipt(refunded.id.String(), time.Time{}, refunded.id, events.OutcomeCharged)
	equal(t, "the receipt's key", charge.KeyID, refunded.key)
	s.do(quota.Done, &quota.Refund{Request: refunded.id, Charge: charge.Charge, Reason: "disputed"})
	refunded.outcome = events.OutcomeRefunded
	s.pass(40 * day)
	unpublished := made{id: s.charge("acme", ""), number: s.ledger.LastEvent(), outcome: events.OutcomeCharged, request: request{key: "key1"}}
	own = slices.Insert(own, 0, unpublished)
	restarted := s.restarted(s.stream) // it goes on remembering what it has read, while that is moved and dropped
	withAndWithoutRecent := func() {
		t.Helper()
		s.useRecent()
		s.wantListings(own, true)
		s.use(restarted)
		s.wantListings(own, true)
		s.useOnly(s.stream)
		s.wantListings(own, true)
	}
	withAndWithoutRecent()
	s.archive(s.state().Last*2/3, 2000)
	withAndWithoutRecent()
	must(t, s.history().DropOldestBundle(t.Context()))
	withAndWithoutRecent()
}

func TestAListingGoesOnAmongEventsThatHaveNoLinks(t *testing.T) {
	t.Parallel()
	s := embedded(t, quota.Entry{Open: 1, Reads: 3})
	random := rand.New(rand.NewPCG(15, 2))
	s.publisher = newPublisher(s.ledger, &olderStream{Stream: s.stream})
	own := s.traffic(random, 12)
	equal(t, "the last event without a link", s.ledger.Lineage().Unlinked, s.ledger.LastEvent())
	s.wantListings(own, false)

	must(t, s.log.Append(t.Context(), quota.Entry{Incarnation: 1, Batch: 1, Commands: []quota.Command{&quota.Close{}}}.Encode()))
	must(t, s.ledger.Barrier())
	s.publisher = newPublisher(s.ledger, s.stream)
	linked := s.traffic(random, 4)
	equal(t, "the newest event has a link", s.ledger.Extract("acme", quota.Selection{}).LastEvent, linked[0].number)
	own = append(linked, own...)
	s.wantListings(own, false)
	s.archive(s.state().Last/2, 2000)
	s.wantListings(own, false)
}

func TestAScopeHidesOtherKeysAndAnEarlierAccountFromEverySearch(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	earlier := s.serve(request{account: "acme", key: "mine", clientID: "order"})[0]
	straggler := s.hold("acme", idAt(s.log.Now()), "order")
	deleted := quota.At(s.wantReceipt(straggler.String(), time.Time{}, straggler, events.OutcomePending).Admitted)
	s.pass(time.Second)
	ids := s.serve(request{account: "acme", key: "mine", clientID: "order"}, request{account: "acme", key: "theirs", clientID: "order"})
	for _, stage := range []func(){func() {}, func() { s.settle(straggler) }, s.publish} {
		stage()
		wantSame(t, "the new account's requests", idsOf(s.list(events.Listing{Scope: events.Scope{Account: "acme", Since: deleted}})), []quota.RequestID{ids[1], ids[0]})
		scope := events.Scope{Account: "acme", Keys: []quota.KeyID{"mine", ""}, Since: deleted}
		wantSame(t, "those of a client's id", idsOf(s.list(events.Listing{Scope: scope, ID: "order"})), ids[:1])
		receipt, err := s.receipts().Find(t.Context(), scope, "order", time.Time{})
		must(t, err)
		equal(t, "the newest of them", receipt.Request, ids[0])
		for _, hidden := range []quota.RequestID{earlier, straggler, ids[1]} {
			_, err := s.receipts().Find(t.Context(), scope, hidden.String(), time.Time{})
			equal(t, "a hidden request is not found", errors.Is(err, events.ErrNoReceipt), true)
			equal(t, "nor listed", len(s.list(events.Listing{Scope: scope, ID: hidden.String()})), 0)
		}
	}
}

func TestRequestsThatEndOrBeginBetweenPagesAreListedOnceOrNotAtAll(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	want := []quota.RequestID{s.charge("acme", "")}
	for range 5 {
		want = slices.Insert(want, 0, s.hold("acme", idAt(s.log.Now()), ""))
		s.pass(time.Second)
	}
	var got []events.Receipt
	for l, i := (events.Listing{Scope: acme, Limit: 2}), 0; i == 0 || l.Token != ""; i++ {
		page := s.page(l)
		got, l.Token = append(got, page.Receipts...), page.Next
		if i == 0 {
			s.settle(want[0]) // which has been listed
			s.settle(want[3]) // which has not
		}
		s.charge("acme", "")
		s.publish()
	}
	wantSame(t, "the requests", idsOf(got), want)
	equal(t, "one that ended before its page", got[3].Outcome, events.OutcomeCharged)
	wantSame(t, "those in progress", idsOf(s.list(events.Listing{Scope: acme, Outcome: events.OutcomePending, Limit: 1})), []quota.RequestID{want[1], want[2], want[4]})
}

func TestTokensCarryBrokenDeliveriesToThePagesOfTheirCharges(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	const carried = 32
	var breaks []quota.Command
	for range carried + 2 {
		breaks = append(breaks, s.buy(""))
	}
	s.do(quota.Done, breaks...)
	s.publish()
	for i, receipt := range s.list(events.Listing{Scope: acme, Limit: 1}) {
		equal(t, fmt.Sprint("receipt ", i, " tells of its break"), receipt.Delivery != nil, i <= carried)
	}
}

func TestAListingStopsAtALossUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	var ids []quota.RequestID
	for _, account := range []quota.AccountID{"acme", neighbour(), "acme", "acme"} {
		ids = append(ids, s.charge(account, ""))
		s.publish()
	}
	s.useOnly(withHole(s.stream, 2))
	wantSame(t, "the requests, if a neighbour's is lost", idsOf(s.list(events.Listing{Scope: acme})), []quota.RequestID{ids[3], ids[2], ids[0]})

	s.useOnly(withHole(s.stream, 3))
	first := s.page(events.Listing{Scope: acme})
	wantSame(t, "the requests before the loss", idsOf(first.Receipts), ids[3:])
	_, err := s.receipts().List(t.Context(), events.Listing{Scope: acme, Token: first.Next})
	equal(t, "the next page is an error", errors.As(err, new(events.LostError)), true)
	_, err = s.history().Accept(t.Context())
	must(t, err)
	second := s.page(events.Listing{Scope: acme, Token: first.Next})
	wantSame(t, "the requests after it", idsOf(second.Receipts), ids[:1])
	equal(t, "the page says that it lacks some", second.Incomplete, true)
}

// A backup joins what is left on either side of a loss into one message.
func TestALossWithinOneMessageIsNoAbsence(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	var ids []quota.RequestID
	var times []quota.Instant
	for range 4 {
		s.pass(3 * time.Hour)
		ids, times = append(ids, s.charge("acme", "")), append(times, s.ledger.Now())
	}
	must(t, newPublisher(s.ledger, &editingStream{Stream: s.stream, without: 1}).Publish(t.Context()))
	must(t, s.history().Update(t.Context(), func(k *quota.Kept) bool {
		k.Losses = []quota.Loss{{Kind: quota.LostEarlier, Through: 3, Since: times[0], Until: times[2]}}
		return true
	}))
	_, err := s.receipts().Find(t.Context(), acme, ids[1].String(), time.Time{})
	equal(t, "the receipt is lost", errors.As(err, new(events.LostError)), true)
	first := s.page(events.Listing{Scope: acme})
	wantSame(t, "the requests before the loss", idsOf(first.Receipts), []quota.RequestID{ids[3], ids[2]})
	_, err = s.receipts().List(t.Context(), events.Listing{Scope: acme, Token: first.Next})
	equal(t, "the next page is an error", errors.As(err, new(events.LostError)), true)
	s.wantFromEveryCursor(s.stream, numbers{1, 2, 3, 4}, true)
}

// editingStream stores each message without one of its events.
type editingStream struct {
	events.Stream
	without int
}

func (s *editingStream) Append(ctx context.Context, m events.Message, after uint64) (uint64, error) {
	var stored []json.RawMessage
	if err := json.Unmarshal(m.Data, &stored); err != nil {
		return 0, err
	}
	m.Data = events.Join(slices.Delete(stored, s.without, s.without+1))
	return s.Stream.Append(ctx, m, after)
}

func TestAListingChecksWhatItIsAskedFor(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.serve(slices.Repeat([]request{{account: "acme"}}, events.MaxLimit+1)...)
	s.charge(neighbour(), "")
	s.publish()
	equal(t, "the usual page", len(s.page(events.Listing{Scope: acme}).Receipts), events.DefaultLimit)
	largest := s.page(events.Listing{Scope: acme, Limit: events.MaxLimit})
	equal(t, "the largest page", len(largest.Receipts), events.MaxLimit)
	equal(t, "what a token shows to another account", len(s.list(events.Listing{Scope: events.Scope{Account: neighbour()}, Token: largest.Next})), 0)

	token := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	equal(t, "a token from beyond the end", len(s.list(events.Listing{Scope: acme, Token: token(`{"l":{"n":18446744073709551615,"x":true}}`)})), events.MaxLimit+1)
	for _, bad := range []events.Listing{
		{}, {Scope: acme, Limit: events.MaxLimit + 1}, {Scope: acme, Limit: -1}, {Scope: acme, Outcome: "paid"},
		{Scope: acme, Token: "!"}, {Scope: acme, Token: largest.Next[1:]}, {Scope: acme, Token: token(`{"l":{"n":5,"x":true,"k":5}}`)},
	} {
		_, err := s.receipts().List(t.Context(), bad)
		equal(t, fmt.Sprintf("%+v is refused", bad), errors.Is(err, events.ErrBadListing), true)
	}
}

// A page token is JSON in base64, and is not signed. The fuzzer makes up the JSON.
func FuzzAnyPageTokenIsRefusedOrListsOnlyTheAccountsOwnRequests(f *testing.F) {
	for _, seed := range []string{
		`{"l":{}}`, `{"l":{"n":9}}`, `{"l":{"n":9,"x":true,"k":2},"d":[3,99]}`,
		`{"l":{"n":4},"o":{"t":1,"r":"00000000-0000-0000-0000-000000000001"}}`,
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	s := embedded(f)
	own := s.traffic(rand.New(rand.NewPCG(16, 2)), 4)
	s.archive(s.state().Last/2, 2000)
	s.charge(neighbour(), "unpublished")
	f.Fuzz(func(t *testing.T, text string, withRecent bool) {
		receipts := s.receipts()
		if withRecent {
			receipts = events.NewReceipts(s.ledger, s.stream, s.recent)
		}
		page, err := receipts.List(t.Context(), events.Listing{Scope: acme, Token: base64.RawURLEncoding.EncodeToString([]byte(text))})
		if err != nil && !errors.Is(err, events.ErrBadListing) {
			t.Fatal(err)
		}
		for _, id := range idsOf(page.Receipts) {
			if !slices.ContainsFunc(own, func(m made) bool { return m.id == id }) {
				t.Errorf("request %v is not the account's", id)
			}
		}
		equal(t, "losses that the token has made the node record", len(s.ledger.Kept().Losses), 0)
	})
}
