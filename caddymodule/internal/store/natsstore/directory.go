package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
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

func pageKey(slot directory.Slot) string { return pagePrefix + strconv.FormatUint(uint64(slot), 10) }

func (p pages) Get(ctx context.Context, slot directory.Slot) ([]byte, directory.Sequence, error) {
	value, sequence, err := p.get(ctx, pageKey(slot))
	return value, directory.Sequence(sequence), err
}

func (p pages) Has(ctx context.Context, slot directory.Slot) (bool, error) {
	return p.has(ctx, pageKey(slot))
}

func (p pages) List(ctx context.Context) ([]directory.Slot, error) {
	prefix := p.keySubject(pagePrefix)
	counts, err := p.index(ctx, roleDirectory, prefix+"*")
	var listed []directory.Slot
	for subject := range counts {
		if slot, err := strconv.ParseUint(strings.TrimPrefix(subject, prefix), 10, 64); err == nil {
			listed = append(listed, directory.Slot(slot))
		}
	}
	return listed, err
}

func (p pages) Put(ctx context.Context, slot directory.Slot, data []byte, at directory.Sequence) error {
	err := p.put(ctx, pageKey(slot), data, uint64(at))
	if isConflict(err) {
		return directory.ErrStale
	}
	return err
}

// History returns 0 for a name that is not found only if the store is new, or still has
// its log. The ledger then stores that log's name again.
func (l log) History(ctx context.Context) (quota.Nonce, error) {
	_, value, err := l.findHistory(ctx)
	l.noteSilence(errors.Is(err, context.DeadlineExceeded) || hasCode(err, codeUnavailable))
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
		err = fmt.Errorf("%w: the log is empty, but this store has been used before", ledger.ErrLost)
	}
	return 0, err
}

func (l log) ClaimHistory(ctx context.Context, history quota.Nonce) error {
	key, value, err := l.findHistory(ctx)
	if err != nil || value != nil {
		return err
	}
	if err := l.put(ctx, key, []byte(history.String()), 0); !isConflict(err) {
		return err
	}
	return nil
}

// findHistory returns the key that holds the log's name, or the key to store it under and nil.
// NATS cannot replace a message that it cannot read, so such a key is passed over for a longer one.
func (l log) findHistory(ctx context.Context) (key string, value []byte, err error) {
	for key = historyKey; ; key += ".again" {
		// The index is asked first, so that a name which is stored in between is found.
		listed, err := l.has(ctx, key)
		if err != nil || !listed {
			return key, nil, err
		}
		value, _, err = l.get(ctx, key)
		if err != nil || value != nil {
			return key, value, err
		}
	}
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

// get returns nil and 0 for a key that NATS does not find.
func (s *Store) get(ctx context.Context, key string) ([]byte, uint64, error) {
	all, err := s.ready(ctx)
	if err != nil {
		return nil, 0, err
	}
	entry, err := all.directory.Get(ctx, key)
	switch {
	case errors.Is(err, jetstream.ErrKeyNotFound), errors.Is(err, nats.ErrBadHeaderMsg): // the second is damage that NATS's checksum misses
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
