package events_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger/ledgertest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const smallCap = 256 << 10

func (s *site) limit(retention time.Duration, size int64) {
	s.t.Helper()
	must(s.t, s.store.SetLimits(s.t.Context(), natsstore.Limits{Retention: retention, EventBytes: size}))
}

func (s *site) state() events.State {
	s.t.Helper()
	state, err := s.stream.State(s.t.Context())
	must(s.t, err)
	return state
}

// pass lets time go by on the ledger's clock.
func (s *site) pass(d time.Duration) {
	s.t.Helper()
	s.log.Step(d)
	must(s.t, s.ledger.Barrier())
}

// alarms is how many problems a node that has just started reports.
func (s *site) alarms() int {
	s.t.Helper()
	return s.alarmsOn(s.stream)
}

func (s *site) alarmsOn(stream events.Stream) int {
	s.t.Helper()
	watcher := events.Watcher{History: events.History{Ledger: s.ledger, Stream: stream}, Problems: problem.NewBoard(zap.NewNop())}
	must(s.t, watcher.Tend(s.t.Context()))
	return len(watcher.Problems.Open())
}

// read returns how many events a reader gets, and how many losses.
func (s *site) read(stream events.Stream) (counts [2]int) {
	s.t.Helper()
	lost, err := events.History{Ledger: s.ledger, Stream: stream}.Read(s.t.Context(), events.AnyShard, time.Time{}, func(m *events.Message) error {
		batch, err := m.Events()
		counts[0] += len(batch)
		return err
	})
	must(s.t, err)
	counts[1] = len(lost)
	return counts
}

func (s *site) wantAllAndNoAlarm() {
	s.t.Helper()
	equal(s.t, "alarms", s.alarms(), 0)
	equal(s.t, "events and losses", s.read(s.stream), [2]int{int(s.ledger.LastEvent()), 0})
}

func (s *site) wantHeldUp(p *events.Publisher) {
	s.t.Helper()
	if err := p.Publish(s.t.Context()); err == nil {
		s.t.Fatal("publishing went on")
	}
}

// fillCap leaves the stream just below its cap, and more events waiting than fit.
func (s *site) fillCap() events.State {
	s.limit(time.Hour, smallCap)
	for s.state().Bytes < smallCap-20<<10 {
		s.chargeMany(25, 1, "")
		s.publish()
	}
	s.chargeMany(60, 1, "")
	return s.state()
}

// holedStream lacks one message, and NATS knows that.
type holedStream struct{ blindStream }

func withHole(stream events.Stream, seq uint64) *holedStream {
	return &holedStream{blindStream{Stream: stream, from: seq, to: seq, skips: true}}
}

func (s *holedStream) Holes(context.Context) ([]uint64, error) { return []uint64{s.from}, nil }

func (s *holedStream) State(ctx context.Context) (events.State, error) {
	state, err := s.Stream.State(ctx)
	if state.First <= s.from {
		state.Messages--
	}
	return state, err
}

func TestAReadErrorAtTheCapDeletesNothingAndLeavesNoAlarm(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		before := s.fillCap()
		blind := newPublisher(s.ledger, &blindStream{Stream: s.stream, from: 1, to: before.Last - 1})
		s.wantHeldUp(blind)
		s.pass(10 * time.Minute)
		s.wantHeldUp(blind)
		equal(t, "the first message", s.state().First, 1)
		must(t, newPublisher(s.ledger, s.stream).Publish(t.Context()))
		s.wantAllAndNoAlarm()
	})
}

func TestAnAcceptedLossMakesNoMoreRoomThanIsNeeded(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		before := s.fillCap()
		blind := newPublisher(s.ledger, &blindStream{Stream: s.stream, from: 1, to: before.Last - 1})
		s.wantHeldUp(blind)
		_, err := s.history().Accept(t.Context())
		must(t, err)
		must(t, blind.Publish(t.Context()))
		if first := s.state().First; first == 1 || first > before.Last/4 {
			t.Errorf("the stream of %d messages starts at %d", before.Last, first)
		}
	})
}

func TestAHoleAtTheCapHoldsNothingUpAndStaysALoss(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.fillCap()
		s.chargeMany(100, 1, "")
		must(t, newPublisher(s.ledger, withHole(s.stream, 2)).Publish(t.Context()))
		equal(t, "alarms", s.alarms(), 1)
		equal(t, "events and losses", s.read(s.stream), [2]int{int(s.ledger.LastEvent()) - 25, 1})
	})
}

// cutRoundShort stores a part of a round, and returns a publisher that can read none of the stream.
func (s *site) cutRoundShort() *events.Publisher {
	s.chargeMany(10, 5, "")
	s.publish()
	s.chargeMany(10, 5, "")
	s.wantHeldUp(newPublisher(s.ledger, &dyingStream{Stream: s.stream, left: 3}))
	return newPublisher(s.ledger, &blindStream{Stream: s.stream, from: 1, to: s.state().Last})
}

func TestAnUnreadableEndOfAnUnfinishedRoundIsWaitedOut(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		blind := s.cutRoundShort()
		s.wantHeldUp(blind)
		s.pass(time.Hour)
		s.wantHeldUp(blind)
		must(t, newPublisher(s.ledger, s.stream).Publish(t.Context()))
		s.wantAllAndNoAlarm()
		s.wantEachOnce()
	})
}

func TestEventsThatAreStoredTwiceAfterAnAcceptedLossAreReadOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		blind := s.cutRoundShort()
		s.wantHeldUp(blind)
		_, err := s.history().Accept(t.Context())
		must(t, err)
		must(t, blind.Publish(t.Context()))
		equal(t, "events on the stream", s.read(s.stream)[0], 20)
		s.chargeMany(1, 1, "")
		must(t, blind.Publish(t.Context()))
		_, err = s.history().Fit(t.Context(), 1<<20, 1<<20-s.state().Bytes/2)
		must(t, err)
		equal(t, "bundles", s.ledger.Kept().Archive.Last, 1)
		equal(t, "events in the archive", s.read(s.stream)[0], 21)
	})
}

func TestPublishingGoesOnAfterAnUnreadableEndOfAFinishedRound(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.charge("a", "")
		s.publish()
		s.pass(time.Second)
		s.charge("a", "")
		blind := newPublisher(s.ledger, &blindStream{Stream: s.stream, from: 1, to: 1})
		s.wantHeldUp(blind)
		s.pass(11 * time.Second)
		must(t, blind.Publish(t.Context()))
		s.wantAllAndNoAlarm()
	})
}

func TestALossAtTheStartIsFoundAfterAnUpgradeOrALowering(t *testing.T) {
	for name, change := range map[string]func(*site){
		"upgrade": func(s *site) {
			must(s.t, s.history().Update(s.t.Context(), func(k *quota.Kept) bool {
				*k = quota.Kept{Revision: k.Revision}
				return true
			}))
		},
		"lowering": func(s *site) { must(s.t, s.history().Expire(s.t.Context(), 48*time.Hour)) },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, s *site) {
				s.limit(400*24*time.Hour, 1<<30)
				s.charge("a", "")
				s.publish()
				s.pass(72 * time.Hour)
				young := s.charge("a", "")
				s.publish()
				s.charge("a", "")
				s.publish()
				change(s)
				s.limit(48*time.Hour, 0)
				equal(t, "alarms", s.alarms(), 0)
				must(t, s.stream.DropBefore(t.Context(), 2))
				equal(t, "alarms after the old message has expired", s.alarms(), 0)
				must(t, s.stream.DropBefore(t.Context(), 3))
				equal(t, "alarms after a young one is lost", s.alarms(), 1)
				_, err := s.receipts().Find(t.Context(), events.Scope{Account: "a"}, young.String(), time.Time{})
				equal(t, "its receipt is lost", errors.As(err, new(events.LostError)), true)
			})
		})
	}
}

func TestExpiryAfterAStepOfTheClockIsNoLoss(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.limit(time.Hour, 1<<30)
		s.charge("a", "")
		s.publish()
		s.pass(58 * time.Minute)
		s.log.Step(3 * time.Minute)
		must(t, s.stream.DropBefore(t.Context(), 2))
		equal(t, "alarms", s.alarms(), 0)
	})
}

// pausingStream calls pause once, after its first message is stored.
type pausingStream struct {
	events.Stream
	pause func()
}

func (s *pausingStream) Append(ctx context.Context, m events.Message, after uint64) (uint64, error) {
	seq, err := s.Stream.Append(ctx, m, after)
	s.pause()
	s.pause = func() {}
	return seq, err
}

func TestACapThatIsLoweredDuringARoundDropsNoCharge(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.limit(time.Hour, 1<<30)
		s.chargeMany(900, 30, "")
		lower := func() {
			must(t, s.history().Shrink(t.Context(), smallCap, func() error {
				return s.store.SetLimits(t.Context(), natsstore.Limits{EventBytes: smallCap})
			}))
		}
		must(t, newPublisher(s.ledger, &pausingStream{Stream: s.stream, pause: lower}).Publish(t.Context()))
		s.wantAllAndNoAlarm()
	})
}

func TestARoundKeepsToACapThatIsOnlyAnnounced(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.limit(time.Hour, 1<<30)
		s.chargeMany(900, 30, "")
		must(t, s.history().Shrink(t.Context(), smallCap, func() error {
			s.publish()
			return s.store.SetLimits(t.Context(), natsstore.Limits{EventBytes: smallCap})
		}))
		s.wantAllAndNoAlarm()
	})
}

// olderStream stores marks as the first release did, and a stray message at one sequence.
type olderStream struct {
	events.Stream
	stray uint64
}

func (s *olderStream) Append(ctx context.Context, m events.Message, after uint64) (seq uint64, err error) {
	m.Mark = events.Mark{Through: m.Mark.Through, Time: m.Mark.Time, Settled: m.Mark.Settled}
	seq, err = s.Stream.Append(ctx, m, after)
	if err == nil && seq+1 == s.stray {
		m.Data = []byte("[]")
		return s.Stream.Append(ctx, m, seq)
	}
	return seq, err
}

func TestADeletedStrayMessageAmongOlderMarksIsNoLossButADeletedChargeIs(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		older := newPublisher(s.ledger, &olderStream{Stream: s.stream, stray: 4})
		for range 3 {
			s.charge("a", "")
			must(t, older.Publish(t.Context()))
		}
		_, err := s.restarted(withHole(s.stream, 4)).Find(t.Context(), events.Scope{Account: "a"}, "unused", time.Time{})
		equal(t, "a miss, with the stray message last", errors.Is(err, events.ErrNoReceipt), true)
		s.chargeMany(10, 5, "")
		must(t, older.Publish(t.Context()))
		equal(t, "events and losses without the stray message", s.read(withHole(s.stream, 4)), [2]int{13, 0})
		equal(t, "events and losses without a charge", s.read(withHole(s.stream, 2)), [2]int{12, 1})
	})
}

func TestARestoredStreamThatFillsTheCapMayLackItsOldestEvents(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s.limit(time.Hour, smallCap)
		mark := events.Mark{Time: s.ledger.Now()}
		_, err := s.stream.Append(t.Context(), events.Message{Mark: mark, Data: []byte("[]")}, 0)
		must(t, err)
		must(t, s.history().Begin(t.Context()))
		equal(t, "dropped until", s.ledger.Kept().Dropped.Until, mark.Time)
	})
}

// laggingLog keeps new entries from its ledger while behind is set. The ledger's next write ends that.
type laggingLog struct {
	ledger.Log
	behind atomic.Bool
}

func (l *laggingLog) Follow(_ func(quota.Record), _ func()) {} // so the ledger fetches every entry

func (l *laggingLog) Last(ctx context.Context) (quota.Record, error) {
	last, err := l.Log.Last(ctx)
	if l.behind.Load() {
		return last, context.DeadlineExceeded
	}
	return last, err
}

func (l *laggingLog) Send(entry []byte) {
	l.behind.Store(false)
	l.Log.Send(entry)
}

// A node that is still replaying the log at its start is such a publisher.
func TestAPublisherWhoseLedgerIsBehindRecordsALostStream(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		must(t, s.history().Begin(t.Context()))
		s.charge("acme", "")
		log := &laggingLog{Log: s.log}
		late := ledgertest.Start(t, ledger.Config{Log: log})
		log.behind.Store(true)
		s.publish()
		must(t, s.stream.Clear(t.Context()))

		publisher := newPublisher(late, s.stream)
		equal(t, "the events that it takes for unpublished", len(late.Unpublished()), 1)
		natstest.Eventually(t, func() error { return publisher.Publish(t.Context()) })
		equal(t, "losses", len(late.Kept().Losses), 1)
	})
}
