package quota_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// The states of these tests belong to a node of this release, which watches nodes of the next come and go.
const next = quota.Newest + 1

func (r *rig) openReading(reads quota.Version, name string) *node {
	r.serial++
	n := &node{rig: r, nonce: quota.Nonce(r.serial)}
	r.append(quota.Entry{Open: n.nonce, Reads: reads, Node: name}.Encode())
	n.id = quota.Incarnation(r.state.Seq())
	return n
}

func (r *rig) behind() string { return fmt.Sprint(r.state.Behind(r.state.Offered())) }

// wantRise checks that the next entry raises the version, which this release then refuses to follow.
func (r *rig) wantRise() {
	r.t.Helper()
	before := r.state.Snapshot()
	_, err := r.state.Apply(quota.Record{Seq: r.state.Seq() + 1, Time: r.clock.Add(time.Second), Data: quota.Entry{}.Encode()})
	equal(r.t, "the error", fmt.Sprint(err), fmt.Sprintf("the ledger is at version %d, and this node reads up to version %d: %v", next, quota.Newest, quota.ErrNewer))
	equal(r.t, "it is ErrNewer", errors.Is(err, quota.ErrNewer), true)
	equal(r.t, "the state is unchanged", bytes.Equal(r.state.Snapshot(), before), true)
}

func TestANewLogStartsAtTheVersionOfItsFirstNode(t *testing.T) {
	for _, reads := range []quota.Version{1, 2, quota.Newest} {
		r := newRig(t, "2027-01-15T12:00:00Z")
		r.openReading(reads, "a")
		equal(t, "version", decode(t, r.state.Snapshot()).Version(), reads)
		equal(t, "ticks are needed", r.state.NeedsTicks(), false)
	}
	_, err := quota.New().Apply(quota.Record{Seq: 1, Data: quota.Entry{Open: 1, Reads: next}.Encode()})
	equal(t, "a log of the next release is refused", errors.Is(err, quota.ErrNewer), true)
}

func TestTheVersionRisesOnlyOnceTheLastOlderNodeHasLeft(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	a, b := r.openReading(quota.Newest, "a"), r.openReading(quota.Newest, "b")
	newer := r.openReading(next, "c")
	equal(t, "ticks are needed", r.state.NeedsTicks(), true)
	r.live(time.Minute, a, b, newer)
	equal(t, "behind", r.behind(), fmt.Sprintf("[{a %d} {b %[1]d}]", quota.Newest))
	a.batch(&quota.Close{})
	r.live(time.Minute, b, newer)
	equal(t, "behind", r.behind(), fmt.Sprintf("[{b %d}]", quota.Newest))
	b.charge(monthly(5), 1)
	b.batch(&quota.Close{})
	r.wantRise()
}

func TestANewerNodeThatLeavesAgainRaisesNothing(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	old := r.openReading(quota.Newest, "old")
	r.openReading(next, "stopped").batch(&quota.Close{})
	r.openReading(next, "killed")
	r.live(time.Minute, old)
	equal(t, "ticks are needed", r.state.NeedsTicks(), false)
	old.batch(&quota.Close{})
	r.openReading(quota.Newest, "old").charge(monthly(5), 1)
}

func TestAnIdleNodeGetsALeaseToAnswerAndADeadOneNoMore(t *testing.T) {
	for name, offer := range map[string]func(r *rig, paused *node) *node{
		"a newer node starts":  func(r *rig, _ *node) *node { return r.openReading(next, "new") },
		"a newer node resumes": func(_ *rig, paused *node) *node { paused.batch(); return paused },
	} {
		for _, alive := range []bool{true, false} {
			t.Run(fmt.Sprint(name, "/alive ", alive), func(t *testing.T) {
				r := newRig(t, "2027-01-15T12:00:00Z")
				idle, busy := r.openReading(quota.Newest, "idle"), r.openReading(quota.Newest, "busy")
				paused := r.openReading(next, "paused")
				r.live(time.Minute, busy)
				equal(t, "nodes with a lease", r.state.Totals().Nodes, 1)
				busy.batch(&quota.Close{})

				newer := offer(r, paused)
				r.live(quota.Lease, newer)
				equal(t, "behind", r.behind(), fmt.Sprintf("[{idle %d}]", quota.Newest))
				if alive {
					r.live(time.Minute, idle, newer)
					idle.charge(monthly(5), 1)
					return
				}
				r.openReading(next, "another") // which does not start the wait again
				r.live(time.Second, newer)
				r.wantRise()
			})
		}
	}
}

func TestWhatANodeBelowTheActiveVersionSendsDoesNothing(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	old := r.openReading(1, "old")
	running := old.admit(quota.Admitted, monthly(5))
	current := r.open()
	old.batch(&quota.Settle{Request: running, Cost: 1})
	_, opened := r.state.LastBatch(r.openReading(1, "late").nonce)
	equal(t, "a late node is let in", opened, false)
	r.live(quota.Lease+time.Second, old, current)
	u := r.usage(monthly(5))
	equal(t, "used and held", [2]quota.Scans{u.Used, u.Held}, [2]quota.Scans{})
}

func TestAFieldOfALaterVersionIsRefusedWhileItIsInUse(t *testing.T) {
	r := newRig(t, "2027-01-15T12:00:00Z")
	r.openReading(1, "a")
	r.openReading(1, "b")
	equal(t, "unused", r.state.Allows(&quota.Later{Old: 1, Inner: &quota.Later{}, List: []quota.Later{{Old: 1}}}), nil)
	for _, command := range []*quota.Later{{New: 1}, {Inner: &quota.Later{New: 1}}, {List: []quota.Later{{}, {New: 1}}}} {
		equal(t, "in use", fmt.Sprint(r.state.Allows(command)), "this needs version 2 of the ledger, and version 1 is active; "+
			"upgrade or stop node a, which reads up to version 1; upgrade or stop node b, which reads up to version 1")
	}
	r.open()
	equal(t, "once it is active", r.state.Allows(&quota.Later{New: 1}), nil)
}

func TestASnapshotOfAHigherVersionIsNeitherLoadedNorRestored(t *testing.T) {
	image := quota.New().Image()
	image.Version = next
	_, err := quota.DecodeSnapshot(image.Encode())
	equal(t, "loading is ErrNewer", errors.Is(err, quota.ErrNewer), true)

	image.Version = 2
	n := newRig(t, "2027-01-15T12:00:00Z").openReading(1, "old")
	n.must(quota.Conflict, n.beginRestore(7, image.Encode()))
}

func TestNothingUnknownOrAmbiguousInAnEntryIsPassedOver(t *testing.T) {
	for name, c := range map[string]struct {
		cbor string
		want error
	}{
		"a whole entry":           {"\xa1\x08\x81\x83\x02\x00\xa1\x02\x01", nil},
		"a field of the entry":    {"\xa1\x18\x63\x01", quota.ErrNewer},
		"a command":               {"\xa1\x08\x81\x83\x18\xfe\x00\xa0", quota.ErrNewer},
		"a field of a command":    {"\xa1\x08\x81\x83\x02\x00\xa1\x18\x63\x01", quota.ErrNewer},
		"a field of the terms":    {"\xa1\x07\x81\xa1\x18\x63\x01", quota.ErrNewer},
		"a field twice":           {"\xa2\x06\x01\x06\x02", quota.ErrDamaged},
		"an admission's terms":    {"\xa1\x08\x81\x83\x01\x00\xa0", quota.ErrDamaged},
		"terms that are null":     {"\xa2\x07\x81\xf6\x08\x81\x83\x01\x00\xa0", quota.ErrDamaged},
		"a list of a false count": {"\xa1\x08\x9a\x7f\xff\xff\xff", quota.ErrDamaged},
	} {
		if _, err := quota.DecodeEntry([]byte("SML\x02" + c.cbor)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
