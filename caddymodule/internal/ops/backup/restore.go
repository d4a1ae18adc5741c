package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// pieceBytes is how much of the snapshot one command carries.
const pieceBytes = 256 << 10

var (
	// ErrNotEmpty means that a store has accounts or usage of its own.
	ErrNotEmpty = errors.New("a restore needs a store with no accounts or usage, such as a new data_dir or namespace")

	// ErrRunning means that another restore is running, on this node or another.
	ErrRunning = fmt.Errorf("another restore is running on this store; if its node has died, try again in %v", quota.Lease)

	errReplaced = errors.New("another restore has taken this one's place")
)

// CheckEmpty fails with ErrNotEmpty unless the store is unused, or holds only an interrupted restore.
// While a restore is running it fails with ErrRunning. The caller first brings the ledger up to date.
func (p Parts) CheckEmpty(ctx context.Context) error {
	if p.Ledger.RestoreRunning() {
		return ErrRunning
	}
	if p.Ledger.Restoring() {
		return nil
	}
	if !p.Ledger.Unused() {
		return fmt.Errorf("this store has usage; %w", ErrNotEmpty)
	}
	roster, err := p.Directory.Roster(ctx)
	if err == nil && roster.Len() > 0 {
		err = fmt.Errorf("this store has accounts; %w", ErrNotEmpty)
	}
	return err
}

// restore is one attempt to restore. The reader of the backup hands it each file, account, key and message.
type restore struct {
	Parts
	ctx   context.Context
	epoch quota.Nonce // names this attempt in the log

	allAccounts []*directory.Account
	allKeys     []*directory.Key
	lastSeq     uint64 // of the last message that it has appended
}

// Restore fills an empty store from a backup that has passed [Verify]. From its first
// change until its last no node admits a request, and if it fails it can be run again.
// The summary warns of accounts whose plan is not among plans.
func (p Parts) Restore(ctx context.Context, verified func() io.Reader, plans plan.Set, progress Progress) (Summary, error) {
	if err := p.CheckEmpty(ctx); err != nil {
		return Summary{}, err
	}
	if err := p.checkVersion(verified()); err != nil {
		return Summary{}, err
	}
	r := &restore{Parts: p, ctx: ctx, epoch: ledger.NewNonce()}
	// Unless this attempt has committed or never began, this lets the next one in.
	defer p.Ledger.Submit(&quota.Restore{Step: quota.RestoreAbandon, Epoch: r.epoch}, ledger.Options{})
	if err := r.step(quota.RestoreBegin, nil); errors.Is(err, errReplaced) {
		return Summary{}, cmp.Or(p.CheckEmpty(ctx), ErrRunning)
	} else if err != nil {
		return Summary{}, unfinished(err)
	}
	summary, err := r.fill(verified(), progress)
	if err != nil {
		return Summary{}, unfinished(err)
	}
	if err := r.step(quota.RestoreCommit, nil); errors.Is(err, errReplaced) {
		return Summary{}, err
	} else if err != nil {
		return Summary{}, fmt.Errorf(`it is unknown whether the restore's last step took effect (%w); if "status" says that it is unfinished, run it again`, err)
	}
	summary.Warnings = append(summary.Warnings, r.warnings(plans)...)
	return summary, nil
}

// checkVersion fails with a [*quota.InactiveError] if a node that runs could not read the backup's ledger.
func (p Parts) checkVersion(verified io.Reader) error {
	_, then, err := readLedger(verified)
	if err != nil {
		return err
	}
	status := p.Ledger.Status()
	if then.Version > status.Version {
		return &quota.InactiveError{Needs: then.Version, Active: status.Version, Behind: status.Behind}
	}
	return nil
}

func unfinished(cause error) error {
	return fmt.Errorf("the restore did not finish, and requests get 503 until it is run again: %w", cause)
}

// step sends one step of the restore through the log. It fails with errReplaced if the ledger refuses it.
func (r *restore) step(step quota.RestoreStep, data []byte) error {
	result, err := r.Ledger.Do(&quota.Restore{Step: step, Epoch: r.epoch, Data: data}, ledger.SettleWithin)
	if err == nil && result.Outcome != quota.Done {
		return errReplaced
	}
	return err
}

// fill stores all of the backup, and sends the ledger's snapshot in pieces. Only the commit is left.
func (r *restore) fill(verified io.Reader, progress Progress) (Summary, error) {
	if err := r.clear(); err != nil {
		return Summary{}, err
	}
	snapshot, summary, err := read(verified, r, func(stage string) func(done, total int) {
		if stage == ledgerStage { // the snapshot is only read here; its progress is reported as it is sent
			return func(int, int) {}
		}
		return progress(stage)
	})
	if err != nil {
		return Summary{}, err
	}
	// Sending no data checks that no other restore has begun, before the directory is overwritten.
	if err := r.step(quota.RestoreData, nil); err != nil {
		return Summary{}, err
	}
	if err := r.Directory.Replace(r.ctx, r.allAccounts, r.allKeys, progress("accounts and keys")); err != nil {
		return Summary{}, err
	}
	sent := 0
	for piece := range slices.Chunk(snapshot, pieceBytes) {
		progress(ledgerStage)(sent, len(snapshot))
		if err := cmp.Or(r.ctx.Err(), r.step(quota.RestoreData, piece)); err != nil {
			return Summary{}, err
		}
		sent += len(piece)
	}
	return summary, nil
}

// clear removes what an earlier attempt has left.
func (r *restore) clear() error {
	for _, f := range folders {
		files := f.in(r.Store)
		names, err := files.List(r.ctx)
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := files.Delete(r.ctx, name); err != nil {
				return err
			}
		}
	}
	stream := r.Store.Usage()
	if err := stream.Clear(r.ctx); err != nil {
		return err
	}
	err := r.history().Update(r.ctx, func(k *quota.Kept) bool {
		*k = quota.Kept{Revision: k.Revision}
		return true
	})
	if err != nil {
		return err
	}
	state, err := stream.State(r.ctx)
	r.lastSeq = state.Last
	return err
}

func (r *restore) file(f *folder, name string, content io.Reader) error {
	if _, err := f.in(r.Store).Put(r.ctx, name, content); err != nil {
		return fmt.Errorf("storing %s (is job_space large enough?): %w", f.title, err)
	}
	return nil
}

func (r *restore) accounts(some []*directory.Account) { r.allAccounts = append(r.allAccounts, some...) }

func (r *restore) keys(some []*directory.Key) { r.allKeys = append(r.allKeys, some...) }

func (r *restore) message(m events.Message) (err error) {
	ctx, cancel := context.WithTimeout(r.ctx, ledger.SettleWithin)
	defer cancel()
	err = r.makeRoom(ctx, m)
	if err == nil {
		r.lastSeq, err = r.Store.Usage().Append(ctx, m, r.lastSeq)
	}
	if err != nil {
		return fmt.Errorf("storing usage events: %w", err)
	}
	return nil
}

// warnings name where this node's configuration falls short of the backup.
func (r *restore) warnings(plans plan.Set) (warnings []string) {
	lacking := map[quota.PlanName]bool{}
	for _, account := range r.allAccounts {
		if _, ok := plans[account.Plan]; !ok && account.Plan != "" {
			lacking[account.Plan] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(lacking)) {
		warnings = append(warnings, fmt.Sprintf("the configuration lacks the plan %q, so the accounts on it get 503", name))
	}
	if archive := r.Ledger.Kept().Archive; archive.Dropped > 0 {
		warnings = append(warnings, "the usage events exceed the size that retention allows here, so the oldest were dropped")
	} else if archive.Moved > 0 {
		warnings = append(warnings, "the usage events exceed the size that retention allows here, so the oldest of free requests were dropped")
	}
	return warnings
}
