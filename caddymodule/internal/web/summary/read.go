package summary

import (
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Ledger is the part of the ledger that a summary is read from.
type Ledger interface {
	Books(quota.AccountID) ([]quota.Book, quota.EventNumber)
}

// Read returns the summary of an account that stood as s at the given time.
func Read(l Ledger, s standing.Standing, at quota.Instant) Summary {
	books, _ := l.Books(s.Account)
	return of(s.Account, s.Terms, s.Usage, books, at)
}
