package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/importfile"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	routeImport       = "import"
	routeImportDryRun = "import/dry-run"

	// balancesAtOnce share their log entries, and are few enough for requests to get in between.
	balancesAtOnce = 2000
	// importBacklog is the most unpublished events that an import leaves. At quota.MaxBacklog requests would get 503.
	importBacklog = quota.MaxBacklog / 5
)

// ImportChange is what an import does to one account.
type ImportChange struct {
	Account quota.AccountID `json:"account"`
	New     bool            `json:"new"`
	Plan    quota.PlanName  `json:"plan"`
	// PlanBefore is the plan of an account that is not new.
	PlanBefore quota.PlanName `json:"plan_before,omitempty"`
	NewKeys    int            `json:"new_keys"`
	// Balance is the new opening balance, or nil if it stays BalanceBefore.
	Balance       *quota.Scans `json:"balance"`
	BalanceBefore quota.Scans  `json:"balance_before"`
}

// ImportSummary counts what an import did, or in a dry run would do.
type ImportSummary struct {
	DryRun bool        `json:"dry_run"`
	Period quota.Month `json:"period"` // of the opening balances

	Accounts    int `json:"accounts"` // in the file
	NewAccounts int `json:"new_accounts"`
	PlanChanges int `json:"plan_changes"`
	NewKeys     int `json:"new_keys"`
	RevokedKeys int `json:"revoked_keys"` // in the file; they stay revoked
	Balances    int `json:"balances_set"`
	// UsedUp counts the accounts that their new balance leaves without a scan.
	UsedUp    int      `json:"used_up"`
	Unchanged int      `json:"unchanged"`
	Ignored   []string `json:"ignored_columns"`
}

// importPlan is a file, checked against the store.
type importPlan struct {
	service  *Service
	summary  ImportSummary
	problems importfile.Problems

	changes  []ImportChange
	records  map[quota.AccountID]*importfile.Account // to be written
	keys     []*directory.Key
	balances []*quota.Import
}

func importer(dryRun bool) func(context.Context, *exchange, *reporter[ImportChange]) (ImportSummary, error) {
	return func(ctx context.Context, x *exchange, report *reporter[ImportChange]) (ImportSummary, error) {
		p, err := planImport(ctx, x.service, x, report.during("checking"))
		if problems, ok := errors.AsType[importfile.Problems](err); ok {
			return ImportSummary{}, invalid("nothing was imported:\n%w", problems)
		} else if err != nil {
			return ImportSummary{}, err
		}
		if p.summary.DryRun = dryRun; dryRun {
			for _, change := range p.changes {
				if err := report.row(change); err != nil {
					return ImportSummary{}, err
				}
			}
		} else if err := p.apply(ctx, report); err != nil {
			return ImportSummary{}, fmt.Errorf("the import was applied in part; running it again finishes it: %w", err)
		}
		return p.summary, nil
	}
}

func planImport(ctx context.Context, s *Service, source io.Reader, progress func(done, total int)) (*importPlan, error) {
	plans := s.Plans.Set
	// No check repeats its value, which may be a key in the wrong column.
	file, err := importfile.Parse(source, importfile.Checks{
		Account: func(id string) error {
			if directory.CheckAccountID(quota.AccountID(id)) != nil {
				return fmt.Errorf("an account id has at most %d bytes, and no space at either end", directory.MaxAccountID)
			}
			return nil
		},
		Plan: func(name string) error {
			if _, ok := plans[quota.PlanName(name)]; !ok {
				return fmt.Errorf("the configuration has no such plan; it has %q", plans.Names())
			}
			return nil
		},
		Key: func(key string) error { return directory.Secret(key).Check() },
	})
	if err != nil {
		return nil, err
	}
	if err := s.catchUp(); err != nil {
		return nil, err
	}
	p := &importPlan{service: s, records: map[quota.AccountID]*importfile.Account{}, summary: ImportSummary{
		Period: s.Ledger.Now().Month(), Accounts: len(file.Accounts), Ignored: append([]string{}, file.Ignored...),
	}}
	for i := range file.Accounts {
		if i%balancesAtOnce == 0 {
			progress(i, len(file.Accounts))
		}
		if err := cmp.Or(ctx.Err(), p.add(&file.Accounts[i])); err != nil {
			return nil, err
		}
	}
	if len(p.problems) > 0 {
		slices.SortStableFunc(p.problems, func(a, b importfile.Problem) int { return a.Line - b.Line })
		return nil, p.problems
	}
	return p, nil
}

func (p *importPlan) add(row *importfile.Account) error {
	change := ImportChange{Account: quota.AccountID(row.ID), Plan: quota.PlanName(row.Plan)}
	stored, err := p.service.Directory.Account(change.Account, directory.Soon())
	if err != nil {
		return err
	}
	var record directory.Account
	if change.New = stored == nil; !change.New {
		record, change.PlanBefore = *stored, stored.Plan
	}
	if record.Plan = change.Plan; change.New {
		p.summary.NewAccounts++
	} else if change.Plan != change.PlanBefore {
		p.summary.PlanChanges++
	}
	if err := cmp.Or(p.addKeys(row, &record, &change), p.addBalance(row, &record, &change)); err != nil {
		return err
	}
	if change.Plan != change.PlanBefore || change.NewKeys > 0 {
		p.records[change.Account] = row
	} else if change.Balance == nil {
		p.summary.Unchanged++
		return nil
	}
	p.changes = append(p.changes, change)
	return nil
}

func (p *importPlan) addKeys(row *importfile.Account, record *directory.Account, change *ImportChange) error {
	listed, now := len(record.Keys), time.Now().UTC().Truncate(time.Second)
	for _, key := range row.Keys {
		hash := directory.KeyHash(key.Hash)
		switch stored, err := p.service.Directory.Key(hash, directory.Soon()); {
		case err != nil:
			return err
		case stored == nil:
			if !slices.Contains(record.Keys, hash.ID()) {
				listed++
			}
			change.NewKeys++
			p.keys = append(p.keys, &directory.Key{Hash: hash, Account: change.Account, Name: "imported", Created: now})
		case stored.Account != change.Account:
			p.problems = append(p.problems, importfile.Problem{Line: key.Line, Column: key.Column, Message: fmt.Sprintf("the key is %s of account %q already", hash.ID(), stored.Account)})
		case !stored.Revoked.IsZero():
			p.summary.RevokedKeys++
		}
	}
	if p.summary.NewKeys += change.NewKeys; listed > directory.MaxKeys {
		p.problems = append(p.problems, importfile.Problem{Line: row.Line, Message: fmt.Sprintf("the account would have %d keys; the limit is %d", listed, directory.MaxKeys)})
	}
	return nil
}

func (p *importPlan) addBalance(row *importfile.Account, record *directory.Account, change *ImportChange) error {
	found, err := directory.PlanOf(p.service.Plans.Set, record, "")
	if err != nil {
		return err
	}
	change.BalanceBefore = p.service.Ledger.Imported(change.Account, p.summary.Period, found.Terms.Once)
	usage := p.service.Ledger.Usage(change.Account, p.summary.Period, found.Terms)
	if row.Used == nil || quota.Scans(*row.Used) == change.BalanceBefore {
		return nil
	}
	change.Balance = new(quota.Scans(*row.Used))
	p.balances = append(p.balances, &quota.Import{Account: change.Account, Terms: found.Terms, Scans: *change.Balance})
	if p.summary.Balances++; usage.Limited() && usage.Used-change.BalanceBefore+*change.Balance >= usage.Limit {
		p.summary.UsedUp++
	}
	return nil
}

// apply stores the keys last, so that none works before its account has its balance.
func (p *importPlan) apply(ctx context.Context, report *reporter[ImportChange]) error {
	ids := make([]quota.AccountID, 0, len(p.records))
	for id := range p.records {
		ids = append(ids, id)
	}
	err := p.service.Directory.ChangeAccounts(ctx, ids, report.during("storing accounts"), func(record *directory.Account, _ bool) error {
		row := p.records[record.ID]
		record.Plan = quota.PlanName(row.Plan)
		for _, key := range row.Keys {
			record.ListKey(key.Hash)
		}
		return nil
	})
	if err != nil {
		return err
	}
	done := 0
	for some := range slices.Chunk(p.balances, balancesAtOnce) {
		report.during("storing usage")(done, len(p.balances))
		if err := p.setBalances(ctx, some); err != nil {
			return err
		}
		done += len(some)
	}
	return p.service.Directory.AddKeys(ctx, p.keys, report.during("storing keys"))
}

func (p *importPlan) setBalances(ctx context.Context, balances []*quota.Import) error {
	last := p.service.Ledger.LastEvent()
	if err := cmp.Or(ctx.Err(), events.AwaitPublished(ctx, p.service.Ledger, last-min(last, importBacklog))); err != nil {
		return err
	}
	calls := make([]*ledger.Call, len(balances))
	for i, balance := range balances {
		calls[i] = p.service.Ledger.Submit(balance, ledger.Options{Within: ledger.SettleWithin})
	}
	for i, call := range calls {
		if outcome := call.Result().Outcome; outcome == quota.Unknown {
			return ledger.ErrUnknown
		} else if outcome != quota.Done {
			return fmt.Errorf("the ledger refused the balance of account %q: %s", balances[i].Account, outcome)
		}
	}
	return nil
}

// Import sends a CSV file to a node. With planned it is a dry run, which reports each change to that and makes none.
func (c Client) Import(ctx context.Context, file io.Reader, progress func(Step), planned func(ImportChange) error) (ImportSummary, error) {
	route := routeImport
	if planned != nil {
		route = routeImportDryRun
	}
	response, err := c.post(ctx, route, file)
	if err != nil {
		return ImportSummary{}, err
	}
	summary, err := follow[ImportChange, ImportSummary](ctx, response, progress, planned)
	return summary, unsure(err, "running it again finishes it")
}
