package natsstore

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// The keys of the directory's bucket.
const (
	pagePrefix = "page."
	historyKey = "history" // holds the log's name
)

// Directory returns the store of the directory's pages.
func (s *Store) Directory() directory.Store { return pages{s} }

// pages implements directory.Store on a key-value bucket.
type pages struct{ *Store }

func pageKey(page quota.Page) string { return pagePrefix + strconv.Itoa(int(page)) }

func (p pages) Get(ctx context.Context, page quota.Page) ([]byte, directory.Sequence, error) {
	value, sequence, err := p.get(ctx, pageKey(page))
	return value, directory.Sequence(sequence), err
}

func (p pages) Has(ctx context.Context, page quota.Page) (bool, error) {
	return p.has(ctx, pageKey(page))
}

func (p pages) List(ctx context.Context) ([]quota.Page, error) {
	prefix := p.keySubject(pagePrefix)
	counts, err := p.index(ctx, roleDirectory, prefix+"*")
	var listed []quota.Page
	for subject := range counts {
		if page, err := strconv.ParseUint(strings.TrimPrefix(subject, prefix), 10, 16); err == nil {
			listed = append(listed, quota.Page(page))
		}
	}
	return listed, err
}

func (p pages) Put(ctx context.Context, page quota.Page, data []byte, at directory.Sequence) error {
	if at == directory.AnySequence {
		return p.overwrite(ctx, pageKey(page), data)
	}
	err := p.put(ctx, pageKey(page), data, uint64(at))
	if isConflict(err) {
		return directory.ErrStale
	}
	return err
}

// History returns 0 for a name that is not found only if the store is new, or still has
// its log. The ledger then stores that log's name again.
func (l log) History(ctx context.Context) (quota.Nonce, error) {
	value, _, err := l.get(ctx, historyKey)
	if err != nil {
		return 0, err
	}
	if value != nil {
		history, err := strconv.ParseUint(string(value), 16, 64)
		return quota.Nonce(history), err
	}
	// Nothing is written to the bucket before the log has an entry, so the bucket is asked first.
	bucket, err := l.info(ctx, roleDirectory)
	if err != nil || bucket.State.LastSeq == 0 {
		return 0, err
	}
	_, err = l.Last(ctx)
	if errors.Is(err, ledger.ErrMissing) {
		err = errors.New("the log is empty and its name cannot be read, but this store has been used before; put the NATS data back, or restore a backup into an empty store")
	}
	return 0, err
}

func (l log) ClaimHistory(ctx context.Context, history quota.Nonce) error {
	name := []byte(history.String())
	listed, err := l.has(ctx, historyKey)
	if err != nil {
		return err
	}
	if !listed {
		if err := l.put(ctx, historyKey, name, 0); !isConflict(err) {
			return err
		}
		return nil
	}
	value, _, err := l.get(ctx, historyKey)
	if err != nil || value != nil {
		return err
	}
	return l.overwrite(ctx, historyKey, name) // the stored name is damaged
}

func (s *Store) keySubject(key string) string { return "$KV." + s.name(roleDirectory) + "." + key }

// has reports whether the bucket's index lists a key.
func (s *Store) has(ctx context.Context, key string) (bool, error) {
	counts, err := s.index(ctx, roleDirectory, s.keySubject(key))
	return len(counts) > 0, err
}

// index returns how many messages a stream has on each subject that matches filter. NATS
// answers from memory. It says "not found" for a message that it fails to read, so only
// this tells such a message from one that is not there.
func (s *Store) index(ctx context.Context, r role, filter string) (map[string]uint64, error) {
	info, err := s.info(ctx, r, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, err
	}
	return info.State.Subjects, nil
}

// overwrite writes a key, whatever it holds.
func (s *Store) overwrite(ctx context.Context, key string, value []byte) error {
	all, err := s.ready(ctx)
	if err == nil {
		_, err = all.directory.Put(ctx, key, value)
	}
	return err
}

// get returns nil and 0 for a key that NATS does not find.
func (s *Store) get(ctx context.Context, key string) ([]byte, uint64, error) {
	all, err := s.ready(ctx)
	if err != nil {
		return nil, 0, err
	}
	entry, err := all.directory.Get(ctx, key)
	switch {
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return nil, 0, nil
	case err != nil:
		return nil, 0, err
	}
	return entry.Value(), entry.Revision(), nil
}

// put writes a key only if it is still at the given revision, where 0 means never written.
func (s *Store) put(ctx context.Context, key string, value []byte, revision uint64) error {
	all, err := s.ready(ctx)
	if err == nil {
		_, err = all.directory.Update(ctx, key, value, revision)
	}
	return err
}
