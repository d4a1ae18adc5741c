package events

import (
	"cmp"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Scope is the usage that somebody may see, in receipts, listings and statements alike.
type Scope struct {
	// Account is "" for all accounts, which only [Receipts.Find] takes.
	Account quota.AccountID
	// Keys is nil for all of the account's requests. Otherwise only those that were made with one of the keys are seen.
	Keys []quota.KeyID
	// Since hides the requests that were admitted up to then, such as those of a deleted account that had the same id.
	Since quota.Instant
}

// ShowsKey reports whether a key's usage may be seen. What belongs to no key is seen only with the whole account.
func (s Scope) ShowsKey(key quota.KeyID) bool {
	return s.Keys == nil || key != "" && slices.Contains(s.Keys, key)
}

// ShowsEvent reports whether an event may be seen. One of a request goes by its admission, and any other by its own time.
func (s Scope) ShowsEvent(e *Event) bool {
	return s.covers(e.Subject, e.Data.KeyID, cmp.Or(e.Data.Admitted, e.Time))
}

func (s Scope) covers(account quota.AccountID, key quota.KeyID, admitted time.Time) bool {
	return (s.Account == "" || s.Account == account) && s.ShowsKey(key) && quota.At(admitted) > s.Since
}

// floor is a time before which no event is of a request in the scope.
func (s Scope) floor() time.Time { return s.Since.Time().Add(-ClockSlack) }
