package events

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const day = 24 * time.Hour

// Forecast says how much history the size cap holds if events go on coming at the present rate.
type Forecast struct {
	EventsPerDay float64 `json:"events_per_day"`
	// BytesPerEvent is what an event on the stream counts against the cap.
	BytesPerEvent float64 `json:"bytes_per_event"`
	// DaysOfAll is how many days of events fit before the first is dropped, which is one of a free request.
	DaysOfAll float64 `json:"days_of_all_events"`
	// DaysOfCharges is how many days of the other events fit, on the stream and in the archive. It errs on the low side.
	DaysOfCharges float64 `json:"days_of_charges"`
	// RetentionDays is the age at which events go even if there is room, or 0 if there is none.
	RetentionDays float64 `json:"retention_days"`
}

// Forecaster makes forecasts. It is safe for concurrent use.
type Forecaster struct {
	History History

	last atomic.Pointer[eventSize]
}

// eventSize is the average size of an event, as measured on one state of the stream.
type eventSize struct {
	bytes float64
	state State
}

// Forecast returns nil if the stream has no cap, or no events to go by.
func (c *Forecaster) Forecast(ctx context.Context) (*Forecast, error) {
	h := c.History
	published, now := h.Ledger.PublishedThrough(), h.Ledger.Now()
	state, err := h.Stream.State(ctx)
	since, known := startOfRate(h.Ledger.Kept().Milestones, now)
	if err != nil || state.MaxBytes == 0 || state.empty() || !known || published <= since.After {
		return nil, err
	}
	bytesPerEvent, err := c.bytesPerEvent(ctx, state, published)
	if bytesPerEvent == 0 {
		return nil, err
	}
	// Less than a minute is too short to go by.
	elapsed := max(time.Duration(now-since.Time), time.Minute)
	f := &Forecast{
		EventsPerDay:  float64(published-since.After) / inDays(elapsed),
		BytesPerEvent: bytesPerEvent,
		RetentionDays: inDays(state.Retention),
	}
	f.DaysOfAll = float64(state.MaxBytes) / (f.EventsPerDay * f.BytesPerEvent)
	// In the end the archive has half of the cap, and the stream the other half.
	f.DaysOfCharges = f.DaysOfAll / 2 * (1 + archiveShrinks)
	return f, nil
}

// bytesPerEvent returns 0 if it cannot tell. To count the stream's events it must read the oldest, for which NATS loads
// a whole file, and the console asks every few seconds. So it keeps its answer until a sixteenth of the messages have changed.
func (c *Forecaster) bytesPerEvent(ctx context.Context, state State, published quota.EventNumber) (float64, error) {
	if last := c.last.Load(); last != nil && state.First >= last.state.First && state.Last >= last.state.Last {
		dropped, added := state.First-last.state.First, state.Last-last.state.Last
		if dropped+added < state.Messages/16 {
			return last.bytes, nil
		}
	}
	oldest, ok, err := c.History.nextReadable(ctx, state.First, state.Last)
	first := firstNumber(oldest.Data)
	if !ok || published < first {
		return 0, err
	}
	size := &eventSize{bytes: float64(state.Bytes) / float64(published+1-first), state: state}
	c.last.Store(size)
	return size.bytes, nil
}

// startOfRate returns the milestone from which the present rate is
// measured: the last that is a day old, or else the oldest. ok is false if there is none.
func startOfRate(milestones []quota.Milestone, now quota.Instant) (start quota.Milestone, ok bool) {
	for i, m := range milestones {
		if i == 0 || m.Time <= now.Add(-day) || m.Time < start.Time {
			start = m
		}
	}
	return start, len(milestones) > 0
}

func inDays(d time.Duration) float64 { return float64(d) / float64(day) }
