package directory

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Roster has what a listing needs of every account's record: its plan, its own limits, whether
// it is suspended and when it was created. Most accounts have the same settings, and share one copy of them.
type Roster struct {
	entries []rosterEntry
	shared  map[commonSettings]*Account
}

type rosterEntry struct {
	id       quota.AccountID
	created  time.Time
	settings *Account
}

// commonSettings are all that a listing needs of an account without limits of its own.
type commonSettings struct {
	plan      quota.PlanName
	suspended bool
}

// Roster reads every account's record.
func (d *Directory) Roster(ctx context.Context) (*Roster, error) {
	r := new(Roster)
	return r, d.scanInUse(ctx, pageRange(0, pagesPerKind), func(_ quota.Page, p *page) error {
		if r.entries == nil {
			// Pages are about equally full. Growing a long list is one copy, which Go cannot interrupt for requests.
			r.entries = make([]rosterEntry, 0, len(p.Accounts)*pagesPerKind*5/4)
		}
		for _, record := range p.Accounts {
			r.Add(record)
		}
		return nil
	})
}

// Add takes in an account that the roster does not have yet.
func (r *Roster) Add(record *Account) {
	r.entries = append(r.entries, rosterEntry{record.ID, record.Created, r.settingsOf(record)})
}

func (r *Roster) settingsOf(record *Account) *Account {
	if record.HasOwnLimits() {
		own := *record
		own.Keys, own.Families, own.Notifications = nil, nil, nil
		return &own
	}
	common := commonSettings{record.Plan, record.Suspended}
	if r.shared == nil {
		r.shared = map[commonSettings]*Account{}
	}
	if r.shared[common] == nil {
		r.shared[common] = &Account{Plan: record.Plan, Suspended: record.Suspended}
	}
	return r.shared[common]
}

// Len counts the accounts.
func (r *Roster) Len() int { return len(r.entries) }

// With yields each account of the roster or of others once, by id. It sorts others in place.
// The record is nil for an account that only others has, and is valid until the next is yielded.
func (r *Roster) With(others []quota.AccountID) iter.Seq2[quota.AccountID, *Account] {
	pace.SortFunc(r.entries, func(a, b rosterEntry) int { return cmp.Compare(a.id, b.id) })
	pace.SortFunc(others, cmp.Compare)
	return func(yield func(quota.AccountID, *Account) bool) {
		var record Account
		rest := others
		for _, entry := range r.entries {
			for ; len(rest) > 0 && rest[0] <= entry.id; rest = rest[1:] {
				if rest[0] != entry.id && !yield(rest[0], nil) {
					return
				}
			}
			record = *entry.settings
			record.ID, record.Created = entry.id, entry.created
			if !yield(entry.id, &record) {
				return
			}
		}
		for _, id := range rest {
			if !yield(id, nil) {
				return
			}
		}
	}
}
