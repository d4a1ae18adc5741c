// Package summary is what the two web pages show of one account: its standing,
// a chart of its scans by day, and a forecast of where its present pace leads.
package summary

import (
	"math"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// Receipts is how many of an account's latest receipts a page shows.
	Receipts = 20

	day = 24 * time.Hour
	// paceDays is how many whole days before today the pace is taken from: a week, so that every weekday counts once.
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

	standing.Figures
	Granted quota.Scans `json:"granted"`
	// OverageAllowed is the overage that the plan allows. Overage is what has been booked,
	// under any plan, and OverageLeft is the part of the remaining scans that would be.
	OverageAllowed quota.Scans `json:"overage"`
	Overage        quota.Scans `json:"overage_scans"`
	OverageLeft    quota.Scans `json:"overage_left"`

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

// Ledger is the part of the ledger that a summary is read from.
type Ledger interface {
	Books(quota.AccountID) ([]quota.Book, quota.EventNumber)
}

// Read returns the summary of an account that had the standing s at the given time.
func Read(l Ledger, s standing.Standing, at quota.Instant) Summary {
	books, _ := l.Books(s.Account)
	now := at.Time()
	summary := Summary{
		Account: s.Account, Plan: s.Terms.Plan, Now: now, Trial: s.Trial,
		Figures: s.Figures(), Granted: s.Granted, Overage: s.Overage, OverageLeft: s.OverageLeft(),
		RateSeconds: s.Terms.Rate.Per.Seconds(), Chart: chart(s, books, now), Forecast: forecast(s, pace(books, now), now),
	}
	if end, ok := s.Ends(); ok {
		summary.Ends = &end
	}
	if s.Limited() {
		summary.OverageAllowed = s.Terms.Overage
	}
	if s.Terms.Rate.Limit > 0 {
		summary.RateLimit = new(s.Terms.Rate.Limit)
	}
	return summary
}

// forecast assumes that the account goes on using perDay scans a day.
func forecast(s standing.Standing, perDay float64, now time.Time) Forecast {
	f := Forecast{PerDay: perDay}
	horizon := trialHorizon
	if end, ok := s.Ends(); ok {
		horizon = end.Sub(now)
		more := quota.Scans(math.Round(perDay * inDays(horizon)))
		if s.Limited() {
			more = min(more, s.Remaining())
		}
		f.Total = new(s.Used + more)
	}
	if !s.Limited() {
		return f
	}
	// after returns when that many more scans will have been used, or nil if not within the horizon.
	after := func(scans quota.Scans) *time.Time {
		days := float64(scans) / perDay
		if scans <= 0 || days >= inDays(horizon) {
			return nil
		}
		return new(now.Add(time.Duration(days * float64(day))).Truncate(time.Second))
	}
	f.RunsOut = after(s.Remaining())
	if s.OverageLeft() > 0 {
		f.OverageFrom = after(s.Remaining() - s.OverageLeft())
	}
	return f
}

func inDays(d time.Duration) float64 { return float64(d) / float64(day) }

func dateOf(book *quota.Book, usage quota.DayUsage) time.Time {
	return book.Month.Start().AddDate(0, 0, usage.Day-1)
}

// chart takes all its figures from the books. They were read after s, and may hold a newer charge.
func chart(s standing.Standing, books []quota.Book, now time.Time) Chart {
	today := now.Truncate(day)
	start, end := s.Month.Start(), s.Month.End()
	if s.Trial {
		start, end = today.Add(-trialDaysBack*day), today.Add((1+trialDaysAhead)*day)
	}
	c := Chart{Start: start, Length: int(end.Sub(start) / day), Days: make([]quota.Scans, today.Sub(start)/day+1)}
	for i := range books {
		book := &books[i]
		if book.Trial != s.Trial || !s.Trial && book.Month != s.Month {
			continue
		}
		c.Opening += book.Used
		for _, used := range book.Days {
			if date := dateOf(book, used); !date.Before(start) && !date.After(today) {
				c.Days[date.Sub(start)/day] += used.Scans
				c.Opening -= used.Scans
			}
		}
	}
	return c
}

// pace is the account's scans a day over the last week, whatever period they fell in. A new
// account's scans are spread over the time since its first day, but over one whole day at
// least, so that a first burst does not make the pace huge.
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
