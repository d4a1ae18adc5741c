package events_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

var errBroken = errors.New("the connection broke")

// faultyStream loses appends and their answers, stores some long after it gave
// up on them, and misreports its end as a replica that is behind does.
type faultyStream struct {
	events.Stream
	random *rand.Rand
	late   func()
	faults map[string]int
}

func (s *faultyStream) strikes(fault string, oneIn int) bool {
	if s.random.IntN(oneIn) != 0 {
		return false
	}
	s.faults[fault]++
	return true
}

func (s *faultyStream) Append(ctx context.Context, m events.Message, after uint64) (uint64, error) {
	if s.late != nil && s.strikes("late append", 2) {
		s.late()
		s.late = nil
	}
	switch {
	case s.strikes("lost append", 8):
		m.Data = bytes.Clone(m.Data)
		s.late = func() { _, _ = s.Stream.Append(context.Background(), m, after) }
		return 0, errBroken
	case s.strikes("lost answer", 8):
		_, err := s.Stream.Append(ctx, m, after)
		return 0, errors.Join(err, errBroken)
	}
	return s.Stream.Append(ctx, m, after)
}

func (s *faultyStream) State(ctx context.Context) (events.State, error) {
	state, err := s.Stream.State(ctx)
	if state.Last > 0 && s.strikes("stale bounds", 6) {
		state.Last--
		state.Messages--
	}
	return state, err
}

func (s *faultyStream) Next(ctx context.Context, shard events.Shard, from uint64) (events.Message, error) {
	if s.strikes("stale read", 6) {
		return events.Message{}, events.ErrEnd
	}
	return s.Stream.Next(ctx, shard, from)
}

// chargeMany makes one event for each of count requests, spread over some accounts.
func (s *site) chargeMany(count, accounts int, clientID string) {
	var admits, settles []quota.Command
	for i := range count {
		id := uuid.New()
		admits = append(admits, &quota.Admit{Request: id, Account: quota.AccountID(fmt.Sprint("account ", i%accounts)), Terms: terms, Reserve: 1, ClientID: clientID})
		settles = append(settles, &quota.Settle{Request: id, Cost: 1})
	}
	s.do(quota.Admitted, admits...)
	s.do(quota.Charged, settles...)
}

// wantEachOnce checks that the stream has the ledger's events, and each account's in order on its shard.
func (s *site) wantEachOnce() (messages int) {
	s.t.Helper()
	// The ledger is on the real clock, so a month may end under the test.
	type total struct {
		account quota.AccountID
		period  quota.Month
	}
	seen, used := map[quota.EventNumber]bool{}, map[total]quota.Scans{}
	lost, err := s.history().Read(s.t.Context(), events.AnyShard, time.Time{}, func(m *events.Message) error {
		messages++
		batch, err := m.Events()
		for _, e := range batch {
			own := total{e.Subject, e.Data.Period}
			used[own] += e.Data.Scans
			if seen[e.Number()] || used[own] != e.Data.Used || events.ShardOf(e.Subject) != m.Shard {
				return fmt.Errorf("event %s in message %d is a repeat or out of place", e.ID, m.Seq)
			}
			seen[e.Number()] = true
		}
		return err
	})
	must(s.t, err)
	if len(lost) > 0 {
		s.t.Errorf("losses: %#v", lost)
	}
	equal(s.t, "events", quota.EventNumber(len(seen)), s.ledger.LastEvent())
	// A reader skips repeats, so the stream itself is searched for them.
	var last [events.Shards]quota.EventNumber
	for m, err := s.stream.Next(s.t.Context(), events.AnyShard, 1); err == nil; m, err = s.stream.Next(s.t.Context(), events.AnyShard, m.Seq+1) {
		batch, err := m.Events()
		must(s.t, err)
		equal(s.t, "a message repeats events", batch[0].Number() <= last[m.Shard], false)
		last[m.Shard] = batch[len(batch)-1].Number()
	}
	return messages
}

func TestEachEventIsPublishedOnceByNodesThatRaceFailAndDie(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		ledgers := []*ledger.Ledger{s.ledger, s.join()}
		streams, publishers := make([]*faultyStream, len(ledgers)), make([]*events.Publisher, len(ledgers))
		for i, l := range ledgers {
			streams[i] = &faultyStream{Stream: s.stream, random: rand.New(rand.NewPCG(1, uint64(i))), faults: map[string]int{}}
			publishers[i] = newPublisher(l, streams[i])
		}
		for range 100 {
			s.chargeMany(8, 8, "")
			var racing sync.WaitGroup
			for i, l := range ledgers {
				racing.Go(func() {
					for try := 0; try < 2 && publishers[i].Publish(t.Context()) != nil; try++ {
						if streams[i].strikes("death", 2) {
							publishers[i] = newPublisher(l, streams[i])
						}
					}
				})
			}
			racing.Wait()
		}
		must(t, s.ledger.Barrier()) // the other node may just have recorded a loss, after a stale read
		natstest.Eventually(t, func() error { return s.publisher.Publish(t.Context()) })
		must(t, (&events.Watcher{History: s.history()}).Tend(t.Context())) // which finds that nothing was lost after all
		s.wantEachOnce()
		equal(t, fmt.Sprint("kinds of fault in ", streams[0].faults), len(streams[0].faults), 6)
	})
}

// dyingStream stores some messages, and loses the answer to the last.
type dyingStream struct {
	events.Stream
	left int
}

func (s *dyingStream) Append(ctx context.Context, m events.Message, after uint64) (uint64, error) {
	seq, err := s.Stream.Append(ctx, m, after)
	s.left--
	if s.left == 0 {
		return 0, errBroken
	}
	return seq, err
}

func TestABacklogIsSplitAndAnotherNodeGoesOnFromAnyMessage(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.chargeMany(3000, 2, strings.Repeat("\x00", events.MaxClientID)) // which JSON makes six times as long
		deaths := 0
		for ; newPublisher(s.ledger, &dyingStream{Stream: s.stream, left: 1}).Publish(t.Context()) != nil; deaths++ {
			if deaths > 100 {
				t.Fatal("the publishers make no progress")
			}
		}
		equal(t, "messages, one for each death", s.wantEachOnce(), deaths)
		equal(t, "more than one for each account", deaths > 2, true)
	})
}

func TestRunningNodesPublishByThemselvesAndOneTakesOver(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		var stops []func()
		for _, l := range []*ledger.Ledger{s.ledger, s.join()} {
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { newPublisher(l, s.stream).Run(ctx) })
			stops = append(stops, func() { cancel(); running.Wait() })
		}
		for _, stop := range stops {
			s.chargeMany(20, 5, "")
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			must(t, events.AwaitPublished(ctx, s.ledger, s.ledger.LastEvent()))
			cancel()
			stop()
		}
		s.wantEachOnce()
	})
}

func TestPublishingGoesOnAfterEveryEventHasExpired(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.charge("acme", "old")
		s.publish()
		must(t, s.store.SetLimits(t.Context(), natsstore.Limits{Retention: 100 * time.Millisecond, EventBytes: 1 << 20}))
		natstest.Eventually(t, func() error {
			if _, err := s.receipts().Find(t.Context(), events.Scope{Account: "acme"}, "old", time.Time{}); !errors.Is(err, events.ErrNoReceipt) {
				return errors.Join(errors.New("the receipt is still there"), err)
			}
			return nil
		})
		must(t, s.history().Expire(t.Context(), 100*time.Millisecond))
		must(t, s.store.SetLimits(t.Context(), natsstore.Limits{Retention: time.Hour, EventBytes: 1 << 20}))
		id := s.charge("acme", "new")
		must(t, newPublisher(s.ledger, s.stream).Publish(t.Context()))
		s.wantReceipt("new", time.Time{}, id, events.OutcomeCharged)
	})
}

func TestAStreamOfAnotherHistoryIsNotContinued(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		_, err := s.stream.Append(t.Context(), events.Message{Mark: events.Mark{Through: [events.Shards]quota.EventNumber{900}}, Data: []byte("[]")}, 0)
		must(t, err)
		s.charge("acme", "")
		if err := s.publisher.Publish(t.Context()); err == nil || !strings.Contains(err.Error(), "not of one history") {
			t.Errorf("publishing gave %v", err)
		}
		equal(t, "published", s.ledger.PublishedThrough(), 0)
	})
}
