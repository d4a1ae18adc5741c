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

// WindowState is an exact sliding log. Requests of one entry share a stamp, and
// memory follows the requests made, not the limit.
type WindowState struct {
	Stamps []Stamp       `cbor:"1,keyasint,omitempty"`
	Left   int64         `cbor:"2,keyasint,omitzero"` // requests whose stamps were dropped
	Span   time.Duration `cbor:"3,keyasint,omitzero"` // under which the last request was counted
}

// Stamp stands for the requests that a window counted at one time.
type Stamp struct {
	At      time.Duration `cbor:"1,keyasint,omitzero"`
	Through int64         `cbor:"2,keyasint,omitzero"` // requests counted up to and including these
}

// live returns the stamps that count at now, and the number of requests before them.
func (w *WindowState) live(now, span time.Duration) ([]Stamp, int64) {
	i := sort.Search(len(w.Stamps), func(i int) bool { return w.Stamps[i].At > now-span })
	if i == 0 {
		return w.Stamps, w.Left
	}
	return w.Stamps[i:], w.Stamps[i-1].Through
}

// refusal describes the window if it is full at now.
func (w *WindowState) refusal(rate Rate, now time.Duration) (Window, bool) {
	span := min(rate.Per, w.Span)
	stamps, before := w.live(now, span)
	if len(stamps) == 0 {
		return Window{}, false
	}
	total := stamps[len(stamps)-1].Through
	if total-before < rate.Limit {
		return Window{}, false
	}
	// After a limit was lowered, more than the oldest must leave.
	decisive := sort.Search(len(stamps), func(i int) bool { return total-stamps[i].Through < rate.Limit })
	return Window{Limit: rate.Limit, ResetIn: stamps[0].At + span - now, RetryIn: stamps[decisive].At + span - now}, true
}

// take counts a request, for which there must be room.
func (w *WindowState) take(rate Rate, now time.Duration) Window {
	w.Stamps, w.Left = w.live(now, min(rate.Per, w.Span))
	w.Span = rate.Per
	last := len(w.Stamps) - 1
	switch {
	case last < 0:
		w.Stamps, w.Left = append(w.Stamps, Stamp{At: now, Through: 1}), 0
	case w.Stamps[last].At == now:
		w.Stamps[last].Through++
	default:
		w.Stamps = append(w.Stamps, Stamp{At: now, Through: w.Stamps[last].Through + 1})
	}
	count := w.Stamps[len(w.Stamps)-1].Through - w.Left
	return Window{Limit: rate.Limit, Remaining: rate.Limit - count, ResetIn: w.Stamps[0].At + rate.Per - now}
}

// shrink frees a window in which nothing counts, and reports whether it is empty.
func (w *WindowState) shrink(now time.Duration) bool {
	if stamps, _ := w.live(now, w.Span); len(stamps) > 0 {
		return false
	}
	*w = WindowState{}
	return true
}
