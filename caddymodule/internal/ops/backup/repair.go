package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/format1"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// ErrOtherStore means that a backup cannot repair a store, because it was not taken of it.
var ErrOtherStore = errors.New(`the backup was taken of another store, or before this one was restored; repair with a newer one, or with one from "backup --partial"`)

// Repaired is what a repair has put back.
type Repaired struct {
	Pages    int `json:"pages"`
	Accounts int `json:"accounts"`
	Keys     int `json:"keys"`
	JobFiles int `json:"job_files"`
	// Warnings name the records that are lost, and those that may be out of date.
	Warnings []string `json:"warnings"`
}

// repair is one run of [Parts.Repair]. The reader of the backup hands it each file, account, key and message.
type repair struct {
	Parts
	ctx     context.Context
	salvage *directory.Salvage

	// The backup's records that belong on damaged pages.
	oldAccounts []*directory.Account
	oldKeys     []*directory.Key
	files       int
}

// Repair takes from a backup what a store in use cannot read: the directory's damaged pages, and
// jobs' files. All else stays as it is, usage included. verified opens a backup that has passed [Verify].
func (p Parts) Repair(ctx context.Context, verified func() io.Reader, progress Progress) (Repaired, error) {
	then, err := ledgerOf(verified())
	if err != nil {
		return Repaired{}, err
	}
	if then.History() != p.Ledger.History() {
		return Repaired{}, ErrOtherStore
	}
	r := &repair{Parts: p, ctx: ctx}
	r.salvage, err = p.Directory.Salvage(ctx)
	if err != nil {
		return Repaired{}, err
	}
	_, summary, err := read(verified(), r, progress)
	if err != nil {
		return Repaired{}, err
	}
	doubts, err := r.doubts(then, len(summary.Lacks) > 0)
	if err != nil {
		return Repaired{}, err
	}
	r.salvage.Accounts = append(r.salvage.Accounts, r.oldAccounts...)
	r.salvage.Keys = append(r.salvage.Keys, r.oldKeys...)
	lost := r.salvage.Complete()
	repaired := Repaired{
		Pages: len(r.salvage.Damaged), Accounts: len(r.oldAccounts), Keys: len(r.oldKeys), JobFiles: r.files,
		Warnings: bounded(append(doubts, lost...)),
	}
	return repaired, p.Directory.Repair(ctx, r.salvage)
}

// ledgerOf reads no more of a backup than its ledger.
func ledgerOf(source io.Reader) (*quota.State, error) {
	r := newReader(discard{}, func(string) func(int, int) { return func(int, int) {} })
	if err := r.open(source); err != nil {
		return nil, err
	}
	return format1.Reader().DecodeSnapshot(r.snapshot)
}

// doubts names the records that may be out of date, because their page was written after
// the backup. then is the backup's ledger, which says nothing of the pages that a partial backup lacks.
func (r *repair) doubts(then *quota.State, partial bool) ([]string, error) {
	var changed []quota.Page // in order
	for _, page := range r.salvage.Damaged {
		now, err := r.Ledger.Revision(page)
		if err != nil {
			return nil, err
		}
		if partial || now != then.Revision(page) {
			changed = append(changed, page)
		}
	}
	if len(changed) == 0 {
		return []string{}, nil
	}
	doubts := []string{fmt.Sprintf("the backup lacks the newest state of %s (%s), so what was created there since is lost", words.Count(len(changed), "page"), words.Some(changed))}
	for _, key := range r.oldKeys {
		if _, found := slices.BinarySearch(changed, key.Page()); found && key.Revoked.IsZero() {
			doubts = append(doubts, fmt.Sprintf("key %s of account %q works again; if it was revoked after the backup, revoke it again", key.Hash.ID(), key.Account))
		}
	}
	for _, account := range r.oldAccounts {
		if _, found := slices.BinarySearch(changed, account.Page()); found {
			doubts = append(doubts, fmt.Sprintf("account %q has the settings that are in the backup; repeat any later change", account.ID))
		}
	}
	return doubts, nil
}

// file puts a file back if a job still needs it, and it cannot be read.
func (r *repair) file(name string, content io.Reader) error {
	job, kept := r.Ledger.Job(jobs.JobOf(name))
	if !kept || jobs.StoredFile(&job.Job) != name {
		return nil
	}
	files := r.Store.JobFiles()
	if err := jobs.Verify(r.ctx, files, name); !errors.Is(err, jobs.ErrNoFile) {
		return err
	}
	if err := files.Delete(r.ctx, name); err != nil {
		return err
	}
	r.files++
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
