package natsstore

import (
	"context"
	"errors"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Directory returns the store of the directory's pages.
func (s *Store) Directory() directory.Store { return pages{s} }

// pages implements directory.Store on a key-value bucket.
type pages struct{ *Store }

func pageKey(page quota.Page) string { return "page." + strconv.Itoa(int(page)) }

func (p pages) Get(ctx context.Context, page quota.Page) ([]byte, directory.Revision, error) {
	value, revision, err := p.get(ctx, pageKey(page))
	return value, directory.Revision(revision), err
}

func (p pages) Put(ctx context.Context, page quota.Page, data []byte, at directory.Revision) error {
	err := p.put(ctx, pageKey(page), data, uint64(at))
	if isConflict(err) {
		return directory.ErrStale
	}
	return err
}

// get returns nil and 0 for a key that was never written.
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
