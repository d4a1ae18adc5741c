package quota

import (
	"sort"
	"time"
)

// Lane picks the window that a request counts in.
type Lane uint8

// The lanes.
const (
	// Requests is the account's window.
	Requests Lane = iota
	// Polls is the window of job status and result calls.
	Polls
	// Counted takes no slot: the request took its own in an earlier command.
	Counted
)

func (t *Terms) rate(lane Lane) Rate {
	switch lane {
	case Requests:
		return t.Rate
	case Polls:
		return t.PollRate
	}
	return Rate{}
}

// window is an exact sliding log. Requests of one entry share a stamp, and
// memory follows the requests made, not the limit.
type window struct {
	stamps []stamp
	left   int64         // requests whose stamps were dropped
	span   time.Duration // under which the last request was counted
}

type stamp struct {
	at      time.Duration
	through int64 // requests counted up to and including these
}

// live returns the stamps that count at now, and the number of requests before them.
func (w *window) live(now, span time.Duration) ([]stamp, int64) {
	i := sort.Search(len(w.stamps), func(i int) bool { return w.stamps[i].at > now-span })
	if i == 0 {
		return w.stamps, w.left
	}
	return w.stamps[i:], w.stamps[i-1].through
}

// refusal describes the window if it is full at now.
func (w *window) refusal(rate Rate, now time.Duration) (Window, bool) {
	span := min(rate.Per, w.span)
	stamps, before := w.live(now, span)
	if len(stamps) == 0 {
		return Window{}, false
	}
	total := stamps[len(stamps)-1].through
	if total-before < rate.Limit {
		return Window{}, false
	}
	// After a limit was lowered, more than the oldest must leave.
	decisive := sort.Search(len(stamps), func(i int) bool { return total-stamps[i].through < rate.Limit })
	return Window{Limit: rate.Limit, ResetIn: stamps[0].at + span - now, RetryIn: stamps[decisive].at + span - now}, true
}

// take counts a request, for which there must be room.
func (w *window) take(rate Rate, now time.Duration) Window {
	w.stamps, w.left = w.live(now, min(rate.Per, w.span))
	w.span = rate.Per
	last := len(w.stamps) - 1
	switch {
	case last < 0:
		w.stamps, w.left = append(w.stamps, stamp{at: now, through: 1}), 0
	case w.stamps[last].at == now:
		w.stamps[last].through++
	default:
		w.stamps = append(w.stamps, stamp{at: now, through: w.stamps[last].through + 1})
	}
	count := w.stamps[len(w.stamps)-1].through - w.left
	return Window{Limit: rate.Limit, Remaining: rate.Limit - count, ResetIn: w.stamps[0].at + rate.Per - now}
}

// shrink frees a window in which nothing counts, and reports whether it is empty.
func (w *window) shrink(now time.Duration) bool {
	if stamps, _ := w.live(now, w.span); len(stamps) > 0 {
		return false
	}
	*w = window{}
	return true
}
