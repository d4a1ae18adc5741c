package billing

import (
	"context"
	"errors"
	"io"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// View is the part of one account's statement that one of its clients may see.
// Without Keys and Since it adds up to the account's lines in the operator's statement.
type View struct {
	events.Scope
	Month quota.Month
}

// errNoAccount keeps a View without an account from being read as a [Query] for all of them.
var errNoAccount = errors.New("a customer's statement needs an account")

// WriteCSV writes the view's [Entries], and checks that all of the account's add up, the hidden ones too. After an error, what
// was written must not be used. The text of an [ErrIncomplete] is for the operator, since it has the whole account's figures.
func (v View) WriteCSV(ctx context.Context, w io.Writer, source *Source) error {
	if v.Account == "" {
		return errNoAccount
	}
	return WriteCSV(w, func(emit func(Entry) error) error {
		return source.eachEntry(ctx, Query{Month: v.Month, Account: v.Account}, func(e *events.Event, period quota.Period) error {
			if !v.ShowsEvent(e) {
				return nil
			}
			return emit(v.entryOf(e, period))
		})
	})
}

// entryOf leaves out what the operator noted for their own use: who made a change, and the reason for a grant
// or a revocation. A view of some keys also lacks the ids of grants, which often name the account's orders.
func (v View) entryOf(e *events.Event, period quota.Period) Entry {
	entry := entryOf(e, period)
	entry.By = ""
	if e.Type == events.Granted || e.Type == events.Revoked {
		entry.Reason = ""
	}
	if v.Keys != nil {
		entry.PaidBy = nil
	}
	return entry
}
