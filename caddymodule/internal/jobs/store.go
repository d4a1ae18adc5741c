package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const (
	sweepEvery   = 20 * time.Second
	deleteWithin = 5 * time.Second
)

var (
	// ErrFull means that the files of all accounts leave no room.
	ErrFull      = errors.New("job_space is full; raise it, or wait for results to expire")
	errOversized = errors.New("with it, its account would hold more than half of job_space")
)

// Store keeps jobs' uploads and results for as long as the ledger needs them. A file is
// only written for a job that the ledger already has, so a file without a job can be deleted.
type Store struct {
	Files  Files
	Ledger *ledger.Ledger
	Logger *zap.Logger
	// Problems is told of files that cannot be read.
	Problems *problem.Board

	patrol problem.Patrol[string]
	lost   lostUploads
}

// SaveUpload stores the request of a job that has its hold. The last eighth of the space is
// kept for the results of accepted jobs, so it fails with ErrFull if the upload would reach into that.
func (s *Store) SaveUpload(ctx context.Context, id quota.RequestID, head Head, body io.Reader, size int64) error {
	used, limit, err := s.Files.Space(ctx)
	if err != nil {
		return err
	}
	if limit > 0 && used+size > limit-limit/8 {
		return ErrFull
	}
	_, err = put(ctx, s.Files, uploadName(id), head, body)
	return err
}

// saveResult stores a job's answer and returns its size. It first checks that all of it fits,
// because a half-written file would take room from other jobs. accountsBytes is the size of
// the account's files once this one, and any others now being saved, are stored.
//
// repeat says that an earlier try failed. What that left is deleted first, and the new file is
// read back, because a piece from the failed try may arrive late and spoil it.
func (s *Store) saveResult(ctx context.Context, name string, head Head, body *spool.Buffer, accountsBytes int64, repeat bool) (int64, error) {
	if repeat {
		if err := s.Files.Delete(ctx, name); err != nil {
			return 0, err
		}
	}
	used, limit, err := s.Files.Space(ctx)
	switch {
	case err != nil:
		return 0, err
	case limit > 0 && accountsBytes > limit/2:
		return 0, fmt.Errorf("%d bytes: %w", body.Len(), errOversized)
	case limit > 0 && used+body.Len() > limit:
		return 0, ErrFull
	}
	size, err := put(ctx, s.Files, name, head, body.Reader())
	if err != nil || !repeat {
		return size, err
	}
	return size, Verify(ctx, s.Files, name)
}

// OpenResult returns the answer of a job that has one. It reads the file through first,
// since an answer that has begun can no longer become an error.
func (s *Store) OpenResult(ctx context.Context, job *quota.Job) (*File, error) {
	name := resultName(job.ID, job.Attempt)
	if err := Verify(ctx, s.Files, name); err != nil {
		s.patrol.Doubt(name)
		return nil, err
	}
	return open(ctx, s.Files, name)
}

// DropUpload deletes a job's upload if the ledger is done with it. If that fails, a later sweep deletes it.
func (s *Store) DropUpload(id quota.RequestID) { s.drop(context.Background(), uploadName(id)) }

// garbage reports whether the ledger has no use for a file. The answer can be trusted
// only if the file was written before this node's last command: else the node may not yet know its job.
func (s *Store) garbage(name string) bool {
	// A restore stores the files first and their jobs last, so this is asked before the job is looked up.
	if s.Ledger.Restoring() {
		return false
	}
	id := JobOf(name)
	job, kept := s.Ledger.Job(id)
	beingWritten := kept && job.Status == quota.JobProcessing && name == resultName(id, job.Attempt)
	if beingWritten || kept && name == FileOf(&job.Job) {
		return false
	}
	// A backup may need the file of a job that has ended since it began, so this is asked last.
	return !s.Ledger.Pinned()
}

// drop deletes those of the files that are garbage. It stops at the first failure.
func (s *Store) drop(ctx context.Context, names ...string) {
	for _, name := range names {
		if !s.garbage(name) {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, deleteWithin)
		err := s.Files.Delete(attempt, name)
		cancel()
		if err != nil {
			s.Logger.Warn("a job's file was not deleted; the next sweep tries again", zap.String("file", name), zap.Error(err))
			return
		}
	}
}

// Sweep deletes the files of expired jobs, and those that crashes have left.
func (s *Store) Sweep(ctx context.Context) error {
	names, err := s.Files.List(ctx)
	if err != nil {
		return err
	}
	// A backup's pin runs out by the log's clock, which only an entry moves. The barrier below is such an entry.
	pinned := s.Ledger.Pinned()
	if len(names) == 0 || !pinned && !slices.ContainsFunc(names, s.garbage) {
		return nil
	}
	if err := s.Ledger.Barrier(); err != nil {
		return err
	}
	s.drop(ctx, names...)
	return nil
}

// Run sweeps until ctx ends, first as soon as the ledger is ready.
func (s *Store) Run(ctx context.Context) {
	sweepIfReady := func() (struct{}, error) {
		if err := s.Ledger.Ready(); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, s.Sweep(ctx)
	}
	for pause := time.Second; ; pause = sweepEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		s.forgetLostUploads()
		// With no limit on its time, Retry fails only once ctx has ended.
		_, _ = backoff.Retry(ctx, sweepIfReady, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(0))
	}
}
