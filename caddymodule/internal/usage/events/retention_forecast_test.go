package events_test

import (
	"math"
	"slices"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

func TestAForecastGoesByTheLastDaysAndNotByAllTime(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.limit(400*day, 1<<30)
	forecaster := &events.Forecaster{History: s.history()}
	for _, perDay := range []int{5, 40} {
		for range 10 {
			s.serve(slices.Repeat([]request{{account: "acme"}}, perDay)...)
			s.publish()
			s.pass(day)
		}
		forecast, err := forecaster.Forecast(t.Context())
		must(t, err)
		equal(t, "events a day", math.Round(forecast.EventsPerDay), float64(perDay))
	}

	s.stream.reads.Store(0)
	_, err := forecaster.Forecast(t.Context())
	must(t, err)
	equal(t, "reads for a forecast of the same stream", s.stream.reads.Load(), 0)

	s.archive(11, 1)
	forecast, err := forecaster.Forecast(t.Context())
	must(t, err)
	equal(t, "the bytes of the events that are left on the stream", math.Round(400*forecast.BytesPerEvent), float64(s.state().Bytes))
}
