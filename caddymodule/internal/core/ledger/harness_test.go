package ledger

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

var (
	errDown = errors.New("connection refused")
	// stamps makes timestamps differ, as real ones do, while a bubble's clock stands still.
	stamps atomic.Int64
	terms  = &quota.Terms{Plan: "starter", Included: 1_000_000}
)

// contents is all that a store keeps.
type contents struct {
	records   map[uint64]quota.Record
	last      uint64
	snapshots map[uint64][]byte
	history   quota.Nonce
}

func emptyContents() contents {
	return contents{records: map[uint64]quota.Record{}, snapshots: map[uint64][]byte{}}
}

func (c *contents) clone() contents {
	return contents{maps.Clone(c.records), c.last, maps.Clone(c.snapshots), c.history}
}

func (c *contents) newestSnapshot() uint64 { return slices.Max(slices.Collect(maps.Keys(c.snapshots))) }

// store is a log in memory. It is used inside a synctest bubble, which fails
// the test if a goroutine is left when it ends.
type store struct {
	t  *testing.T
	mu sync.Mutex
	contents
	links  []*link
	claims int
}

func withStore(t *testing.T, test func(*testing.T, *store)) {
	synctest.Test(t, func(t *testing.T) { test(t, &store{t: t, contents: emptyContents()}) })
}

// change runs f while the nodes are at rest.
func (s *store) change(f func()) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *store) copy() (c contents) {
	s.change(func() { c = s.clone() })
	return c
}

// add stores an entry. The caller holds the lock.
func (s *store) add(entry []byte) {
	s.last++
	rec := quota.Record{Seq: s.last, Time: quota.At(time.Now()) + quota.Instant(stamps.Add(1)), Data: entry}
	s.records[rec.Seq] = rec
	for _, l := range s.links {
		if !l.down && !l.noEchoes {
			l.echoes <- rec
		}
	}
}

// link is one node's connection to a store, and its Log. The store's lock guards its faults.
type link struct {
	*store
	echoes      chan quota.Record
	interrupted func()

	down, noEchoes, noReads, noAppends, noClaims bool
	beforeRead                                   func(seq uint64) // called without the lock
}

func (l *link) Follow(stored func(quota.Record), interrupted func()) {
	l.interrupted = interrupted
	go func() {
		for rec := range l.echoes {
			stored(rec)
		}
	}()
}

func (l *link) do(broken *bool, f func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down || *broken {
		return errDown
	}
	return f()
}

func (l *link) Send(entry []byte) { _ = l.Append(context.Background(), entry) }

func (l *link) Append(_ context.Context, entry []byte) error {
	return l.do(&l.noAppends, func() error { l.add(entry); return nil })
}

func (l *link) get(seq *uint64) (rec quota.Record, err error) {
	err = l.do(&l.noReads, func() error {
		if rec = l.records[*seq]; rec.Seq == 0 {
			return ErrMissing
		}
		return nil
	})
	return rec, err
}

func (l *link) Last(context.Context) (quota.Record, error) { return l.get(&l.last) }

func (l *link) Read(_ context.Context, seq uint64) (quota.Record, error) {
	l.mu.Lock()
	before := l.beforeRead
	l.mu.Unlock()
	if before != nil {
		before(seq)
	}
	return l.get(&seq)
}

func (l *link) Trim(_ context.Context, seq uint64) error {
	return l.do(&l.down, func() error {
		maps.DeleteFunc(l.records, func(at uint64, _ quota.Record) bool { return at < seq })
		return nil
	})
}

func (l *link) Snapshots(context.Context) (seqs []uint64, err error) {
	err = l.do(&l.noReads, func() error { seqs = slices.Collect(maps.Keys(l.snapshots)); return nil })
	return seqs, err
}

func (l *link) SaveSnapshot(_ context.Context, seq uint64, snapshot []byte) error {
	return l.do(&l.down, func() error { l.snapshots[seq] = snapshot; return nil })
}

func (l *link) LoadSnapshot(_ context.Context, seq uint64) (snapshot []byte, err error) {
	err = l.do(&l.noReads, func() error {
		if snapshot = l.snapshots[seq]; snapshot == nil {
			return quota.ErrDamaged
		}
		return nil
	})
	return snapshot, err
}

func (l *link) DeleteSnapshot(_ context.Context, seq uint64) error {
	return l.do(&l.down, func() error { delete(l.snapshots, seq); return nil })
}

func (l *link) History(context.Context) (history quota.Nonce, err error) {
	err = l.do(&l.noReads, func() error { history = l.history; return nil })
	return history, err
}

func (l *link) ClaimHistory(_ context.Context, history quota.Nonce) error {
	l.mu.Lock()
	l.claims++
	l.mu.Unlock()
	return l.do(&l.noClaims, func() error {
		if l.history == 0 {
			l.history = history
		}
		return nil
	})
}

// node is a ledger that is closed when its test ends.
type node struct {
	*Ledger
	t       *testing.T
	link    *link
	changed chan []quota.Page
	close   func()
	// newEvents counts the events that the ledger has handed out.
	newEvents atomic.Int64
}

// snapshotEvery is the weight of about twenty entries.
const snapshotEvery = 12 << 10

func (s *store) start(prepare ...func(*link)) *node {
	n := &node{t: s.t, link: &link{store: s, echoes: make(chan quota.Record, 4096)}, changed: make(chan []quota.Page, 1024)}
	for _, f := range prepare {
		f(n.link)
	}
	s.mu.Lock()
	s.links = append(s.links, n.link)
	s.mu.Unlock()
	n.Ledger = Start(Config{
		Log: n.link, Logger: zap.NewNop(), SnapshotEvery: snapshotEvery,
		Changed: func(pages []quota.Page) { n.changed <- slices.Clone(pages) }, Work: func() {},
		NewEvents: func(made []quota.Event) { n.newEvents.Add(int64(len(made))) },
	})
	n.close = sync.OnceFunc(func() {
		n.Close()
		s.change(func() { s.links = slices.DeleteFunc(s.links, func(l *link) bool { return l == n.link }) })
		close(n.link.echoes)
	})
	s.t.Cleanup(n.close)
	return n
}

func (s *store) join() *node {
	s.t.Helper()
	n := s.start()
	n.wantReady()
	return n
}

func (n *node) disconnect() {
	n.link.change(func() { n.link.down = true })
	n.link.interrupted()
}

func (n *node) reconnect() { n.link.change(func() { n.link.down = false }) }

// eventually waits on the bubble's clock.
func eventually(t *testing.T, holds func() bool, otherwise func() string) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(stepEvery) {
		synctest.Wait()
		if holds() {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(otherwise())
		}
	}
}

func (n *node) readiness() string {
	if err := n.Ready(); err != nil {
		return err.Error()
	}
	return "the node is ready"
}

func (n *node) wantReady() {
	n.t.Helper()
	eventually(n.t, func() bool { return n.Ready() == nil }, n.readiness)
}

// wantRefusal checks that the node gives the reason, keeps to it, and admits nothing.
func (n *node) wantRefusal(reason string) {
	n.t.Helper()
	eventually(n.t, func() bool { return strings.Contains(n.readiness(), reason) }, n.readiness)
	before, begun := n.link.copy().last, time.Now()
	_, err := n.Do(newAdmit(terms), AdmitWithin)
	if !errors.Is(err, ErrUnknown) || !strings.Contains(err.Error(), reason) || time.Since(begun) > 4*time.Second {
		n.t.Fatalf("an admission gave %v after %v", err, time.Since(begun))
	}
	equal(n.t, "the log's last entry", n.link.copy().last, before)
}

func newAdmit(terms *quota.Terms) *quota.Admit {
	return &quota.Admit{Request: uuid.New(), Account: "acme", Terms: terms, Reserve: 1}
}

func (n *node) must(want quota.Outcome, command quota.Command) {
	n.t.Helper()
	if result, err := n.Do(command, SettleWithin); result.Outcome != want {
		n.t.Fatalf("%T came to %q, want %q: %v", command, result.Outcome, want, err)
	}
}

func (n *node) admit() *quota.Settle {
	n.t.Helper()
	admit := newAdmit(terms)
	n.must(quota.Admitted, admit)
	return &quota.Settle{Request: admit.Request, Cost: 1}
}

// charge makes three entries for each scan, and lets every snapshot that falls due be taken.
func (n *node) charge(scans int) {
	n.t.Helper()
	for range scans {
		n.must(quota.Charged, n.admit())
		n.must(quota.Done, &quota.Published{Through: n.LastEvent()})
		synctest.Wait()
	}
}

func (n *node) usage() quota.Usage {
	return n.Usage("acme", quota.At(time.Now()), terms)
}

// wantUsed checks that the node serves, with that usage and nothing held.
func (n *node) wantUsed(scans quota.Scans) {
	n.t.Helper()
	n.wantReady()
	n.must(quota.Done, &quota.Announce{})
	u := n.usage()
	equal(n.t, "used and held", [2]quota.Scans{u.Used, u.Held}, [2]quota.Scans{scans, 0})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
