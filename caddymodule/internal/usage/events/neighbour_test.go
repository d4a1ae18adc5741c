package events_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

var neighbourCharges = flag.Int("neighbour", 2_000_000, "how many charges the neighbour makes in BenchmarkAQuietAccountsSearches")

// quietRequests is how many requests acme makes in its hour.
const quietRequests = 10

// quietHour spreads acme's requests over 50 minutes, in which its neighbour publishes rounds of
// charges. It returns the id of the first, whose client calls it "first". Every other one is free.
func (s *site) quietHour(rounds, perRound int) (first quota.RequestID) {
	theirs := slices.Repeat([]request{{account: neighbour()}}, perRound)
	first = s.charge("acme", "first")
	for round := 1; round <= rounds; round++ {
		s.log.Step(50 * time.Minute / time.Duration(rounds))
		s.serve(theirs...)
		if every := rounds / quietRequests; round%every == 0 && round < rounds {
			s.serve(request{account: "acme", free: round/every%2 == 1})
		}
		s.publish()
	}
	return first
}

// search is one thing that a quiet account looks for.
type search struct {
	name string
	run  func()
}

func (s *site) quietSearches(first quota.RequestID, listed int) []search {
	unknown := idAt(s.log.Now().Add(-30 * time.Minute)).String()
	return []search{
		{"own id", func() { s.wantReceipt("first", time.Time{}, first, events.OutcomeCharged) }},
		{"unknown own id", func() { s.wantNone("acme", "unknown", time.Time{}) }},
		{"our id", func() { s.wantReceipt(first.String(), time.Time{}, first, events.OutcomeCharged) }},
		{"unknown id like ours", func() { s.wantNone("acme", unknown, time.Time{}) }},
		{"page", func() { equal(s.t, "requests", len(s.list(events.Listing{Scope: acme})), listed) }},
	}
}

func TestAQuietAccountsSearchesDoNotGrowWithItsNeighbour(t *testing.T) {
	t.Parallel()
	for _, rounds := range []int{30, 200} {
		t.Run(fmt.Sprint(rounds, " messages"), func(t *testing.T) {
			t.Parallel()
			s := embedded(t)
			first := s.quietHour(rounds, 5)
			wantReads := func(where string, listed int, most int64) {
				for _, search := range s.quietSearches(first, listed) {
					s.stream.reads.Store(0)
					search.run()
					t.Logf("%s, %s: %d reads", where, search.name, s.stream.reads.Load())
					if reads := s.stream.reads.Load(); reads > most {
						t.Errorf("%s, the search for %s took %d reads", where, search.name, reads)
					}
				}
			}
			wantReads("on the stream", quietRequests, 2*quietRequests)
			s.useRecent()
			wantReads("in memory", quietRequests, 0)
			s.use(s.restarted(s.stream))
			s.list(events.Listing{Scope: acme})
			wantReads("once they have been read", quietRequests, 0)
			s.useOnly(s.stream)
			s.archive(s.state().Last, 12_000)
			wantReads("in the archive", quietRequests/2, 5*quietRequests)
		})
	}
}

func TestArchivedRequestsAreReadOnceAndDroppedOnesNever(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.free("acme", "")
	charged := s.charge("acme", "")
	s.free("acme", "")
	s.publish()
	s.charge("other", "") // the last message stays on the stream
	s.publish()
	s.archive(s.state().Last, 12_000)
	// A whole round of other accounts' free requests has been dropped since.
	must(t, s.history().Update(t.Context(), func(k *quota.Kept) bool {
		k.Dropped.FreeThrough += events.MaxRound
		return true
	}))
	s.use(s.restarted(s.stream))
	for range 2 {
		s.stream.reads.Store(0)
		wantSame(t, "the requests", idsOf(s.list(events.Listing{Scope: acme})), []quota.RequestID{charged})
	}
	equal(t, "reads for the second listing", s.stream.reads.Load(), 0)
}

// BenchmarkAQuietAccountsSearches reports how many times as long each search takes beside a busy neighbour on the same shard,
// on the stream and in the archive: on a node that has run all the while, as the first after a restart, and as a later one.
func BenchmarkAQuietAccountsSearches(b *testing.B) {
	const perRound = 280 // half a second's worth, at 2 million an hour
	rounds := max(1, *neighbourCharges/perRound/quietRequests) * quietRequests
	alone, beside := embedded(b), embedded(b)
	firstAlone, firstBeside := alone.quietHour(quietRequests, 0), beside.quietHour(rounds, perRound)
	compare := func(name string, listed int) {
		usual, crowded := alone.quietSearches(firstAlone, listed), beside.quietSearches(firstBeside, listed)
		for i := range usual {
			b.Run(name+"/"+usual[i].name, func(b *testing.B) {
				var without, with time.Duration
				beside.stream.reads.Store(0)
				for b.Loop() {
					without += alone.timed(usual[i])
					with += beside.timed(crowded[i])
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(without.Seconds()*1000/float64(b.N), "ms-alone")
				b.ReportMetric(with.Seconds()*1000/float64(b.N), "ms-beside")
				b.ReportMetric(float64(with)/float64(without), "ratio")
				b.ReportMetric(float64(beside.stream.reads.Load())/float64(b.N), "reads")
			})
		}
	}
	compareAll := func(where string, listed int) {
		for _, node := range []struct {
			name string
			use  func(*site)
		}{
			{"", (*site).useRecent},
			{", first after a restart", func(s *site) { s.useOnly(s.stream) }},
			{", later after a restart", func(s *site) {
				s.use(s.restarted(s.stream))
				s.list(events.Listing{Scope: acme})
			}},
		} {
			node.use(alone)
			node.use(beside)
			compare(where+node.name, listed)
		}
	}
	compareAll("stream", quietRequests)
	for _, s := range []*site{alone, beside} {
		s.charge("other", "") // the last message stays on the stream
		s.publish()
		s.archive(s.state().Last, 512<<10)
	}
	compareAll("archive", quietRequests/2)
}

// timed runs a search as a node does, which first brings the ledger up to date.
func (s *site) timed(search search) time.Duration {
	begun := time.Now()
	must(s.t, s.ledger.Barrier())
	search.run()
	return time.Since(begun)
}

func TestANodeShowsNoEventFromMemoryThatTheStoreHasLostOrDropped(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	var ids []quota.RequestID
	for range 3 {
		ids = append(ids, s.charge("acme", ""))
		s.publish()
	}
	damaged := withHole(s.stream, 2)
	for _, receipts := range []*events.Receipts{s.restarted(damaged), events.NewReceipts(s.ledger, damaged, s.recent)} {
		_, err := receipts.Find(t.Context(), acme, ids[1].String(), time.Time{})
		equal(t, "the receipt is lost", errors.As(err, new(events.LostError)), true)
	}

	s = embedded(t)
	s.useRecent()
	s.charge("acme", "")
	s.publish()
	s.limit(100*time.Millisecond, 0)
	natstest.Eventually(t, func() error {
		if s.state().Messages > 0 {
			return errors.New("the event has not expired")
		}
		return nil
	})
	equal(t, "requests that are listed", len(s.list(events.Listing{Scope: acme})), 0)
}
