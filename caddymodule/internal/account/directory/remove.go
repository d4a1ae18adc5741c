package directory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Erase makes the key one of a deleted account. It is revoked, and keeps no more than an import needs to refuse it.
func (k *Key) Erase() {
	*k = Key{Hash: k.Hash, Account: k.Account, Created: k.Created, Revoked: cmp.Or(k.Revoked, time.Now().UTC().Truncate(time.Second)), Erased: true}
}

// RemoveAccounts erases the keys of deleted accounts, and then drops their records. A repeat finishes what was cut short.
//
// stillDeleted is asked after a page has been read, and before anything of an account is removed from it. So an
// account that somebody creates again meanwhile loses nothing. It may be called for several accounts at once.
func (d *Directory) RemoveAccounts(ctx context.Context, ids []quota.AccountID, stillDeleted func(quota.AccountID) (bool, error)) error {
	if len(ids) == 0 {
		return nil
	}
	removed, byPage := map[quota.AccountID]bool{}, placesOf(ids, accountPage)
	for _, id := range ids {
		removed[id] = true
	}
	isDue := func(key *Key) bool { return removed[key.Account] && !key.Erased }
	keyPages, err := d.pagesWithKey(ctx, isDue)
	if err != nil {
		return err
	}
	err = d.change(ctx, keyPages, nil, func(_ quota.Page, p *page) error {
		for _, key := range p.Keys {
			if !isDue(key) {
				continue
			}
			deleted, err := stillDeleted(key.Account)
			if err != nil {
				return err
			}
			if deleted {
				key.Erase()
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return d.change(ctx, byPage.pages(), nil, func(number quota.Page, p *page) error {
		for _, i := range byPage[number] {
			id := ids[i]
			if p.Accounts[id] == nil {
				continue
			}
			deleted, err := stillDeleted(id)
			if err != nil {
				return err
			}
			if deleted {
				delete(p.Accounts, id)
			}
		}
		return nil
	})
}

// pagesWithKey returns the pages that hold a key that is wanted. It reads them all from the store, and
// trusts no account's list: a key that was being created as its account was deleted is on none.
func (d *Directory) pagesWithKey(ctx context.Context, wanted func(*Key) bool) (numbers []quota.Page, _ error) {
	err := d.scanInUse(ctx, pageRange(pagesPerKind, pageCount), func(number quota.Page, p *page) error {
		if slices.ContainsFunc(slices.Collect(maps.Values(p.Keys)), wanted) {
			numbers = append(numbers, number)
		}
		return nil
	})
	return numbers, err
}
