package jobs

import (
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// olderNode opens the log for a node that reads only version 2.
var olderNode = []quota.Entry{{Open: 1, Reads: 2}}

// waitBesideOlderNode lets time pass, during which that node writes often enough to count as alive.
func (n *node) waitBesideOlderNode(seconds uint64) {
	for batch := range seconds {
		n.log.Send(quota.Entry{Incarnation: 1, Batch: batch + 1}.Encode())
		time.Sleep(time.Second)
	}
}

func TestDuringAnUpgradeAJobPausesBetweenAttemptsAndThenOutlivesItsBackend(t *testing.T) {
	withNodeJoining(t, olderNode, always(refuse), func(n *node) {
		id := n.submit(time.Minute)
		n.waitBesideOlderNode(15)
		n.expect(0, id, quota.JobProcessing, "", 2)
		time.Sleep(10 * time.Minute)
		if job := n.job(id); job.Status != quota.JobProcessing || job.Attempt <= quota.MaxAttempts {
			t.Errorf("once the older node has gone: %+v", job)
		}
	})
}

func TestDuringAnUpgradeAJobOnARouteWithACapacityWaits(t *testing.T) {
	withNodeJoining(t, olderNode, always(succeed), func(n *node) {
		n.capacity.Store(&quota.Capacity{Name: "ocr", Places: 1})
		id := n.submit(time.Minute)
		n.waitBesideOlderNode(15)
		n.expect(0, id, quota.JobProcessing, "", 0)
		n.expect(time.Minute, id, quota.JobSucceeded, "", 1)
	})
}
