package admin

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/importfile"
)

// importPlan is what an import has to change: the difference between a file and the store.
type importPlan struct {
	service  *Service
	now      quota.Instant
	summary  ImportSummary
	problems importfile.Problems

	accounts []plannedAccount  // in the order of the file
	deleted  []quota.AccountID // the ids that are created again
}

// plannedAccount is what an import has to do for one account of the file. There may be a
// million, so the commands and the keys' records are made from it only as they are sent.
type plannedAccount struct {
	*importfile.Account
	keyStates     []keyState // of each of its Keys
	changesRecord bool
	profile       *quota.SetAccount // or nil
	// balanceTerms are nil unless its Used is to be set, as the opening balance of period.
	balanceTerms *quota.Terms
	period       quota.Month
	// change is kept only in a dry run, and only if anything changes.
	change *ImportChange
}

// keyState is what the store has of a key in the file.
type keyState uint8

const (
	keyIsNew keyState = iota
	keyIsStored
	keyIsRevoked
	keyIsAnothers // of another account
)

// newKeys yields the account's keys that are not stored yet.
func (a *plannedAccount) newKeys(yield func(directory.KeyHash) bool) {
	for i, key := range a.Keys {
		if a.keyStates[i] == keyIsNew && !yield(key.Hash) {
			return
		}
	}
}

func (a *plannedAccount) setsProfile() bool { return a.profile != nil }
func (a *plannedAccount) setsRecord() bool  { return a.changesRecord }
func (a *plannedAccount) setsBalance() bool { return a.balanceTerms != nil }

// those returns the accounts that keep accepts, in order.
func (p *importPlan) those(keep func(*plannedAccount) bool) (kept []*plannedAccount) {
	for i := range p.accounts {
		if keep(&p.accounts[i]) {
			kept = append(kept, &p.accounts[i])
		}
	}
	return kept
}

// planImport reads a file and compares it with the store. It changes nothing.
// The faults of the file are returned as [importfile.Problems].
func planImport(ctx context.Context, s *Service, source io.Reader, options ImportOptions, dryRun bool, progress func(done, total int)) (*importPlan, error) {
	file, err := importfile.Parse(source, importfile.Rules{Plans: s.Plans.Set.Names(), MinKeyLength: options.MinKeyLength})
	if err != nil {
		return nil, err
	}
	if err := s.catchUp(); err != nil {
		return nil, err
	}
	now := s.Ledger.Now()
	month := now.Month()
	if options.Month != nil && *options.Month != month {
		return nil, importfile.Problems{{Message: fmt.Sprintf("--month is %s, but usage can be imported only into the present month, which in UTC is %s", *options.Month, month)}}
	}
	p := &importPlan{
		service: s, now: now, accounts: make([]plannedAccount, len(file.Accounts)),
		summary: ImportSummary{DryRun: dryRun, Period: month, Accounts: len(file.Accounts), Ignored: append([]string{}, file.Ignored...)},
	}
	if err := p.compare(ctx, file.Accounts, progress); err != nil {
		return nil, err
	}
	if options.Month == nil {
		p.checkForEarlierImport()
	}
	if len(p.problems) > 0 {
		slices.SortStableFunc(p.problems, func(a, b importfile.Problem) int { return a.Line - b.Line })
		return nil, p.problems
	}
	if profiles := p.those((*plannedAccount).setsProfile); len(profiles) > 0 {
		return p, s.checkActive(profiles[0].profile)
	}
	return p, nil
}

// compare looks up the file's keys and then its accounts, and plans the changes to each.
func (p *importPlan) compare(ctx context.Context, rows []importfile.Account, progress func(done, total int)) error {
	type place struct{ account, key int32 }
	hashes := make([]directory.KeyHash, 0, len(rows))
	places := make([]place, 0, len(rows)) // of each hash
	ids := make([]quota.AccountID, len(rows))
	for i := range rows {
		row := &rows[i]
		ids[i], p.accounts[i] = row.ID, plannedAccount{Account: row, keyStates: make([]keyState, len(row.Keys))}
		for j, key := range row.Keys {
			hashes, places = append(hashes, key.Hash), append(places, place{int32(i), int32(j)})
		}
	}
	done, total := 0, len(hashes)+len(ids)
	count := func() {
		progress(done, total)
		done++
	}
	err := p.service.Directory.LookUpKeys(ctx, hashes, func(i int, stored *directory.Key) error {
		count()
		a, at := &p.accounts[places[i].account], places[i].key
		a.keyStates[at] = p.checkKey(a.ID, a.Keys[at], stored)
		return nil
	})
	if err != nil {
		return err
	}
	return p.service.Directory.LookUpAccounts(ctx, ids, func(i int, stored *directory.Account) error {
		count()
		return p.add(&p.accounts[i], stored)
	})
}

// checkKey returns the state of an account's key, and notes a problem if it is another's. stored may be nil.
func (p *importPlan) checkKey(account quota.AccountID, key importfile.Key, stored *directory.Key) keyState {
	switch {
	case stored == nil:
		return keyIsNew
	case stored.Account != account:
		p.problems = append(p.problems, importfile.Problem{Line: key.Line, Column: key.Column, Message: fmt.Sprintf("the key is %s of account %q already", key.Hash.ID(), stored.Account)})
		return keyIsAnothers
	case !stored.Revoked.IsZero():
		return keyIsRevoked
	}
	return keyIsStored
}

// add plans the changes to one account. stored is its record, or nil.
func (p *importPlan) add(row *plannedAccount, stored *directory.Account) error {
	deleted := p.service.Ledger.Profile(row.ID).Deleted
	if deleted {
		stored = nil // what a deletion has left is removed first
		p.deleted = append(p.deleted, row.ID)
		p.summary.Recreated++
	}
	var record directory.Account // as the import will leave it
	if stored != nil {
		record = *stored
	}
	change := ImportChange{Account: row.ID, New: stored == nil, Recreated: deleted, Plan: row.Plan, PlanBefore: record.Plan}
	record.Plan = change.Plan
	if change.New {
		p.summary.NewAccounts++
	} else if change.Plan != change.PlanBefore {
		p.summary.PlanChanges++
	}
	if err := p.addKeys(row, &record, &change); err != nil {
		return err
	}
	before := p.service.Plans.Read(p.service.Ledger, row.ID, &record, p.now)
	if before.Problem != nil {
		return before.Problem
	}
	p.addProfile(row, before, &change)
	p.addBalance(row, before, &change)

	row.changesRecord = change.Plan != change.PlanBefore || change.NewKeys > 0
	if !row.changesRecord && change.Balance == nil && change.CycleDay == 0 && change.BillingID == "" {
		p.summary.Unchanged++
	} else if p.summary.DryRun {
		row.change = new(change)
	}
	return nil
}

// addKeys counts an account's keys that are not stored yet, and checks that it has room for them.
func (p *importPlan) addKeys(row *plannedAccount, record *directory.Account, change *ImportChange) error {
	for _, state := range row.keyStates {
		if state == keyIsRevoked || state == keyIsStored && change.Recreated {
			p.summary.RevokedKeys++
		}
	}
	listed := len(record.Keys)
	for hash := range row.newKeys {
		// An interrupted import may have listed the key without storing it.
		if !slices.Contains(record.Keys, hash.ID()) {
			listed++
		}
		change.NewKeys++
	}
	p.summary.NewKeys += change.NewKeys
	if change.NewKeys == 0 {
		return nil
	}
	ended, err := p.service.Directory.EndedKeys(record, listed-directory.MaxKeys)
	if live := listed - len(ended); err == nil && live > directory.MaxKeys {
		p.problems = append(p.problems, importfile.Problem{Line: row.Line, Message: fmt.Sprintf("the account would have %d live keys; the limit is %d", live, directory.MaxKeys)})
	}
	return err
}

// addProfile plans the change of an account's cycle day and billing id, and
// finds the period that it will then be in. A blank cell changes nothing.
func (p *importPlan) addProfile(row *plannedAccount, before standing.Standing, change *ImportChange) {
	profile := before.Profile
	cycleDay := profile.Calendar.Day()
	leftOver := change.New && isLeftOver(profile)
	if profile.Deleted || leftOver {
		cycleDay = 1
	}
	if row.CycleDay != 0 && row.CycleDay != cycleDay {
		change.CycleDay, cycleDay = row.CycleDay, row.CycleDay
	}
	if row.BillingID != profile.BillingID || leftOver {
		change.BillingID = row.BillingID
	}
	change.Period = before.Month
	if change.CycleDay != 0 || change.BillingID != "" {
		p.summary.BillingChanges++
	} else if !profile.Deleted && !leftOver {
		return
	}
	command := &quota.SetAccount{Account: row.ID, Terms: before.Terms, Create: change.New, CycleDay: change.CycleDay}
	if change.BillingID != "" || leftOver {
		command.BillingID = &row.BillingID
	}
	if leftOver {
		command.CycleDay = cycleDay
	}
	row.profile = command
	// A new account without usage has its cycle day from the start. Any other stays in its present period.
	if books, _ := p.service.Ledger.Books(row.ID); change.New && len(books) == 0 && cycleDay != profile.Calendar.Day() {
		change.Period = quota.Calendar{{Day: cycleDay}}.PeriodAt(p.now).Month
	}
}

// addBalance plans an account's opening balance, if the file gives another than the ledger has.
func (p *importPlan) addBalance(row *plannedAccount, before standing.Standing, change *ImportChange) {
	change.BalanceBefore = p.service.Ledger.Imported(row.ID, change.Period, before.Terms.Once)
	if row.Used == nil || *row.Used == change.BalanceBefore {
		return
	}
	if *row.Used < change.BalanceBefore && sharesPeriodWithDeleted(before) {
		p.summary.KeptBalances++
		return
	}
	change.Balance = row.Used
	row.balanceTerms, row.period = before.Terms, change.Period
	p.summary.Balances++
	// Prepaid credits never cover earlier scans, so they are left whatever the balance.
	if before.Limited() && before.Balance == 0 && before.Used-change.BalanceBefore+*row.Used >= before.Limit {
		p.summary.UsedUp++
	}
}

// sharesPeriodWithDeleted reports whether the opening balance of an account's present period, or its
// trial, may be that of a deleted account with the same id. A lower one would renew the allowance.
func sharesPeriodWithDeleted(s standing.Standing) bool {
	deletedAt := s.Profile.DeletedAt
	return deletedAt != 0 && (s.Trial || deletedAt >= quota.At(s.Period().Start))
}

// checkForEarlierImport refuses a file that may be an earlier month's. A file does
// not say which month its usage is for. But one that was imported in an earlier
// month has left opening balances there, and would now set them again.
func (p *importPlan) checkForEarlierImport() {
	for _, a := range p.those((*plannedAccount).setsBalance) {
		if a.balanceTerms.Once {
			continue // a trial has one period, so no month is the wrong one
		}
		books, _ := p.service.Ledger.Books(a.ID)
		for _, book := range slices.Backward(books) {
			if book.Month < a.period && book.Imported != 0 {
				p.problems = append(p.problems, importfile.Problem{Message: fmt.Sprintf(
					"this may be the file of %[1]s, when usage was imported for account %[2]q too; if the column used is for the present period, add --month %[3]s, and otherwise remove that column",
					book.Month, a.ID, p.summary.Period)})
				return
			}
		}
	}
}
