package events

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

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

// Message is a batch of one shard's events.
type Message struct {
	Seq   uint64
	Shard Shard
	Mark  Mark
	Data  []byte // a JSON array of Event

	// AfterDrop is set by [History.Read] if retention has overtaken the reading just before this message.
	AfterDrop bool
}

// Events decodes a message's batch.
func (m *Message) Events() ([]Event, error) { return decodeBatch[Event](m) }

// stored returns a message's events as they are stored.
func (m *Message) stored() ([]json.RawMessage, error) { return decodeBatch[json.RawMessage](m) }

// split returns a message's events both decoded and as they are stored.
func (m *Message) split() (decoded []Event, stored []json.RawMessage, err error) {
	decoded, err = m.Events()
	if err == nil {
		stored, err = m.stored()
	}
	return decoded, stored, err
}

func decodeBatch[E Event | json.RawMessage](m *Message) (batch []E, err error) {
	if err := json.Unmarshal(m.Data, &batch); err != nil {
		return nil, fmt.Errorf("message %d of the usage stream is no batch of events: %w", m.Seq, err)
	}
	return batch, nil
}

// Join returns events, each as it is stored, as the data of one message.
func Join(stored []json.RawMessage) []byte {
	size := len("[]")
	for _, event := range stored {
		size += len(event) + len(",")
	}
	data := append(make([]byte, 0, size), '[')
	for i, event := range stored {
		if i > 0 {
			data = append(data, ',')
		}
		data = append(data, event...)
	}
	return append(data, ']')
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
	// After is the last event of the shard's message before this one, if the writer has said.
	After *quota.EventNumber `json:"after,omitzero"`
	// Published is a number up to which all events are in earlier messages. It is 0 if the writer has not said.
	Published quota.EventNumber `json:"published,omitzero"`
	// Billable is the highest number of a billable event in earlier messages, if the writer
	// has said. So when retention has dropped those, a reader knows whether it has missed one.
	Billable *quota.EventNumber `json:"billable,omitzero"`
	// No event of this message's shard is late, from the one after Late to the end of this message. Likewise none
	// after Delivery is of a delivery. So a search for such events can skip. Each is 0 if the writer has not said.
	Late     quota.EventNumber `json:"late,omitzero"`
	Delivery quota.EventNumber `json:"delivery,omitzero"`
	// Dropped is set in a backup, whose ledger is older than its events, and so may not know all that was dropped.
	Dropped quota.Dropped `json:"dropped,omitzero"`
}

func (m *Mark) newest() quota.EventNumber { return slices.Max(m.Through[:]) }

// through is the number of a shard's last event, or of the last of all.
func (m *Mark) through(shard Shard) quota.EventNumber {
	if shard == AnyShard {
		return m.newest()
	}
	return m.Through[shard]
}
