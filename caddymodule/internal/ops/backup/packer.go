package backup

import (
	"encoding/json"
	"fmt"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// packedBytes is the size at which a shard's batch is full.
const packedBytes = 256 << 10

// packer cuts the usage stream off where a snapshot stands, and joins its messages into
// larger ones. A quiet node writes a message for each event, and a restore syncs for each message.
type packer struct {
	emit func(events.Message) error
	// last, now and settled are the snapshot's: no mark may say more than it knew.
	last         quota.EventNumber
	now, settled quota.Instant

	count   int
	begun   bool
	written events.Mark // of the last message emitted
	open    bool        // a round has begun
	round   events.Mark // what holds once all of the round is emitted
	batches [events.Shards][]byte
}

func newPacker(s *quota.State, emit func(events.Message) error) *packer {
	p := &packer{emit: emit, last: s.LastEvent(), now: s.Now(), settled: s.Now()}
	for _, hold := range s.Holds(func(quota.Hold) bool { return true }) {
		p.settled = min(p.settled, hold.Admitted)
	}
	return p
}

func (p *packer) add(m *events.Message) error {
	batch, err := p.cut(m)
	if err != nil || len(batch) == 0 {
		return err
	}
	if len(p.batches[m.Shard])+len(m.Data) > packedBytes {
		if err := p.flush(); err != nil {
			return err
		}
	}
	if !p.begun {
		// The first mark covers what retention has dropped, and an audit goes by that.
		for shard, through := range m.Mark.Through {
			p.written.Through[shard] = min(through, p.last)
		}
		p.begun = true
	}
	if !p.open {
		p.open, p.round.Settled = true, min(m.Mark.Settled, p.settled)
	}
	p.round.Through[m.Shard], p.round.Time = min(m.Mark.Through[m.Shard], p.last), min(m.Mark.Time, p.now)
	for _, event := range batch {
		p.batches[m.Shard] = append(append(p.batches[m.Shard], ','), event...)
	}
	p.count += len(batch)
	return nil
}

// cut returns a message's events up to the snapshot's last.
func (p *packer) cut(m *events.Message) (batch []json.RawMessage, err error) {
	if m.Shard < 0 || m.Shard >= events.Shards || json.Unmarshal(m.Data, &batch) != nil {
		return nil, fmt.Errorf("message %d of the usage stream is no batch of events", m.Seq)
	}
	if m.Mark.Through[m.Shard] <= p.last {
		return batch, nil
	}
	decoded, err := m.Events()
	for i := range decoded {
		if decoded[i].Number() > p.last {
			return batch[:i], err
		}
	}
	return batch, err
}

// flush emits the round as a publisher would: at most one message for each shard.
func (p *packer) flush() error {
	p.open, p.written.Time, p.written.Settled = false, p.round.Time, p.round.Settled
	for shard, batch := range p.batches {
		if len(batch) == 0 {
			continue
		}
		batch[0], p.batches[shard], p.written.Through[shard] = '[', nil, p.round.Through[shard]
		if err := p.emit(events.Message{Shard: events.Shard(shard), Mark: p.written, Data: append(batch, ']')}); err != nil {
			return err
		}
	}
	return nil
}
