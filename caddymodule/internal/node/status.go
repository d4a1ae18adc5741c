package node

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
)

// Ready returns nil while the node can admit requests, and else why it cannot.
func (n *Node) Ready() error { return n.health.Ready() }

// AwaitReady waits for the node to join the log. If that takes too long, it returns what is in the way.
func (n *Node) AwaitReady(within time.Duration) error {
	_, err := backoff.Retry(context.Background(), func() (struct{}, error) { return struct{}{}, n.Ledger.Ready() },
		backoff.WithBackOff(backoff.NewConstantBackOff(2*time.Millisecond)), backoff.WithMaxElapsedTime(within))
	return err
}

// warnings collects what the node's parts have to report.
func (n *Node) warnings() (warnings []string) {
	for _, p := range n.Problems.Open() {
		warnings = append(warnings, p.String())
	}
	if err := n.publisher.Failure(); err != nil {
		warnings = append(warnings, fmt.Sprintf("usage events are not being published: %v", err))
	}
	if failure := n.Metrics.BackendFailure(); failure != "" {
		warnings = append(warnings, failure)
	}
	return warnings
}

func (n *Node) spoolBytes() int64 { return n.Uploads.Used() + n.Answers.Used() + n.jobUploads.Used() }

// capacities returns the load on each backend that has a capacity, by name. The ledger
// knows only those that have had work, so the configuration's others are added as idle.
func (n *Node) capacities() []quota.CapacityView {
	views := n.Ledger.Capacities()
	for name, places := range n.Settings().Capacities {
		i := slices.IndexFunc(views, func(v quota.CapacityView) bool { return v.Name == name })
		switch {
		case i < 0:
			views = append(views, quota.CapacityView{Name: name, Places: places})
		case views[i].Running == 0: // the ledger learns of a new size only from the next request
			views[i].Places = places
		}
	}
	slices.SortFunc(views, func(a, b quota.CapacityView) int { return cmp.Compare(a.Name, b.Name) })
	return views
}

// reading returns the figures that a scrape of the metrics shows.
func (n *Node) reading() metrics.Reading {
	progress := n.Ledger.Status()
	r := metrics.Reading{
		Ready: n.Ready() == nil, Totals: progress.Totals, Lag: progress.Lag, Appends: progress.Appends, EventLag: n.Ledger.EventLag(),
		SpoolBytes: n.spoolBytes(), StorageShare: math.Float64frombits(n.storageShare.Load()), Capacities: n.capacities(),
		Exports: n.exporter.Statuses(),
	}
	r.Problems, r.Warnings = n.Problems.Count()
	r.CacheHits, r.CacheMisses = n.Directory.CacheCounts()
	return r
}
