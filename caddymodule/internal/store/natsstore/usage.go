package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// markHeader carries a message's events.Mark.
const markHeader = "Scanmeter-Mark"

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

func (u usage) Bounds(ctx context.Context) (first, last uint64, err error) {
	info, err := u.info(ctx, roleUsage)
	if err != nil {
		return 0, 0, err
	}
	return info.State.FirstSeq, info.State.LastSeq, nil
}

// next returns the first message on a subject at or after a sequence.
func (s *Store) next(ctx context.Context, r role, subject string, from uint64) (*jetstream.RawStreamMsg, error) {
	return retry(ctx, s, func(ctx context.Context, all *streams) (*jetstream.RawStreamMsg, error) {
		return all.of[r].GetMsg(ctx, from, jetstream.WithGetMsgSubject(subject))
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
	number, err := strconv.Atoi(strings.TrimPrefix(stored.Subject, u.subject("usage.")))
	m := events.Message{Seq: stored.Sequence, Shard: events.Shard(number), Data: stored.Data}
	if err == nil {
		err = json.Unmarshal([]byte(stored.Header.Get(markHeader)), &m.Mark)
	}
	if err != nil {
		return events.Message{}, fmt.Errorf("message %d of stream %s was not published by Scanmeter; delete it", stored.Sequence, u.name(roleUsage))
	}
	return m, nil
}

func (u usage) Clear(ctx context.Context) error { return u.purge(ctx, roleUsage) }
