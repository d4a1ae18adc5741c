package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

const (
	// warnAt is the share of any storage from which Status warns.
	warnAt       = 0.8
	measureEvery = 30 * time.Second
)

// Status is a node's health, and the cluster's as the node sees it.
type Status struct {
	Ready bool `json:"ready"`
	// Problem says why the node is not ready.
	Problem  string           `json:"problem,omitempty"`
	Warnings []string         `json:"warnings"`
	NATS     natsstore.Health `json:"nats"`

	Applied uint64 `json:"applied_entry"`
	Lag     uint64 `json:"lag_entries"`
	Appends uint64 `json:"appends"` // entries that this node has offered

	Maintenance bool        `json:"maintenance"`
	Nodes       int         `json:"active_nodes"`
	Accounts    int         `json:"accounts"`
	Holds       int         `json:"holds"`
	HeldScans   quota.Scans `json:"held_scans"`
	Waiting     int         `json:"waiting"`
	Queued      int         `json:"queued"`
	Jobs        int         `json:"jobs"`
	Webhooks    int         `json:"webhooks_pending"`
	Unpublished int         `json:"events_unpublished"`
	SpoolBytes  int64       `json:"spool_bytes"`
}

// upkeep is what the node learns in the background.
type upkeep struct {
	limitsErr    atomic.Pointer[error]
	storageShare atomic.Uint64 // the bits of a float64
}

// Status asks NATS, and still says what it can if that fails.
func (n *Node) Status(ctx context.Context) Status {
	health, unreachable := n.Store.Health(ctx)
	progress := n.Ledger.Status()
	t := progress.Totals
	s := Status{
		Warnings: []string{}, NATS: health, Applied: progress.Applied, Lag: progress.Lag, Appends: progress.Appends,
		Maintenance: t.Maintenance, Nodes: t.Nodes, Accounts: t.Accounts, Holds: t.Holds, HeldScans: t.HeldScans,
		Waiting: t.Waiting, Queued: t.Queued, Jobs: t.Jobs, Webhooks: t.Deliveries, Unpublished: t.Backlog, SpoolBytes: n.spooled(),
	}
	if err := n.Ready(); err != nil {
		s.Problem = err.Error()
	}
	s.Ready = s.Problem == ""

	warn := func(format string, args ...any) { s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...)) }
	if unreachable != nil {
		warn("NATS did not report on its streams: %v", unreachable)
	}
	if share := health.Storage.Share(); share >= warnAt {
		warn("storage is %.0f%% full", 100*share)
	}
	for _, stream := range health.Streams {
		if share := stream.Share(); share >= warnAt {
			warn("stream %s is at %.0f%% of its cap", stream.Name, 100*share)
		}
		if stream.Current < stream.Replicas {
			warn("stream %s has %d of %d replicas up to date", stream.Name, stream.Current, stream.Replicas)
		}
	}
	if err := n.publisher.Failure(); err != nil {
		warn("usage events are not being published: %v", err)
	}
	if err := n.limitsErr.Load(); err != nil && *err != nil {
		warn("%v", *err)
	}
	return s
}

// Ready returns nil while the node can admit requests, and else why it cannot. Maintenance
// is no reason: a load balancer must go on sending clients to hear of it.
func (n *Node) Ready() (err error) {
	if err := n.Ledger.Ready(); err != nil {
		return err
	}
	n.Ledger.View(func(s *quota.State, _ time.Duration) {
		if backlog := len(s.Unpublished()); s.Restoring() {
			err = errors.New("a restore has begun and not finished; if it was interrupted, run it again")
		} else if backlog >= quota.MaxBacklog {
			err = fmt.Errorf("%d usage events are unpublished", backlog)
		}
	})
	return err
}

func (n *Node) spooled() int64 { return n.Uploads.Used() + n.Answers.Used() + n.jobUploads.Used() }

func (n *Node) reading() metrics.Reading {
	progress := n.Ledger.Status()
	r := metrics.Reading{
		Ready: n.Ready() == nil, Totals: progress.Totals, Lag: progress.Lag, Appends: progress.Appends,
		SpoolBytes: n.spooled(), StorageShare: math.Float64frombits(n.storageShare.Load()),
	}
	r.CacheHits, r.CacheMisses = n.Directory.CacheCounts()
	n.Ledger.View(func(s *quota.State, ahead time.Duration) {
		if unpublished := s.Unpublished(); len(unpublished) > 0 {
			r.EventLag = max(0, time.Duration(s.Now()-unpublished[0].At)+ahead)
		}
	})
	return r
}

// keepUp applies storage limits and measures storage. Limits wait until their
// configuration has been the only one for a whole tick, since a shorter retention
// deletes events and a load may yet fail.
func (n *Node) keepUp(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var seen, tried, applied *Settings
	var measured time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		settled := seen
		if seen = n.soleSettings(); seen == nil || seen != settled || n.Ledger.Ready() != nil {
			continue
		}
		if seen == tried && time.Since(measured) < measureEvery {
			continue
		}
		if tried, measured = seen, time.Now(); applied != seen {
			err := n.Store.SetLimits(ctx, seen.Limits)
			if n.limitsErr.Store(&err); err == nil {
				applied = seen
			} else if ctx.Err() == nil {
				n.Logger.Error("storage limits are not in force; give NATS more room, or lower retention or job_space", zap.Error(err))
			}
		}
		n.measureStorage(ctx)
	}
}

func (n *Node) soleSettings() *Settings {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.uses) != 1 {
		return nil
	}
	return n.uses[0]
}

func (n *Node) measureStorage(ctx context.Context) {
	health, err := n.Store.Health(ctx)
	if err != nil {
		return
	}
	share := health.Storage.Share()
	for _, stream := range health.Streams {
		share = max(share, stream.Share())
	}
	n.storageShare.Store(math.Float64bits(share))
}
