package events_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// wantReceipt asks as account acme.
func (s *site) wantReceipt(id string, at time.Time, request quota.RequestID, outcome events.Outcome) events.Receipt {
	s.t.Helper()
	receipt, err := s.receipts().Find(s.t.Context(), events.Scope{Account: "acme"}, id, at)
	if err != nil || receipt.Request != request || receipt.Outcome != outcome {
		s.t.Errorf("receipt %.40s: got %v of %v (%v), want %v of %v", id, receipt.Outcome, receipt.Request, err, outcome, request)
	}
	return receipt
}

func (s *site) wantNone(account quota.AccountID, id string, at time.Time) {
	s.t.Helper()
	if receipt, err := s.receipts().Find(s.t.Context(), events.Scope{Account: account}, id, at); !errors.Is(err, events.ErrNoReceipt) {
		s.t.Errorf("receipt %.40s of %s: got %+v, %v", id, account, receipt, err)
	}
}

// neighbour is another account on the shard of acme.
func neighbour() quota.AccountID {
	for i := 0; ; i++ {
		if account := quota.AccountID(fmt.Sprint("neighbour ", i)); events.ShardOf(account) == events.ShardOf("acme") {
			return account
		}
	}
}

func TestAReceiptIsFoundAtEveryStageByEitherID(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		for _, sent := range []string{"plain", `<"a\b">` + "\u2028", strings.Repeat("long", 100), "\xff", idAt(time.Now()).String()} {
			id := s.hold("acme", idAt(time.Now()), events.ClientID(sent))
			want := func(outcome events.Outcome) events.Receipt {
				t.Helper()
				s.wantNone(neighbour(), id.String(), time.Time{})
				s.wantNone(neighbour(), sent, time.Time{})
				ours := s.wantReceipt(id.String(), time.Time{}, id, outcome)
				equal(t, "by the client's id", s.wantReceipt(sent, time.Time{}, id, outcome), ours)
				operators, err := s.receipts().Find(t.Context(), events.Scope{}, id.String(), time.Time{})
				must(t, err)
				equal(t, "without an account", operators, ours)
				return ours
			}
			want(events.OutcomePending)
			s.settle(id)
			unpublished := want(events.OutcomeCharged)
			s.publish()
			equal(t, "once published", want(events.OutcomeCharged), unpublished)
			s.do(quota.Done, &quota.Refund{Request: id, Charge: unpublished.Charge, Reason: "disputed"})
			refunded := want(events.OutcomeRefunded)
			equal(t, "the refund", fmt.Sprint(refunded.Scans, refunded.RefundedScans, " ", refunded.Reason), "0 1 disputed")
		}
	})
}

func TestARetryIsTheNewestEvenIfTheFirstAttemptEndsLast(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		first := s.hold("acme", idAt(time.Now()), "order 1")
		retry := s.charge("acme", "order 1")
		for _, stage := range []func(){
			s.publish,
			func() {
				for range 30 {
					s.charge("acme", "")
					s.publish()
				}
				s.do(quota.Done, &quota.Release{Request: first, Reason: quota.ReasonNodeLost})
			},
			s.publish,
		} {
			stage()
			s.wantReceipt("order 1", time.Time{}, retry, events.OutcomeCharged)
			s.wantReceipt("order 1", time.Now(), retry, events.OutcomeCharged)
		}
		equal(t, "why the first was free", s.wantReceipt(first.String(), time.Time{}, first, events.OutcomeFree).Reason, quota.ReasonNodeLost)
	})
}

func TestOnALongStreamASearchReadsOnlyTheHoursAroundItsID(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const rounds, apart = 600, 10 * time.Minute
		s.log.Step(-rounds * apart)
		var ids []quota.RequestID
		var times []time.Time
		var slow quota.RequestID
		for i := range rounds {
			s.log.Step(apart)
			switch i {
			case 100:
				slow = s.hold("acme", idAt(s.log.Now()), "slow")
			case 130:
				s.settle(slow)
			}
			ids, times = append(ids, s.charge("acme", fmt.Sprint("order ", i%50))), append(times, s.log.Now())
			s.publish()
		}
		within := func(most int64, search func()) {
			t.Helper()
			s.stream.reads.Store(0)
			search()
			if s.stream.reads.Load() > most {
				t.Errorf("a search asked for %d of %d messages", s.stream.reads.Load(), rounds)
			}
		}
		for _, i := range []int{0, 1, 299, rounds - 1} {
			within(60, func() { s.wantReceipt(ids[i].String(), time.Time{}, ids[i], events.OutcomeCharged) })
			within(70, func() {
				s.wantReceipt(fmt.Sprint("order ", i%50), times[i].Add(25*time.Minute), ids[i], events.OutcomeCharged)
			})
			within(130, func() { s.wantNone("acme", idAt(times[i]).String(), time.Time{}) })
		}
		within(80, func() { s.wantReceipt(slow.String(), time.Time{}, slow, events.OutcomeCharged) })
		within(90, func() { s.wantReceipt("slow", times[100], slow, events.OutcomeCharged) })
		within(30, func() { s.wantNone("acme", "order 10", time.Time{}) })
		for _, absurd := range []time.Time{time.Unix(0, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)} {
			within(130, func() { s.wantNone("acme", idAt(absurd).String(), absurd) })
		}
	})
}

func TestAReceiptIsFoundThoughClocksDisagreeOrStep(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *site) {
		var ids []quota.RequestID
		for _, step := range []time.Duration{0, -time.Hour, 10 * time.Second, time.Hour, -10 * time.Second} {
			s.log.Step(step)
			for _, skew := range []time.Duration{0, 10 * time.Second, -10 * time.Second, time.Hour, -time.Hour} {
				id := s.settle(s.hold("acme", idAt(s.log.Now().Add(skew)), fmt.Sprint(step, skew)))
				ids = append(ids, id)
				for range 3 {
					s.publish()
					s.log.Step(5 * time.Minute)
					s.charge("acme", "")
				}
				s.wantReceipt(fmt.Sprint(step, skew), time.Time{}, id, events.OutcomeCharged)
			}
		}
		for _, id := range ids {
			s.wantReceipt(id.String(), time.Time{}, id, events.OutcomeCharged)
		}
	})
}

type stallKey struct{}

// stallingStream keeps the searches that are marked for it waiting.
type stallingStream struct {
	events.Stream
	stalled atomic.Int64
}

func (s *stallingStream) State(ctx context.Context) (events.State, error) {
	if ctx.Value(stallKey{}) != nil {
		s.stalled.Add(1)
		<-ctx.Done()
		return events.State{}, ctx.Err()
	}
	return s.Stream.State(ctx)
}

func TestOneAccountsSlowSearchesLeaveRoomForAnothers(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		id := s.charge("acme", "")
		s.charge("busy", "")
		s.publish()
		stream := &stallingStream{Stream: s.stream}
		s.use(s.restarted(stream))
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), stallKey{}, true))
		var searches sync.WaitGroup
		for range 20 {
			searches.Go(func() {
				_, err := s.receipts().Find(ctx, events.Scope{Account: "busy"}, "unknown", time.Time{})
				equal(t, "a search that is cut short is no miss", errors.Is(err, context.Canceled), true)
			})
		}
		natstest.Eventually(t, func() error {
			if stream.stalled.Load() < 2 {
				return errors.New("the searches have not begun")
			}
			return nil
		})
		s.wantReceipt(id.String(), time.Time{}, id, events.OutcomeCharged)
		equal(t, "searches of one account at once", stream.stalled.Load(), 2)
		cancel()
		searches.Wait()
	})
}
