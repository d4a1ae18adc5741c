package quota_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// The files in testdata/v1 stand for what stores of format 1 hold. They are
// never rewritten: a change that fails here needs a new quota.Version.
func golden(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// goldenEntry is the next batch of busyRig's first node.
func goldenEntry(n *node) quota.Entry {
	commands := everyCommand()
	return quota.Entry{Incarnation: n.id, Batch: n.sent + 1, Commands: commands[:len(commands)-1]}
}

func TestFormatOneIsWrittenAndReadAsItAlwaysWas(t *testing.T) {
	r, n := busyRig(t)
	entry := goldenEntry(n)
	entry.Open, entry.Sole, entry.Commands = 99, true, everyCommand()
	equal(t, "the entry is written the same", bytes.Equal(entry.Encode(), golden(t, "entry.bin")), true)
	read, err := quota.DecodeEntry(golden(t, "entry.bin"))
	equal(t, "the entry is read the same", err == nil && reflect.DeepEqual(read, entry), true)

	equal(t, "the snapshot is written the same", bytes.Equal(r.state.Snapshot(), golden(t, "snapshot.bin")), true)
	state := decode(t, golden(t, "snapshot.bin"))
	equal(t, "totals", state.Totals(), r.state.Totals())
	equal(t, "usage", state.Usage(acme, r.clock.Month(), monthly(8)), quota.Usage{Month: r.clock.Month(), Included: 8, Limit: 8, Used: 3, Held: 5})
}

func TestFormatOneReplaysAsItAlwaysDid(t *testing.T) {
	r, n := busyRig(t)
	r.state = decode(t, golden(t, "snapshot.bin"))
	r.append(goldenEntry(n).Encode())
	equal(t, "the state after every kind of command is the same", bytes.Equal(r.state.Snapshot(), golden(t, "replayed.bin")), true)
}
