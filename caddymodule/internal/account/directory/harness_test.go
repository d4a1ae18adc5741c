package directory

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// memoryStore is shared by the directories of several nodes.
type memoryStore struct {
	mu        sync.Mutex
	data      map[quota.Page][]byte
	revisions map[quota.Page]Revision
	nodes     []*Directory

	reads, writes atomic.Int64
	// afterRead, if set, runs between a read's effect and its return, and can fail it.
	afterRead atomic.Pointer[func(context.Context) error]
}

func newStore() *memoryStore {
	return &memoryStore{data: map[quota.Page][]byte{}, revisions: map[quota.Page]Revision{}}
}

func (s *memoryStore) Get(ctx context.Context, page quota.Page) ([]byte, Revision, error) {
	s.reads.Add(1)
	s.mu.Lock()
	data, revision := s.data[page], s.revisions[page]
	s.mu.Unlock()
	if hook := s.afterRead.Load(); hook != nil {
		if err := (*hook)(ctx); err != nil {
			return nil, 0, err
		}
	}
	return data, revision, nil
}

func (s *memoryStore) Put(_ context.Context, page quota.Page, data []byte, at Revision) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.revisions[page] != at {
		return ErrStale
	}
	s.writes.Add(1)
	s.data[page], s.revisions[page] = data, at+1
	return nil
}

// node adds a directory whose changes evict on all of them.
func (s *memoryStore) node(t *testing.T) *Directory {
	t.Helper()
	d, err := New(s, func(pages []quota.Page) error {
		for _, other := range s.nodes {
			other.Evict(pages)
		}
		return nil
	})
	must(t, err)
	t.Cleanup(d.Close)
	s.nodes = append(s.nodes, d)
	return d
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func accountWithKey(t *testing.T, d *Directory, id quota.AccountID, expires time.Time) (Secret, *Key) {
	t.Helper()
	_, err := d.ChangeAccount(t.Context(), id, func(*Account, bool) error { return nil })
	must(t, err)
	secret, key, err := d.CreateKey(t.Context(), id, "", expires)
	must(t, err)
	return secret, key
}

func resolve(r Resolver, key Secret) (Identity, error) {
	return r.Resolve(Credential{Key: key}, Soon())
}
