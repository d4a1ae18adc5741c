package natsstore

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
)

// answerGroups is how many groups the subjects of answers are in. There can be
// more answers than NATS lists within one request's time, so each group is listed apart.
const answerGroups = 64

// AnswerFiles returns the store of kept answers. It is a bucket of its own, so answers take no room from jobs.
func (s *Store) AnswerFiles() jobs.AnswerFiles { return answers{objects{s, roleAnswers}} }

type answers struct{ objects }

// noBucket says why the bucket of kept answers cannot be used. Nothing fits into it, and nothing can be read from it.
type noBucket struct{ error }

func (e noBucket) Unwrap() []error { return []error{e.error, jobs.ErrFull, jobs.ErrNoFile} }

// errNoLeader may also mean a permission that a leaf node's hub withholds, of which NATS says nothing.
var errNoLeader = errors.New("no answer; either NATS has no leader, or this user lacks a permission")

// openAnswers finds or creates the bucket of kept answers, and checks that this user may write to it. It fails with a noBucket.
func (s *Store) openAnswers(ctx context.Context) (jetstream.Stream, error) {
	config := s.layout(roleAnswers)
	stream, err := s.ensure(ctx, config)
	if err == nil && s.embedded == nil {
		trial, cancel := context.WithTimeout(ctx, attemptWithin)
		defer cancel()
		// NATS ignores a write that is not permitted, and refuses this one, so nothing is stored.
		_, err = s.js.Publish(trial, objects{s, roleAnswers}.chunks("trial"), nil, jetstream.WithExpectLastSequence(math.MaxInt64))
	}
	silent := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrNoStreamResponse)
	switch {
	case err == nil, isConflict(err):
		return stream, nil
	case silent && errors.Is(s.conn.LastError(), nats.ErrPermissionViolation):
		err = errors.New("this user lacks a permission")
	case silent, hasCode(err, codeUnavailable, codeStreamOffline), !s.conn.IsConnected():
		err = errNoLeader
	}
	return nil, noBucket{fmt.Errorf("stream %s: %w", config.Name, err)}
}

// awaitAnswers is openAnswers for a node that starts. It waits out an election,
// since a node without the bucket charges for answers that it does not keep.
func (s *Store) awaitAnswers(ctx context.Context) (stream jetstream.Stream, err error) {
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		stream, err = s.openAnswers(ctx)
		if errors.Is(err, errNoLeader) {
			return struct{}{}, err
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(retryPause)), backoff.WithMaxElapsedTime(electionWithin))
	return stream, err
}

func (a answers) Reserve(ctx context.Context, size int64, raise bool) error {
	all, err := a.ready(ctx)
	if err != nil {
		return err
	}
	if all.noAnswers != nil {
		next := *all
		next.of[roleAnswers], next.noAnswers = a.openAnswers(ctx)
		a.streams.Store(&next)
	}
	_, err = a.reserve(ctx, size, raise)
	return err
}

// reserve is Reserve for a bucket that is open. It returns the bucket's state.
func (a answers) reserve(ctx context.Context, size int64, raise bool) (*jetstream.StreamInfo, error) {
	info, err := a.info(ctx, roleAnswers)
	if err != nil {
		return nil, err
	}
	config := info.Config
	if size == 0 || config.MaxBytes >= size || config.MaxBytes > 0 && !raise {
		return info, nil
	}
	config.MaxBytes = max(size, 2*int64(info.State.Bytes)) // a lower cap would delete answers that a restore has stored
	return retry(ctx, a.Store, func(ctx context.Context, _ *streams) (*jetstream.StreamInfo, error) {
		stream, err := a.js.UpdateStream(ctx, config)
		if err == nil {
			return stream.CachedInfo(), nil
		}
		err = fmt.Errorf("setting the size of stream %s: %w", config.Name, err)
		if answered(err) {
			err = noBucket{err}
		}
		return nil, err
	})
}

// Free reserves the size first, if no node has yet: on an external server only that keeps answers out of the ledger's room.
func (a answers) Free(ctx context.Context, size int64) (int64, error) {
	info, err := a.reserve(ctx, size, false)
	if err != nil {
		return 0, err
	}
	used := int64(info.State.Bytes)
	free := min(size, info.Config.MaxBytes) - used
	if a.embedded == nil {
		return free, nil
	}
	onDisk, known := a.embedded.guard.Room(a.config.DataDir)
	if !known {
		return free, nil
	}
	// Nothing reserves room on the disk of an embedded store. So answers leave what jobs may still take,
	// or half of a disk that is too small for that, and half of the rest for events and spooled bodies.
	jobsUsed, jobSpace, err := a.JobFiles().Space(ctx)
	spare := used + onDisk - min(max(0, jobSpace-jobsUsed), (used+onDisk)/2)
	return min(free, spare/2-used), err
}

// List finds no file while the node lacks the bucket.
func (a answers) List(ctx context.Context) (names []string, _ error) {
	used, _, err := a.Space(ctx)
	if errors.As(err, new(noBucket)) {
		return nil, nil
	}
	for group := 0; group < answerGroups && used > 0 && err == nil; group++ {
		var some []string
		some, err = a.listUnder(ctx, fmt.Sprintf("%s%d.", a.allChunks(), group))
		names = append(names, some...)
	}
	return names, err
}
