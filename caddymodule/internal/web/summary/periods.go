package summary

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Split is some scans, and what paid for them. Scans is the sum of the other three.
type Split struct {
	Scans       quota.Scans `json:"scans"`
	FromPlan    quota.Scans `json:"from_plan"`
	FromCredits quota.Scans `json:"from_credits"`
	Overage     quota.Scans `json:"overage_scans"`
}

// Add counts some scans, of which grants paid for some, and others were overage.
func (s *Split) Add(scans, credited, overage quota.Scans) {
	s.Scans += scans
	s.FromPlan += scans - credited - overage
	s.FromCredits += credited
	s.Overage += overage
}

// Period is the sum of an account's lines in one month's statement.
type Period struct {
	Month   quota.Month    `json:"month"`
	Start   time.Time      `json:"start"`
	End     time.Time      `json:"end"`
	Present bool           `json:"present"`
	Plan    quota.PlanName `json:"plan"`
	Split
	// TrialScans and Imported are part of Scans. Refunded has been taken off it.
	TrialScans quota.Scans `json:"trial_scans"`
	Imported   quota.Scans `json:"imported"`
	Refunded   quota.Scans `json:"refunded"`
	// CarriedOver says that Scans may include those of a deleted account of the same id, which nothing else shows.
	CarriedOver bool `json:"carried_over"`
}

// periods returns the present period and the earlier ones that have a book, newest first.
// created is when the account's record was made.
func (v View) periods(books []quota.Book, created time.Time) []Period {
	present := v.Standing.Month
	byMonth := map[quota.Month]Period{present: {Plan: v.Standing.Terms.Plan}}
	for i := range books {
		b := &books[i]
		if b.Month != present && !v.showsPast(b, created) {
			continue
		}
		p := byMonth[b.Month]
		// A month may have a trial's book and a plan's. The present period names the present plan, and an earlier one prefers the plan's book.
		if p.Plan == "" || b.Month != present && !b.Trial {
			p.Plan = b.Plan
		}
		p.Add(b.Used, b.Credited, b.Overage)
		p.Imported += b.Imported
		p.Refunded += b.Refunded
		if b.Trial {
			p.TrialScans += b.Used
		}
		p.CarriedOver = p.CarriedOver || v.carriesOver(b)
		byMonth[b.Month] = p
	}
	var periods []Period
	for _, month := range slices.Backward(slices.Sorted(maps.Keys(byMonth))) {
		p, bounds := byMonth[month], v.period(month)
		p.Month, p.Start, p.End, p.Present = month, bounds.Start, bounds.End, month == present
		periods = append(periods, p)
	}
	return periods
}

// showsPast reports whether an earlier period's book is listed. It is not if it ended before the present
// account of this id began, or if the view is of a key that was not charged in it.
func (v View) showsPast(b *quota.Book, created time.Time) bool {
	end := v.period(b.Month).End
	if v.since() != 0 && (v.predates(end) || !end.After(created)) {
		return false
	}
	return !v.isOfKey() || len(b.Keys) > 0
}

// carriesOver reports whether a book was begun by an earlier account of the same id, and has scans that no shown key accounts for.
func (v View) carriesOver(b *quota.Book) bool {
	return v.predates(v.period(b.Month).Start) && b.Used > keysPart(b, v.showsKey).Used
}

// KeyUsage is a period's scans by key. With Rest they add up to the period's.
type KeyUsage struct {
	Month quota.Month `json:"month"`
	// Keys has the busiest first.
	Keys []KeySplit `json:"keys"`
	// Rest is what no key has: imports, scans carried over, requests without a key, and grants that paid for earlier overage.
	Rest Split `json:"rest"`
}

// KeySplit is one key's scans.
type KeySplit struct {
	Key quota.KeyID `json:"key_id"`
	Split
}

// keyUsage lists the keys that were charged in a period, and for the present one every active key.
func keyUsage(period Period, books []quota.Book, keys []Key) KeyUsage {
	byKey := map[quota.KeyID]Split{}
	for _, key := range keys {
		if period.Present && key.State == directory.KeyActive {
			byKey[key.ID] = Split{}
		}
	}
	usage := KeyUsage{Month: period.Month, Keys: []KeySplit{}, Rest: period.Split}
	for i := range books {
		if books[i].Month != period.Month {
			continue
		}
		for _, key := range books[i].Keys {
			split := byKey[key.Key]
			split.Add(key.Used, key.Credited, key.Overage)
			byKey[key.Key] = split
			usage.Rest.Add(-key.Used, -key.Credited, -key.Overage)
		}
	}
	for id, split := range byKey {
		usage.Keys = append(usage.Keys, KeySplit{id, split})
	}
	slices.SortFunc(usage.Keys, func(a, b KeySplit) int { return cmp.Or(cmp.Compare(b.Scans, a.Scans), cmp.Compare(a.Key, b.Key)) })
	return usage
}
