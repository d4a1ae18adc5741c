package natsstore

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	// markHeader carries a message's events.Mark.
	markHeader = "Scanmeter-Mark"
	// bundleHeader carries all of an events.Bundle but its data.
	bundleHeader = "Scanmeter-Bundle"
	// gzipStart is how the data of every bundle begins.
	gzipStart = "\x1f\x8b\x08"
)

// Usage returns the stream of usage events.
func (s *Store) Usage() events.Stream { return usage{s} }

// usage implements events.Stream.
type usage struct{ *Store }

func (u usage) shardSubject(shard events.Shard) string {
	if shard == events.AnyShard {
		return u.subject("usage.>")
	}
	return u.subject("usage." + strconv.Itoa(int(shard)))
}

func (u usage) Append(ctx context.Context, m events.Message, after uint64) (uint64, error) {
	if _, err := u.ready(ctx); err != nil {
		return 0, err
	}
	mark, err := json.Marshal(m.Mark)
	if err != nil {
		return 0, err
	}
	header := nats.Header{"Content-Type": {"application/cloudevents-batch+json"}, markHeader: {string(mark)}}
	ack, err := u.js.PublishMsg(ctx, &nats.Msg{Subject: u.shardSubject(m.Shard), Header: header, Data: m.Data}, jetstream.WithExpectLastSequence(after))
	switch {
	case isConflict(err):
		return 0, events.ErrOvertaken
	case err != nil:
		return 0, err
	}
	return ack.Sequence, nil
}

func (u usage) Holes(ctx context.Context) ([]uint64, error) {
	info, err := u.info(ctx, roleUsage, jetstream.WithDeletedDetails(true))
	if err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(info.State.Deleted)), nil
}

// next returns the first message on a subject at or after a sequence.
func (s *Store) next(ctx context.Context, r role, subject string, from uint64) (*jetstream.RawStreamMsg, error) {
	return retryOn(ctx, s, r, func(ctx context.Context, stream jetstream.Stream) (*jetstream.RawStreamMsg, error) {
		m, err := stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(subject))
		if errors.Is(err, nats.ErrBadHeaderMsg) {
			// NATS's checksum leaves out the length of the headers. Such damage is answered as any other is.
			return nil, jetstream.ErrMsgNotFound
		}
		return m, err
	})
}

func (u usage) Next(ctx context.Context, shard events.Shard, from uint64) (events.Message, error) {
	stored, err := u.next(ctx, roleUsage, u.shardSubject(shard), from)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return events.Message{}, events.ErrEnd
	}
	if err != nil {
		return events.Message{}, err
	}
	return u.parseMessage(stored)
}

// parseMessage reads a message of the usage stream. It fails with events.ErrEnd if that is damaged.
func (u usage) parseMessage(stored *jetstream.RawStreamMsg) (events.Message, error) {
	number, err := strconv.Atoi(strings.TrimPrefix(stored.Subject, u.subject("usage.")))
	m := events.Message{Seq: stored.Sequence, Shard: events.Shard(number), Data: stored.Data}
	if err == nil {
		err = json.Unmarshal([]byte(stored.Header.Get(markHeader)), &m.Mark)
	}
	if err != nil || m.Shard < 0 || m.Shard >= events.Shards {
		return events.Message{}, fmt.Errorf("message %d of stream %s was not published by Scanmeter; delete it", stored.Sequence, u.name(roleUsage))
	}
	if !bytes.HasPrefix(m.Data, []byte("[{")) && string(m.Data) != "[]" { // damaged headers have swallowed its start
		return events.Message{}, events.ErrEnd
	}
	return m, nil
}

func (u usage) Clear(ctx context.Context) error {
	if err := u.purge(ctx, roleSnapshots, jetstream.WithPurgeSubject(u.archiveSubject("*"))); err != nil {
		return err
	}
	return u.purge(ctx, roleUsage)
}

func (u usage) State(ctx context.Context) (events.State, error) {
	info, err := u.info(ctx, roleUsage)
	if err != nil {
		return events.State{}, err
	}
	return events.State{
		First: info.State.FirstSeq, Last: info.State.LastSeq, Messages: info.State.Msgs, Bytes: int64(info.State.Bytes),
		Oldest: info.State.FirstTime, Newest: info.State.LastTime, Retention: info.Config.MaxAge, MaxBytes: max(0, info.Config.MaxBytes),
	}, nil
}

func (u usage) DropBefore(ctx context.Context, seq uint64) error {
	return u.purge(ctx, roleUsage, jetstream.WithPurgeSequence(seq))
}

// The archive is in the stream of the snapshots, under subjects of its own. On the usage stream
// subscribers would get its events a second time, and a sixth stream would need new permissions.
func (u usage) archiveSubject(last string) string {
	return "$O." + u.name(roleSnapshots) + ".E." + last
}

func (u usage) bundleSubject(number uint64) string {
	return u.archiveSubject(strconv.FormatUint(number, 10))
}

// openArchive has the stream take the archive's subjects, unless it does.
func (u usage) openArchive(ctx context.Context) error {
	info, err := u.info(ctx, roleSnapshots)
	if err != nil || slices.Contains(info.Config.Subjects, u.archiveSubject("*")) {
		return err
	}
	config := info.Config
	config.Subjects = slices.Concat(config.Subjects, []string{u.archiveSubject("*")})
	ctx, cancel := context.WithTimeout(ctx, prepareWithin)
	defer cancel()
	_, err = u.js.UpdateStream(ctx, config)
	return err
}

func (u usage) AddBundle(ctx context.Context, number uint64, b events.Bundle) (events.Bundle, error) {
	head, err := json.Marshal(b)
	if err == nil {
		err = u.openArchive(ctx)
	}
	if err != nil {
		return b, err
	}
	_, err = retry(ctx, u.Store, func(ctx context.Context, _ *streams) (*jetstream.PubAck, error) {
		m := &nats.Msg{Subject: u.bundleSubject(number), Header: nats.Header{bundleHeader: {string(head)}}, Data: b.Data}
		ack, err := u.js.PublishMsg(ctx, m, jetstream.WithExpectLastSequencePerSubject(0))
		if hasCode(err, codeWrongSequenceBusy) { // that bundle cannot be read yet, and may never be stored
			return nil, errors.New("another node is storing this part of the archive")
		}
		return ack, err
	})
	if isConflict(err) {
		return u.Bundle(ctx, number)
	}
	return b, err
}

func (u usage) Bundle(ctx context.Context, number uint64) (b events.Bundle, err error) {
	stored, err := u.next(ctx, roleSnapshots, u.bundleSubject(number), 1)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return b, events.ErrEnd
	}
	if err != nil {
		return b, err
	}
	b.Data = stored.Data
	err = json.Unmarshal([]byte(stored.Header.Get(bundleHeader)), &b)
	if err != nil || !bytes.HasPrefix(b.Data, []byte(gzipStart)) { // the length of its headers is damaged
		return events.Bundle{}, events.ErrEnd
	}
	return b, nil
}

// DropBundles also removes the earlier bundles, in case a node stopped before it had removed one.
func (u usage) DropBundles(ctx context.Context, through uint64) error {
	stored, err := u.next(ctx, roleSnapshots, u.bundleSubject(through), 1)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil // it goes with the next one
	}
	if err != nil {
		return err
	}
	return u.purge(ctx, roleSnapshots, jetstream.WithPurgeSubject(u.archiveSubject("*")), jetstream.WithPurgeSequence(stored.Sequence+1))
}
