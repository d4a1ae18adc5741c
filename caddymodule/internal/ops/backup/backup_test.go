package backup

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

var taken = time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func quiet(string) func(done, total int) { return func(int, int) {} }

// ledgerWith has one queued job, and an event for each of some grants.
func ledgerWith(t testing.TB, grants int) *quota.State {
	terms, job := &quota.Terms{Plan: "starter", Included: 10, Concurrency: 1}, quota.RequestID{1}
	commands := []quota.Command{
		&quota.Admit{Request: job, Account: "acme", Terms: terms, Reserve: 1, Job: &quota.Submission{Route: "/edits", MaxKept: 1, MaxBytes: 100}},
		&quota.Accept{Job: job},
	}
	for i := range grants {
		commands = append(commands, &quota.Grant{Account: quota.AccountID(fmt.Sprint("account ", i%40)), Terms: terms, Scans: 1, Reason: "test"})
	}
	state := quota.New()
	for i, entry := range []quota.Entry{{Open: 1}, {Incarnation: 1, Batch: 1, Commands: commands}} {
		_, err := state.Apply(quota.Record{Seq: uint64(i + 1), Time: quota.At(taken), Data: entry.Encode()})
		must(t, err)
	}
	return state
}

// published is a stream with a message for each event.
func published(t testing.TB, state *quota.State) (messages []events.Message) {
	var mark events.Mark
	for _, e := range state.Unpublished() {
		data, err := json.Marshal([]events.Event{events.From(&e)})
		must(t, err)
		mark.Through[events.ShardOf(e.Account)], mark.Time, mark.Settled = e.Number, e.At.Add(time.Hour), e.At.Add(time.Hour)
		messages = append(messages, events.Message{Shard: events.ShardOf(e.Account), Mark: mark, Data: data})
	}
	return messages
}

// contents is a sink that keeps all.
type contents struct {
	Files    map[string]string
	Accounts []*directory.Account
	Keys     []*directory.Key
	Messages []events.Message
}

func (c *contents) file(_ *folder, name string, content io.Reader) error {
	data, err := io.ReadAll(content)
	c.Files = map[string]string{name: string(data)}
	return err
}

func (c *contents) accounts(some []*directory.Account) { c.Accounts = append(c.Accounts, some...) }
func (c *contents) keys(some []*directory.Key)         { c.Keys = append(c.Keys, some...) }

func (c *contents) message(m events.Message) error {
	c.Messages = append(c.Messages, m)
	return nil
}

// sample returns a backup with a member of each kind. extra may add more.
func sample(t testing.TB, extra func(*writer) error) ([]byte, *contents) {
	state := ledgerWith(t, 2)
	name, hash := jobsFolder.filesOf(state.Image())[0], directory.Secret("key").Hash()
	c := &contents{
		Files:    map[string]string{name: "upload"},
		Accounts: []*directory.Account{{ID: "acme", Plan: "starter", Rate: new(int64(5)), Created: taken, Keys: []directory.KeyID{hash.ID()}}},
		Keys:     []*directory.Key{{Hash: hash, Account: "acme", Created: taken, Revoked: taken}},
		Messages: published(t, state),
	}
	var file bytes.Buffer
	w, err := newWriter(&file, taken, state.Snapshot())
	must(t, err)
	must(t, errors.Join(
		w.addBytes(jobsName+"/"+name, []byte("upload")), w.addJSON("accounts/3", c.Accounts),
		w.addJSON("keys/4", []keyRecord{{hash, *c.Keys[0]}}), w.addMessage(c.Messages[0]), w.addMessage(c.Messages[1]),
	))
	if extra != nil {
		must(t, extra(w))
	}
	must(t, w.finish(Summary{Taken: taken, Accounts: 1}))
	return file.Bytes(), c
}

func zip(t testing.TB, data []byte) []byte {
	var zipped bytes.Buffer
	w, err := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	must(t, err)
	_, err = w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return zipped.Bytes()
}

func unzip(t testing.TB, zipped []byte) []byte {
	r, err := gzip.NewReader(bytes.NewReader(zipped))
	must(t, err)
	data, err := io.ReadAll(r)
	must(t, err)
	return data
}

func verify(file []byte) error {
	_, err := Verify(bytes.NewReader(file), quiet)
	return err
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	file, want := sample(t, nil)
	got := new(contents)
	snapshot, summary, err := read(bytes.NewReader(file), got, quiet)
	if err != nil || !reflect.DeepEqual(got, want) || summary.Accounts != 1 || !bytes.Equal(snapshot, ledgerWith(t, 2).Snapshot()) {
		t.Errorf("got %+v, %+v, %v; want %+v", got, summary, err, want)
	}
}

func TestEveryCutAndEveryFlippedByteIsRefused(t *testing.T) {
	file, want := sample(t, nil)
	for at := range file {
		if err := verify(file[:at]); !errors.Is(err, ErrDamaged) {
			t.Fatalf("cut at %d of %d: %v", at, len(file), err)
		}
		changed, got := slices.Clone(file), new(contents)
		changed[at] ^= 0x10
		// gzip's header has bytes that mean nothing.
		if _, _, err := read(bytes.NewReader(changed), got, quiet); err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("a change at %d went unnoticed", at)
		}
	}
}

func TestFilesThatAreNoSoundBackup(t *testing.T) {
	file, _ := sample(t, nil)
	edited := func(from, to string) []byte {
		return zip(t, bytes.Replace(unzip(t, file), []byte(from), []byte(to), 1))
	}
	with := func(name, content string) []byte {
		file, _ := sample(t, func(w *writer) error { return w.addBytes(name, []byte(content)) })
		return file
	}
	for name, c := range map[string]struct {
		file []byte
		want error
	}{
		"a CSV file":            {[]byte("account,plan\nacme,starter\n"), ErrForeign},
		"a newer format":        {edited(`"version":1`, `"version":2`), ErrNewer},
		"an edit, packed anew":  {edited(`"rate":5`, `"rate":9`), ErrDamaged},
		"two backups in one":    {slices.Concat(file, file), ErrDamaged},
		"trailing bytes":        {slices.Concat(file, []byte("and some more bytes")), ErrDamaged},
		"an unknown member":     {with("other", ""), ErrDamaged},
		"a file of no job":      {with("jobs/>", ""), ErrDamaged},
		"an empty account":      {with("accounts/9", "[null]"), ErrDamaged},
		"an unknown shard":      {with("events/9", `{"shard":16}`+"\n[]"), ErrDamaged},
		"events past its books": {with("events/9", `{"mark":{"through":[3]}}`+"\n[]"), ErrDamaged},
		"an oversized member":   {with("keys/9", "[]"+strings.Repeat(" ", maxRecords)), ErrDamaged},
	} {
		if err := verify(c.file); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestAFailingSourceIsNotBlamedOnTheFile(t *testing.T) {
	file, _ := sample(t, nil)
	cause := errors.New("the disk is full")
	_, err := Verify(io.MultiReader(bytes.NewReader(file[:200]), iotest.ErrReader(cause)), quiet)
	if !errors.Is(err, cause) || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestEventsAreCutAtTheSnapshotAndJoined(t *testing.T) {
	const kept = 15_000
	state, packed := ledgerWith(t, kept), new(contents)
	stream := published(t, ledgerWith(t, kept+100))
	// One message has events from both sides of the snapshot.
	straddling, later := &stream[kept-1], stream[kept+39]
	straddling.Data, straddling.Mark = slices.Concat(straddling.Data[:len(straddling.Data)-1], []byte(","), later.Data[1:]), later.Mark

	p := newPacker(state.Image(), packed.message)
	for i := range stream {
		must(t, p.add(&stream[i]))
	}
	must(t, p.flush())

	seen := map[quota.EventNumber]bool{}
	var newest [events.Shards]quota.EventNumber
	for _, m := range packed.Messages {
		batch, err := m.Events()
		must(t, err)
		for _, e := range batch {
			if e.Number() <= newest[m.Shard] || events.ShardOf(e.Subject) != m.Shard || e.Number() > m.Mark.Through[m.Shard] {
				t.Fatalf("event %d is out of place", e.Number())
			}
			seen[e.Number()], newest[m.Shard] = true, e.Number()
		}
		if slices.Max(m.Mark.Through[:]) > kept || m.Mark.Time > state.Now() || m.Mark.Settled > state.Now() || len(m.Data) > packedBytes {
			t.Fatalf("a message of %d bytes has the mark %+v", len(m.Data), m.Mark)
		}
	}
	if len(seen) != kept || p.count != kept || len(packed.Messages) > kept/100 {
		t.Errorf("%d events, counted as %d, in %d messages; want %d in few", len(seen), p.count, len(packed.Messages), kept)
	}
}

// FuzzVerify also packs its input, so that changes reach the archive and do not all end at gzip's checksum.
func FuzzVerify(f *testing.F) {
	file, _ := sample(f, nil)
	archive := unzip(f, file)
	for _, seed := range [][]byte{nil, file, file[:len(file)/2], archive, archive[:1024], archive[:len(archive)-1024]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, zip(t, data)} {
			snapshot, _, err := read(bytes.NewReader(file), discard{}, quiet)
			if err == nil {
				must(t, quota.CheckSnapshot(snapshot))
			} else if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrForeign) && !errors.Is(err, ErrNewer) {
				t.Fatalf("an error of no known kind: %v", err)
			}
		}
	})
}

func TestAMemberFullOfTheLargestAccountsCanBeRead(t *testing.T) {
	account := &directory.Account{ID: quota.AccountID(strings.Repeat("a", directory.MaxAccountID)), Families: map[directory.KeyID]*directory.Family{}}
	for range directory.MaxKeys {
		id := directory.NewSecret().Hash().ID()
		account.Keys = append(account.Keys, id)
		account.Families[id] = &directory.Family{KeyLimits: directory.KeyLimits{Scans: new(quota.MaxScans), Rate: new(int64(plan.MaxRate))}}
	}
	members, err := encodeRecords([]*directory.Account{account})
	must(t, err)
	if size := recordsPerMember * len(members[0]); size > maxRecords {
		t.Errorf("a member may have %d bytes, and %d are read", size, maxRecords)
	}
}
