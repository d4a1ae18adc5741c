package summary

import (
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

type stateBooks struct{ *quota.State }

func (s stateBooks) Books(id quota.AccountID) ([]quota.Book, quota.EventNumber) {
	return s.State.Books(id), s.LastEvent()
}

// Of is [Read] on a ledger's state.
func Of(state *quota.State, account quota.AccountID, terms *quota.Terms, at quota.Instant) Summary {
	return Read(stateBooks{state}, standing.Of(account, terms, state.Usage(account, at.Month(), terms)), at)
}
