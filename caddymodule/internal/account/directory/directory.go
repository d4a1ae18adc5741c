package directory

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// pageTTL matters only when a node dies between changing a page and announcing it.
	pageTTL = time.Minute
	// pageGrace is how much longer a page is kept, so that one in use need not be decoded again.
	pageGrace     = 15 * time.Second
	pageCacheSize = 256 << 20
	// LookupWithin bounds one look-up, in the store or at a verify URL.
	LookupWithin = 3 * time.Second
	attemptLimit = time.Second
	// parallelPages is how many pages a listing or a bulk change handles at once.
	parallelPages = 8
)

var (
	// ErrNotFound means that there is no such account or key.
	ErrNotFound = errors.New("not found")
	// ErrSlow means that a look-up had no answer by its deadline.
	ErrSlow = errors.New("the key source did not answer in time")
)

// Directory is safe for concurrent use.
type Directory struct {
	store    Store
	announce func([]quota.Page) error

	// A cached page counts only if it was read in its page's present
	// generation. That closes the race between a fill and an eviction.
	generations [pageCount]atomic.Uint64
	pages       *ristretto.Cache[uint64, *page]
	fills       singleflight.Group

	verification

	hits, misses atomic.Uint64
}

// New returns a directory on store. It calls announce after each change, which
// must lead to Evict on every node, and return once it has on this one.
func New(store Store, announce func([]quota.Page) error) (*Directory, error) {
	pages, err := ristretto.NewCache(&ristretto.Config[uint64, *page]{
		NumCounters: 10 * pageCount, MaxCost: pageCacheSize, BufferItems: 64,
	})
	if err != nil {
		return nil, err
	}
	d := &Directory{store: store, announce: announce, pages: pages}
	if err := d.openVerification(); err != nil {
		pages.Close()
		return nil, err
	}
	return d, nil
}

// Close frees the caches. No call may be running or follow.
func (d *Directory) Close() {
	d.closeVerification()
	d.pages.Close()
}

// Evict drops pages from the cache; nil drops all. It does not block.
func (d *Directory) Evict(pages []quota.Page) {
	if pages == nil {
		pages = pageRange(0, pageCount)
	}
	for _, number := range pages {
		d.generations[number%pageCount].Add(1)
	}
}

// CacheCounts returns how many look-ups the caches have answered, and how many they have not.
func (d *Directory) CacheCounts() (hits, misses uint64) { return d.hits.Load(), d.misses.Load() }

// cached returns a page, with one read in flight for it however many ask.
func (d *Directory) cached(number quota.Page, deadline time.Time) (*page, error) {
	generation := d.generations[number].Load()
	known, _ := d.pages.Get(uint64(number))
	if known != nil && known.generation != generation {
		known = nil
	}
	if known != nil && time.Since(known.read) < pageTTL {
		d.hits.Add(1)
		return known, nil
	}
	d.misses.Add(1)
	name := strconv.Itoa(int(number)) + "@" + strconv.FormatUint(generation, 10)
	return share(d, name, deadline, func(ctx context.Context) (*page, error) {
		p, err := d.readPatiently(ctx, number, known)
		if err != nil {
			return nil, err
		}
		p.generation, p.read = generation, time.Now()
		d.remember(func() {
			d.pages.SetWithTTL(uint64(number), p, int64(p.size)+1, pageTTL+pageGrace)
			d.pages.Wait()
		})
		return p, nil
	})
}

// readPatiently asks again where a request was lost, as it is during an election.
func (d *Directory) readPatiently(ctx context.Context, number quota.Page, known *page) (*page, error) {
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptLimit)
		p, err := d.read(attempt, number, known)
		cancel()
		if err == nil || errors.Is(err, errUnreadable) {
			return p, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(attemptLimit / 10):
		}
	}
}

// share runs fill once for all who ask by the same name meanwhile. Each waits until its own deadline.
func share[T any](d *Directory, name string, deadline time.Time, fill func(context.Context) (T, error)) (value T, err error) {
	shared := d.fills.DoChan(name, func() (any, error) {
		// A little shorter than its first caller waits, so that this one learns the cause.
		ctx, cancel := context.WithTimeout(context.Background(), LookupWithin-attemptLimit/10)
		defer cancel()
		return fill(ctx)
	})
	select {
	case result := <-shared:
		value, _ = result.Val.(T)
		return value, result.Err
	case <-time.After(time.Until(deadline)):
		return value, ErrSlow
	}
}

// Account returns an account's record, or nil if it has none.
func (d *Directory) Account(id quota.AccountID, deadline time.Time) (*Account, error) {
	p, err := d.cached(accountPage(id), deadline)
	if err != nil {
		return nil, err
	}
	return p.Accounts[id], nil
}

// Key returns what is stored under a hash, or nil.
func (d *Directory) Key(hash KeyHash, deadline time.Time) (*Key, error) {
	p, err := d.cached(keyPage(hash), deadline)
	if err != nil {
		return nil, err
	}
	return p.Keys[hash], nil
}

// Soon is the deadline of a look-up that starts now.
func Soon() time.Time { return time.Now().Add(LookupWithin) }

// Keys returns an account's keys, oldest first.
func (d *Directory) Keys(account *Account) ([]*Key, error) {
	var keys []*Key
	for _, id := range account.Keys {
		prefix, err := id.prefix()
		if err != nil {
			return nil, err
		}
		p, err := d.cached(keyPage(prefix), Soon())
		if err != nil {
			return nil, err
		}
		if key := p.keyByID(prefix); key != nil && key.Account == account.ID {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (p *page) keyByID(prefix KeyHash) *Key {
	for hash, key := range p.Keys {
		if [keyIDBytes]byte(hash[:]) == [keyIDBytes]byte(prefix[:]) {
			return key
		}
	}
	return nil
}

// AllAccounts returns every account's record, in no order.
func (d *Directory) AllAccounts(ctx context.Context) ([]*Account, error) {
	return collect(ctx, d, pageRange(0, pagesPerKind), func(p *page) map[quota.AccountID]*Account { return p.Accounts })
}

// AllKeys returns every key, in no order.
func (d *Directory) AllKeys(ctx context.Context) ([]*Key, error) {
	return collect(ctx, d, pageRange(pagesPerKind, pageCount), func(p *page) map[KeyHash]*Key { return p.Keys })
}

func collect[K comparable, V any](ctx context.Context, d *Directory, numbers []quota.Page, records func(*page) map[K]V) ([]V, error) {
	pages := make([]*page, len(numbers))
	err := eachPage(ctx, numbers, func(_ context.Context, i int) (err error) {
		pages[i], err = d.cached(numbers[i], Soon())
		return err
	})
	if err != nil {
		return nil, err
	}
	var all []V
	for _, p := range pages {
		for _, record := range records(p) {
			all = append(all, record)
		}
	}
	return all, nil
}

func eachPage(ctx context.Context, numbers []quota.Page, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPages)
	for i := range numbers {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, i)
		})
	}
	return group.Wait()
}
