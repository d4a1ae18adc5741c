package billing

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/pace"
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

// MonthReport is the periods that start in one month.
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

// month returns a month's report, and adds it if there is none. The pointer is valid until the next call.
func (r *Report) month(month quota.Month) *MonthReport {
	at, found := slices.BinarySearchFunc(r.Months, month, func(m MonthReport, wanted quota.Month) int { return cmp.Compare(m.Month, wanted) })
	if !found {
		r.Months = slices.Insert(r.Months, at, MonthReport{Month: month, Finding: Agrees})
	}
	return &r.Months[at]
}

// Audit recounts the events of the periods that start in the month since or later, and compares them with the ledger.
func Audit(ctx context.Context, source *Source, since quota.Month) (Report, error) {
	counted, err := source.recount(ctx, since)
	if err != nil {
		return Report{}, err
	}
	read := counted.read
	report := Report{LastEvent: read.last, Events: counted.events, Months: []MonthReport{}, Differences: []string{}}
	report.checkStream(counted, source.History.Ledger.Kept())
	var pacer pace.Pacer
	for _, a := range counted.sorted() {
		pacer.Step()
		for i := range a.books {
			report.checkBook(a, &a.books[i], read)
		}
		report.checkGrants(a, read)
		report.checkChain(a, read)
	}
	report.OK = report.DifferenceCount == 0
	return report, nil
}

// checkStream looks for lost, missing and repeated events.
func (r *Report) checkStream(counted *recount, kept quota.Kept) {
	read := counted.read
	for _, loss := range read.lost {
		if loss.Accepted {
			r.AcceptedLosses = append(r.AcceptedLosses, loss.String())
		} else {
			r.addDifference(`%s: the stream is damaged, or was purged or replaced; "status" names the step that recovers`, loss)
		}
	}
	// If nothing is as old as the retention, no event can have expired. Any that are missing are
	// then a fault, even those that carry no scans and so change no sum.
	began, known := counted.began(kept)
	if read.oldest.count > 0 && read.oldest.first > read.excused && known && !read.expiredSince(began) {
		r.addDifference("the usage stream lacks %d of its oldest events, though none is past the retention: it was purged or replaced", read.oldest.count)
	}
	if t := read.gaps; t.count > 0 {
		r.addDifference("the usage stream has gaps: it lacks %d of its events, first number %d", t.count, t.first)
	}
	if t := read.repeats; t.count > 0 {
		r.addDifference("the usage stream repeats %d of its events, first number %d", t.count, t.first)
	}
}

// checkBook compares one book with the events, and enters the result in its month's report.
func (r *Report) checkBook(a *countedAccount, b *countedBook, read *reading) {
	month, both := r.month(b.month), b.sums()
	month.Ledger += both.inLedger.used
	month.Events += both.inEvents.used
	wrongKeys := b.wrongKeys()
	if both.agrees() && len(wrongKeys) == 0 {
		return
	}
	period, _ := a.calendar.PeriodNamed(b.month)
	isLost := slices.ContainsFunc(read.lost, func(l quota.Loss) bool { return l.Accepted && explains(l, period, both) })
	hasExpired := read.expiredSince(period.Start)
	if month.Finding == Agrees && (isLost || hasExpired) {
		month.Finding = NotCheckable
	}
	before := r.DifferenceCount
	switch {
	case isLost:
	case hasExpired:
		r.checkDays(a, b, read)
	case !both.agrees():
		r.addDifference("account %q in %s: the ledger has %v, the events %v", a.id, b.month, both.inLedger, both.inEvents)
	default:
		for _, key := range wrongKeys {
			r.addDifference("key %q of account %q in %s: the ledger has %v, the events %v", key.id, a.id, b.month, key.inLedger, key.inEvents)
		}
	}
	if r.DifferenceCount > before {
		month.Finding = Differs
	}
}

// checkDays is for a period of which retention has dropped some events, so that only its later days can be checked.
func (r *Report) checkDays(a *countedAccount, b *countedBook, read *reading) {
	for _, day := range b.days {
		start := b.month.Start().AddDate(0, 0, day.number-1)
		if start.After(read.expired) && !day.agrees() {
			r.addDifference("account %q on %s, which is within the retention: the ledger has %s, the events %d",
				a.id, start.Format(time.DateOnly), words.Count(day.inLedger, "scan"), day.inEvents)
		}
	}
}
