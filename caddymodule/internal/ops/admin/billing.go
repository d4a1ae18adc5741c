package admin

import (
	"context"
	"errors"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/billing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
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

// statementOf returns the operation behind one form of statement, whose rows emit makes.
func statementOf[Row billing.Row](
	emit func(context.Context, billing.Books, *billing.Source, billing.Query, func(Row) error) error,
) func(*Service, context.Context, billing.Query, *reporter[Row]) (None, error) {
	return func(s *Service, ctx context.Context, q billing.Query, report *reporter[Row]) (None, error) {
		if q.Month == 0 {
			return None{}, invalid("a month is required, as YYYY-MM")
		}
		books, source, err := s.openBooks(q.Account, report.during("reading events"))
		if err != nil {
			return None{}, err
		}
		if q.Month > books.Now.Month() {
			return None{}, invalid("%s has not begun; in UTC it is %s", q.Month, books.Now.Month())
		}
		err = emit(ctx, books, source, q, report.row)
		if errors.Is(err, billing.ErrIncomplete) {
			err = conflict("%w", err)
		}
		return None{}, err
	}
}

func (s *Service) audit(ctx context.Context, q AuditQuery, report *reporter[None]) (billing.Report, error) {
	books, source, err := s.openBooks("", report.during("reading events"))
	if err != nil {
		return billing.Report{}, err
	}
	if q.Since > books.Now.Month() {
		return billing.Report{}, invalid("%s has not begun, so there would be nothing to check", q.Since)
	}
	return billing.Audit(ctx, books, source, q.Since)
}
