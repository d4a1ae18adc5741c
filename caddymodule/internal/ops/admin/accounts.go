package admin

import (
	"context"
	"iter"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// AccountName names an account.
type AccountName struct {
	Account quota.AccountID `json:"account"`
}

// Account is an account's settings and its standing in the present period. A limit that does not exist is nil.
type Account struct {
	ID        quota.AccountID `json:"id"`
	Plan      quota.PlanName  `json:"plan"`
	Suspended bool            `json:"suspended"`
	// Created is zero for an account that is identified elsewhere and has no record.
	Created time.Time `json:"created,omitzero"`
	// Deleted is when the account was deleted. It is zero for one that exists.
	Deleted time.Time `json:"deleted,omitzero"`
	// Overrides are the limits that replace the plan's.
	Overrides []Setting `json:"overrides"`
	// Problem says why the account has no limits to go by, and so gets 503, or that its deletion is unfinished.
	Problem string `json:"problem,omitempty"`

	State standing.State `json:"standing"`

	Rate          *int64  `json:"rate"`
	WindowSeconds float64 `json:"window_seconds,omitempty"`
	Concurrency   *int    `json:"concurrency"`
	// Queue is how many requests may wait beyond Concurrency.
	Queue int `json:"queue"`
	// OverageAllowed is how many scans may be used beyond the included and the granted ones.
	OverageAllowed quota.Scans `json:"overage"`

	BillingID quota.BillingID `json:"billing_id,omitempty"`
	// CycleDay is the day of the month on which future periods start.
	CycleDay int `json:"cycle_day"`
	// Period names the present period, which runs from PeriodStart to just before
	// PeriodEnd. A trial is booked by periods too, but its scans never reset.
	Period      quota.Month `json:"period"`
	PeriodStart time.Time   `json:"period_start"`
	PeriodEnd   time.Time   `json:"period_end"`
	Trial       bool        `json:"trial"`
	standing.Figures
	Granted quota.Scans `json:"granted"`
	// Overage is the part of Used that was booked as overage, as in the statement.
	Overage quota.Scans `json:"overage_scans"`
}

// needsNoRecord reports whether an account may exist though the directory has no record of it:
// accounts can be identified outside Scanmeter, or the ledger has seen this one.
func (s *Service) needsNoRecord(id quota.AccountID) bool {
	profile := s.Ledger.Profile(id)
	return s.Plans.OutsideIdentities || s.Ledger.Plan(id) != "" || profile.DeletedAt != 0 || profile.BillingID != "" || len(profile.Calendar) > 0
}

func noAccount(id quota.AccountID) error {
	return missing(`there is no account %q; "account list" shows those there are`, id)
}

// findAccount brings the node up to date and returns an account's record. That is nil for one that needs none, or was deleted.
func (s *Service) findAccount(id quota.AccountID) (*directory.Account, error) {
	if err := directory.CheckAccountID(id); err != nil {
		return nil, invalid("%w", err)
	}
	if err := s.catchUp(); err != nil {
		return nil, err
	}
	if s.Ledger.Profile(id).Deleted {
		return nil, nil
	}
	record, err := s.Directory.Account(id, directory.Soon())
	if err == nil && record == nil && !s.needsNoRecord(id) {
		err = noAccount(id)
	}
	return record, err
}

// standingOf returns an account's standing in the present period. record may be nil.
func (s *Service) standingOf(id quota.AccountID, record *directory.Account) standing.Standing {
	return s.Plans.Read(s.Ledger, id, record, s.Ledger.Now())
}

// describe returns an account as the routes answer with it. record may be nil.
func (s *Service) describe(id quota.AccountID, record *directory.Account) Account {
	now := s.standingOf(id, record)
	a := Account{
		ID: id, Plan: now.Terms.Plan, Suspended: now.Suspended, Overrides: []Setting{}, State: now.State(),
		Period: now.Month, Trial: now.Trial, Figures: now.Figures(), Granted: now.Granted, Overage: now.Overage,
		PeriodStart: now.Period().Start, PeriodEnd: now.Period().End, CycleDay: now.Profile.Calendar.Day(), BillingID: now.Profile.BillingID,
		Queue: now.Terms.Queue, OverageAllowed: now.Terms.Overage,
	}
	if now.Profile.Deleted {
		a.Deleted = now.Profile.DeletedAt.Time()
	} else if now.Problem != nil {
		a.Problem = now.Problem.Error()
	}
	if rate := now.Terms.Rate; rate.Limit > 0 {
		a.Rate, a.WindowSeconds = new(rate.Limit), rate.Per.Seconds()
	}
	if now.Terms.Concurrency > 0 {
		a.Concurrency = new(now.Terms.Concurrency)
	}
	if record == nil {
		return a
	}
	a.Created = record.Created
	if !record.HasOwnLimits() {
		return a
	}
	own := AccountChange{Rate: record.Rate, Scans: record.Scans, Overage: record.Overage, Concurrency: record.Concurrency, Queue: record.Queue}
	for _, setting := range own.settings() {
		if setting.value != "" {
			a.Overrides = append(a.Overrides, setting.name)
		}
	}
	return a
}

func (s *Service) showAccount(_ context.Context, name AccountName) (Account, error) {
	record, err := s.findAccount(name.Account)
	if err != nil {
		return Account{}, err
	}
	account := s.describe(name.Account, record)
	if account.State != standing.StateDeleted {
		return account, nil
	}
	left, err := s.Directory.Account(name.Account, directory.Soon())
	if left != nil {
		account.Problem = `its deletion was cut short, and its settings are still stored; run "account delete" again`
	}
	return account, err
}

// listAccounts yields the accounts that exist, by id. It reads each one's standing as it yields it.
func (s *Service) listAccounts(ctx context.Context, _ None) (iter.Seq[Account], error) {
	if err := s.catchUp(); err != nil {
		return nil, err
	}
	roster, err := s.Directory.Roster(ctx)
	if err != nil {
		return nil, err
	}
	return func(yield func(Account) bool) {
		for id, record := range roster.With(s.Ledger.Accounts()) {
			account := s.describe(id, record)
			if account.State != standing.StateDeleted && !yield(account) {
				return
			}
		}
	}, nil
}
