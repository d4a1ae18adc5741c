package events_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// blindStream cannot read some messages, and says so as NATS does: it skips a damaged
// message, and finds nothing if the search meets a file that it cannot open.
type blindStream struct {
	events.Stream
	from, to uint64
	skips    bool
}

func (s *blindStream) Next(ctx context.Context, shard events.Shard, from uint64) (events.Message, error) {
	m, err := s.Stream.Next(ctx, shard, from)
	switch {
	case err != nil || m.Seq < s.from || from > s.to:
		return m, err
	case s.skips:
		return s.Stream.Next(ctx, shard, s.to+1)
	}
	return events.Message{}, events.ErrEnd
}

func TestNoUnreadableRunOfMessagesPassesForAnAbsence(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		accounts := []quota.AccountID{"a", "b", "a", "a", "c", "b"}
		var ids []quota.RequestID
		for _, account := range accounts {
			ids = append(ids, s.charge(account, ""))
			s.publish()
		}
		board := problem.NewBoard(zap.NewNop())
		watcher := events.Watcher{History: s.history(), Problems: board}
		for run := range 2 * len(ids) * len(ids) {
			blind := &blindStream{Stream: s.stream, from: uint64(run/2%len(ids) + 1), to: uint64(run/2/len(ids) + 1), skips: run%2 == 0}
			if blind.from > blind.to {
				continue
			}
			for i, id := range ids {
				_, err := s.restarted(blind).Find(t.Context(), events.Scope{Account: accounts[i]}, id.String(), time.Time{})
				hidden := blind.from <= uint64(i+1) && uint64(i+1) <= blind.to
				if hidden && !errors.As(err, new(events.LostError)) || !hidden && err != nil {
					t.Fatalf("with %+v, the receipt in message %d: %v", *blind, i+1, err)
				}
			}
			read := 0
			lost, err := events.History{Ledger: s.ledger, Stream: blind}.Read(t.Context(), events.AnyShard, time.Time{}, func(*events.Message) error {
				read++
				return nil
			})
			if err != nil || len(lost) != 1 || read != len(ids)-int(blind.to+1-blind.from) {
				t.Fatalf("with %+v: read %d, lost %v, %v", *blind, read, lost, err)
			}
			must(t, watcher.Tend(t.Context()))
			equal(t, "losses, once all can be read again", len(s.ledger.Kept().Losses)+len(board.Open()), 0)
		}
	})
}

func TestReadersMissNothingWhileTwoNodesMoveEventsToTheArchive(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		must(t, s.store.SetLimits(t.Context(), natsstore.Limits{Retention: time.Hour, EventBytes: 512 << 10}))
		first := s.charge("acme", "first")
		s.publish()
		other := events.History{Ledger: s.join(), Stream: s.stream}
		var done atomic.Bool
		var racing sync.WaitGroup
		stopRacing := func() {
			done.Store(true)
			racing.Wait()
		}
		defer stopRacing() // if the test fails first
		racing.Go(func() {
			for !done.Load() {
				if _, err := other.Fit(t.Context(), 512<<10, 64<<10); err != nil {
					t.Error(err)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
		racing.Go(func() {
			for !done.Load() {
				published, seen := s.ledger.PublishedThrough(), map[quota.EventNumber]int{}
				lost, err := s.history().Read(t.Context(), events.AnyShard, time.Time{}, func(m *events.Message) error {
					batch, err := m.Events()
					for i := range batch {
						seen[batch[i].Number()]++
					}
					return err
				})
				for number := range published {
					if err != nil || len(lost) > 0 || seen[number+1] != 1 {
						t.Errorf("event %d was read %d times; lost %v, %v", number+1, seen[number+1], lost, err)
						return
					}
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
		for range 15 {
			s.chargeMany(200, 5, "")
			s.publish()
		}
		stopRacing()
		equal(t, "there are bundles", s.ledger.Kept().Archive.Last > 0, true)
		s.wantEachOnce()
		s.wantReceipt("first", time.Time{}, first, events.OutcomeCharged)

		// A bundle that is gone without a record is a loss. Those that pass the retention are none.
		must(t, s.stream.DropBundles(t.Context(), 1))
		_, err := s.receipts().Find(t.Context(), events.Scope{Account: "acme"}, first.String(), time.Time{})
		if !errors.As(err, new(events.LostError)) {
			t.Errorf("the receipt in the lost bundle: %v, with %+v", err, s.ledger.Kept())
		}
		s.log.Step(2 * time.Hour)
		must(t, s.ledger.Barrier())
		must(t, s.history().Expire(t.Context(), time.Hour))
		kept := s.ledger.Kept()
		equal(t, "what is left", [3]int64{int64(kept.Archive.Last - kept.Archive.Dropped), int64(len(kept.Losses)), int64(len(kept.Milestones))}, [3]int64{})
	})
}

func TestPublishingGoesOnAfterTheStreamIsPurged(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		old := s.charge("acme", "")
		s.publish()
		must(t, s.stream.Clear(t.Context()))
		id := s.charge("acme", "new")
		natstest.Eventually(t, func() error {
			_, err := s.history().Accept(t.Context())
			return errors.Join(err, newPublisher(s.ledger, s.stream).Publish(t.Context()))
		})
		s.wantReceipt(id.String(), time.Time{}, id, events.OutcomeCharged)
		_, err := s.receipts().Find(t.Context(), events.Scope{Account: "acme"}, old.String(), time.Time{})
		equal(t, "the old receipt is lost", errors.As(err, new(events.LostError)), true)
	})
}
