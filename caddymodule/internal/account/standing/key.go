package standing

import (
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// noKeyCap is the cap of a key that has no limit of scans. No key reaches
// it, but the ledger reports a key's own usage only if the key has a cap.
const noKeyCap = quota.MaxScans

// KeyCap is the cap that the ledger is told for a key with these limits.
func KeyCap(limits directory.KeyLimits) quota.Scans {
	if limits.Scans == nil {
		return noKeyCap
	}
	return *limits.Scans
}

// HasKeyCap reports whether usage is that of a request whose key has a limit of scans.
func HasKeyCap(usage quota.Usage) bool { return usage.Key.Capped && usage.Key.Limit != noKeyCap }

// KeyDecides reports whether it is the key's cap, more than the account's limit or as much, that says how many scans a request may use.
func KeyDecides(usage quota.Usage) bool {
	return HasKeyCap(usage) && (!usage.Limited() || usage.Key.Remaining() <= usage.Remaining())
}

// ForKey returns the standing as a key with limits of its own is shown it. rate is the key's, or 0.
func (s Standing) ForKey(rate int64) Standing {
	own := s.UsageOfKey()
	terms := *s.Terms
	terms.Included, terms.Overage, terms.Alerts, terms.OwnAlerts = own.Included, 0, nil, nil
	if rate > 0 && (terms.Rate.Limit == 0 || rate < terms.Rate.Limit) {
		terms.Rate.Limit = rate
	}
	s.ofKey = s.outlookOfKey()
	s.Terms, s.Usage = &terms, own
	return s
}

// UsageOfKey returns the usage that a key with limits of its own is shown.
//
// Used and Held are those of the key and its rotations, so other keys' usage is not given away.
// The limits are what the key has used plus what it may still use, so a client that subtracts
// finds how many scans it will really get, whether the key or the account runs out first.
func (s Standing) UsageOfKey() quota.Usage {
	own := quota.Usage{
		Month: s.Month, Trial: s.Trial, Bounds: s.Bounds, Used: s.Key.Used, Held: s.Key.Held,
		Included: quota.Unlimited, Limit: quota.Unlimited, Balance: s.Credits(),
	}
	switch {
	case KeyDecides(s.Usage):
		own.Included, own.Limit = s.Key.Limit, s.Key.Limit
	case HasKeyCap(s.Usage):
		own.Included, own.Limit = own.Used+s.Remaining(), own.Used+s.Remaining()
	case s.Limited():
		own.Included, own.Limit = own.Used+s.IncludedLessUsed(), own.Used+s.Remaining()
	}
	if own.Limited() {
		own.Balance = min(own.Balance, own.Remaining())
	}
	return own
}

// FamilyUsed adds up what a family of keys has used in the standing's period. books are the account's.
func (s Standing) FamilyUsed(books []quota.Book, family quota.KeyID) (used quota.Scans) {
	for i := range books {
		book := &books[i]
		if book.Trial != s.Trial || !s.Trial && book.Month != s.Month {
			continue
		}
		for _, key := range book.FamilyKeys(family) {
			used += key.Used
		}
	}
	return used
}
