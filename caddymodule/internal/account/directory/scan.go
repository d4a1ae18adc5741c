package directory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// The functions in this file read many pages, and hold only a few at a time. They
// add nothing to the cache, where the pages of a million accounts would double a node's memory.

// maxWidth is the most pages that are read, or written, at once.
const maxWidth = 8

// readWidth is how many pages are read at once. A large one takes milliseconds to
// fetch and decode, so this leaves half of the cores to requests and the garbage collector.
func readWidth() int { return min(maxWidth, max(1, runtime.GOMAXPROCS(0)/2)) }

// writeWidth is more, since a write also waits for the disk.
func writeWidth() int { return min(maxWidth, 2*readWidth()) }

// eachPage calls do with each index of numbers, up to width at once, and stops at the first error.
func eachPage(ctx context.Context, numbers []quota.Page, width int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(width)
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

// scan reads each of the pages, and calls visit with one at a time, in no order.
func (d *Directory) scan(ctx context.Context, numbers []quota.Page, read func(context.Context, quota.Page) (*page, error), visit func(quota.Page, *page) error) error {
	turn := make(chan *pace.Pacer, 1) // whoever holds the pacer may visit
	turn <- new(pace.Pacer)
	return eachPage(ctx, numbers, readWidth(), func(ctx context.Context, i int) error {
		p, err := read(ctx, numbers[i])
		if err != nil {
			return err
		}
		pacer := <-turn
		defer func() { turn <- pacer }()
		pacer.Step()
		return visit(numbers[i], p)
	})
}

// readFresh reads a page from the store. If the cache has the same, the two share their records.
func (d *Directory) readFresh(ctx context.Context, number quota.Page) (*page, error) {
	ctx, cancel := context.WithTimeout(ctx, changeWithin)
	defer cancel()
	return d.readWithRetries(ctx, number, d.known(number, d.generations[number].Load()))
}

// inUse returns those of the pages that are stored, or should be. The others have never been written.
func (d *Directory) inUse(ctx context.Context, numbers []quota.Page) (used []quota.Page, _ error) {
	stored, err := d.store.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	for _, number := range numbers {
		recorded, err := d.ledger.Revision(number)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
		unannounced := recorded == 0 && slices.Contains(stored, Slot(number))
		if unannounced {
			d.surveyed.Store(false) // or a read that fails to find the page would take it for empty
		}
		if recorded > 0 || unannounced {
			used = append(used, number)
		}
	}
	return used, nil
}

// scanInUse visits those of the pages that are in use, and fails at a damaged one.
func (d *Directory) scanInUse(ctx context.Context, numbers []quota.Page, visit func(quota.Page, *page) error) error {
	used, err := d.inUse(ctx, numbers)
	if err != nil {
		return err
	}
	return d.scan(ctx, used, d.readFresh, func(number quota.Page, p *page) error {
		if p.sequence == 0 { // a read can let this pass if a survey has just ended
			return fmt.Errorf("page %d of the directory %w: it is listed, and NATS does not find it", number, ErrDamaged)
		}
		return visit(number, p)
	})
}

// scanPastDamage is scanInUse, but it goes on past the damaged pages, and returns them in order.
func (d *Directory) scanPastDamage(ctx context.Context, numbers []quota.Page, visit func(quota.Page, *page) error) (damaged []quota.Page, _ error) {
	used, err := d.inUse(ctx, numbers)
	if err != nil {
		return nil, err
	}
	err = d.scan(ctx, used, d.readUnlessDamaged, func(number quota.Page, p *page) error {
		if p == nil || p.sequence == 0 { // the second is listed, and was not found
			damaged = append(damaged, number)
			return nil
		}
		return visit(number, p)
	})
	slices.Sort(damaged)
	return damaged, err
}

// readUnlessDamaged returns nil for a damaged page, and does not wait for that to pass.
func (d *Directory) readUnlessDamaged(ctx context.Context, number quota.Page) (*page, error) {
	p, err := d.readOnce(ctx, number, nil)
	if errors.Is(err, ErrUnreachable) { // one slow answer must not end a long scan
		ctx, cancel := context.WithTimeout(ctx, LookupWithin)
		defer cancel()
		p, err = d.readWithRetries(ctx, number, nil)
	}
	if errors.Is(err, ErrDamaged) {
		return nil, nil
	}
	return p, err
}

// places groups the indexes of a list by the page that each item belongs on.
type places map[quota.Page][]int32

func placesOf[Item any](items []Item, pageOf func(Item) quota.Page) places {
	byPage := places{}
	for i, item := range items {
		number := pageOf(item)
		byPage[number] = append(byPage[number], int32(i))
	}
	return byPage
}

func (p places) pages() []quota.Page { return slices.Sorted(maps.Keys(p)) }

// LookUpAccounts calls visit with the index of each id and its record, which is nil if there is none. The calls come in no order.
func (d *Directory) LookUpAccounts(ctx context.Context, ids []quota.AccountID, visit func(i int, record *Account) error) error {
	return lookUp(ctx, d, ids, accountPage, func(i int, p *page) error { return visit(i, p.Accounts[ids[i]]) })
}

// LookUpKeys is [Directory.LookUpAccounts] for keys.
func (d *Directory) LookUpKeys(ctx context.Context, hashes []KeyHash, visit func(i int, key *Key) error) error {
	return lookUp(ctx, d, hashes, keyPage, func(i int, p *page) error { return visit(i, p.Keys[hashes[i]]) })
}

// lookUp calls visit with the index of each item and its page. It reads each page once.
func lookUp[Item any](ctx context.Context, d *Directory, items []Item, pageOf func(Item) quota.Page, visit func(int, *page) error) error {
	byPage := placesOf(items, pageOf)
	return d.scan(ctx, byPage.pages(), d.readFresh, func(number quota.Page, p *page) error {
		for _, i := range byPage[number] {
			if err := visit(int(i), p); err != nil {
				return err
			}
		}
		return nil
	})
}
