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

	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// recordsPerMember keeps a member within maxRecords even if every account has all its keys.
const recordsPerMember = 500

// writer writes the members in the order of its calls.
type writer struct {
	zipped  *gzip.Writer
	archive *tar.Writer
	digest  hash.Hash
	taken   time.Time
	members int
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
	_, err := io.Copy(io.MultiWriter(w.archive, w.digest), content)
	return err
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

func (w *writer) numbered(kind string) string { return fmt.Sprintf("%s/%09d", kind, w.members) }

func addRecords[Record any](w *writer, kind string, records []Record) error {
	for some := range slices.Chunk(records, recordsPerMember) {
		if err := w.addJSON(w.numbered(kind), some); err != nil {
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
	return w.addBytes(w.numbered(eventsName), slices.Concat(head, []byte("\n"), m.Data))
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
