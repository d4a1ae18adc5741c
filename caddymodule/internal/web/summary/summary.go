// Package summary describes one account's period for the web pages: its
// standing, its scans by day, and where its present pace leads.
package summary

import (
	"math"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// Receipts is how many of an account's latest receipts a page shows.
	Receipts = 20

	day = 24 * time.Hour
	// paceDays is how many whole days before today the pace is taken from: a week, so that weekends weigh what they should.
	paceDays = 7
	// A trial has no month, so its chart lies around today.
	trialDaysBack, trialDaysAhead = 20, 10
	// trialHorizon is how far ahead the end of a trial's scans is still forecast.
	trialHorizon = 365 * day
)

// Summary is an account's period at one moment. Limits that do not exist are nil.
type Summary struct {
	Account quota.AccountID `json:"account"`
	Plan    quota.PlanName  `json:"plan"`
	Now     time.Time       `json:"now"`
	Trial   bool            `json:"trial"`
	Ends    *time.Time      `json:"period_ends"`

	Included  *quota.Scans `json:"included"`
	Granted   quota.Scans  `json:"granted"`
	Overage   quota.Scans  `json:"overage"` // allowed, not used
	Limit     *quota.Scans `json:"effective_limit"`
	Used      quota.Scans  `json:"used"`
	InFlight  quota.Scans  `json:"in_flight"`
	Remaining *quota.Scans `json:"remaining"`

	RateLimit   *int64  `json:"rate_limit"`
	RateSeconds float64 `json:"rate_window_seconds"`

	Chart    Chart    `json:"chart"`
	Forecast Forecast `json:"forecast"`
}

// Chart is the period's scans by day, in UTC.
type Chart struct {
	Start time.Time `json:"start"`
	// Length counts the days to draw, those still to come included.
	Length int `json:"length"`
	// Days runs from Start through today.
	Days []quota.Scans `json:"days"`
	// Opening is the usage that no day shows: an imported balance, or a trial's earlier scans.
	Opening quota.Scans `json:"opening"`
}

// Forecast extends the recent pace in a straight line.
type Forecast struct {
	PerDay float64 `json:"per_day"`
	// OverageFrom and RunsOut are nil if that moment has passed, or will not come in this period.
	OverageFrom *time.Time `json:"overage_from"`
	RunsOut     *time.Time `json:"runs_out"`
	// Total is the usage at the period's end, or nil on a trial.
	Total *quota.Scans `json:"total"`
}

// Of reads an account's summary from the state.
func Of(state *quota.State, account quota.AccountID, terms *quota.Terms, at quota.Instant) Summary {
	return of(account, terms, state.Usage(account, at.Month(), terms), state.Books(account), at)
}

func of(account quota.AccountID, terms *quota.Terms, usage quota.Usage, books []quota.Book, at quota.Instant) Summary {
	now := at.Time()
	s := Summary{
		Account: account, Plan: terms.Plan, Now: now, Trial: usage.Trial, Used: usage.Used, InFlight: usage.Held,
		RateSeconds: terms.Rate.Per.Seconds(), Chart: chart(books, usage, now), Forecast: Forecast{PerDay: pace(books, now)},
	}
	if terms.Rate.Limit > 0 {
		s.RateLimit = new(terms.Rate.Limit)
	}
	horizon := trialHorizon
	if !usage.Trial {
		s.Ends = new(usage.Month.End())
		horizon = s.Ends.Sub(now)
		more := quota.Scans(math.Round(s.Forecast.PerDay * inDays(horizon)))
		if usage.Limited() {
			more = min(more, usage.Remaining())
		}
		s.Forecast.Total = new(usage.Used + more)
	}
	if !usage.Limited() {
		return s
	}
	s.Included, s.Limit, s.Remaining = new(usage.Included), new(usage.Limit), new(usage.Remaining())
	s.Overage, s.Granted = terms.Overage, usage.Limit-usage.Included-terms.Overage
	reaches := func(scans quota.Scans) *time.Time {
		days := float64(scans-usage.Used) / s.Forecast.PerDay
		if scans <= usage.Used || days >= inDays(horizon) {
			return nil
		}
		return new(now.Add(time.Duration(days * float64(day))).Truncate(time.Second))
	}
	if s.Forecast.RunsOut = reaches(usage.Limit); s.Overage > 0 {
		s.Forecast.OverageFrom = reaches(usage.Limit - s.Overage)
	}
	return s
}

func inDays(d time.Duration) float64 { return float64(d) / float64(day) }

func dateOf(book *quota.Book, usage quota.DayUsage) time.Time {
	return book.Month.Start().AddDate(0, 0, usage.Day-1)
}

func chart(books []quota.Book, usage quota.Usage, now time.Time) Chart {
	today := now.Truncate(day)
	start, end := usage.Month.Start(), usage.Month.End()
	if usage.Trial {
		start, end = today.Add(-trialDaysBack*day), today.Add((1+trialDaysAhead)*day)
	}
	c := Chart{Start: start, Length: int(end.Sub(start) / day), Days: make([]quota.Scans, today.Sub(start)/day+1), Opening: usage.Used}
	for i := range books {
		if books[i].Trial != usage.Trial {
			continue
		}
		for _, used := range books[i].Days {
			if date := dateOf(&books[i], used); !date.Before(start) && !date.After(today) {
				c.Days[date.Sub(start)/day] += used.Scans
				c.Opening -= used.Scans
			}
		}
	}
	return c
}

// pace is the scans a day of late, whatever period they fell in. A new account's
// counts from its first day, and from at least one whole day, so that a first burst does not set it.
func pace(books []quota.Book, now time.Time) float64 {
	from, first := now.Truncate(day).Add(-paceDays*day), now
	var scans quota.Scans
	for i := range books {
		for _, used := range books[i].Days {
			date := dateOf(&books[i], used)
			if date.Before(first) {
				first = date
			}
			if !date.Before(from) && !date.After(now) {
				scans += used.Scans
			}
		}
	}
	return float64(scans) / inDays(max(day, min(now.Sub(from), now.Sub(first))))
}
