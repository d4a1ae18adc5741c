package directory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Salvage is what can be read of a directory that may be damaged.
type Salvage struct {
	Accounts []*Account
	Keys     []*Key
	// Damaged are the pages that cannot be read, in order.
	Damaged []quota.Page
}

// Page returns the page that holds the account's record.
func (a *Account) Page() quota.Page { return accountPage(a.ID) }

// Page returns the page that holds the key.
func (k *Key) Page() quota.Page { return keyPage(k.Hash) }

// ReadAll calls visit with the records of each page that is in use, and goes on past the damaged pages, which it returns in order.
// All keys come before the first account: a key is listed in its account before it is stored, so no key is newer than its account's record.
func (d *Directory) ReadAll(ctx context.Context, visit func([]*Account, []*Key) error) (damaged []quota.Page, _ error) {
	visitPage := func(_ quota.Page, p *page) error {
		return visit(slices.Collect(maps.Values(p.Accounts)), slices.Collect(maps.Values(p.Keys)))
	}
	ofKeys, err := d.scanPastDamage(ctx, pageRange(pagesPerKind, pageCount), visitPage)
	if err != nil {
		return nil, err
	}
	ofAccounts, err := d.scanPastDamage(ctx, pageRange(0, pagesPerKind), visitPage)
	if err != nil {
		return nil, err
	}
	return append(ofAccounts, ofKeys...), nil
}

// Salvage gathers all that [Directory.ReadAll] finds.
func (d *Directory) Salvage(ctx context.Context) (_ *Salvage, err error) {
	s := new(Salvage)
	s.Damaged, err = d.ReadAll(ctx, func(accounts []*Account, keys []*Key) error {
		s.Accounts, s.Keys = append(s.Accounts, accounts...), append(s.Keys, keys...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// IsDamaged reports whether a page is among those that could not be read.
func (s *Salvage) IsDamaged(page quota.Page) bool {
	_, found := slices.BinarySearch(s.Damaged, page)
	return found
}

// Complete makes the accounts agree with the keys again, and returns a sentence for each
// record that is known to be lost. A key whose account is lost gets a suspended account, since
// nobody knows its plan or whether it was suspended. A key that is lost is known by its account's list.
func (s *Salvage) Complete() (lost []string) {
	places := map[quota.AccountID]int{}
	for i, account := range s.Accounts {
		places[account.ID] = i
	}
	present := map[KeyID]bool{}
	for _, key := range s.Keys {
		present[key.Hash.ID()] = true
		if key.Erased || !s.IsDamaged(accountPage(key.Account)) {
			continue
		}
		if _, known := places[key.Account]; !known {
			places[key.Account] = len(s.Accounts)
			s.Accounts = append(s.Accounts, &Account{ID: key.Account, Suspended: true, Created: time.Now().UTC().Truncate(time.Second)})
			lost = append(lost, fmt.Sprintf(`the settings of account %q are lost, so it is suspended and has no plan; "account set" mends that`, key.Account))
		}
		account := s.Accounts[places[key.Account]]
		account.ListKey(key.Hash)
		family, err := FamilyOf(account, key.identity())
		if family != nil {
			account.joinFamily(key)
		} else if err != nil && !key.hasEnded(time.Now()) {
			lost = append(lost, fmt.Sprintf(`the limits of key %s of account %q are lost, so it is refused; "key set" mends that`, key.Hash.ID(), key.Account))
		}
	}
	for _, account := range s.Accounts {
		for _, id := range account.Keys {
			if prefix, err := id.prefix(); err == nil && !present[id] && s.IsDamaged(keyPage(prefix)) {
				lost = append(lost, fmt.Sprintf("key %s of account %q is lost; create or import it again", id, account.ID))
			}
		}
	}
	slices.Sort(lost)
	return lost
}

// Repair writes the salvage's damaged pages anew, with those of its records that belong
// on them. The caller has added these. No other page changes, and neither does one that
// has become readable meanwhile.
func (d *Directory) Repair(ctx context.Context, s *Salvage) error {
	wanted := distribute(s.Accounts, s.Keys)
	return d.announcing(ctx, s.Damaged, nil, func(ctx context.Context, number quota.Page) (rewritten, error) {
		recorded, err := d.ledger.Revision(number)
		if err != nil {
			return rewritten{}, err
		}
		p := wanted[number]
		p.Revision = (recorded/revisionsPerSlot + 1) * revisionsPerSlot
		// The new slot is empty, unless a repair died before it could announce it.
		_, p.sequence, err = d.store.Get(ctx, slotOf(number, p.Revision))
		if err != nil {
			return rewritten{}, err
		}
		if _, err := d.readWithRetries(ctx, number, nil); !errors.Is(err, ErrDamaged) {
			return rewritten{}, err
		}
		data, err := p.encodeNext()
		if err != nil {
			return rewritten{}, err
		}
		result, err := d.writeNext(ctx, number, p, data)
		if err != nil {
			return rewritten{}, err // to announce a slot that may be empty would lose a page that may yet be read
		}
		return result, nil
	})
}

// AdmitDoubted undoes every revocation and suspension that a repair has made, and that no
// operator has confirmed since. It counts those among the salvage's records.
func (d *Directory) AdmitDoubted(ctx context.Context, s *Salvage) (admitted int, _ error) {
	var numbers []quota.Page
	for _, account := range s.Accounts {
		if account.Doubted {
			numbers = append(numbers, account.Page())
		}
	}
	for _, key := range s.Keys {
		if key.Doubted {
			numbers = append(numbers, key.Page())
		}
	}
	admitted = len(numbers)
	slices.Sort(numbers)
	return admitted, d.change(ctx, slices.Compact(numbers), nil, func(_ quota.Page, p *page) error {
		for _, account := range p.Accounts {
			if account.Doubted {
				account.Suspended, account.Doubted = false, false
			}
		}
		for _, key := range p.Keys {
			if key.Doubted {
				key.Revoked, key.Doubted = time.Time{}, false
			}
		}
		return nil
	})
}
