package plan

import (
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestJobRoutesAlwaysHaveAQueue(t *testing.T) {
	shared := &quota.Terms{}
	if terms := ForJobs(shared); terms.Concurrency != 10 || terms.Queue != 30 || shared.Concurrency != 0 {
		t.Errorf("a plan that sets neither: %+v", terms)
	}
	if terms := ForJobs(&quota.Terms{Concurrency: 2}); terms.Concurrency != 2 || terms.Queue != 0 {
		t.Errorf("a plan that sets concurrency: %+v", terms)
	}
}
