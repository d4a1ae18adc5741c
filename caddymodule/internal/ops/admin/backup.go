package admin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/backup"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const (
	routeBackup  = "backup"
	routeRestore = "restore"
	// errorTrailer is the HTTP trailer that says why a backup broke off.
	errorTrailer = "Scanmeter-Error"
	// MaxRestore is the size of the largest file that can be restored.
	MaxRestore = 256 << 30
)

// stopWithin is how long a restore waits for an earlier one, which may have been interrupted a moment ago, to stop.
const stopWithin = 2 * time.Second

func (s *Service) backupParts() backup.Parts {
	return backup.Parts{Ledger: s.Ledger, Directory: s.Directory, Store: s.Store}
}

func takeBackup(x *exchange) error {
	if _, err := receive[None](x); err != nil {
		return err
	}
	if err := x.service.catchUp(); err != nil {
		return err
	}
	x.w.Header().Set("Content-Type", "application/gzip")
	err := x.service.backupParts().Take(x.request.Context(), x)
	if err != nil {
		x.w.Header().Set(http.TrailerPrefix+errorTrailer, err.Error())
	}
	return err
}

// Backup copies a node's backup to out, and verifies it on the way. After an error, out holds no backup.
func (c Client) Backup(ctx context.Context, out io.Writer, progress func(Step)) (backup.Summary, error) {
	response, err := c.postJSON(ctx, routeBackup, None{})
	if err != nil {
		return backup.Summary{}, err
	}
	defer response.Body.Close()
	summary, err := backup.Verify(io.TeeReader(response.Body, out), func(stage string) func(done, total int) {
		return func(done, total int) { progress(Step{Stage: "copying " + stage, Done: done, Total: total}) }
	})
	if cause := response.Trailer.Get(errorTrailer); cause != "" {
		err = errors.New(cause)
	}
	return summary, err
}

func restore(ctx context.Context, x *exchange, report *reporter[None]) (backup.Summary, error) {
	if err := x.service.barrier(); err != nil {
		return backup.Summary{}, err
	}
	_, err := backoff.Retry(ctx, func() (None, error) {
		err := x.service.backupParts().CheckEmpty(ctx)
		if !errors.Is(err, backup.ErrRunning) {
			err = backoff.Permanent(err)
		}
		return None{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(stopWithin/20)), backoff.WithMaxElapsedTime(stopWithin))
	if err != nil {
		return backup.Summary{}, refusedRestore(err)
	}
	// The node keeps its own copy, so that what it restores is what it has verified.
	held := spool.NewSpace("", MaxRestore).NewBuffer(MaxRestore)
	defer held.Close()
	during := func(verb string) backup.Progress {
		return func(stage string) func(done, total int) { return report.during(verb + stage) }
	}
	if _, err := backup.Verify(io.TeeReader(x, held), during("verifying ")); err != nil {
		return backup.Summary{}, invalid("nothing was changed: %w", err)
	}
	if err := x.service.barrier(); err != nil {
		return backup.Summary{}, err
	}
	summary, err := x.service.backupParts().Restore(ctx, held.Reader(), x.service.Plans.Set, during("restoring "))
	return summary, refusedRestore(err)
}

// refusedRestore adds to the error of a restore that was refused that it changed nothing.
func refusedRestore(err error) error {
	if errors.Is(err, backup.ErrNotEmpty) || errors.Is(err, backup.ErrRunning) {
		return conflict("nothing was changed: %w", err)
	}
	return err
}

// Restore sends a backup to a node whose store is empty.
func (c Client) Restore(ctx context.Context, file io.Reader, progress func(Step)) (backup.Summary, error) {
	response, err := c.post(ctx, routeRestore, file)
	if err != nil {
		return backup.Summary{}, err
	}
	summary, err := follow[None, backup.Summary](ctx, response, progress, nil)
	return summary, unsure(err, "run it again: that finishes a restore that was interrupted, and is refused after one that was not")
}
