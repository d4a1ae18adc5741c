package ledger

import (
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// used leaves a store with 50 scans charged, two snapshots, a trimmed log and no node.
func (s *store) used() contents {
	n := s.join()
	n.charge(50)
	n.close()
	c := s.copy()
	equal(s.t, "snapshots", len(c.snapshots), 2)
	equal(s.t, "the first entry is trimmed", c.records[1].Seq, 0)
	return c
}

func TestANodeThatWasAwayPastATrimCatchesUp(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		away, busy := s.join(), s.join()
		running := away.admit()
		away.disconnect()
		busy.charge(50)
		equal(t, "its next entry is trimmed", s.copy().records[away.Status().Applied+1].Seq, 0)
		away.reconnect()
		away.must(quota.Charged, running)
		away.wantUsed(51)
		equal(t, "caches are told that any page may have changed", <-away.changed == nil, true)
		s.join().wantUsed(51)
	})
}

func TestATornNewestSnapshotIsPassedOverAndThenRemoved(t *testing.T) {
	for name, tear := range map[string]func([]byte) []byte{
		"cut off":    func(snapshot []byte) []byte { return snapshot[:len(snapshot)/2] },
		"unreadable": func([]byte) []byte { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, func(t *testing.T, s *store) {
				s.used()
				torn := s.newestSnapshot()
				s.snapshots[torn] = tear(s.snapshots[torn])
				n := s.join()
				n.wantUsed(50)
				for c := s.copy(); c.newestSnapshot() == torn && n.usage().Used < 100; c = s.copy() {
					n.charge(1)
				}
				_, kept := s.copy().snapshots[torn]
				equal(t, "the torn one is kept", kept, false)
				// The log was not trimmed up to the torn one, so either snapshot can still be lost.
				s.change(func() { delete(s.snapshots, s.newestSnapshot()) })
				s.join().wantUsed(n.usage().Used)
			})
		})
	}
}

func TestAStartingNodeRefusesADamagedStoreUntilItIsPutBack(t *testing.T) {
	newer := quota.Entry{Open: 1}.Encode()
	newer[3]++
	for name, c := range map[string]struct {
		damage func(*store)
		reason string
	}{
		"no snapshot": {func(s *store) { clear(s.snapshots) }, "no readable snapshot"},
		"both snapshots torn": {func(s *store) {
			for seq := range s.snapshots {
				s.snapshots[seq] = []byte("SMS")
			}
		}, "no readable snapshot"},
		"a gap after the snapshots": {func(s *store) { delete(s.records, s.newestSnapshot()+1) }, "lacks entries"},
		"an emptied log":            {func(s *store) { clear(s.records) }, "the log is empty"},
		"only its name left":        {func(s *store) { clear(s.records); clear(s.snapshots) }, "the log is empty"},
		"only snapshots left":       {func(s *store) { clear(s.records); s.history = 0 }, "the log is empty"},
		"another log": {func(s *store) {
			s.contents = contents{records: map[uint64]quota.Record{}, history: s.history}
			s.add(quota.Entry{Open: 1}.Encode())
		}, "not the one that this store has counted in"},
		"a log that ends before a snapshot": {func(s *store) { s.rollBack(s.newestSnapshot() - 1) }, "rolled back"},
		"a log that differs at a snapshot": {func(s *store) {
			s.rollBack(s.newestSnapshot() - 1)
			s.add(quota.Entry{Open: 1}.Encode())
		}, "rolled back"},
		"a newer snapshot": {func(s *store) {
			snapshot := slices.Clone(s.snapshots[s.newestSnapshot()])
			snapshot[3]++
			s.snapshots[s.newestSnapshot()] = snapshot
		}, "upgrade this node"},
		"a newer entry":   {func(s *store) { s.add(newer) }, "upgrade this node"},
		"a damaged entry": {func(s *store) { s.add(quota.Entry{Open: 1}.Encode()[:5]) }, "cut off or damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, func(_ *testing.T, s *store) {
				whole := s.used()
				c.damage(s)
				n := s.start()
				n.wantRefusal(c.reason)
				s.change(func() { s.contents = whole })
				n.wantUsed(50)
			})
		})
	}
}

// rollBack drops the entries after seq. The caller holds the lock, or no node runs.
func (s *store) rollBack(seq uint64) {
	for ; s.last > seq; s.last-- {
		delete(s.records, s.last)
	}
}

func TestStoredStateLevelsOffOverRestarts(t *testing.T) {
	withStore(t, func(t *testing.T, s *store) {
		var most [2]int // in each hundred restarts
		for i := range 200 {
			n := s.join()
			n.charge(1 + i%2)
			n.close()
			size, c := 0, s.copy()
			for _, rec := range c.records {
				size += len(rec.Data)
			}
			for _, snapshot := range c.snapshots {
				size += len(snapshot)
			}
			most[i/100] = max(most[i/100], size)
		}
		if most[1] > most[0]*3/2 {
			t.Errorf("the store had up to %d bytes in the first 100 restarts and %d in the next", most[0], most[1])
		}
		n := s.join()
		n.wantUsed(300)
		equal(t, "nodes", n.Status().Totals.Nodes, 1)
	})
}

func TestARunningNodeReplacesLostSnapshots(t *testing.T) {
	for occasion, meet := range map[string]func(*node){
		"an interruption": func(n *node) {
			n.disconnect()
			n.reconnect()
			time.Sleep(2 * syncEvery)
		},
		"time":    func(*node) { time.Sleep(checkSnapshotsEvery + time.Second) },
		"closing": func(n *node) { n.close() },
	} {
		for loss, lose := range map[string]func(*store){
			"deleted": func(s *store) { clear(s.snapshots) },
			"torn": func(s *store) {
				for seq := range s.snapshots {
					s.snapshots[seq] = []byte("SMS")
				}
			},
		} {
			t.Run(loss+", then "+occasion, func(t *testing.T) {
				withStore(t, func(_ *testing.T, s *store) {
					s.used()
					n := s.join()
					s.change(func() { lose(s) })
					meet(n)
					s.join().wantUsed(50)
				})
			})
		}
	}
}
