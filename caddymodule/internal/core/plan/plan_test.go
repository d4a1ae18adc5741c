package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestJobRoutesAlwaysHaveAQueue(t *testing.T) {
	shared := &quota.Terms{}
	if terms := ForJobs(shared); terms.Concurrency != 10 || terms.Queue != 30 || shared.Concurrency != 0 {
		t.Errorf("a plan that sets neither: %+v", terms)
	}
	if terms := ForJobs(&quota.Terms{Queue: 5}); terms.Concurrency != 10 || terms.Queue != 5 {
		t.Errorf("a plan that sets queue: %+v", terms)
	}
	if terms := ForJobs(&quota.Terms{Concurrency: 2}); terms.Concurrency != 2 || terms.Queue != 0 {
		t.Errorf("a plan that sets concurrency: %+v", terms)
	}
}

func TestAPlanKnowsTheHighestLimitOfEachLongerWindow(t *testing.T) {
	rated := func(limit int64, per time.Duration) Plan {
		return Plan{Terms: &quota.Terms{Rate: quota.Rate{Limit: limit, Per: per}}}
	}
	plans := Set{
		"burst": rated(5, time.Second), "small": rated(20, time.Minute), "large": rated(600, time.Minute),
		"daily": rated(100, 24*time.Hour), "open": rated(0, time.Minute),
	}
	plans.LinkWindows()
	minute, day := plans["large"].Terms.Rate, plans["daily"].Terms.Rate
	for name, want := range map[quota.PlanName][]quota.Rate{"burst": {minute, day}, "small": {day}, "daily": nil, "open": nil} {
		if got := plans[name].Terms.LongerRates; !slices.Equal(got, want) {
			t.Errorf("plan %s has %v, want %v", name, got, want)
		}
	}
}
