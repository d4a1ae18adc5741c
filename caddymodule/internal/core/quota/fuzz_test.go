package quota_test

import (
	"bytes"
	"encoding"
	"encoding/binary"
	"hash/crc32"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// boundedBy fails if work allocates out of proportion to its input.
func boundedBy(t *testing.T, input []byte, work func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > uint64(1<<20+4096*len(input)) {
		t.Fatalf("%d bytes of input allocated %d", len(input), took)
	}
}

// exercise reads all of a state, and drives its jobs, holds and leases to their ends.
func exercise(t *testing.T, state *quota.State) {
	r := newRig(t, "2027-01-15T12:00:10Z")
	r.state, r.serial = state, 1000
	n := r.open()
	for account := range state.Accounts() {
		state.Books(account)
		admit := r.submission(&quota.Terms{Included: 100, Rate: quota.Rate{Limit: 2, Per: time.Minute}, Concurrency: 1, Queue: 9}, 1)
		admit.Account = account
		admit.KeyID, admit.KeyLimits = "key_1", quota.KeyLimits{Family: "key_0", Capped: true, Scans: 50, Rate: admit.Terms.Rate}
		state.Foresee(admit, 0, time.Second)
		n.batch(admit, &quota.Accept{Job: admit.Request})
		for _, grant := range state.Grants(account, r.clock) {
			n.batch(&quota.Revoke{Account: account, Terms: admit.Terms, Grant: grant.ID})
		}
		n.batch(&quota.SetAccount{Account: account, Terms: admit.Terms, CycleDay: 30})
	}
	for _, e := range r.events(quota.EventCharged) {
		n.batch(&quota.Refund{Request: e.Request, Charge: e.Charge()})
	}
	for job := range state.Jobs() {
		state.Job(job.ID)
		n.batch(&quota.Cancel{Account: job.Account, Job: job.ID}, &quota.Claim{Job: job.ID}, &quota.Finish{Job: job.ID, Attempt: job.Attempt + 1, Cost: 1})
	}
	n.batch(&quota.Published{Through: state.LastEvent() / 2})
	n = r.openAs(true)
	r.pass(40 * day)
	n.batch(&quota.Delete{Account: seller, Terms: monthly(1)})
	n.batch(everyCommand()...)
	state.Totals()
}

const seller = quota.AccountID("seller")

// sellingRig has a cycle day, a billing id, grants of each kind and state, and a key with limits.
func sellingRig(t reporter) (*rig, *node) {
	r, n := oneNode(t)
	terms := &quota.Terms{Plan: "starter", Included: 1, Overage: 1, Alerts: []quota.Threshold{{Value: 9, LowCredits: true}}}
	admit := func() quota.RequestID {
		c := r.request(terms)
		c.Account, c.KeyID, c.KeyLimits = seller, "key_1", quota.KeyLimits{Family: "key_0", Capped: true, Scans: 9, Rate: quota.Rate{Limit: 5, Per: time.Minute}}
		n.must(quota.Admitted, c)
		return c.Request
	}
	n.batch(
		&quota.BeginExport{Name: "stripe", Bills: true},
		&quota.SetAccount{Account: seller, Terms: terms, Create: true, CycleDay: 20, BillingID: new(quota.BillingID("cus_1"))},
		&quota.Grant{Account: seller, Terms: terms, ID: "period", Scans: 1},
		&quota.Grant{Account: seller, Terms: terms, ID: "pack", Scans: 2, Expires: r.clock.Add(day)},
		&quota.Grant{Account: seller, Terms: terms, ID: "revoked", Scans: 2, Expires: quota.Never},
		&quota.SetAccount{Account: seller, Terms: terms, CycleDay: 25},
	)
	n.must(quota.Charged, &quota.Settle{Request: admit(), Cost: 3})
	admit()
	n.must(quota.Done, &quota.Revoke{Account: seller, Terms: terms, Grant: "revoked"})
	n.must(quota.Done, &quota.Published{Through: 6})
	r.open() // so that a wrong byte in one node's version does not make a newer one active
	return r, n
}

func FuzzEntry(f *testing.F) {
	r, n := busyRig(f)
	busy := r.state.Snapshot()
	for _, command := range everyCommand() {
		f.Add(quota.Entry{Incarnation: n.id, Batch: n.sent + 1, Commands: []quota.Command{command}}.Encode())
	}
	f.Add(quota.Entry{Incarnation: n.id, Batch: n.sent + 1, Commands: everyCommand()}.Encode())
	f.Add(quota.Entry{Open: 5, Sole: true}.Encode())
	f.Add([]byte("SML\x02\xa1\x08\x9a\x7f\xff\xff\xff")) // a false number of commands
	f.Fuzz(func(t *testing.T, data []byte) {
		state := decode(t, busy)
		var err error
		boundedBy(t, data, func() { _, err = state.Apply(quota.Record{Seq: state.Seq() + 1, Time: state.Now(), Data: data}) })
		if err != nil {
			equal(t, "the state is unchanged after an error", bytes.Equal(state.Snapshot(), busy), true)
			return
		}
		snapshot := state.Snapshot()
		equal(t, "the snapshot comes back", bytes.Equal(decode(t, snapshot).Snapshot(), snapshot), true)
		exercise(t, state)
	})
}

// trySnapshot gives body a true checksum, and reports whether it is then a snapshot. An outline must agree on that.
func trySnapshot(t *testing.T, body []byte) bool {
	snapshot := binary.BigEndian.AppendUint32(slices.Clone(body), crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
	state, err := quota.DecodeSnapshot(snapshot)
	_, outlineErr := quota.Reader{}.Outline(snapshot)
	equal(t, "the outline is refused", outlineErr != nil, err != nil)
	if err == nil {
		exercise(t, state)
	}
	return err == nil
}

func withoutChecksum(state *quota.State) []byte {
	snapshot := state.Snapshot()
	return snapshot[:len(snapshot)-crc32.Size]
}

func FuzzSnapshot(f *testing.F) {
	r, _ := busyRig(f)
	f.Add(withoutChecksum(r.state))
	r, _ = sellingRig(f)
	f.Add(withoutChecksum(r.state))
	f.Add(withoutChecksum(quota.New()))
	r, n := oneNode(f)
	n.beginRestore(7, quota.New().Snapshot())
	f.Add(withoutChecksum(r.state))
	f.Fuzz(func(t *testing.T, body []byte) { boundedBy(t, body, func() { trySnapshot(t, body) }) })
}

func TestASnapshotWithAWrongByteAndATrueChecksumIsRefusedOrUsable(t *testing.T) {
	for _, build := range []func(reporter) (*rig, *node){busyRig, sellingRig} {
		r, _ := build(t)
		body := withoutChecksum(r.state)
		equal(t, "the whole one is usable", trySnapshot(t, body), true)
		for i := range body {
			for _, wrong := range []byte{0, body[i] + 1, body[i] + 2, body[i] - 2} {
				changed := slices.Clone(body)
				changed[i] = wrong
				trySnapshot(t, changed)
			}
		}
	}
}

// wantStableText fails if a value that was read from text is written in a way that reads differently.
func wantStableText[V interface {
	comparable
	encoding.TextMarshaler
}, P interface {
	*V
	encoding.TextUnmarshaler
}](t *testing.T, text []byte) {
	var read, again V
	if P(&read).UnmarshalText(text) != nil {
		return
	}
	written, _ := read.MarshalText()
	if err := P(&again).UnmarshalText(written); err != nil || again != read {
		t.Errorf("%q is read as %v and written as %q, which is read as %v: %v", text, read, written, again, err)
	}
}

func FuzzWhatOperatorsWriteSurvivesARoundTrip(f *testing.F) {
	for _, seed := range []string{"80%", "+1500", "credits<100", "2027-01", "never", "2027-06-30T00:00:00.5+02:00", "1971-01-01T00:00:00+02:00", "2200-12-31T23:00:00-02:00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		wantStableText[quota.Threshold](t, text)
		wantStableText[quota.Month](t, text)
		wantStableText[quota.Expiry](t, text)
	})
}
