package directory

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// pagesPerKind is how many pages hold accounts, and how many hold keys. It is
	// part of the stored format.
	pagesPerKind = 1024
	pageCount    = 2 * pagesPerKind
	pageVersion  = 1
)

// ErrStale means that a page has changed since it was read.
var ErrStale = errors.New("the page has changed")

// Revision tells one stored value of a page from another. It is 0 for a page that was never written.
type Revision uint64

// Store keeps the pages. A read reflects every write that ended before it began.
type Store interface {
	Get(ctx context.Context, page quota.Page) ([]byte, Revision, error)
	// Put fails with ErrStale unless the page is still at the given revision.
	Put(ctx context.Context, page quota.Page, data []byte, at Revision) error
}

// page is one stored value, in JSON. It holds either accounts or keys.
type page struct {
	Version  int                          `json:"version"`
	Accounts map[quota.AccountID]*Account `json:"accounts,omitempty"`
	Keys     map[KeyHash]*Key             `json:"keys,omitempty"`

	revision   Revision
	size       int    // of the stored value, in bytes
	generation uint64 // see Directory.generations
	read       time.Time
}

func accountPage(id quota.AccountID) quota.Page {
	return quota.Page(crc32.ChecksumIEEE([]byte(id)) % pagesPerKind)
}

func keyPage(hash KeyHash) quota.Page {
	return quota.Page(pagesPerKind + binary.BigEndian.Uint16(hash[:])%pagesPerKind)
}

func pageRange(from, to int) []quota.Page {
	pages := make([]quota.Page, to-from)
	for i := range pages {
		pages[i] = quota.Page(from + i)
	}
	return pages
}

// errUnreadable marks a fault of a stored page, which reading again will not mend.
var errUnreadable = errors.New("cannot be read")

// read fetches a page from the store. known is an earlier copy, or nil. If the
// page has not changed since, its records are reused and nothing is decoded.
func (d *Directory) read(ctx context.Context, number quota.Page, known *page) (*page, error) {
	data, revision, err := d.store.Get(ctx, number)
	if err != nil {
		return nil, fmt.Errorf("reading the directory: %w", err)
	}
	if known != nil && known.revision == revision {
		return new(*known), nil
	}
	p := &page{Version: pageVersion, revision: revision, size: len(data)}
	if revision != 0 {
		err = json.Unmarshal(data, p)
	}
	if p.Version > pageVersion {
		err = quota.ErrNewer
	}
	if err != nil {
		return nil, fmt.Errorf("page %d of the directory %w: %w", number, errUnreadable, err)
	}
	for hash, key := range p.Keys {
		key.Hash = hash
	}
	return p, nil
}

// rewrite changes one page, starting over if another node changed it meanwhile.
// It reports whether it wrote, or may have.
func (d *Directory) rewrite(ctx context.Context, number quota.Page, change func(*page) error) (bool, error) {
	return backoff.Retry(ctx, func() (bool, error) {
		wrote, err := d.rewriteOnce(ctx, number, change)
		if errors.Is(err, ErrStale) {
			return false, err
		}
		return wrote, backoff.Permanent(err)
	}, backoff.WithBackOff(&backoff.ZeroBackOff{}))
}

func (d *Directory) rewriteOnce(ctx context.Context, number quota.Page, change func(*page) error) (bool, error) {
	p, err := d.read(ctx, number, nil)
	if err != nil {
		return false, err
	}
	before, err := json.Marshal(p)
	if err != nil {
		return false, err
	}
	if p.Accounts == nil {
		p.Accounts = map[quota.AccountID]*Account{}
	}
	if p.Keys == nil {
		p.Keys = map[KeyHash]*Key{}
	}
	if err := change(p); err != nil {
		return false, err
	}
	after, err := json.Marshal(p)
	if err != nil || bytes.Equal(after, before) {
		return false, err
	}
	if err := d.store.Put(ctx, number, after, p.revision); err != nil {
		return true, fmt.Errorf("writing the directory: %w", err)
	}
	return true, nil
}
