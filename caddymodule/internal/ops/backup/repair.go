package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/format1"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// ErrOtherStore means that a backup cannot repair a store, because it was not taken of it.
var ErrOtherStore = errors.New(`the backup was taken of another store, or before this one was restored; repair with a newer one, or with one from "backup --partial"`)

// ErrShortage means that a repair could not tell what is damaged, and has replaced no page.
var ErrShortage = errors.New("NATS may be short of open files or of disk, and what it cannot read may be sound; mend that, and repair only what is still reported")

const admitAdvice = `; if it was, do that again, and then run "restore --repair --admit FILE" to admit the rest`

// RepairOptions say how a repair goes about its work.
type RepairOptions struct {
	// Admit lets the keys and accounts work that this repair, or an earlier one, would block or has blocked.
	Admit bool
	// Logger is told the warnings before any page is written, so that they outlast an interruption.
	Logger   *zap.Logger
	Progress Progress
}

// Repaired is what a repair has put back.
type Repaired struct {
	Pages    int `json:"pages"`
	Accounts int `json:"accounts"`
	Keys     int `json:"keys"`
	JobFiles int `json:"job_files"`
	Answers  int `json:"answers"`
	// Admitted counts the keys and accounts that an earlier repair had blocked, and that work again.
	Admitted int `json:"admitted"`
	// Warnings name the records that are lost, and those that may be out of date.
	Warnings []string `json:"warnings"`
}

// repair is one run of [Parts.Repair]. The reader of the backup hands it each file, account, key and message.
type repair struct {
	Parts
	ctx     context.Context
	admit   bool
	salvage *directory.Salvage

	// The backup's records that belong on damaged pages.
	oldAccounts []*directory.Account
	oldKeys     []*directory.Key
	files       map[*folder]int
}

// Repair takes from a backup what a store in use cannot read: the directory's damaged pages, jobs' files
// and kept answers. All else stays as it is, usage included. verified opens a backup that has passed [Verify].
func (p Parts) Repair(ctx context.Context, verified func() io.Reader, options RepairOptions) (Repaired, error) {
	then, err := ledgerOf(verified())
	if err != nil {
		return Repaired{}, err
	}
	if then.History() != p.Ledger.History() {
		return Repaired{}, ErrOtherStore
	}
	r := &repair{Parts: p, ctx: ctx, admit: options.Admit, files: map[*folder]int{}}
	if err := r.checkDescriptors(); err != nil {
		return Repaired{}, err
	}
	r.salvage, err = p.Directory.Salvage(ctx)
	if err != nil {
		return Repaired{}, err
	}
	_, summary, err := read(verified(), r, options.Progress)
	if err != nil {
		return Repaired{}, err
	}
	deletions := r.keepDeleted(then)
	doubts, err := r.doubt(then, len(summary.Lacks) > 0)
	if err != nil {
		return Repaired{}, err
	}
	r.salvage.Accounts = append(r.salvage.Accounts, r.oldAccounts...)
	r.salvage.Keys = append(r.salvage.Keys, r.oldKeys...)
	lost := r.salvage.Complete()
	repaired := Repaired{
		Pages: len(r.salvage.Damaged), Accounts: len(r.oldAccounts), Keys: len(r.oldKeys),
		JobFiles: r.files[jobsFolder], Answers: r.files[answersFolder], Warnings: bounded(append(doubts, slices.Concat(deletions, lost)...)),
	}
	if err := r.checkDescriptors(); err != nil { // reading the backup may have taken long
		return Repaired{}, err
	}
	if repaired.Pages > 0 {
		options.Logger.Warn("repairing the directory from a backup", zap.Int("pages", repaired.Pages), zap.Strings("warnings", repaired.Warnings))
	}
	err = p.Directory.Repair(ctx, r.salvage)
	if err != nil || !r.admit {
		return repaired, err
	}
	options.Logger.Warn("admitting the keys and accounts that a repair has blocked")
	repaired.Admitted, err = p.Directory.AdmitDoubted(ctx, r.salvage)
	return repaired, err
}

func (r *repair) checkDescriptors() error {
	if err := r.Store.CheckDescriptors(); err != nil {
		return fmt.Errorf("%w (%w)", ErrShortage, err)
	}
	return nil
}

// ledgerOf returns a backup's whole ledger.
func ledgerOf(source io.Reader) (*quota.State, error) {
	snapshot, _, err := readLedger(source)
	if err != nil {
		return nil, err
	}
	return format1.Reader().DecodeSnapshot(snapshot)
}

// keepDeleted drops the backup's records of accounts that have been deleted, and erases their keys,
// even if the id has been created again. It names the accounts. then is the backup's ledger.
func (r *repair) keepDeleted(then *quota.State) (warnings []string) {
	deleted := func(id quota.AccountID) bool {
		before := then.Profile(id)
		return before.Deleted || before.DeletedAt != r.Ledger.Profile(id).DeletedAt
	}
	named := map[quota.AccountID]bool{}
	for _, key := range r.oldKeys {
		if !key.Erased && deleted(key.Account) {
			key.Erase()
			named[key.Account] = true
		}
	}
	var kept []*directory.Account
	for _, account := range r.oldAccounts {
		if deleted(account.ID) {
			named[account.ID] = true
		} else {
			kept = append(kept, account)
		}
	}
	r.oldAccounts = kept
	for _, id := range slices.Sorted(maps.Keys(named)) {
		warnings = append(warnings, fmt.Sprintf("account %q was deleted, so the settings and keys that the backup has of it do not come back", id))
	}
	return warnings
}

// doubt names the backup's records whose page was written after it. Unless they are admitted,
// it revokes the keys and suspends the accounts, as an operator may have done since.
// One that an earlier repair had blocked is named too, since an operator may have confirmed that since.
// then is the backup's ledger. A partial backup may lack pages that have not changed.
func (r *repair) doubt(then *quota.State, partial bool) ([]string, error) {
	var changed []quota.Page // in order
	for _, page := range r.salvage.Damaged {
		now, err := r.Ledger.Revision(page)
		if err != nil {
			return nil, err
		}
		if now != then.Revision(page) {
			changed = append(changed, page)
		}
	}
	incomplete := changed
	if partial {
		incomplete = r.salvage.Damaged
	}
	if len(incomplete) == 0 {
		return []string{}, nil
	}
	doubts := []string{fmt.Sprintf("the backup lacks the newest state of %s (%s), so what was created there since is lost", words.Count(len(incomplete), "page"), words.Some(incomplete))}
	for _, key := range r.oldKeys {
		if _, found := slices.BinarySearch(changed, key.Page()); !found || !key.Revoked.IsZero() && !key.Doubted {
			continue
		}
		outcome := "works again; if it was revoked after the backup, revoke it again"
		if !r.admit {
			key.Revoked, key.Doubted = time.Now().UTC().Truncate(time.Second), true
			outcome = "comes back revoked, since it may have been revoked after the backup" + admitAdvice
		}
		doubts = append(doubts, fmt.Sprintf("key %s of account %q %s", key.Hash.ID(), key.Account, outcome))
	}
	for _, account := range r.oldAccounts {
		if _, found := slices.BinarySearch(changed, account.Page()); !found {
			continue
		}
		outcome := "has the settings that are in the backup; repeat any later change"
		if !r.admit && (!account.Suspended || account.Doubted) {
			account.Suspended, account.Doubted = true, true
			outcome = "comes back suspended, with the backup's settings, since it may have been suspended after the backup" + admitAdvice
		}
		doubts = append(doubts, fmt.Sprintf("account %q %s", account.ID, outcome))
	}
	return doubts, nil
}

// file puts a file back if the ledger still needs it, and it cannot be read.
func (r *repair) file(f *folder, name string, content io.Reader) error {
	if f.Need(r.Ledger, name) != jobs.Required {
		return nil
	}
	files := f.in(r.Store)
	if err := jobs.Verify(r.ctx, files, name); !errors.Is(err, jobs.ErrNoFile) {
		return err
	}
	if err := files.Delete(r.ctx, name); err != nil {
		return err
	}
	r.files[f]++
	_, err := files.Put(r.ctx, name, content)
	return err
}

func (r *repair) accounts(some []*directory.Account) {
	for _, account := range some {
		if r.salvage.IsDamaged(account.Page()) {
			r.oldAccounts = append(r.oldAccounts, account)
		}
	}
}

func (r *repair) keys(some []*directory.Key) {
	for _, key := range some {
		if r.salvage.IsDamaged(key.Page()) {
			r.oldKeys = append(r.oldKeys, key)
		}
	}
}

func (r *repair) message(events.Message) error { return nil }
