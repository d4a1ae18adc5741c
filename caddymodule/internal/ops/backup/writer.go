package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	// recordsPerMember keeps a member within maxRecords even if every account has all its keys, each with limits.
	recordsPerMember = 100
	// compressedAtOnce is in bytes.
	compressedAtOnce = 64 << 10
)

// writer writes the members in the order of its calls.
type writer struct {
	zipped  *gzip.Writer
	archive *tar.Writer
	digest  hash.Hash
	taken   time.Time
	members int
	pacer   pace.Pacer
}

func newWriter(out io.Writer, taken time.Time, snapshot []byte) (*writer, error) {
	if len(snapshot) > MaxSnapshot {
		return nil, fmt.Errorf("the ledger has %d bytes; a backup holds %d at most", len(snapshot), MaxSnapshot)
	}
	w := &writer{zipped: gzip.NewWriter(out), digest: sha256.New(), taken: taken}
	w.archive = tar.NewWriter(w.zipped)
	if err := w.addJSON(manifestName, manifest{Version: Version, Taken: taken}); err != nil {
		return nil, err
	}
	return w, w.addBytes(ledgerName, snapshot)
}

func (w *writer) add(name string, size int64, content io.Reader) error {
	if err := w.archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: w.taken.Truncate(time.Second)}); err != nil {
		return err
	}
	w.members++
	digestHead(w.digest, name, size)
	_, err := io.Copy(w, content)
	return err
}

// Write adds to the present member. It goes a piece at a time, to give way to requests: a large ledger takes seconds to compress.
func (w *writer) Write(content []byte) (written int, _ error) {
	for piece := range slices.Chunk(content, compressedAtOnce) {
		w.pacer.Step()
		w.digest.Write(piece)
		n, err := w.archive.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *writer) addBytes(name string, content []byte) error {
	return w.add(name, int64(len(content)), bytes.NewReader(content))
}

func (w *writer) addJSON(name string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.addBytes(name, content)
}

// encodeRecords returns the members that hold the records.
func encodeRecords[Record any](records []Record) (members [][]byte, _ error) {
	for some := range slices.Chunk(records, recordsPerMember) {
		member, err := json.Marshal(some)
		if err != nil {
			return nil, err
		}
		members = append(members, member)
	}
	return members, nil
}

// addNumbered adds members of a kind whose names are numbers.
func (w *writer) addNumbered(kind string, members ...[]byte) error {
	for _, content := range members {
		if err := w.addBytes(fmt.Sprintf("%s/%09d", kind, w.members), content); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) addMessage(m events.Message) error {
	head, err := json.Marshal(batchHead{Shard: m.Shard, Mark: m.Mark})
	if err != nil {
		return err
	}
	return w.addNumbered(eventsName, slices.Concat(head, []byte("\n"), m.Data))
}

// finish writes the last member. A file without it does not verify.
func (w *writer) finish(summary Summary) error {
	if err := w.addJSON(endName, ending{Summary: summary, SHA256: w.digest.Sum(nil)}); err != nil {
		return err
	}
	if err := w.archive.Close(); err != nil {
		return err
	}
	return w.zipped.Close()
}
