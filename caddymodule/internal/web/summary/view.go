// Package summary is what the two web pages show of one account: its standing with a chart
// and a forecast, its periods, keys and credits, and its requests. All figures are worked out here.
package summary

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Ledger is the part of the ledger that the pages are read from.
type Ledger interface {
	Books(quota.AccountID) ([]quota.Book, quota.EventNumber)
	Grants(quota.AccountID) []quota.GrantView
	OpenWork(quota.AccountID) []quota.OpenWork
}

// View is an account, and how much of it the reader of a page may see.
// With only Standing and At, it is all that a customer may.
type View struct {
	// Standing is where the account stood at the time At, with its Profile. If Keys is set, its figures are theirs.
	Standing standing.Standing
	At       quota.Instant

	// Key is the key that the reader has signed in with, or "".
	Key quota.KeyID
	// Keys is nil for a reader who sees the whole account. For a key with limits of its own, it is that key's family.
	Keys []quota.KeyID
	// Operator adds what customers are not shown: the reasons for grants, and an earlier account of the same id.
	Operator bool
}

func (v View) isOfKey() bool { return v.Keys != nil }

// scope is the usage that the view shows.
func (v View) scope() events.Scope {
	return events.Scope{Account: v.Standing.Account, Keys: v.Keys, Since: v.since()}
}

func (v View) showsKey(id quota.KeyID) bool { return v.scope().ShowsKey(id) }

// since is the time up to which nothing may be shown, because it was an earlier account's. It is 0 if there was none.
func (v View) since() quota.Instant {
	if v.Operator {
		return 0
	}
	return v.Standing.Profile.DeletedAt
}

// period returns the account's period that starts in a month.
func (v View) period(month quota.Month) quota.Period {
	return v.Standing.Profile.Calendar.Bounds(month).Of(month)
}

// predates reports whether a time is not after the deletion of an earlier account.
func (v View) predates(t time.Time) bool { return v.since() != 0 && quota.At(t) <= v.since() }
