package console

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

var plans = standing.Plans{Set: plan.Set{
	"starter": {Terms: &quota.Terms{Plan: "starter", Included: 100}},
	"elastic": {Terms: &quota.Terms{Plan: "elastic", Included: 100, Overage: 900}},
	"open":    {Terms: &quota.Terms{Plan: "open", Included: quota.Unlimited}},
}}

func opening(id quota.AccountID, on quota.PlanName, used quota.Scans) quota.Command {
	return &quota.Import{Account: id, Terms: &quota.Terms{Plan: on, Included: 100}, Scans: used}
}

// fixedLedger is a ledger's state at one moment.
type fixedLedger struct{ *quota.State }

func (fixedLedger) Ready() error { return nil }

func (l fixedLedger) Accounts() (ids []quota.AccountID) {
	for id := range l.State.Accounts() {
		ids = append(ids, id)
	}
	return ids
}

func (l fixedLedger) Books(id quota.AccountID) ([]quota.Book, quota.EventNumber) {
	return l.State.Books(id), l.LastEvent()
}

func viewOf(t testing.TB, commands []quota.Command) Ledger {
	t.Helper()
	state := quota.New()
	entries := []quota.Entry{{Open: 1}}
	for batch := range slices.Chunk(commands, 100) {
		entries = append(entries, quota.Entry{Incarnation: 1, Batch: uint64(len(entries)), Commands: batch})
	}
	for _, entry := range entries {
		if _, err := state.Apply(quota.Record{Seq: state.Seq() + 1, Time: quota.At(time.Date(2027, 1, 15, 0, 0, 0, 0, time.UTC)), Data: entry.Encode()}); err != nil {
			t.Fatal(err)
		}
	}
	return fixedLedger{state}
}

func crowd(t testing.TB, count int) (Ledger, *directory.Roster) {
	var commands []quota.Command
	var records []*directory.Account
	for i := range count {
		id := quota.AccountID(fmt.Sprintf("Customer-%06d@example.com", i))
		commands, records = append(commands, opening(id, "elastic", quota.Scans(i*7919%1001))), append(records, &directory.Account{ID: id, Plan: "elastic"})
	}
	return viewOf(t, commands), rosterOf(records)
}

func rosterOf(records []*directory.Account) *directory.Roster {
	roster := new(directory.Roster)
	for _, record := range records {
		roster.Add(record)
	}
	return roster
}

func describe(rows []*row) string {
	var words []string
	for _, r := range rows {
		words = append(words, fmt.Sprintf("%s:%s", r.Account, r.States))
	}
	return fmt.Sprint(words)
}

func TestEveryAccountIsListedOnceWithAllItsStates(t *testing.T) {
	view := viewOf(t, []quota.Command{
		opening("Outside", "starter", 80), opening("calm", "starter", 79), opening("full", "starter", 100), opening("moved", "starter", 101),
		&quota.Import{Account: "huge", Terms: plans.Set["open"].Terms, Scans: 5000}, opening("raised", "starter", 190), opening("lost", "retired", 3), opening("barred", "starter", 99),
		opening("edge", "elastic", 900), opening("spent", "elastic", 1000),
	})
	ranked := rank(view, rosterOf([]*directory.Account{
		{ID: "calm", Plan: "starter"}, {ID: "full", Plan: "starter"}, {ID: "moved", Plan: "elastic"}, {ID: "idle", Plan: "starter"},
		{ID: "raised", Plan: "starter", Scans: new(quota.Scans(200))}, {ID: "barred", Plan: "starter", Suspended: true},
	}), plans)
	const wantCensus = "{11 10 map[exhausted:2 near:4 no_plan:1 ok:3 overage:4 suspended:1]} [elastic open retired starter]"
	if got := fmt.Sprint(ranked.census, ranked.plans); got != wantCensus {
		t.Errorf("the census and the plans: got %s, want %s", got, wantCensus)
	}
	for text, want := range map[string]string{"oUT": "[Outside:[near]]", "calm": "[]", "CALM": "[calm:[ok]]", ".*": "[]"} {
		if got := describe(ranked.search(searchQuery{Text: text}).Rows); got != want {
			t.Errorf("the others that contain %q: got %s, want %s", text, got, want)
		}
	}
	for query, want := range map[string]string{
		"state=overage":           "[spent:[exhausted overage] edge:[near overage] raised:[near overage] moved:[overage]]",
		"state=near&plan=starter": "[raised:[near overage] barred:[suspended near] Outside:[near]]",
		"state=ok":                "[huge:[ok] calm:[ok] idle:[ok]]",
		"plan=retired":            "[lost:[no_plan]]",
		"sort=share&plan=starter": "[full:[exhausted] barred:[suspended near] raised:[near overage] Outside:[near] calm:[ok] idle:[ok]]",
	} {
		values, _ := url.ParseQuery(query)
		f, err := parseFilter(values)
		l := ranked.list(f)
		if got := describe(l.Rows); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", query, got, err, want)
		}
		if got := describe(l.Nearest); got != "[barred:[suspended near] raised:[near overage] edge:[near overage] Outside:[near]]" {
			t.Errorf("%q: the nearest are %s", query, got)
		}
	}
}

func TestPagesHoldEachAccountOnceAndEndAtTheLast(t *testing.T) {
	for _, count := range []int{0, 1, pageSize, pageSize + 1, 100*pageSize + 7} {
		view, records := crowd(t, count)
		ranked, last := rank(view, records, plans), max(1, (count+pageSize-1)/pageSize)
		var seen []*row
		for page := 1; page <= last; page++ {
			seen = append(seen, ranked.list(filter{page: page}).Rows...)
		}
		if len(seen) != count || !slices.Equal(seen, ranked.byUsed) {
			t.Errorf("the pages of %d accounts hold %d", count, len(seen))
		}
		if l := ranked.list(filter{page: 1 << 30}); l.Page != last || l.Matches != count {
			t.Errorf("past the end of %d accounts: page %d of %d matches", count, l.Page, l.Matches)
		}
	}
}

func TestARankingIsKeptInProportionToItsCost(t *testing.T) {
	for cost, kept := range map[time.Duration]time.Duration{0: leastKept, 200 * time.Millisecond: 4 * time.Second, 10 * time.Second: mostKept} {
		synctest.Test(t, func(t *testing.T) {
			rankings := newCache[string, *ranking]()
			if _, err := rankings.get(t.Context(), "", func() (*ranking, error) { return nil, errors.New("down") }); err == nil {
				t.Error("a failure was not reported")
			}
			key := ""
			get := func() *ranking {
				r, _ := rankings.get(t.Context(), key, func() (*ranking, error) { time.Sleep(cost); return new(ranking), nil })
				return r
			}
			first := get()
			time.Sleep(kept - time.Nanosecond)
			if first == nil || get() != first {
				t.Errorf("one that cost %v was not kept for %v", cost, kept)
			}
			time.Sleep(time.Nanosecond)
			if get() == first {
				t.Errorf("one that cost %v was kept past %v", cost, kept)
			}
			before := get()
			rankings.forget()
			after := get()
			key = "another"
			if after == before || get() == after {
				t.Error("one was kept after a change, or for another key")
			}
		})
	}
}

func BenchmarkHundredThousandAccounts(b *testing.B) {
	view, records := crowd(b, 100_000)
	ranked := rank(view, records, plans)
	b.Run("rank", func(b *testing.B) {
		for b.Loop() {
			rank(view, records, plans)
		}
	})
	b.Run("search", func(b *testing.B) {
		for b.Loop() {
			ranked.search(searchQuery{Text: "-0999"})
		}
	})
	b.Run("last page", func(b *testing.B) {
		for b.Loop() {
			ranked.list(filter{page: 1 << 30})
		}
	})
}
