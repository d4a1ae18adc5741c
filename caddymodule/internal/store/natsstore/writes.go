package natsstore

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/disk"
)

const deadStreamRemedy = "if a NATS server has run out of disk or descriptors, mend that and restart the server, which takes no writes after one has failed"

// watchedWrites is the JetStream client that the store writes through. It notes which streams
// leave writes unanswered, and keeps jobs' files and answers out of the room that an embedded ledger needs.
type watchedWrites struct {
	jetstream.JetStream
	store *Store
}

func (w watchedWrites) Publish(ctx context.Context, subject string, data []byte, options ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	return w.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: data}, options...)
}

func (w watchedWrites) PublishMsg(ctx context.Context, m *nats.Msg, options ...jetstream.PublishOpt) (ack *jetstream.PubAck, err error) {
	s := w.store
	r := s.roleOf(m.Subject)
	publish := func() error {
		sentOn := s.connection()
		ack, err = w.JetStream.PublishMsg(ctx, m, options...)
		s.noteWrite(r, sentOn, err)
		return err
	}
	if r == roleJobs || r == roleAnswers {
		err = s.Guard().Write(s.config.DataDir, int64(len(m.Data)), publish)
	} else {
		err = publish()
	}
	if errors.Is(err, disk.ErrNoRoom) {
		return nil, noRoomForFile{err}
	}
	return ack, err
}

func (w watchedWrites) KeyValue(ctx context.Context, bucket string) (jetstream.KeyValue, error) {
	found, err := w.JetStream.KeyValue(ctx, bucket)
	return watchedBucket{found, w.store}, err
}

// watchedBucket is watchedWrites for the directory's bucket.
type watchedBucket struct {
	jetstream.KeyValue
	store *Store
}

func (b watchedBucket) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	sentOn := b.store.connection()
	stored, err := b.KeyValue.Update(ctx, key, value, revision)
	b.store.noteWrite(roleDirectory, sentOn, err)
	return stored, err
}

// noRoomForFile is the disk's error, and counts as jobs.ErrFull too.
type noRoomForFile struct{ error }

func (e noRoomForFile) Unwrap() []error { return []error{e.error, jobs.ErrFull} }

// roleOf returns the stream that stores a subject.
func (s *Store) roleOf(subject string) role {
	switch {
	case subject == s.subject("log"):
		return roleLog
	case strings.HasPrefix(subject, "$O."+s.name(roleJobs)+"."):
		return roleJobs
	case strings.HasPrefix(subject, "$O."+s.name(roleAnswers)+"."):
		return roleAnswers
	case strings.HasPrefix(subject, "$O."):
		return roleSnapshots
	case strings.HasPrefix(subject, "$KV."):
		return roleDirectory
	}
	return roleUsage
}

// connection numbers the present connection to NATS, from 1.
func (s *Store) connection() uint64 { return s.conn.Stats().Reconnects + 1 }

// stall is a run of writes to one stream that got no answer in time.
type stall struct {
	since      time.Time
	connection uint64 // that of the last of them
}

// noteWrite records how a write ended, which was sent on the given connection.
func (s *Store) noteWrite(r role, sentOn uint64, err error) {
	if answered(err) {
		s.stalls[r].Store(nil)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return
	}
	before := s.stalls[r].Load()
	if before == nil {
		s.stalls[r].Store(&stall{time.Now(), sentOn})
		return
	}
	s.stalls[r].Store(&stall{before.since, sentOn})
	if r == roleLog {
		s.noteUnansweredAppend(*before, sentOn)
	}
}

// Guard returns what keeps bodies out of the room that the ledger needs. It is nil for an external store.
func (s *Store) Guard() *disk.Guard {
	if s.embedded == nil {
		return nil
	}
	return s.embedded.guard
}

// CheckRoomForJobs fails while the disk of an embedded store takes no job's file.
func (s *Store) CheckRoomForJobs() error {
	if s.embedded == nil {
		return nil
	}
	return s.embedded.guard.Check(s.config.DataDir, chunkSize)
}
