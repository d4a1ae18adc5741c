package events_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

type numbers = []quota.EventNumber

// drain returns the numbers of all events that a feed gives before its end or an error.
func drain(t testing.TB, feed *events.Feed) (given numbers, err error) {
	t.Helper()
	for {
		entries, err := feed.Next(t.Context())
		if err != nil || len(entries) == 0 {
			return given, err
		}
		equal(t, "one call gives at most 1,000", len(entries) <= 1000, true)
		for _, entry := range entries {
			equal(t, "an entry's cursor", entry.Cursor.After, entry.Event.Number())
			given = append(given, entry.Cursor.After)
		}
	}
}

// stored returns the numbers of the events that can be read, in order, as an audit finds them.
func (s *site) stored(stream events.Stream) (all numbers) {
	s.t.Helper()
	_, err := events.History{Ledger: s.ledger, Stream: stream}.Read(s.t.Context(), events.AnyShard, time.Time{}, func(m *events.Message) error {
		batch, err := m.Events()
		for i := range batch {
			all = append(all, batch[i].Number())
		}
		return err
	})
	must(s.t, err)
	slices.Sort(all)
	return all
}

func above(all numbers, after quota.EventNumber) numbers {
	at, _ := slices.BinarySearch(all, after+1)
	return all[at:]
}

func wantSame[T comparable](t testing.TB, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// mixedRounds publishes rounds of charges and free requests on several shards, and returns the
// numbers of the charges. Some rounds are cut short, and the next publisher takes more events with their rest.
func (s *site) mixedRounds(random *rand.Rand, rounds int, stream events.Stream) (charges numbers) {
	for round := range rounds {
		requests := make([]request, 1+random.IntN(8))
		for i := range requests {
			requests[i] = request{account: quota.AccountID(fmt.Sprint("account ", random.IntN(5))), free: round%4 == 1 || random.IntN(2) == 0}
			if !requests[i].free {
				charges = append(charges, s.ledger.LastEvent()+quota.EventNumber(i+1))
			}
		}
		s.serve(requests...)
		_ = newPublisher(s.ledger, &dyingStream{Stream: stream, left: 1 + random.IntN(6)}).Publish(s.t.Context())
	}
	must(s.t, newPublisher(s.ledger, stream).Publish(s.t.Context()))
	return charges
}

// wantFromEveryCursor checks that each cursor gives exactly what is stored after it. That
// must take one step past a gap if a charge after the cursor is not stored, and none otherwise.
func (s *site) wantFromEveryCursor(stream events.Stream, charges numbers, lost bool) {
	s.t.Helper()
	left, history := s.stored(stream), events.History{Ledger: s.ledger, Stream: stream}
	for after := range s.ledger.LastEvent() + 1 {
		missing := slices.DeleteFunc(slices.Clone(above(charges, after)), func(n quota.EventNumber) bool { return slices.Contains(left, n) })
		given, err := drain(s.t, history.Feed(events.Cursor{After: after}))
		gap, isGap := errors.AsType[*events.GapError](err)
		if !isGap {
			must(s.t, err)
		}
		if len(missing) > 0 && (!isGap || gap.After >= missing[0] || gap.Through < missing[len(missing)-1] || (gap.Loss != nil) != lost) {
			s.t.Fatalf("after %d, the charges %v are missing, and the feed says %+v", after, missing, gap)
		}
		if len(missing) == 0 && isGap && !lost {
			s.t.Fatalf("after %d no charge is missing: %v", after, err)
		}
		if isGap {
			rest, err := drain(s.t, history.Feed(gap.Resume))
			must(s.t, err)
			given = append(given, rest...)
		}
		wantSame(s.t, fmt.Sprint("the events after ", after), given, above(left, after))
	}
	if !lost {
		given, err := drain(s.t, history.FeedFromOldest())
		must(s.t, err)
		wantSame(s.t, "the events from the oldest", given, left)
	}
}

func TestEveryCursorGoesOnExactlyWhileEventsAreArchivedAndDropped(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	charges := s.mixedRounds(rand.New(rand.NewPCG(14, 1)), 12, s.stream)
	s.wantFromEveryCursor(s.stream, charges, false)
	s.archive(s.state().Last*2/3, 2000)
	equal(t, "free requests are gone", len(s.stored(s.stream)) < int(s.ledger.LastEvent()), true)
	s.wantFromEveryCursor(s.stream, charges, false)
	for range 2 {
		must(t, s.history().DropOldestBundle(t.Context()))
		s.wantFromEveryCursor(s.stream, charges, false)
	}
}

func TestExpiryIsAnErrorOnlyIfABillableEventFollowedTheCursor(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.limit(time.Hour, 1<<30)
	charges := s.mixedRounds(rand.New(rand.NewPCG(14, 2)), 6, s.stream)
	s.free("acme", "")
	s.publish()
	s.pass(2 * time.Hour)
	last := s.state().Last
	for _, first := range []uint64{2, 5, 6, last, last + 1} {
		must(t, s.stream.DropBefore(t.Context(), first))
		s.wantFromEveryCursor(s.stream, charges, false)
	}
	// The publisher that goes on has no mark to learn from what was billable.
	s.charge("acme", "")
	must(t, newPublisher(s.ledger, s.stream).Publish(t.Context()))
	s.wantFromEveryCursor(s.stream, charges, false)
}

// A backup is made of what a reading gives, so its marks must say what the stream's did.
func TestEveryMarkNamesTheLastBillableEventBeforeIt(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.mixedRounds(rand.New(rand.NewPCG(14, 6)), 8, s.stream)
	s.archive(s.state().Last/2, 4000)
	var last quota.EventNumber
	_, err := s.history().Read(t.Context(), events.AnyShard, time.Time{}, func(m *events.Message) error {
		equal(t, "the mark", m.Mark.Billable, &last)
		batch, err := m.Events()
		for _, e := range batch {
			if e.Type == events.Charged {
				last = max(last, e.Number())
			}
		}
		equal(t, "the next mark", m.BillableThrough(), &last)
		return err
	})
	must(t, err)
	equal(t, "the ledger's", s.ledger.Lineage().Billable, last)
}

func TestMarksOfAnEarlierReleaseHideNoDrop(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.limit(time.Hour, 1<<30)
	charges := s.mixedRounds(rand.New(rand.NewPCG(14, 3)), 6, &olderStream{Stream: s.stream})
	s.archive(s.state().Last/2, 2000)
	s.wantFromEveryCursor(s.stream, charges, false)
	must(t, s.history().DropOldestBundle(t.Context()))
	_, err := drain(t, s.history().Feed(events.Cursor{}))
	gap, ok := errors.AsType[*events.GapError](err)
	equal(t, "the drop is told", ok && gap.Loss == nil, true)
	given, err := drain(t, s.history().FeedFromOldest())
	must(t, err)
	wantSame(t, "the events from the oldest", given, s.stored(s.stream))
}

func TestNoCursorPassesALossUnawares(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	charges := s.mixedRounds(rand.New(rand.NewPCG(14, 4)), 4, s.stream)
	all, last := s.stored(s.stream), s.state().Last
	for _, blind := range []*blindStream{{from: 1, to: 1, skips: true}, {from: 3, to: 4}, {from: last, to: last}} {
		blind.Stream = s.stream
		s.wantFromEveryCursor(blind, charges, true)

		// A feed that has failed goes on once the messages can be read again.
		feed := events.History{Ledger: s.ledger, Stream: blind}.FeedFromOldest()
		before, err := drain(t, feed)
		equal(t, "the loss is told", errors.As(err, new(*events.GapError)), true)
		blind.to = 0
		after, err := drain(t, feed)
		must(t, err)
		wantSame(t, "the events", append(before, after...), all)
		equal(t, "alarms", s.alarms(), 0)
	}
	s.archive(last, 1000)
	must(t, s.stream.DropBundles(t.Context(), 1))
	s.wantFromEveryCursor(s.stream, charges, true)
}

func TestAFeedGivesEventsThatAreStoredTwiceOnce(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	blind := s.cutRoundShort()
	s.wantHeldUp(blind)
	_, err := s.history().Accept(t.Context())
	must(t, err)
	must(t, blind.Publish(t.Context()))
	for after := range quota.EventNumber(20) {
		given, err := drain(t, s.history().Feed(events.Cursor{After: after}))
		must(t, err)
		wantSame(t, "the events", given, above(s.stored(s.stream), after))
		equal(t, "their count", len(given), int(20-after))
	}
}

func TestAFollowerSleepsAndMissesNoChargeWhileAnotherNodeArchives(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		other := events.History{Ledger: s.join(), Stream: s.stream}
		ctx, cancel := context.WithCancel(t.Context())
		var mu sync.Mutex
		var given, charges numbers
		var following sync.WaitGroup
		caughtUp := make(chan quota.EventNumber, 1000)
		following.Go(func() {
			for feed := other.FeedFromOldest(); feed.Wait(ctx) == nil; caughtUp <- feed.Cursor().After {
				some, err := drain(t, feed)
				if err != nil {
					t.Error(err)
					cancel()
				}
				mu.Lock()
				given = append(given, some...)
				mu.Unlock()
			}
			close(caughtUp)
		})
		random := rand.New(rand.NewPCG(14, 5))
		for range 8 {
			charges = append(charges, s.mixedRounds(random, 2, s.stream)...)
			s.archive(s.state().Last, 3000)
		}
		wakings := 1
		for reached := range caughtUp {
			if reached == s.ledger.LastEvent() {
				break
			}
			wakings++
		}
		cancel()
		following.Wait()
		equal(t, "it woke at most once for each round", wakings <= 3*8, true)
		equal(t, "each event came once, in order", slices.IsSorted(given) && len(slices.Compact(slices.Clone(given))) == len(given), true)
		wantSame(t, "the charges", slices.DeleteFunc(given, func(n quota.EventNumber) bool { return !slices.Contains(charges, n) }), charges)
	})
}

// In a full round some shards' last events come long before others' first. Older marks do not say where a round ends.
func TestAFeedWaitsForTheRestOfTheLargestRound(t *testing.T) {
	// It keeps a core busy, so it runs alone.
	s := embedded(t)
	const count = events.MaxRound + 10
	s.chargeMany(count, 40, "")
	must(t, newPublisher(s.ledger, &olderStream{Stream: s.stream}).Publish(t.Context()))
	// By then it has had to wait for the first message of every shard.
	for feed := s.history().FeedFromOldest(); feed.Cursor().After < 1000; {
		entries, err := feed.Next(t.Context())
		must(t, err)
		if len(entries) < 1 || len(entries) > 1000 {
			t.Fatalf("it gives %d events at once, want 1 to 1,000", len(entries))
		}
	}
}
