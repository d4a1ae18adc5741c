package events

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	publishEvery = 500 * time.Millisecond
	// standBack is how long a node leaves the work to another that was seen doing it.
	standBack       = 2 * time.Second
	appendWithin    = 3 * time.Second
	maxRound        = 50_000
	maxMessageBytes = 256 << 10
)

// Publisher moves events from the ledger to the stream. Every node runs one.
// Each message names the message before it and carries the [Mark] to go on
// from, so whichever node dies when, no event is skipped or repeated.
type Publisher struct {
	Ledger *ledger.Ledger
	Stream Stream
	Logger *zap.Logger

	failure atomic.Pointer[error]

	// Where the stream ends, if this node wrote last.
	known bool
	seq   uint64
	mark  Mark
	buf   []byte
}

// Failure is why the last attempt failed, or nil.
func (p *Publisher) Failure() error {
	if failure := p.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Run publishes until ctx ends.
func (p *Publisher) Run(ctx context.Context) {
	var published quota.EventNumber
	for pause := publishEvery; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		before := published
		published = p.Ledger.PublishedThrough()
		err := ErrOvertaken
		if published == before {
			err = p.Publish(ctx)
			published = p.Ledger.PublishedThrough()
		}
		pause = publishEvery
		if errors.Is(err, ErrOvertaken) {
			pause, err = standBack/2+rand.N(standBack), nil
		}
		if err != nil && p.Failure() == nil && ctx.Err() == nil {
			p.Logger.Warn("usage events are waiting in the ledger", zap.Error(err))
		}
		p.failure.Store(&err)
	}
}

// Publish publishes all that is unpublished. It must not run beside Run.
func (p *Publisher) Publish(ctx context.Context) error {
	for {
		if len(p.Ledger.Unpublished()) == 0 {
			return nil
		}
		more, err := p.round(ctx)
		if err != nil {
			p.known = false
		}
		if err != nil || !more {
			return err
		}
	}
}

func (p *Publisher) round(ctx context.Context) (more bool, err error) {
	if !p.known {
		if err := p.locate(ctx); err != nil {
			return false, err
		}
	}
	// In this order, a hold that ends between the two calls is counted by both.
	settled := p.Ledger.OldestHold()
	round := p.Ledger.Unpublished()
	if len(round) == 0 {
		return false, nil
	}
	var byShard [Shards][]*quota.Event
	for i := range round {
		e := &round[i]
		if e.Kind == quota.EventCharged || e.Kind == quota.EventReleased {
			settled = min(settled, e.Admitted)
		}
		if shard := ShardOf(e.Account); i < maxRound && e.Number > p.mark.Through[shard] {
			byShard[shard] = append(byShard[shard], e)
		}
	}
	last := &round[min(len(round), maxRound)-1]
	p.mark.Time, p.mark.Settled = last.At, settled
	for shard, batch := range byShard {
		for len(batch) > 0 {
			if batch, err = p.send(ctx, Shard(shard), batch); err != nil {
				return false, err
			}
		}
	}
	_, err = p.Ledger.Do(&quota.Published{Through: last.Number}, ledger.AdmitWithin)
	return len(round) > maxRound, err
}

// locate finds where the stream ends, and then brings the ledger up to at least there.
func (p *Publisher) locate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, appendWithin)
	defer cancel()
	m, err := tail(ctx, p.Stream)
	if err != nil {
		return err
	}
	if err := p.Ledger.Barrier(); err != nil {
		return err
	}
	if newest, have := m.Mark.newest(), p.Ledger.LastEvent(); newest > have {
		return fmt.Errorf("the usage stream has event %d, but the ledger only %d: they are not of one history", newest, have)
	}
	p.known, p.seq, p.mark = true, m.Seq, m.Mark
	return nil
}

// send appends one message from the start of batch, and returns the rest.
func (p *Publisher) send(ctx context.Context, shard Shard, batch []*quota.Event) ([]*quota.Event, error) {
	p.buf = p.buf[:0]
	for separator := byte('['); len(batch) > 0 && len(p.buf) < maxMessageBytes; separator = ',' {
		p.buf = appendEvent(append(p.buf, separator), batch[0])
		p.mark.Through[shard], batch = batch[0].Number, batch[1:]
	}
	p.buf = append(p.buf, ']')

	ctx, cancel := context.WithTimeout(ctx, appendWithin)
	defer cancel()
	seq, err := p.Stream.Append(ctx, Message{Shard: shard, Mark: p.mark, Data: p.buf}, p.seq)
	p.seq = seq
	return batch, err
}

// AwaitPublished returns once the events up to a number are on the stream, and gives up after a minute.
func AwaitPublished(ctx context.Context, l *ledger.Ledger, through quota.EventNumber) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New(`they are held up; "status" says why`))
	defer cancel()
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		if l.PublishedThrough() < through {
			return struct{}{}, errors.New("not yet")
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(publishEvery/10)))
	if err != nil {
		return fmt.Errorf("waiting for usage events to be published: %w", err)
	}
	return nil
}
