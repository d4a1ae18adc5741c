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
	return r.gaps.count == 0 && (r.oldest.count == 0 || r.oldestUntil.Before(month.Start()))
}

// expiredIn reports whether retention may have dropped events of a month.
func (r *recount) expiredIn(month quota.Month) bool {
	return r.oldest.count > 0 && !r.expired.Before(month.Start())
}

// recount reads the events from the month since up to the last one of books, and adds them up.
func (s *Source) recount(ctx context.Context, books Books, since quota.Month) (*recount, error) {
	// Wait before asking whether the stream is full, since these events may be what fills it.
	if err := s.Await(ctx, books.LastEvent); err != nil {
		return nil, err
	}
	full, err := s.Full(ctx)
	if err != nil {
		return nil, err
	}
	r := &recount{books: map[bookName]*quota.Book{}, days: map[dayName]quota.Scans{}}
	// The stream must have every event after floor. Earlier ones may have been dropped from its start.
	var floor quota.EventNumber
	beginAt := func(number quota.EventNumber, at quota.Instant) {
		floor, r.oldestUntil, r.expired = min(number, books.LastEvent), at.Time(), at.Time()
		if cutoff := books.Now.Time().Add(-s.Retention); !full && cutoff.Before(r.expired) {
			r.expired = cutoff
		}
	}
	beginAt(books.LastEvent, books.Now)

	seen := numbers{}
	var previous uint64
	err = s.walk(ctx, events.AnyShard, since, books.LastEvent, func(m *events.Message) error {
		if previous == 0 {
			beginAt(slices.Max(m.Mark.Through[:]), m.Mark.Time)
			r.daysFor = quota.At(r.expired).Month()
		} else if m.Seq != previous+1 {
			// Messages are missing. If retention dropped them while we read, the stream now begins here.
			if first, _, err := s.Stream.Bounds(ctx); err != nil {
				return err
			} else if first >= m.Seq {
				beginAt(slices.Max(m.Mark.Through[:]), m.Mark.Time)
			}
		}
		previous = m.Seq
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
	r.oldest, r.gaps = seen.absent(1, floor), seen.absent(floor+1, books.LastEvent)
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
