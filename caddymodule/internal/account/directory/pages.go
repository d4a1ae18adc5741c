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
	"unsafe"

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

var (
	// ErrStale means that a page has changed since it was read.
	ErrStale = errors.New("the page has changed")
	// ErrDamaged means that a page is lost, lacks a write, or is stored and cannot be read.
	// The last may pass, as when the store is short of open files.
	ErrDamaged = errors.New("cannot be read")
)

// Sequence is the store's own number for one stored value of a page. It is 0 where there is none.
type Sequence uint64

// Slot is a place in the store. A page starts in the slot of its own number, and each repair
// moves it to a new one, because NATS fails all writes once it has tried to replace a damaged message.
type Slot uint64

// revisionsPerSlot is how many revisions a slot has for its page. So a revision tells the slot.
const revisionsPerSlot = 1 << 40

func slotOf(number quota.Page, revision quota.Revision) Slot {
	return Slot(number) + pageCount*Slot(revision/revisionsPerSlot)
}

// Store keeps the pages. A read reflects every write that ended before it began.
type Store interface {
	// Get returns the sequence 0 for a page that it does not find. That proves nothing:
	// the page may also be lost, or unreadable.
	Get(ctx context.Context, slot Slot) ([]byte, Sequence, error)
	// Has and List answer from the store's index, so they include pages that cannot be read.
	Has(ctx context.Context, slot Slot) (bool, error)
	List(ctx context.Context) ([]Slot, error)
	// Put fails with ErrStale unless the page is still at the given sequence.
	Put(ctx context.Context, slot Slot, data []byte, at Sequence) error
}

// Ledger records the revision that each page should have.
type Ledger interface {
	// Announce records revisions, has every node call [Directory.Evict] with their pages, and returns once this node has.
	Announce([]quota.PageRevision) error
	// Revision is the highest that was announced for a page.
	Revision(quota.Page) (quota.Revision, error)
	// Ready returns nil while the node follows the log.
	Ready() error
}

// page is one stored value, in JSON. It holds either accounts or keys.
type page struct {
	Version int `json:"version"`
	// Revision rises by one with each write. It is kept here because the store reuses its
	// sequences after a loss. A page that was stored without one has its sequence for a revision.
	Revision quota.Revision               `json:"revision,omitempty"`
	Accounts map[quota.AccountID]*Account `json:"accounts,omitempty"`
	Keys     map[KeyHash]*Key             `json:"keys,omitempty"`
	// Reserved has the ids whose creation has begun and not ended.
	Reserved map[quota.AccountID]reservation `json:"reserved,omitempty"`

	sequence   Sequence
	size       int    // of the stored value, in bytes
	generation uint64 // see Directory.generations
	read       time.Time
}

func accountPage(id quota.AccountID) quota.Page {
	text := unsafe.Slice(unsafe.StringData(string(id)), len(id)) // it is only read, and a copy would be allocated for every look-up
	return quota.Page(crc32.ChecksumIEEE(text) % pagesPerKind)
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

// read fetches a page from the store, and fails with ErrDamaged if it finds less than should
// be there. known is an earlier copy, or nil. If the page has not changed since, its records
// are reused and nothing is decoded.
func (d *Directory) read(ctx context.Context, number quota.Page, known *page) (*page, error) {
	// A page is written before it is announced, so these two are read before the page is.
	surveyed := d.surveyed.Load()
	recorded, err := d.ledger.Revision(number)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	began := time.Now()
	data, sequence, err := d.store.Get(ctx, slotOf(number, recorded))
	listed := false
	if err == nil && sequence == 0 && recorded == 0 && !surveyed {
		listed, err = d.store.Has(ctx, Slot(number))
	}
	if err != nil {
		d.silentSince.CompareAndSwap(nil, &began)
		d.patrol.Doubt(number) // so that the end of the silence is noticed, even if no client asks
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	d.silentSince.Store(nil)
	p, err := decodePage(data, sequence, known)
	switch {
	case errors.Is(err, quota.ErrNewer):
		return nil, fmt.Errorf("page %d of the directory cannot be read: %w", number, err)
	case err != nil: // what is stored is not a page, which is damage like the two cases below
	case sequence == 0 && (listed || recorded > 0):
		err = errors.New("it was stored, and NATS does not find it")
	case p.Revision < recorded:
		err = fmt.Errorf("it is at revision %d, and revision %d was stored", p.Revision, recorded)
	default:
		return p, nil
	}
	d.patrol.Doubt(number)
	return nil, fmt.Errorf("page %d of the directory %w: %w", number, ErrDamaged, err)
}

// readOnce is read, with readWithin for its time.
func (d *Directory) readOnce(ctx context.Context, number quota.Page, known *page) (*page, error) {
	ctx, cancel := context.WithTimeout(ctx, readWithin)
	defer cancel()
	return d.read(ctx, number, known)
}

func decodePage(data []byte, sequence Sequence, known *page) (*page, error) {
	if known != nil && known.sequence == sequence {
		return new(*known), nil
	}
	p := &page{Version: pageVersion, Revision: quota.Revision(sequence), sequence: sequence, size: len(data)}
	if sequence == 0 {
		return p, nil
	}
	err := json.Unmarshal(data, p)
	if p.Version > pageVersion {
		return nil, quota.ErrNewer
	}
	if err != nil {
		return nil, err
	}
	for _, record := range p.Accounts {
		if record == nil {
			return nil, errors.New("an account in it is null")
		}
	}
	for hash, key := range p.Keys {
		if key == nil {
			return nil, errors.New("a key in it is null")
		}
		key.Hash = hash
	}
	return p, nil
}

// rewritten is what rewriting a page came to.
type rewritten struct {
	// revision is one that the store is known to have reached.
	revision quota.Revision
	// wrote says that the page was written, or may have been.
	wrote bool
}

// rewrite changes one page, starting over if another node changed it meanwhile.
func (d *Directory) rewrite(ctx context.Context, number quota.Page, change func(*page) error) (rewritten, error) {
	return backoff.Retry(ctx, func() (rewritten, error) {
		result, err := d.rewriteOnce(ctx, number, change)
		if errors.Is(err, ErrStale) {
			return rewritten{}, err
		}
		return result, backoff.Permanent(err)
	}, backoff.WithBackOff(&backoff.ZeroBackOff{}))
}

// rewriteOnce writes nothing over a damaged page: that would hide what it lacks.
func (d *Directory) rewriteOnce(ctx context.Context, number quota.Page, change func(*page) error) (rewritten, error) {
	p, err := d.readWithRetries(ctx, number, nil)
	if err != nil {
		return rewritten{}, err
	}
	before, err := p.encodeNext()
	if err != nil {
		return rewritten{}, err
	}
	if p.Accounts == nil {
		p.Accounts = map[quota.AccountID]*Account{}
	}
	if p.Keys == nil {
		p.Keys = map[KeyHash]*Key{}
	}
	if err := change(p); err != nil {
		return rewritten{}, err
	}
	after, err := p.encodeNext()
	if err != nil || bytes.Equal(after, before) {
		return rewritten{revision: p.Revision}, err
	}
	return d.writeNext(ctx, number, p, after)
}

// encodeNext returns the page as it is stored at the revision after its own.
func (p *page) encodeNext() ([]byte, error) {
	next := *p
	next.Revision++
	return json.Marshal(&next)
}

// writeNext stores what [page.encodeNext] has returned for a page.
func (d *Directory) writeNext(ctx context.Context, number quota.Page, p *page, data []byte) (rewritten, error) {
	if err := d.store.Put(ctx, slotOf(number, p.Revision+1), data, p.sequence); err != nil {
		return rewritten{revision: p.Revision, wrote: true}, fmt.Errorf("writing the directory: %w", err)
	}
	return rewritten{revision: p.Revision + 1, wrote: true}, nil
}
