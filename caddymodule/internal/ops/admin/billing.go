package admin

import (
	"context"
	"errors"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/billing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const routeAudit = "audit"

// Statement is a route that answers with rows.
type Statement[Row billing.Row] struct {
	name string
	emit func(context.Context, billing.Books, *billing.Source, billing.Query, func(Row) error) error
}

// The two forms of a statement.
var (
	ByAccount = Statement[billing.Line]{"statement", billing.Lines}
	ByRequest = Statement[billing.Entry]{"statement/detail", billing.Entries}
)

// AuditQuery narrows an audit.
type AuditQuery struct {
	// Since is the first month to check. Default: all.
	Since quota.Month `json:"since,omitzero"`
}

// openBooks returns a copy of the books of one account, or of all if account is "", and where their events are read.
func (s *Service) openBooks(account quota.AccountID, progress func(done, total int)) (books billing.Books, source *billing.Source, err error) {
	if account == "" {
		err = s.catchUp()
	} else {
		_, err = s.findAccount(account)
	}
	if err != nil {
		return books, nil, err
	}
	source = &billing.Source{
		History: s.history(), Progress: progress,
		Await: func(ctx context.Context, through quota.EventNumber) error {
			return events.AwaitPublished(ctx, s.Ledger, through)
		},
	}
	return billing.CopyBooks(s.Ledger, account), source, nil
}

func (s Statement[Row]) run(ctx context.Context, x *exchange, report *reporter[Row]) (None, error) {
	q, err := receive[billing.Query](x)
	if err != nil {
		return None{}, err
	}
	if q.Month == 0 {
		return None{}, invalid("a month is required, as YYYY-MM")
	}
	books, source, err := x.service.openBooks(q.Account, report.during("reading events"))
	if err != nil {
		return None{}, err
	}
	if q.Month > books.Now.Month() {
		return None{}, invalid("%s has not begun; in UTC it is %s", q.Month, books.Now.Month())
	}
	err = s.emit(ctx, books, source, q, report.row)
	if errors.Is(err, billing.ErrIncomplete) {
		err = conflict("%w", err)
	}
	return None{}, err
}

// Call asks a node for a statement. The rows are the whole of it only if Call returns nil.
func (s Statement[Row]) Call(ctx context.Context, c Client, q billing.Query, progress func(Step), row func(Row) error) error {
	response, err := c.postJSON(ctx, s.name, q)
	if err == nil {
		_, err = follow[Row, None](ctx, response, progress, row)
	}
	return err
}

func audit(ctx context.Context, x *exchange, report *reporter[None]) (billing.Report, error) {
	q, err := receive[AuditQuery](x)
	if err != nil {
		return billing.Report{}, err
	}
	books, source, err := x.service.openBooks("", report.during("reading events"))
	if err != nil {
		return billing.Report{}, err
	}
	if q.Since > books.Now.Month() {
		return billing.Report{}, invalid("%s has not begun, so there would be nothing to check", q.Since)
	}
	return billing.Audit(ctx, books, source, q.Since)
}

// Audit has a node recount the usage events.
func (c Client) Audit(ctx context.Context, q AuditQuery, progress func(Step)) (billing.Report, error) {
	response, err := c.postJSON(ctx, routeAudit, q)
	if err != nil {
		return billing.Report{}, err
	}
	return follow[None, billing.Report](ctx, response, progress, nil)
}
