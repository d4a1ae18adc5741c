package summary

import (
	"context"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/billing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Reader answers a page's questions about an account. A node has one. It is safe for concurrent use.
type Reader struct {
	Ledger    Ledger
	Directory *directory.Directory
	Receipts  *events.Receipts
	Billing   *billing.Source

	downloads downloads
}

// Overview returns the view's overview, and the account's record, which is nil if the directory has none.
func (r *Reader) Overview(v View) (Overview, *directory.Account, error) {
	record, err := r.Directory.Account(v.Standing.Account, directory.Soon())
	var keys []*directory.Key
	if record != nil {
		keys, err = r.Directory.Keys(record)
	}
	if err != nil {
		return Overview{}, nil, err
	}
	return v.Overview(r.Ledger, record, keys), record, nil
}

// MaxQueryBytes is the size of the largest RequestQuery in JSON.
const MaxQueryBytes = 16 << 10

// RequestQuery asks for a page of an account's requests. A page sends it
// in a body and never in a URL, since people paste keys into search boxes.
type RequestQuery struct {
	// ID is ours or the client's own. It, Outcome and Key are "" for any.
	ID      string         `json:"id"`
	Outcome events.Outcome `json:"outcome"`
	Key     quota.KeyID    `json:"key"`
	// Limit and Token are as in [events.Listing].
	Limit int    `json:"limit"`
	Token string `json:"token"`
}

// RequestPage is an [events.Page] in JSON.
type RequestPage struct {
	Receipts   []events.Receipt `json:"receipts"`
	Next       string           `json:"next"`
	Incomplete bool             `json:"incomplete"`
}

// Requests returns a page of the requests that the view shows. A bad query is an [events.ErrBadListing].
func (r *Reader) Requests(ctx context.Context, v View, q RequestQuery) (RequestPage, error) {
	scope := v.scope()
	if q.Key != "" {
		scope.Keys = slices.DeleteFunc([]quota.KeyID{q.Key}, func(id quota.KeyID) bool { return !v.showsKey(id) })
	}
	page, err := r.Receipts.List(ctx, events.Listing{Scope: scope, Outcome: q.Outcome, ID: q.ID, Limit: q.Limit, Token: q.Token})
	return RequestPage{Receipts: append([]events.Receipt{}, page.Receipts...), Next: page.Next, Incomplete: page.Incomplete}, err
}
