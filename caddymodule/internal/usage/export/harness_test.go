package export

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger/ledgertest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/integration/stripetest"
)

// These tests run real ledgers and a real HTTP client and server on a simulated clock, which
// starts on 1 January 2000. The log, the published events and the network are in memory.

const day = 24 * time.Hour

var terms = &quota.Terms{Plan: "monthly", Included: 10, Overage: 1_000_000}

// world is the network, with a receiver on it.
type world struct {
	t       *testing.T
	stripe  *stripetest.Server
	handler atomic.Pointer[http.Handler]
	// skipped is how far the clocks of the log and of Stripe are ahead of the simulated one, which is slow to pass days.
	skipped     atomic.Int64
	unreachable atomic.Bool
	conns       chan net.Conn
	closed      chan struct{}
}

func simulate(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, conns: make(chan net.Conn), closed: make(chan struct{})}
		w.stripe = stripetest.New(t, w.now)
		w.serve(w.stripe)
		server := &http.Server{Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) { (*w.handler.Load()).ServeHTTP(rw, r) })}
		server.SetKeepAlivesEnabled(false) // so that being unreachable takes effect at once
		go func() { _ = server.Serve(w) }()
		t.Cleanup(func() {
			_ = server.Close()
			time.Sleep(time.Minute) // for the last timers
		})
		test(t, w)
	})
}

func (w *world) serve(handler http.Handler) { w.handler.Store(&handler) }
func (w *world) now() time.Time             { return time.Now().Add(time.Duration(w.skipped.Load())) }
func (w *world) Addr() net.Addr             { return &net.TCPAddr{} }
func (w *world) Close() error               { close(w.closed); return nil }

func (w *world) Accept() (net.Conn, error) {
	select {
	case conn := <-w.conns:
		return conn, nil
	case <-w.closed:
		return nil, net.ErrClosed
	}
}

func (w *world) dial(context.Context, string, string) (net.Conn, error) {
	if w.unreachable.Load() {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
	}
	near, far := net.Pipe()
	w.conns <- far
	return near, nil
}

// store is a log, and the events that were published from it.
type store struct {
	*world
	log       *ledgertest.MemoryLog
	mu        sync.Mutex
	published []quota.Event
	gap       *events.GapError // of the events that cannot be read
	// own is a node without an export, which charges and publishes.
	own *ledger.Ledger
}

func (w *world) newStore() *store {
	s := &store{world: w, log: ledgertest.NewMemoryLog(w.t, w.now)}
	s.own, _ = s.join()
	return s
}

// join starts a ledger, and returns it with the switch that cuts it off from the log.
func (s *store) join() (*ledger.Ledger, *atomic.Bool) {
	cutOff := new(atomic.Bool)
	return ledgertest.Start(s.t, ledger.Config{Log: s.log.Connect(cutOff.Load), SnapshotEvery: 1 << 50}), cutOff
}

// feed reads a store's published events.
type feed struct {
	*store
	cursor events.Cursor
}

func (f *feed) Cursor() events.Cursor { return f.cursor }

func (f *feed) Next(context.Context) (entries []events.Entry, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for int(f.cursor.After) < len(f.published) && len(entries) < 1000 {
		missing := f.gap != nil && f.cursor.After >= f.gap.After && f.cursor.After < f.gap.Through
		switch {
		case missing && f.cursor.Excused >= f.gap.Through:
			f.cursor.After = f.gap.Through
			continue
		case missing && len(entries) > 0:
			return entries, nil
		case missing:
			return nil, new(*f.gap)
		}
		event := events.From(&f.published[f.cursor.After])
		stored, _ := json.Marshal(event)
		f.cursor.After++
		entries = append(entries, events.Entry{Cursor: f.cursor, Event: event, JSON: stored})
	}
	return entries, nil
}

// lose makes the events after one number, up to another, unreadable. Without a loss, retention has dropped them.
func (s *store) lose(after, through quota.EventNumber, loss *quota.Loss) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gap = &events.GapError{After: after, Through: through, Until: quota.At(s.now()), Loss: loss, Resume: events.Cursor{After: after, Excused: through}}
}

// node is a ledger with an exporter.
type node struct {
	*Exporter
	cutOff *atomic.Bool
	stop   func()
}

// The host is never looked up, since the transport dials in memory.
const receiverURL = "http://receiver.test"

func (w *world) toStripe(change ...func(*StripeOptions)) Destination {
	options := StripeOptions{Key: stripetest.Key, EventName: stripetest.EventName, URL: receiverURL}
	for _, apply := range change {
		apply(&options)
	}
	destination, err := NewStripe(options)
	equal(w.t, "the options' error", err, nil)
	return destination
}

func onlyOverage(o *StripeOptions) { o.OnlyOverage = true }

func (s *store) start(destinations ...Destination) *node {
	joined, cutOff := s.join()
	n := &node{cutOff: cutOff, Exporter: &Exporter{
		Ledger: joined, Transport: &http.Transport{DialContext: s.dial}, Problems: problem.NewBoard(zap.NewNop()),
		Feed: func(cursor events.Cursor) Feed { return &feed{s, cursor} },
	}}
	n.Configure(destinations, true)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(n.stop)
	synctest.Wait()
	return n
}

// crash ends a node, which tells the ledger nothing more.
func (n *node) crash() {
	n.cutOff.Store(true)
	n.stop()
}

func (n *node) warnings() string {
	var lines []string
	for _, p := range n.Problems.Open() {
		lines = append(lines, p.String())
	}
	return strings.Join(lines, "\n")
}

// do applies commands that must all come to the given outcome, and publishes their events.
func (s *store) do(want quota.Outcome, commands ...quota.Command) (last quota.Result) {
	s.t.Helper()
	var calls []*ledger.Call
	for _, command := range commands {
		calls = append(calls, s.own.Submit(command, ledger.Options{}))
	}
	for i, call := range calls {
		last = call.Result()
		if last.Outcome != want {
			s.t.Fatalf("%T came to %v, want %v", commands[i], last.Outcome, want)
		}
	}
	if fresh := s.own.Unpublished(); len(fresh) > 0 {
		s.mu.Lock()
		s.published = append(s.published, fresh...)
		s.mu.Unlock()
		s.own.Submit(&quota.Published{Through: fresh[len(fresh)-1].Number}, ledger.Options{}).Result()
	}
	return last
}

// customers creates accounts whose billing ids are their names.
func (s *store) customers(names ...string) {
	for _, name := range names {
		s.do(quota.Done, &quota.SetAccount{Account: quota.AccountID(name), Terms: terms, Create: true, BillingID: new(quota.BillingID(name))})
	}
}

func (s *store) admit(account string) quota.RequestID {
	id := uuid.New()
	s.do(quota.Admitted, &quota.Admit{Request: id, Account: quota.AccountID(account), Terms: terms, Reserve: 1})
	return id
}

// charge returns the command that refunds the charge.
func (s *store) charge(account string, scans quota.Scans) *quota.Refund {
	id := s.admit(account)
	return &quota.Refund{Request: id, Charge: s.do(quota.Charged, &quota.Settle{Request: id, Cost: scans}).Charge, Reason: "disputed"}
}

// chargeEach charges the accounts one scan for each time that they are named, all at once.
func (s *store) chargeEach(accounts ...string) {
	var admits, settles []quota.Command
	for _, account := range accounts {
		id := uuid.New()
		admits = append(admits, &quota.Admit{Request: id, Account: quota.AccountID(account), Terms: terms, Reserve: 1})
		settles = append(settles, &quota.Settle{Request: id, Cost: 1})
	}
	s.do(quota.Admitted, admits...)
	s.do(quota.Charged, settles...)
}

// skip lets a long time pass at once.
func (s *store) skip(d time.Duration) {
	synctest.Wait()
	s.skipped.Add(int64(d))
	s.do(quota.Done, &quota.Announce{})
}

func (s *store) skipTo(text string) {
	at, err := time.Parse(time.DateTime, text)
	equal(s.t, "the time's error", err, nil)
	s.skip(at.Sub(s.now()))
}

// backUp returns what restores the store, as it is now, into a new one that runs the given export.
func (s *store) backUp() (restore func(Destination) (*store, *node)) {
	snapshot, _ := s.own.Snapshot()
	published := slices.Clone(s.published)
	return func(d Destination) (*store, *node) {
		next := s.newStore()
		n := next.start(d)
		next.mu.Lock()
		next.published = published
		next.mu.Unlock()
		next.do(quota.Done,
			&quota.Restore{Step: quota.RestoreBegin, Epoch: 7}, &quota.Restore{Step: quota.RestoreData, Epoch: 7, Data: snapshot}, &quota.Restore{Step: quota.RestoreCommit, Epoch: 7})
		return next, n
	}
}

func (s *store) export() quota.ExportView { return s.own.Exports()[0] }

func (s *store) listed() []quota.ExportItem {
	return s.own.ExportItems(s.export().Name, func(item *quota.ExportItem) bool { return item.Listed != "" })
}

// wantListed checks the reasons of the listed items.
func (s *store) wantListed(want ...quota.Hindrance) []quota.ExportItem {
	s.t.Helper()
	listed := s.listed()
	if !slices.EqualFunc(listed, want, func(item quota.ExportItem, why quota.Hindrance) bool { return item.Listed == why }) {
		s.t.Fatalf("listed are %+v, want %v", listed, want)
	}
	return listed
}

// resolve retries or dismisses listed items.
func (s *store) resolve(dismiss bool, items ...quota.ExportItem) {
	s.t.Helper()
	command := &quota.ResolveExport{Name: s.export().Name, Dismiss: dismiss}
	for _, item := range items {
		command.Items, command.Scans = append(command.Items, item.ID), command.Scans+item.Scans
	}
	s.do(quota.Done, command)
}

func (w *world) await(what string, within time.Duration, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(within); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("after %v, still not true: %s", within, what)
		}
	}
}

// drain waits until everything is sent or listed.
func (s *store) drain(within time.Duration) {
	s.t.Helper()
	s.await("the export has caught up", within, func() bool { return s.export().Unread == 0 && s.export().Waiting == 0 })
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, what, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%s lacks %q: %s", what, part, text)
	}
}
