package format1_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/format1"
)

// The files in testdata were written by the quota package of commit 7cf98ea, and are never rewritten.
//
//	entry.bin     one command of each kind, with every field set
//	snapshot.bin  a state with holds, waiters, jobs, webhooks and events
//	replayed.bin  that state after all those commands but Close
//	logs.gob.gz   ten logs, with the snapshots that 7cf98ea took of them. Eight come from its property
//	              tests' generator, with changing plans and a clock that steps both ways. One has
//	              every command. One has a restore that was cut off, and then a whole one.
func file(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	return data
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// step is an entry of a log, and for some the snapshot after it.
type step struct {
	Time            int64
	Entry, Snapshot []byte
}

func logs(t *testing.T) (all [][]step) {
	unzipped, err := gzip.NewReader(bytes.NewReader(file(t, "logs.gob.gz")))
	must(t, err)
	must(t, gob.NewDecoder(unzipped).Decode(&all))
	if len(all) != 10 {
		t.Fatalf("there are %d logs", len(all))
	}
	return all
}

func decode(t *testing.T, snapshot []byte) *quota.State {
	t.Helper()
	state, err := format1.Reader().DecodeSnapshot(snapshot)
	must(t, err)
	return state
}

func apply(t *testing.T, state *quota.State, at quota.Instant, entry []byte) {
	t.Helper()
	_, err := state.Apply(quota.Record{Seq: state.Seq() + 1, Time: at, Data: entry})
	must(t, err)
}

// kept is a state without what format 1 did not store: the further figures that a result shows its caller.
func kept(state *quota.State) *quota.Image {
	image := state.Image()
	for _, node := range image.Nodes {
		for i := range node.Results {
			u := &node.Results[i].Usage
			*u = quota.Usage{Month: u.Month, Trial: u.Trial, Included: u.Included, Limit: u.Limit, Used: u.Used, Held: u.Held}
		}
	}
	return image
}

func TestAnOldLogReplaysToTheStatesThatTheOldReleaseReached(t *testing.T) {
	for number, log := range logs(t) {
		// One state replays from the start, and another joins at each snapshot.
		states := []*quota.State{format1.Reader().New()}
		for i, step := range log {
			for _, state := range states {
				apply(t, state, quota.Instant(step.Time), step.Entry)
			}
			if step.Snapshot == nil {
				continue
			}
			want := decode(t, step.Snapshot)
			for _, state := range states {
				if !bytes.Equal(kept(state).Encode(), want.Snapshot()) {
					t.Fatalf("log %d, entry %d:\n got %+v\nwant %+v", number, i+1, kept(state), want.Image())
				}
			}
			// Stored again in the tagged format, it is still the same state.
			states = append(states, want, decode(t, want.Snapshot()))
		}
		if len(states) == 1 || states[0].Version() != 1 {
			t.Errorf("log %d has no snapshot, or is at version %d", number, states[0].Version())
		}
	}
}

func TestTheFirstNewNodeEndsVersionOneAndKeepsEverything(t *testing.T) {
	for number, log := range logs(t) {
		for _, step := range log {
			if step.Snapshot == nil {
				continue
			}
			state := decode(t, step.Snapshot)
			before := state.Image()
			apply(t, state, state.Now(), quota.Entry{Open: 424242, Reads: quota.Newest}.Encode())
			after := state.Image()
			if after.Version != 2 {
				t.Fatalf("log %d is at version %d", number, after.Version)
			}
			after.Version, after.AskedAt, after.Seq, after.Weight, after.Nodes = 1, 0, before.Seq, before.Weight, after.Nodes[:len(before.Nodes)]
			// Leaving version 1 turns a window's span into a known rate, and notes what each alert was a share of.
			for i, account := range after.Accounts {
				for lane, window := range before.Accounts[i].Windows {
					after.Accounts[i].Windows[lane].Span, after.Accounts[i].Windows[lane].Rates = window.Span, nil
				}
				for _, book := range account.Books {
					for j := range book.Fired {
						book.Fired[j].Included = 0
					}
				}
			}
			if !bytes.Equal(after.Encode(), before.Encode()) {
				t.Fatalf("log %d, entry %d:\n got %+v\nwant %+v", number, before.Seq, after, before)
			}
		}
	}
}

// An old node stops at the first tagged entry, and tells its clients 503. What it had on its way then must not count.
func TestOldEntriesThatArriveAfterTheMigrationChargeNothing(t *testing.T) {
	for number, log := range logs(t) {
		state, half := format1.Reader().New(), len(log)/2
		for _, step := range log[:half] {
			apply(t, state, quota.Instant(step.Time), step.Entry)
		}
		// The opening gets a sequence that no node of the old log has as its id.
		_, err := state.Apply(quota.Record{Seq: 1000, Time: state.Now(), Data: quota.Entry{Open: 424242}.Encode()})
		must(t, err)
		before := state.Image()
		for _, step := range log[half:] {
			apply(t, state, state.Now(), step.Entry)
		}
		after := state.Image()
		after.Seq, after.Weight = before.Seq, before.Weight
		if !bytes.Equal(after.Encode(), before.Encode()) {
			t.Errorf("log %d:\n got %+v\nwant %+v", number, after, before)
		}
	}
}

func TestARestoreThatTheOldReleaseLeftUnfinishedCanBeRunAgain(t *testing.T) {
	log := logs(t)[9]
	state := decode(t, log[9].Snapshot)
	if !state.Restoring() || len(state.Image().RestoreData) == 0 {
		t.Fatal("the snapshot has no unfinished restore")
	}
	apply(t, state, state.Now(), quota.Entry{Open: 7}.Encode())
	apply(t, state, state.Now(), quota.Entry{Incarnation: quota.Incarnation(state.Seq()), Batch: 1, Commands: []quota.Command{
		&quota.Restore{Step: quota.RestoreBegin, Epoch: 8},
		&quota.Restore{Step: quota.RestoreData, Epoch: 8, Data: file(t, "snapshot.bin")},
		&quota.Restore{Step: quota.RestoreCommit, Epoch: 8},
	}}.Encode())
	if used := state.Books("acme")[0].Used; state.Restoring() || state.Version() != 2 || used != 3 {
		t.Errorf("restoring: %t, version %d, used %d", state.Restoring(), state.Version(), used)
	}
}

func TestEveryFieldOfEveryCommandIsRead(t *testing.T) {
	id := quota.RequestID{15: 1}
	terms := &quota.Terms{
		Plan: "starter", Rate: quota.Rate{Limit: 60, Per: time.Minute}, PollRate: quota.Rate{Limit: 240, Per: time.Hour},
		Included: 2000, Overage: 200, Once: true, Concurrency: 10, Queue: 30,
		Alerts: []quota.Threshold{{Value: 80, Percent: true}}, OwnAlerts: []quota.Threshold{{Value: 2}}, NotifyOperator: true, NotifyCustomer: true,
	}
	charge := quota.Charge{Account: "acme", Admitted: quota.At(time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)), Trial: true, Scans: 2}
	want := []quota.Command{
		&quota.Admit{
			Request: id, Account: "acme", Terms: terms, Lane: quota.Polls, Reserve: 3, Shadow: true, ClientID: "order-7", Key: quota.IdempotencyKey{9},
			Job: &quota.Submission{Route: "/edits", Path: "/api/edits", Callback: "https://hooks.example/done", Size: 10, MaxKept: 20, MaxBytes: 300},
		},
		&quota.Settle{Request: id, Cost: 2},
		&quota.Accept{Job: id},
		&quota.Claim{Job: id},
		&quota.Cancel{Account: "acme", Job: id},
		&quota.Finish{Job: id, Attempt: 1, Reason: quota.ReasonTimeout, Cost: 2, HasResult: true, ResultSize: 5},
		&quota.Withdraw{Job: id, Charge: charge},
		&quota.Release{Request: id, Reason: quota.ReasonClientLeft},
		&quota.Refund{Request: id, Charge: charge, Reason: "disputed"},
		&quota.Grant{Account: "acme", Terms: terms, Scans: 50, Reason: "goodwill"},
		&quota.Import{Account: "acme", Terms: terms, Scans: 7},
		&quota.Dispatch{Delivery: 2, Attempt: 1},
		&quota.Dispatched{Delivery: 2, Attempt: 1, Retry: true},
		&quota.Published{Through: 1},
		&quota.Announce{Pages: []quota.Page{0, 65535}},
		&quota.Pin{For: time.Minute},
		&quota.Restore{Step: quota.RestoreData, Epoch: 77, Data: []byte("piece")},
		&quota.SetMaintenance{On: true},
		&quota.Close{},
	}
	entry, err := format1.Reader().DecodeEntry(file(t, "entry.bin"))
	must(t, err)
	if entry.Open != 99 || !entry.Sole || entry.Reads != 1 || !reflect.DeepEqual(entry.Commands, want) {
		t.Fatalf("got %+v", entry)
	}

	state, replayed := decode(t, file(t, "snapshot.bin")), decode(t, file(t, "replayed.bin"))
	batch := quota.Entry{Incarnation: entry.Incarnation, Batch: entry.Batch, Commands: want[:len(want)-1]}
	apply(t, state, replayed.Now(), batch.Encode())
	got := kept(state)
	got.Weight = replayed.Weight() // the batch has another length in the tagged format
	if !bytes.Equal(got.Encode(), replayed.Snapshot()) {
		t.Errorf("got %+v\nwant %+v", got, replayed.Image())
	}
}

func withChecksum(body []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(body), crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
}

func TestWhatIsCutOffOrTooLongIsDamaged(t *testing.T) {
	snapshot := file(t, "snapshot.bin")
	for name, c := range map[string]struct {
		data []byte
		read func([]byte) error
	}{
		"entry": {file(t, "entry.bin"), func(data []byte) error {
			_, err := format1.Reader().DecodeEntry(data)
			return err
		}},
		"snapshot": {snapshot[:len(snapshot)-crc32.Size], func(data []byte) error {
			_, err := format1.Reader().DecodeSnapshot(withChecksum(data))
			return err
		}},
	} {
		must(t, c.read(c.data))
		for length := range c.data {
			if err := c.read(c.data[:length]); !errors.Is(err, quota.ErrDamaged) {
				t.Fatalf("%s of %d bytes: %v", name, length, err)
			}
		}
		if err := c.read(append(slices.Clone(c.data), 0)); !errors.Is(err, quota.ErrDamaged) {
			t.Errorf("%s with a byte more: %v", name, err)
		}
	}
}

// Whatever is read as format 1 must be storable again, or the next snapshot would be lost.
func FuzzSnapshot(f *testing.F) {
	for _, name := range []string{"snapshot.bin", "replayed.bin"} {
		snapshot := file(f, name)
		f.Add(snapshot[:len(snapshot)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		state, err := format1.Reader().DecodeSnapshot(withChecksum(body))
		if err == nil && !bytes.Equal(decode(t, state.Snapshot()).Snapshot(), state.Snapshot()) {
			t.Error("the state changed when it was stored again")
		}
	})
}
