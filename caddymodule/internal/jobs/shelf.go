package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	sweepEvery   = 20 * time.Second
	deleteWithin = 5 * time.Second
	// surveyEvery is how often a node reads every file, to find damage.
	surveyEvery = time.Hour
)

// Need is what the ledger wants of a file.
type Need int

const (
	// Unneeded means that the file may be deleted.
	Unneeded Need = iota
	// Expected means that the file may be being written.
	Expected
	// Required means that the store must hold the whole file.
	Required
)

// Records are the ledger's records that have files. The ledger has them, and so does the state in a backup.
type Records interface {
	Jobs() []quota.Job
	KeptAnswers() []quota.AnswerID
}

// Kind is one kind of stored file: those of jobs, or kept answers.
type Kind interface {
	// Required names the files that the store must hold.
	Required(Records) []string
	// Need says what the ledger wants of a file.
	Need(l *ledger.Ledger, name string) Need
	// Describe names a file for an operator.
	Describe(name string) string
}

// shelf looks after the stored files of one kind. It deletes those that the ledger is done with, and finds damaged ones.
// A file is only written for a record that the ledger already has, so one without a record can be deleted.
type shelf struct {
	kind   Kind
	files  Files
	ledger *ledger.Ledger
	logger *zap.Logger
}

// garbage reports whether the ledger has no use for a file. The answer can be trusted
// only if the file was written before this node's last command: else the node may not yet know its record.
func (s shelf) garbage(name string) bool {
	// The order matters. A restore stores the files first and their records
	// last, and a backup may need a file whose record has ended since it began.
	return !s.ledger.Restoring() && s.kind.Need(s.ledger, name) == Unneeded && !s.ledger.Pinned()
}

// drop deletes those of the files that are garbage. It stops at the first failure.
func (s shelf) drop(ctx context.Context, names ...string) {
	for _, name := range names {
		if !s.garbage(name) {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, deleteWithin)
		err := s.files.Delete(attempt, name)
		cancel()
		if err != nil {
			s.logger.Warn("a file was not deleted; the next sweep tries again", zap.String("file", name), zap.Error(err))
			return
		}
	}
}

// sweep deletes the files that have expired, and those that crashes have left.
func (s shelf) sweep(ctx context.Context) error {
	names, err := s.files.List(ctx)
	if err != nil {
		return err
	}
	// A backup's pin runs out by the log's clock, which only an entry moves. The barrier below is such an entry.
	pinned := s.ledger.Pinned()
	if len(names) == 0 || !pinned && !slices.ContainsFunc(names, s.garbage) {
		return nil
	}
	if err := s.ledger.Barrier(); err != nil {
		return err
	}
	s.drop(ctx, names...)
	return nil
}

// keepSweeping sweeps until ctx ends, first as soon as the ledger is ready. It calls before ahead of each sweep.
func (s shelf) keepSweeping(ctx context.Context, before func()) {
	sweepIfReady := func() (struct{}, error) {
		if err := s.ledger.Ready(); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, s.sweep(ctx)
	}
	for pause := time.Second; ; pause = sweepEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		before()
		// With no limit on its time, Retry fails only once ctx has ended.
		_, _ = backoff.Retry(ctx, sweepIfReady, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(0))
	}
}

// patrolConfig returns what a patrol needs to read the files, and to report the damaged ones to board.
func (s shelf) patrolConfig(board *problem.Board, subject problem.Subject, describe func(names []string) (what, remedy string)) problem.PatrolConfig[string] {
	return problem.PatrolConfig[string]{
		Board: board, Subject: subject, Every: surveyEvery, Ready: s.ledger.Ready, Survey: s.newSurvey(), Look: s.look, Describe: describe,
	}
}

// newSurvey returns a function that reads every required file, and returns those that failed.
// The files may be gigabytes, so after an error its next call goes on where it stopped.
func (s shelf) newSurvey() func(context.Context) ([]string, error) {
	var unread []string
	return func(ctx context.Context) (failed []string, _ error) {
		if len(unread) == 0 {
			unread = s.kind.Required(s.ledger)
		}
		for ; len(unread) > 0; unread = unread[1:] {
			sound, err := s.look(ctx, unread[0])
			if err != nil {
				return failed, err
			}
			if !sound {
				failed = append(failed, unread[0])
			}
		}
		return failed, nil
	}
}

// look reports whether a file can be read, or is not required.
func (s shelf) look(ctx context.Context, name string) (sound bool, _ error) {
	if s.kind.Need(s.ledger, name) != Required {
		return true, nil
	}
	err := Verify(ctx, s.files, name)
	if errors.Is(err, ErrNoFile) {
		return false, nil
	}
	return err == nil, err
}
