package directory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

// changeWithin bounds the rewriting of one page.
const changeWithin = 10 * time.Second

// Progress is told how many pages of a bulk change are done. It may be nil.
type Progress func(done, total int)

// change rewrites pages, and announces those that it wrote even if others failed.
func (d *Directory) change(ctx context.Context, numbers []quota.Page, progress Progress, edit func(quota.Page, *page) error) error {
	var mu sync.Mutex
	var written []quota.Page
	done := 0
	err := eachPage(ctx, numbers, func(ctx context.Context, i int) error {
		ctx, cancel := context.WithTimeout(ctx, changeWithin)
		defer cancel()
		wrote, err := d.rewrite(ctx, numbers[i], func(p *page) error { return edit(numbers[i], p) })
		mu.Lock()
		defer mu.Unlock()
		if wrote {
			written = append(written, numbers[i])
		}
		if done++; progress != nil {
			progress(done, len(numbers))
		}
		return err
	})
	if len(written) == 0 {
		return err
	}
	if late := d.announce(written); late != nil && err == nil {
		return fmt.Errorf("the change is stored, but may take %v to reach every node: %w", pageTTL, late)
	}
	return err
}

// ChangeAccounts calls edit with each account's record, which it may change. For an
// account without one, exists is false and the record is new. edit may be called
// again for the same account, and for several accounts at once. Each page is changed
// whole or not at all.
func (d *Directory) ChangeAccounts(ctx context.Context, ids []quota.AccountID, progress Progress, edit func(record *Account, exists bool) error) error {
	byPage := map[quota.Page][]quota.AccountID{}
	for _, id := range ids {
		if err := CheckAccountID(id); err != nil {
			return err
		}
		byPage[accountPage(id)] = append(byPage[accountPage(id)], id)
	}
	now := time.Now().UTC().Truncate(time.Second)
	return d.change(ctx, slices.Sorted(maps.Keys(byPage)), progress, func(number quota.Page, p *page) error {
		for _, id := range byPage[number] {
			record, exists := p.Accounts[id]
			if !exists {
				record = &Account{ID: id, Created: now}
				p.Accounts[id] = record
			}
			if err := edit(record, exists); err != nil {
				return err
			}
			if len(record.Keys) > MaxKeys {
				return fmt.Errorf("account %q would have %d keys; the limit is %d", id, len(record.Keys), MaxKeys)
			}
		}
		return nil
	})
}

// ChangeAccount is ChangeAccounts for one, and returns the record as it was stored.
func (d *Directory) ChangeAccount(ctx context.Context, id quota.AccountID, edit func(record *Account, exists bool) error) (stored *Account, err error) {
	err = d.ChangeAccounts(ctx, []quota.AccountID{id}, nil, func(record *Account, exists bool) error {
		stored = record
		return edit(record, exists)
	})
	return stored, err
}

// ListKey notes a key in its account's record, which must be stored before the
// key is, so that no key works that a listing would miss.
func (a *Account) ListKey(hash KeyHash) {
	if id := hash.ID(); !slices.Contains(a.Keys, id) {
		a.Keys = append(a.Keys, id)
	}
}

// AddKeys stores keys that their accounts list. One that is there already stays as it is, revoked or not.
func (d *Directory) AddKeys(ctx context.Context, keys []*Key, progress Progress) error {
	byPage := map[quota.Page][]*Key{}
	for _, key := range keys {
		byPage[keyPage(key.Hash)] = append(byPage[keyPage(key.Hash)], key)
	}
	return d.change(ctx, slices.Sorted(maps.Keys(byPage)), progress, func(number quota.Page, p *page) error {
		for _, key := range byPage[number] {
			if stored := p.Keys[key.Hash]; stored == nil {
				p.Keys[key.Hash] = key
			} else if stored.Account != key.Account {
				return fmt.Errorf("key %s belongs to account %q", key.Hash.ID(), stored.Account)
			}
		}
		return nil
	})
}

// CreateKey makes a key for an account that has a record. A zero expires never comes.
func (d *Directory) CreateKey(ctx context.Context, account quota.AccountID, name string, expires time.Time) (Secret, *Key, error) {
	secret := NewSecret()
	key := &Key{Hash: secret.Hash(), Account: account, Name: name, Created: time.Now().UTC().Truncate(time.Second), Expires: expires}
	_, err := d.ChangeAccount(ctx, account, func(record *Account, exists bool) error {
		if !exists {
			return fmt.Errorf("account %q: %w", account, ErrNotFound)
		}
		record.ListKey(key.Hash)
		return nil
	})
	if err == nil {
		err = d.AddKeys(ctx, []*Key{key}, nil)
	}
	if err != nil {
		return "", nil, err
	}
	return secret, key, nil
}

// RevokeKey ends a key for good.
func (d *Directory) RevokeKey(ctx context.Context, id KeyID) (key *Key, err error) {
	prefix, err := id.prefix()
	if err != nil {
		return nil, err
	}
	err = d.change(ctx, []quota.Page{keyPage(prefix)}, nil, func(_ quota.Page, p *page) error {
		if key = p.keyByID(prefix); key == nil {
			return fmt.Errorf("key %s: %w", id, ErrNotFound)
		}
		if key.Revoked.IsZero() {
			key.Revoked = time.Now().UTC().Truncate(time.Second)
		}
		return nil
	})
	return key, err
}

// ChangeNotifications edits an account's webhook settings, giving it a secret if it has none.
func (d *Directory) ChangeNotifications(ctx context.Context, id quota.AccountID, edit func(*Notifications)) (*Notifications, error) {
	record, err := d.ChangeAccount(ctx, id, func(record *Account, _ bool) error {
		if record.Notifications == nil {
			record.Notifications = &Notifications{Secret: webhook.NewSecret()}
		}
		edit(record.Notifications)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return record.Notifications, nil
}

// Notifications returns an account's webhook settings, giving it a secret if it has none.
func (d *Directory) Notifications(ctx context.Context, id quota.AccountID) (*Notifications, error) {
	record, err := d.Account(id, Soon())
	if err != nil {
		return nil, err
	}
	if record != nil && record.Notifications != nil {
		return record.Notifications, nil
	}
	return d.ChangeNotifications(ctx, id, func(*Notifications) {})
}

// Replace makes the given records the whole directory.
func (d *Directory) Replace(ctx context.Context, accounts []*Account, keys []*Key, progress Progress) error {
	var wanted [pageCount]page
	for i := range wanted {
		wanted[i] = page{Accounts: map[quota.AccountID]*Account{}, Keys: map[KeyHash]*Key{}}
	}
	for _, account := range accounts {
		if account == nil {
			return errors.New("an account's record is empty")
		}
		wanted[accountPage(account.ID)].Accounts[account.ID] = account
	}
	for _, key := range keys {
		wanted[keyPage(key.Hash)].Keys[key.Hash] = key
	}
	return d.change(ctx, pageRange(0, pageCount), progress, func(number quota.Page, p *page) error {
		p.Accounts, p.Keys = wanted[number].Accounts, wanted[number].Keys
		return nil
	})
}
