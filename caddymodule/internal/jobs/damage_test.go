package jobs

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func (n *node) expectProblems(want int) {
	n.t.Helper()
	if open := n.store.Problems.Open(); len(open) != want {
		n.t.Errorf("the problems are %q; want %d", open, want)
	}
}

func TestAReadErrorThatPassesFailsNoJobAndDeletesNothing(t *testing.T) {
	withNode(t, always(succeed), func(n *node) {
		n.change(func() { n.readsFail = true })
		id := n.submit(time.Minute)
		n.expect(storeWithin+2*sweepEvery, id, quota.JobProcessing, "", 3)
		n.expectFiles(uploadName(id))
		n.expectProblems(1)
		n.change(func() { n.readsFail = false })
		n.expect(10*time.Second, id, quota.JobSucceeded, "", 3)
		n.expectProblems(0)
	})
}

func TestALostUploadIsShownForAnHour(t *testing.T) {
	withNode(t, always(succeed), func(n *node) {
		n.change(func() { n.readsFail = true })
		id := n.submit(time.Minute)
		n.change(func() { n.readsFail, n.files[uploadName(id)] = false, nil })
		n.expect(lostUploadShown-time.Minute, id, quota.JobFailed, quota.ReasonUnavailable, 1)
		n.expectProblems(1)
		time.Sleep(2 * time.Minute)
		n.expectProblems(0)
	})
}

func TestAnUploadThatStaysUnreadableFailsItsJobAfterTheLastAttempt(t *testing.T) {
	withNode(t, always(succeed), func(n *node) {
		n.change(func() { n.readsFail = true })
		n.expect((quota.MaxAttempts+1)*storeWithin, n.submit(time.Minute), quota.JobFailed, quota.ReasonUnavailable, quota.MaxAttempts)
		n.expectProblems(1)
	})
}
