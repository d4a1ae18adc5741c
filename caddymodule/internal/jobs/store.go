package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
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

// Store keeps jobs' files for exactly as long as the ledger needs them. A file
// is only written for a job that the ledger has, so one that it does not need is garbage.
type Store struct {
	Files  Files
	Ledger *ledger.Ledger
	Logger *zap.Logger
}

// SaveUpload stores the request of a job that has its hold. It fails with ErrFull
// while the last eighth of the space is still free, which is for the results of accepted jobs.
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

// saveResult writes only what has room, so as not to crowd out others with a part.
// accountsBytes is what the job's account holds with it, and with others that are being saved.
// A repeat clears what the failure left, and reads back, as a piece of that may yet arrive.
func (s *Store) saveResult(ctx context.Context, name string, head Head, body *spool.Buffer, accountsBytes int64, repeat bool) (int64, error) {
	if repeat {
		if err := s.Files.Delete(ctx, name); err != nil {
			return 0, err
		}
	}
	switch used, limit, err := s.Files.Space(ctx); {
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
	file, err := open(ctx, s.Files, name)
	if err == nil {
		_, err = io.Copy(io.Discard, file.Body)
	}
	return size, err
}

// OpenResult returns the answer of a job that has one.
func (s *Store) OpenResult(ctx context.Context, job *quota.Job) (*File, error) {
	return open(ctx, s.Files, resultName(job.ID, job.Attempt))
}

// DropUpload deletes a job's upload if the ledger is done with it. What it cannot, a sweep will.
func (s *Store) DropUpload(id quota.RequestID) { s.drop(context.Background(), uploadName(id)) }

// garbage is only true of a file that was written before the last command of this node.
func (s *Store) garbage(name string) bool {
	prefix, _, _ := strings.Cut(name, "_")
	id, _ := uuid.Parse(prefix)
	return ledger.Query(s.Ledger, func(state *quota.State) bool {
		job, kept := state.Job(id)
		running := kept && job.Status == quota.JobProcessing && name == resultName(id, job.Attempt)
		return !state.Pinned() && !state.Restoring() && !running && (!kept || name != FileOf(&job.Job))
	})
}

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
	// A pin that its backup never lifted ends only when an entry moves the clock.
	pinned := ledger.Query(s.Ledger, (*quota.State).Pinned)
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
	for pause := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if pause = time.Second; s.Ledger.Ready() == nil && s.Sweep(ctx) == nil {
			pause = sweepEvery
		}
	}
}
