package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

var (
	// ErrFull means that the files of all accounts leave no room.
	ErrFull      = errors.New("job_space is full; raise it, or wait for results to expire")
	errOversized = errors.New("with it, its account would hold more than half of job_space")
)

// Store keeps jobs' uploads and results for as long as the ledger needs them.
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

func (s *Store) shelf() shelf { return shelf{JobFile{}, s.Files, s.Ledger, s.Logger} }

// drop deletes those of the files that the ledger is done with.
func (s *Store) drop(ctx context.Context, names ...string) { s.shelf().drop(ctx, names...) }

// Sweep deletes the files of expired jobs, and those that crashes have left.
func (s *Store) Sweep(ctx context.Context) error { return s.shelf().sweep(ctx) }

// Run sweeps until ctx ends.
func (s *Store) Run(ctx context.Context) { s.shelf().keepSweeping(ctx, s.forgetLostUploads) }

// JobFile is the [Kind] of jobs' uploads and results.
type JobFile struct{}

// Required leaves out a job whose upload is still being stored: no client knows of it, and a restore releases it.
func (JobFile) Required(records Records) (names []string) {
	for _, job := range records.Jobs() {
		if name := StoredFile(&job); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Need implements [Kind].
func (JobFile) Need(l *ledger.Ledger, name string) Need {
	job, kept := l.Job(JobOf(name))
	switch {
	case !kept:
		return Unneeded
	case name == StoredFile(&job.Job):
		return Required
	case name == FileOf(&job.Job), job.Status == quota.JobProcessing && name == resultName(job.ID, job.Attempt):
		return Expected
	}
	return Unneeded
}

// Describe implements [Kind].
func (JobFile) Describe(name string) string {
	return "the upload or result of job " + JobOf(name).String()
}
