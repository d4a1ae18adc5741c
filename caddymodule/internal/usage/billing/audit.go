package billing

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
)

// MaxDifferences is how many differences a report spells out.
const MaxDifferences = 100

// Finding is what an audit makes of a month.
type Finding string

// The findings.
const (
	Agrees  Finding = "agrees"
	Differs Finding = "differs"
	// NotCheckable is a month of which retention has dropped events, or with a loss that the operator has accepted.
	NotCheckable Finding = "not_checkable"
)

// MonthReport is one month of a Report.
type MonthReport struct {
	Month   quota.Month `json:"month"`
	Finding Finding     `json:"finding"`
	Ledger  quota.Scans `json:"ledger_scans"`
	Events  quota.Scans `json:"event_scans"`
}

// Report is the result of an audit.
type Report struct {
	OK        bool              `json:"ok"`
	LastEvent quota.EventNumber `json:"last_event"`
	Events    int               `json:"events_read"`
	Months    []MonthReport     `json:"months"`
	// Differences has the first MaxDifferences of DifferenceCount.
	Differences     []string `json:"differences"`
	DifferenceCount int      `json:"difference_count"`
	// AcceptedLosses are the losses that the operator has accepted. They are no differences.
	AcceptedLosses []string `json:"accepted_losses,omitempty"`
}

// addDifference records a difference.
func (r *Report) addDifference(format string, args ...any) {
	r.DifferenceCount++
	if r.DifferenceCount <= MaxDifferences {
		r.Differences = append(r.Differences, fmt.Sprintf(format, args...))
	}
}

// Audit recounts the events of the months from since on, and compares them with the books.
func Audit(ctx context.Context, books Books, source *Source, since quota.Month) (Report, error) {
	counted, err := source.recount(ctx, books, since)
	if err != nil {
		return Report{}, err
	}
	report := Report{LastEvent: books.LastEvent, Events: counted.events, Months: []MonthReport{}, Differences: []string{}}
	for _, loss := range counted.lost {
		if loss.Accepted {
			report.AcceptedLosses = append(report.AcceptedLosses, loss.String())
		} else {
			report.addDifference(`%s: the stream is damaged, or was purged or replaced; "status" names the step that recovers`, loss)
		}
	}
	// If no book is as old as the retention, no event can have expired. Any that are missing are
	// then a fault, even those that carry no scans and so change no sum.
	if first, known := books.firstMonth(); counted.oldest.first > counted.excused && counted.oldest.count > 0 && known && since <= first && !counted.expiredIn(first) {
		report.addDifference("the usage stream lacks %d of its oldest events, though none is past the retention: it was purged or replaced", counted.oldest.count)
	}
	if t := counted.gaps; t.count > 0 {
		report.addDifference("the usage stream has gaps: it lacks %d of its events, first number %d", t.count, t.first)
	}
	if t := counted.repeats; t.count > 0 {
		report.addDifference("the usage stream repeats %d of its events, first number %d", t.count, t.first)
	}

	kept := books.toCompare(counted, since)
	for _, name := range slices.SortedFunc(maps.Keys(kept), bookName.compare) {
		if n := len(report.Months); n == 0 || report.Months[n-1].Month != name.month {
			report.Months = append(report.Months, MonthReport{Month: name.month, Finding: Agrees})
		}
		report.compare(&report.Months[len(report.Months)-1], name, kept[name], counted)
	}
	report.OK = report.DifferenceCount == 0
	return report, nil
}

// firstMonth is the month in which the ledger began, if it still has the books to tell.
func (b Books) firstMonth() (first quota.Month, known bool) {
	first = b.Now.Month()
	for _, books := range b.accounts {
		if len(books) == 0 {
			continue
		}
		first = min(first, books[0].Month)
		if mayHaveDropped(books, 0) {
			return first, false
		}
	}
	return first, true
}

// toCompare returns the ledger's books, and an empty one wherever only the events have one.
func (b Books) toCompare(counted *recount, since quota.Month) map[bookName]*quota.Book {
	kept := map[bookName]*quota.Book{}
	for name := range counted.books {
		if name.trial || !mayHaveDropped(b.accounts[name.account], name.month) {
			kept[name] = new(quota.Book)
		}
	}
	for id, books := range b.accounts {
		for i := range books {
			kept[bookName{id, books[i].Month, books[i].Trial}] = &books[i]
		}
	}
	maps.DeleteFunc(kept, func(name bookName, _ *quota.Book) bool { return name.month < since })
	return kept
}

// compare checks one book against the events, and enters the result in its month's report.
func (r *Report) compare(month *MonthReport, name bookName, book *quota.Book, counted *recount) {
	var fromEvents sums
	if b := counted.books[name]; b != nil {
		fromEvents = sumsOf(b)
	}
	month.Ledger += book.Used
	month.Events += fromEvents.used
	if fromEvents == sumsOf(book) {
		return
	}
	if slices.ContainsFunc(lostIn(counted.lost, name.month), func(l quota.Loss) bool { return l.Accepted }) {
		month.Finding = NotCheckable
		return
	}
	if !counted.expiredIn(name.month) {
		month.Finding = Differs
		r.addDifference("account %q in %s: the ledger has %v, the events %v", name.account, name.month, sumsOf(book), fromEvents)
		return
	}
	// Retention has dropped some of the month's events, so only its later days can be checked.
	if month.Finding == Agrees {
		month.Finding = NotCheckable
	}
	for _, day := range book.Days {
		start := name.month.Start().AddDate(0, 0, day.Day-1)
		if scans := counted.days[dayName{name, day.Day}]; name.month == counted.daysFor && start.After(counted.expired) && scans != day.Scans {
			month.Finding = Differs
			r.addDifference("account %q on %s-%02d, which is within the retention: the ledger has %s, the events %d",
				name.account, name.month, day.Day, words.Count(day.Scans, "scan"), scans)
		}
	}
}

func (s sums) String() string {
	if s == (sums{used: s.used}) {
		return fmt.Sprintf("%d used", s.used)
	}
	return fmt.Sprintf("%d used (%d overage, %d imported, %d refunded, %d granted)", s.used, s.overage, s.imported, s.refunded, s.granted)
}
