package billing

import (
	"context"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// numbers is a set of event numbers, as a bitmap: each value holds 64 of them.
type numbers map[quota.EventNumber]uint64

func (s numbers) has(n quota.EventNumber) bool { return s[n/64]&(1<<(n%64)) != 0 }

func (s numbers) add(n quota.EventNumber) { s[n/64] |= 1 << (n % 64) }

// tally counts event numbers, and keeps the first.
type tally struct {
	count int
	first quota.EventNumber
}

func (t *tally) note(n quota.EventNumber) {
	t.count++
	if t.count == 1 {
		t.first = n
	}
}

// absent tallies the numbers from low to high that the set lacks.
func (s numbers) absent(low, high quota.EventNumber) (t tally) {
	t.count = int(high + 1 - low)
	for word := range s {
		for n := max(low, word*64); n <= min(high, word*64+63); n++ {
			if s.has(n) {
				t.count--
			}
		}
	}
	t.first = low
	for s.has(t.first) {
		t.first++
	}
	return t
}

// dayName identifies one day of a book.
type dayName struct {
	bookName
	day int
}

// recount is the books as the events alone give them.
type recount struct {
	books   map[bookName]*quota.Book
	events  int
	repeats tally // events that were read more than once
	gaps    tally // missing from the events that follow the stream's first message

	lost []quota.Loss
	// excused is the number up to which events are known to be missing: free requests that were dropped, or lost ones.
	excused quota.EventNumber

	// oldest is the events that are missing from the start of the stream. None is newer than oldestUntil.
	oldest      tally
	oldestUntil time.Time
	// expired is the time up to which retention explains that they are missing.
	expired time.Time

	// days has the scans of each day of the month daysFor, which retention has dropped a part of.
	days    map[dayName]quota.Scans
	daysFor quota.Month
}

// whole reports whether every event of a month was read.
func (r *recount) whole(month quota.Month) bool {
	return r.gaps.count == 0 && len(lostIn(r.lost, month)) == 0 && (r.oldest.count == 0 || r.oldestUntil.Before(month.Start()))
}

// lostIn returns the losses that may have events of a month.
func lostIn(losses []quota.Loss, month quota.Month) []quota.Loss {
	return slices.DeleteFunc(slices.Clone(losses), func(l quota.Loss) bool { return l.Until.Month() < month || l.Since.Month() > month })
}

// expiredIn reports whether retention may have dropped events of a month.
func (r *recount) expiredIn(month quota.Month) bool {
	return r.oldest.count > 0 && !r.expired.Before(month.Start())
}

// recount reads the events from the month since up to the last one of books, and adds them up.
func (s *Source) recount(ctx context.Context, books Books, since quota.Month) (*recount, error) {
	aged, err := s.expired(ctx, books.Now)
	if err != nil {
		return nil, err
	}
	r := &recount{books: map[bookName]*quota.Book{}, days: map[dayName]quota.Scans{}}
	// Every event after floor must be there. Earlier ones may have been dropped from the start.
	var floor quota.EventNumber
	beginAt := func(number quota.EventNumber, at quota.Instant) {
		floor, r.oldestUntil = min(number, books.LastEvent), at.Time()
		r.expired = min(at, max(aged, s.History.Ledger.Kept().Dropped.Until)).Time()
	}

	seen, begun := numbers{}, false
	r.lost, err = s.walk(ctx, events.AnyShard, since, books.LastEvent, func(m *events.Message) error {
		if !begun || m.AfterDrop {
			beginAt(slices.Max(m.Mark.Through[:]), m.Mark.Time)
		}
		if !begun {
			r.daysFor, begun = quota.At(r.expired).Month(), true
		}
		batch, err := m.Events()
		for i := range batch {
			number := batch[i].Number()
			switch {
			case number > books.LastEvent:
			case seen.has(number):
				r.repeats.note(number)
			default:
				seen.add(number)
				if books.includes(&batch[i]) {
					r.add(&batch[i])
				}
			}
		}
		return err
	})
	if !begun {
		beginAt(books.LastEvent, books.Now)
	}
	// Where free requests were dropped, or a loss is known, the numbers cannot tell what else is missing. The sums can.
	r.excused = s.History.Ledger.Kept().Dropped.FreeThrough
	for _, loss := range r.lost {
		r.excused = max(r.excused, loss.Through)
	}
	r.oldest, r.gaps = seen.absent(1, floor), seen.absent(min(max(floor, r.excused), books.LastEvent)+1, books.LastEvent)
	if r.excused >= floor {
		r.oldestUntil = r.expired
	}
	return r, err
}

func (r *recount) add(e *events.Event) {
	r.events++
	name := bookOf(e)
	if r.books[name] == nil {
		r.books[name] = new(quota.Book)
	}
	enter(r.books[name], e)
	if name.month == r.daysFor && !e.Data.Admitted.IsZero() {
		r.days[dayName{name, e.Data.Admitted.Day()}] += e.Data.Scans
	}
}
