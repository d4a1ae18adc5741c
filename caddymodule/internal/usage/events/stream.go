package events

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Shards is the number of subjects that events are spread over. It is part of the stored format.
const Shards = 16

// Shard is the subject that holds all events of some accounts, in order.
type Shard int

// AnyShard reads the whole stream.
const AnyShard Shard = -1

// ShardOf returns the shard of an account's events.
func ShardOf(account quota.AccountID) Shard {
	return Shard(crc32.ChecksumIEEE([]byte(account)) % Shards)
}

var (
	// ErrEnd means that no message follows.
	ErrEnd = errors.New("no more messages")
	// ErrOvertaken means that the stream does not end where its writer expected.
	ErrOvertaken = errors.New("another node has published meanwhile")
)

// Message is a batch of one shard's events.
type Message struct {
	Seq   uint64
	Shard Shard
	Mark  Mark
	Data  []byte // a JSON array of Event
}

// Mark is a header of each message. It says how far publishing had come once that message was
// stored. Its times are the ledger's and not those that NATS stamps, so they survive a restore.
type Mark struct {
	// Through is the number of each shard's last event. Any node can go on from it.
	Through [Shards]quota.EventNumber `json:"through"`
	// Time is that of the newest event that was published together with this message. No event
	// in this or an earlier message is newer, unless the log's clock has stepped back.
	Time quota.Instant `json:"time"`
	// Settled tells a search where to stop: every hold that was taken before this time has
	// ended, and its event is in an earlier message.
	Settled quota.Instant `json:"settled"`
}

func (m *Mark) newest() quota.EventNumber { return slices.Max(m.Through[:]) }

// Stream stores the messages. Next reflects every Append that ended before it began.
type Stream interface {
	// Append stores a message if the last one has the sequence after, and else fails with ErrOvertaken.
	Append(ctx context.Context, m Message, after uint64) (seq uint64, err error)
	// Bounds returns the first and last sequence. Of an empty stream, first is 0 or past last.
	Bounds(ctx context.Context) (first, last uint64, err error)
	// Next returns the shard's first message at or after from, or ErrEnd.
	Next(ctx context.Context, shard Shard, from uint64) (Message, error)
	// Clear removes all messages.
	Clear(ctx context.Context) error
}

// tail returns the last message. For an empty stream, only its Seq is set.
func tail(ctx context.Context, stream Stream) (Message, error) {
	first, last, err := stream.Bounds(ctx)
	if err != nil {
		return Message{}, err
	}
	// "No message" is believed only of an empty stream. Publishing without the last mark would repeat events.
	m, err := stream.Next(ctx, AnyShard, max(1, last))
	switch {
	case err == nil:
		return m, nil
	case errors.Is(err, ErrEnd) && (first == 0 || first > last):
		return Message{Seq: last}, nil
	default:
		return Message{}, fmt.Errorf("reading the last message of the usage stream: %w", err)
	}
}

// Newest returns the highest number of an event on the stream, or 0.
func Newest(ctx context.Context, stream Stream) (quota.EventNumber, error) {
	m, err := tail(ctx, stream)
	return m.Mark.newest(), err
}

// ClockSlack is how far a node's clock, or a step of the log's, may mislead a search by time.
const ClockSlack = 65 * time.Minute

// Walk calls visit with the shard's messages from a sequence on, until it returns false.
func Walk(ctx context.Context, stream Stream, shard Shard, from uint64, visit func(*Message) (bool, error)) error {
	for {
		m, err := stream.Next(ctx, shard, max(1, from))
		if errors.Is(err, ErrEnd) {
			return nil
		} else if err != nil {
			return err
		}
		more, err := visit(&m)
		if err != nil || !more {
			return err
		}
		from = m.Seq + 1
	}
}

// Seek returns a sequence before which every event is older than at. Most searches are for
// recent events, so it steps back from the end in growing steps before it halves.
func Seek(ctx context.Context, stream Stream, at time.Time) (uint64, error) {
	low, last, err := stream.Bounds(ctx)
	if err != nil {
		return 0, err
	}
	low = max(low, 1)
	for high, step := last+1, uint64(1); low < high; {
		probe := high - min(step, (high-low+1)/2)
		m, err := stream.Next(ctx, AnyShard, probe)
		switch {
		case err != nil && !errors.Is(err, ErrEnd):
			return 0, err
		case err == nil && m.Mark.Time.Time().Before(at):
			low = probe + 1
		default:
			high, step = probe, min(4*step, last)
		}
	}
	return low, nil
}
