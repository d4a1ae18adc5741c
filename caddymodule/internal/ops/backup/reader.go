package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/format1"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// sink is given a backup's parts as they are read. The checksum comes last, so they are not yet verified.
type sink interface {
	file(f *folder, name string, content io.Reader) error
	accounts([]*directory.Account)
	keys([]*directory.Key)
	message(events.Message) error
}

// discard is the sink that keeps nothing.
type discard struct{}

func (discard) file(*folder, string, io.Reader) error { return nil }
func (discard) accounts([]*directory.Account)         {}
func (discard) keys([]*directory.Key)                 {}
func (discard) message(events.Message) error          { return nil }

// Verify reads a backup to its end. For a fault of the file it returns ErrForeign, ErrDamaged or ErrNewer.
func Verify(source io.Reader, progress Progress) (Summary, error) {
	_, summary, err := read(source, discard{}, progress)
	return summary, err
}

// watched is a reader that remembers its error, so that a failed read is not taken for a damaged file.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

// reader reads the members of one backup, in order.
type reader struct {
	unzipped io.Reader
	archive  *tar.Reader
	digest   hash.Hash
	to       sink
	progress Progress

	snapshot  []byte
	lastEvent quota.EventNumber
	wanted    map[*folder]map[string]bool // the snapshot's files that have not come yet
	files     map[*folder]int             // how many have come
}

func newReader(to sink, progress Progress) *reader {
	return &reader{digest: sha256.New(), to: to, progress: progress, wanted: map[*folder]map[string]bool{}, files: map[*folder]int{}}
}

func damaged(cause error) error { return fmt.Errorf("%w (%w)", ErrDamaged, cause) }

// read hands a backup's parts to the sink, and returns its ledger's snapshot.
func read(source io.Reader, to sink, progress Progress) (snapshot []byte, summary Summary, err error) {
	input := &watched{Reader: source}
	r := newReader(to, progress)
	_, err = r.open(input)
	if err == nil {
		summary, err = r.members()
	}
	if input.err != nil {
		err = input.err
	}
	return r.snapshot, summary, err
}

// readLedger reads no more of a backup than its ledger. It returns the snapshot, and all that is in it but the accounts.
func readLedger(source io.Reader) (snapshot []byte, outline *quota.Image, err error) {
	r := newReader(discard{}, func(string) func(int, int) { return func(int, int) {} })
	outline, err = r.open(source)
	return r.snapshot, outline, err
}

// next opens the next member. What is read from it goes into the checksum.
func (r *reader) next() (name string, content io.Reader, err error) {
	header, err := r.archive.Next()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return "", nil, damaged(err)
	}
	if header.Name == endName {
		return endName, r.archive, nil
	}
	digestHead(r.digest, header.Name, header.Size)
	return header.Name, io.TeeReader(r.archive, r.digest), nil
}

// readWhole reads a member into memory. It does not trust the size that the header claims.
func readWhole(content io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(content, int64(limit)+1))
	if err == nil && len(data) > limit {
		err = errors.New("a member is too large")
	}
	if err != nil {
		return nil, damaged(err)
	}
	return data, nil
}

func decode[Value any](content io.Reader) (value Value, err error) {
	data, err := readWhole(content, maxRecords)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, damaged(errors.New("a member is not the JSON that it should be"))
	}
	return value, nil
}

// open reads the first two members: the manifest, and the ledger, which it returns without its accounts.
func (r *reader) open(input io.Reader) (*quota.Image, error) {
	unzipped, err := gzip.NewReader(input)
	if errors.Is(err, gzip.ErrHeader) {
		return nil, ErrForeign
	}
	if err != nil {
		return nil, damaged(err)
	}
	r.unzipped, r.archive = unzipped, tar.NewReader(unzipped)
	if err := r.manifest(); err != nil {
		return nil, err
	}
	r.progress(ledgerStage)(0, 0)
	return r.ledger()
}

func (r *reader) manifest() error {
	name, content, err := r.next()
	if err != nil {
		return err
	}
	if name != manifestName {
		return ErrForeign
	}
	m, err := decode[struct{ Version int }](content)
	switch {
	case err != nil:
		return err
	case m.Version > Version:
		return ErrNewer
	case m.Version != Version:
		return ErrForeign
	}
	return nil
}

func (r *reader) ledger() (*quota.Image, error) {
	name, content, err := r.next()
	if err != nil {
		return nil, err
	}
	if name != ledgerName {
		return nil, damaged(errors.New("it has no ledger"))
	}
	r.snapshot, err = readWhole(content, MaxSnapshot)
	if err != nil {
		return nil, err
	}
	outline, err := format1.Reader().Outline(r.snapshot)
	if errors.Is(err, quota.ErrNewer) {
		return nil, ErrNewer
	}
	if err != nil {
		return nil, damaged(errors.New("its ledger cannot be read"))
	}
	r.lastEvent = outline.LastEvent
	for _, f := range folders {
		r.wanted[f] = map[string]bool{}
		for _, name := range f.filesOf(outline) {
			r.wanted[f][name] = true
		}
	}
	return outline, nil
}

// members reads all that follows the ledger.
func (r *reader) members() (Summary, error) {
	for {
		name, content, err := r.next()
		if err != nil {
			return Summary{}, err
		}
		kind, rest, _ := strings.Cut(name, "/")
		switch kind {
		case jobsName:
			err = r.file(jobsFolder, rest, content)
		case answersName:
			err = r.file(answersFolder, rest, content)
		case accountsName:
			err = r.accounts(content)
		case keysName:
			err = r.keys(content)
		case eventsName:
			err = r.message(content)
		case endName:
			return r.end(content)
		default:
			err = damaged(errors.New("it has a member of an unknown kind"))
		}
		if err != nil {
			return Summary{}, err
		}
	}
}

func (r *reader) file(f *folder, name string, content io.Reader) error {
	if !r.wanted[f][name] {
		return damaged(errors.New("it has a file that its ledger does not need"))
	}
	r.progress(f.title)(r.files[f], r.files[f]+len(r.wanted[f]))
	delete(r.wanted[f], name)
	r.files[f]++
	if err := r.to.file(f, name, content); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return damaged(err)
	}
	return nil
}

func (r *reader) accounts(content io.Reader) error {
	accounts, err := decode[[]*directory.Account](content)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(accounts, func(a *directory.Account) bool { return a == nil || directory.CheckAccountID(a.ID) != nil }) {
		return damaged(errors.New("an account has no valid id"))
	}
	r.to.accounts(accounts)
	return nil
}

func (r *reader) keys(content io.Reader) error {
	records, err := decode[[]keyRecord](content)
	if err != nil {
		return err
	}
	keys := make([]*directory.Key, len(records))
	for i := range records {
		records[i].Key.Hash = records[i].Hash
		keys[i] = &records[i].Key
	}
	r.to.keys(keys)
	return nil
}

func (r *reader) message(content io.Reader) error {
	data, err := readWhole(content, maxBatch)
	if err != nil {
		return err
	}
	var head batchHead
	line, batch, _ := bytes.Cut(data, []byte("\n"))
	err = json.Unmarshal(line, &head)
	if err != nil || head.Shard < 0 || head.Shard >= events.Shards || !json.Valid(batch) {
		return damaged(errors.New("a batch of events cannot be read"))
	}
	newest := slices.Max(head.Mark.Through[:])
	if newest > r.lastEvent {
		return damaged(errors.New("its events are newer than its ledger"))
	}
	r.progress("usage events")(int(newest), int(r.lastEvent))
	return r.to.message(events.Message{Shard: head.Shard, Mark: head.Mark, Data: batch})
}

func (r *reader) end(content io.Reader) (Summary, error) {
	end, err := decode[ending](content)
	if err != nil {
		return Summary{}, err
	}
	if !bytes.Equal(end.SHA256, r.digest.Sum(nil)) {
		return Summary{}, damaged(errors.New("its checksum does not match"))
	}
	// Read on to the end of the input, because only there does gzip check its own sum.
	_, err = r.archive.Next()
	if errors.Is(err, io.EOF) {
		_, err = io.ReadFull(r.unzipped, make([]byte, 1))
	}
	if errors.Is(err, io.EOF) {
		return end.Summary, nil
	}
	if err == nil {
		err = errors.New("something follows its end")
	}
	return Summary{}, damaged(err)
}
