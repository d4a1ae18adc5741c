package natsstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// snapshotEvery is the weight of about twenty entries.
const snapshotEvery = 12 << 10

var terms = &quota.Terms{Plan: "starter", Included: 1_000_000}

// link is a log that can go away.
type link struct {
	ledger.Log
	away atomic.Bool
}

func (l *link) Follow(stored func(quota.Record), interrupted func()) {
	l.Log.Follow(func(rec quota.Record) {
		if !l.away.Load() {
			stored(rec)
		}
	}, interrupted)
}

func (l *link) Last(ctx context.Context) (quota.Record, error) {
	if l.away.Load() {
		return quota.Record{}, errors.New("away")
	}
	return l.Log.Last(ctx)
}

type node struct {
	*ledger.Ledger
	t     *testing.T
	link  *link
	close func()
}

func start(t *testing.T, s *Store) *node {
	n := &node{t: t, link: &link{Log: s.Log()}}
	n.Ledger = ledger.Start(ledger.Config{
		Log: n.link, Logger: zap.NewNop(), SnapshotEvery: snapshotEvery, Changed: func([]quota.Page) {}, Work: func() {},
		NewestEvent: func(ctx context.Context) (quota.EventNumber, error) { return events.Newest(ctx, s.Usage()) },
	})
	n.close = sync.OnceFunc(func() {
		n.Close()
		n.link.away.Store(true)
	})
	t.Cleanup(n.close)
	return n
}

func join(t *testing.T, s *Store) *node {
	t.Helper()
	n := start(t, s)
	natstest.Eventually(t, n.Ready)
	return n
}

func (n *node) do(want quota.Outcome, command quota.Command) {
	n.t.Helper()
	if result, err := n.Do(command, ledger.SettleWithin); result.Outcome != want {
		n.t.Fatalf("%T came to %v: %v", command, result.Outcome, err)
	}
}

func (n *node) charge() {
	n.t.Helper()
	id := uuid.New()
	n.do(quota.Admitted, &quota.Admit{Request: id, Account: "acme", Terms: terms, Reserve: 1})
	n.do(quota.Charged, &quota.Settle{Request: id, Cost: 1})
	n.do(quota.Done, &quota.Published{Through: n.LastEvent()})
}

// chargeUntilTrimmed returns the scans that it took for an entry to leave the log.
func (n *node) chargeUntilTrimmed(seq uint64) (scans quota.Scans) {
	n.t.Helper()
	natstest.Eventually(n.t, func() error {
		n.charge()
		scans++
		_, err := n.link.Read(n.t.Context(), seq)
		return says(err, ledger.ErrMissing.Error())
	})
	return scans
}

func (n *node) wantUsed(scans quota.Scans) {
	n.t.Helper()
	natstest.Eventually(n.t, n.Ready)
	must(n.t, n.Barrier())
	var used quota.Scans
	books, _ := n.Books("acme")
	for _, book := range books {
		used += book.Used
	}
	equal(n.t, "used", used, scans)
}

func (n *node) wantRefusal(reason string) {
	n.t.Helper()
	natstest.Eventually(n.t, func() error { return says(n.Ready(), reason) })
	_, err := n.Do(&quota.Admit{Request: uuid.New(), Account: "acme", Terms: terms, Reserve: 1}, 200*time.Millisecond)
	must(n.t, says(err, reason))
}

// trimmed is a store that no node uses, with snapshots and a log that starts at one of them.
type trimmed struct {
	*Store
	used      quota.Scans
	snapshots []uint64
	last      uint64
}

func trim(t *testing.T, s *Store) trimmed {
	t.Helper()
	n := join(t, s)
	store := trimmed{Store: s, used: n.chargeUntilTrimmed(1)}
	n.close()
	var err error
	store.snapshots, err = s.Log().Snapshots(t.Context())
	must(t, err)
	store.last = infoOf(t, s, roleLog).State.LastSeq
	return store
}

func (s trimmed) tear(t *testing.T, seq uint64) {
	must(t, s.purge(t.Context(), roleSnapshots, jetstream.WithPurgeSubject(objects{s.Store, roleSnapshots}.meta(snapshotName(seq)))))
}

func publishThrough(t *testing.T, s *Store, number quota.EventNumber) {
	_, err := s.Usage().Append(t.Context(), events.Message{Mark: events.Mark{Through: [events.Shards]quota.EventNumber{number}}, Data: []byte("[]")}, 0)
	must(t, err)
}

// newer raises the version that follows the three letters at the start of all that the ledger stores.
func newer(stored []byte) []byte {
	stored[3]++
	return stored
}

// recreate deletes streams, and makes them anew as a starting node does.
func recreate(t *testing.T, s *Store, lost ...role) {
	t.Helper()
	for _, r := range lost {
		must(t, s.js.DeleteStream(t.Context(), s.layout(r).Name))
		natstest.Eventually(t, func() error {
			_, err := s.ensure(t.Context(), s.layout(r))
			return err
		})
	}
}

func TestANodeThatWasAwayPastATrimCatchesUp(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		absent, busy := join(t, s), join(t, s)
		absent.charge()
		absent.link.away.Store(true)
		natstest.Eventually(t, func() error { return says(absent.Ready(), "away") })
		used := 1 + busy.chargeUntilTrimmed(absent.Status().Applied+1)
		absent.link.away.Store(false)
		absent.wantUsed(used)
		join(t, s).wantUsed(used)
	})
}

func TestATornSnapshotIsPassedOver(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		store := trim(t, s)
		store.tear(t, slices.Max(store.snapshots))
		join(t, s).wantUsed(store.used)
	})
}

func TestAStartingNodeRefusesADamagedStoreAndSaysWhy(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		damage func(*testing.T, trimmed)
		reason string
	}{
		"every snapshot is torn": {func(t *testing.T, s trimmed) {
			for _, seq := range s.snapshots {
				s.tear(t, seq)
			}
		}, "no readable snapshot"},
		"the log has a gap": {func(t *testing.T, s trimmed) {
			must(t, errors.Join(s.Log().Append(t.Context(), []byte("x")), s.Log().Append(t.Context(), []byte("x"))))
			must(t, s.stream(roleLog).DeleteMsg(t.Context(), s.last+1))
		}, "the log lacks entries after"},
		"the log is purged":  {func(t *testing.T, s trimmed) { must(t, s.purge(t.Context(), roleLog)) }, "the log is empty"},
		"the log is deleted": {func(t *testing.T, s trimmed) { recreate(t, s.Store, roleLog) }, "the log is empty"},
		"the log is replaced": {func(t *testing.T, s trimmed) {
			recreate(t, s.Store, roleLog)
			for range s.last {
				// The client's server may not know the new stream's leader yet.
				natstest.Eventually(t, func() error { return s.Log().Append(t.Context(), (&quota.Entry{Open: 1}).Encode()) })
			}
		}, "replaced or rolled back"},
		"only the usage events are left": {func(t *testing.T, s trimmed) {
			publishThrough(t, s.Store, quota.EventNumber(s.used))
			recreate(t, s.Store, roleLog, roleSnapshots, roleDirectory)
			if s.embedded != nil {
				must(t, s.embedded.witness.reset(roleLog, 0))
			}
		}, "which this log never made"},
		"the log is older than the usage events": {func(t *testing.T, s trimmed) {
			publishThrough(t, s.Store, quota.EventNumber(s.used)+1)
		}, "which this log never made"},
		"an entry is of a newer format": {func(t *testing.T, s trimmed) {
			must(t, s.Log().Append(t.Context(), newer((&quota.Entry{Open: 1}).Encode())))
		}, quota.ErrNewer.Error()},
		"a snapshot is of a newer format": {func(t *testing.T, s trimmed) {
			must(t, s.Log().SaveSnapshot(t.Context(), s.last+1, newer(quota.New().Snapshot())))
		}, quota.ErrNewer.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, s *Store) {
				test.damage(t, trim(t, s))
				before := infoOf(t, s, roleLog).State.LastSeq
				start(t, s).wantRefusal(test.reason)
				equal(t, "the log's last entry", infoOf(t, s, roleLog).State.LastSeq, before)
			})
		})
	}
}

func TestARunningNodeRefusesALogThatIsDeletedOrMadeAnew(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		n := join(t, s)
		n.charge()
		must(t, s.js.DeleteStream(t.Context(), s.name(roleLog)))
		n.wantRefusal("has been deleted")
		_, err := s.ensure(t.Context(), s.layout(roleLog))
		must(t, err)
		n.wantRefusal("the log is empty")
	})
}

func TestANodeJoinsARestoreThatHasCopiedItsEventsAndNotFinished(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		join(t, s).do(quota.Done, &quota.Restore{Step: quota.RestoreBegin, Epoch: 1})
		publishThrough(t, s, 900)
		join(t, s).wantUsed(0)
	})
}

func TestStoredStateLevelsOffOverTwoHundredRestarts(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		const restarts = 200
		var most [2]uint64 // in each half
		for i := range restarts {
			n := join(t, s)
			n.charge()
			n.close()
			most[2*i/restarts] = max(most[2*i/restarts], infoOf(t, s, roleLog).State.Bytes+infoOf(t, s, roleSnapshots).State.Bytes)
		}
		t.Logf("most bytes stored in the first and the second hundred: %v", most)
		if most[1] > 2*most[0] || most[1] > 4*snapshotEvery {
			t.Errorf("the store grows")
		}
		last := join(t, s)
		last.wantUsed(restarts)
		equal(t, "nodes that the ledger knows", last.Status().Totals.Nodes, 1)
		equal(t, "consumers", infoOf(t, s, roleLog).State.Consumers, 0)
	})
}
