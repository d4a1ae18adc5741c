package events_test

import (
	"context"
	"flag"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger/ledgertest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	natstest.Main(m)
}

var terms = &quota.Terms{Plan: "starter", Included: 100_000_000}

// countedStream counts the messages and bundles that are asked for.
type countedStream struct {
	events.Stream
	reads atomic.Int64
}

func (s *countedStream) Next(ctx context.Context, shard events.Shard, from uint64) (events.Message, error) {
	s.reads.Add(1)
	return s.Stream.Next(ctx, shard, from)
}

func (s *countedStream) Bundle(ctx context.Context, number uint64) (events.Bundle, error) {
	s.reads.Add(1)
	return s.Stream.Bundle(ctx, number)
}

// site is a store with one node on it.
type site struct {
	t         testing.TB
	store     *natsstore.Store
	log       *ledgertest.ClockedLog
	stream    *countedStream
	ledger    *ledger.Ledger
	publisher *events.Publisher
	recent    *events.Recent
	// receipts gives the finder for the next search. At first it has nothing in memory, so that tests reach the store.
	receipts func() *events.Receipts
}

// onBoth runs a test on an embedded store and on three replicas, with no other test running. NATS runs in this
// process, so tests that keep every core busy would slow each round trip until a search ran out of time.
func onBoth(t *testing.T, test func(*testing.T, *site)) {
	for name, config := range map[string]natsstore.Config{
		"embedded":       {DataDir: t.TempDir()},
		"three replicas": {URLs: natstest.URLs(), Namespace: natstest.Namespace()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, openSite(t, config))
		})
	}
}

// embedded returns a site with a store of its own, for a test that does not depend on the kind of store.
func embedded(t testing.TB, firstEntries ...quota.Entry) *site {
	return openSite(t, natsstore.Config{DataDir: t.TempDir()}, firstEntries...)
}

func openSite(t testing.TB, config natsstore.Config, firstEntries ...quota.Entry) *site {
	store, err := natsstore.Open(config, zap.NewNop())
	must(t, err)
	t.Cleanup(store.Close)
	s := &site{t: t, store: store, log: ledgertest.NewClockedLog(store.Log()), stream: &countedStream{Stream: store.Usage()}}
	for _, entry := range firstEntries {
		natstest.Eventually(t, func() error { return s.log.Append(t.Context(), entry.Encode()) })
	}
	s.recent = new(events.Recent)
	s.ledger = s.joinWith(s.recent.Add)
	s.publisher = newPublisher(s.ledger, s.stream)
	s.useOnly(s.stream)
	return s
}

// restarted returns the receipts of a node that has no event in memory.
func (s *site) restarted(stream events.Stream) *events.Receipts {
	return events.NewReceipts(s.ledger, stream, new(events.Recent))
}

// useOnly makes every search the first after a restart, so that it reads all that it needs from a stream.
func (s *site) useOnly(stream events.Stream) {
	s.receipts = func() *events.Receipts { return s.restarted(stream) }
}

// use makes all searches share one finder, as those of a node do.
func (s *site) use(receipts *events.Receipts) {
	s.receipts = func() *events.Receipts { return receipts }
}

// useRecent makes the site search as a node does that has seen all events being made.
func (s *site) useRecent() { s.use(events.NewReceipts(s.ledger, s.stream, s.recent)) }

func (s *site) join() *ledger.Ledger { return s.joinWith(nil) }

func (s *site) joinWith(newEvents func([]quota.Event)) *ledger.Ledger {
	return ledgertest.Start(s.t, ledger.Config{Log: s.log, NewEvents: newEvents})
}

func newPublisher(l *ledger.Ledger, stream events.Stream) *events.Publisher {
	return &events.Publisher{Ledger: l, Stream: stream, Logger: zap.NewNop()}
}

func (s *site) history() events.History { return events.History{Ledger: s.ledger, Stream: s.stream} }

func (s *site) do(want quota.Outcome, commands ...quota.Command) {
	s.t.Helper()
	var calls []*ledger.Call
	for _, command := range commands {
		calls = append(calls, s.ledger.Submit(command, ledger.Options{Within: ledger.SettleWithin}))
	}
	for _, call := range calls {
		if outcome := call.Result().Outcome; outcome != want {
			s.t.Fatalf("a command came to %v, want %v", outcome, want)
		}
	}
}

// idAt is a request id as a node makes it when its clock shows the given time.
func idAt(at time.Time) quota.RequestID {
	id := uuid.Must(uuid.NewV7())
	for i := range 6 {
		id[i] = byte(at.UnixMilli() >> (40 - 8*i))
	}
	return id
}

func (s *site) hold(account quota.AccountID, id quota.RequestID, clientID string) quota.RequestID {
	s.t.Helper()
	s.do(quota.Admitted, &quota.Admit{Request: id, Account: account, Terms: terms, Reserve: 1, ClientID: clientID})
	return id
}

func (s *site) settle(id quota.RequestID) quota.RequestID {
	s.t.Helper()
	s.do(quota.Charged, &quota.Settle{Request: id, Cost: 1})
	return id
}

func (s *site) charge(account quota.AccountID, clientID string) quota.RequestID {
	s.t.Helper()
	return s.settle(s.hold(account, idAt(s.log.Now()), clientID))
}

// free makes a request that costs nothing.
func (s *site) free(account quota.AccountID, clientID string) quota.RequestID {
	s.t.Helper()
	return s.serve(request{account: account, clientID: clientID, free: true})[0]
}

// request is one of those that [site.serve] makes.
type request struct {
	account  quota.AccountID
	key      quota.KeyID
	clientID string
	free     bool
}

// serve admits and ends requests, all at once, and returns their ids. Each makes one event, in their order.
func (s *site) serve(requests ...request) (ids []quota.RequestID) {
	s.t.Helper()
	var calls []*ledger.Call
	for _, r := range requests {
		id := idAt(s.log.Now())
		var end quota.Command = &quota.Settle{Request: id, Cost: 1}
		if r.free {
			end = &quota.Release{Request: id, Reason: quota.ReasonNotSuccess}
		}
		admit := &quota.Admit{Request: id, Account: r.account, KeyID: r.key, Terms: terms, Reserve: 1, ClientID: r.clientID}
		options := ledger.Options{Within: time.Minute}
		ids, calls = append(ids, id), append(calls, s.ledger.Submit(admit, options), s.ledger.Submit(end, options))
	}
	for _, call := range calls {
		if outcome := call.Result().Outcome; outcome != quota.Admitted && outcome != quota.Charged && outcome != quota.Done {
			s.t.Fatalf("a command came to %v", outcome)
		}
	}
	return ids
}

// archive moves the oldest messages to the archive, about size bytes to a bundle, until one from a sequence on is the first.
func (s *site) archive(before uint64, size int64) {
	s.t.Helper()
	for s.state().First < min(before, s.state().Last) {
		must(s.t, s.history().MoveOnce(s.t.Context(), size))
	}
}

func (s *site) publish() {
	s.t.Helper()
	must(s.t, s.publisher.Publish(s.t.Context()))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
