// Package health tells whether a node can serve, and what an operator should
// look at. The readiness endpoint, "caddy scanmeter status" and the console all ask it.
package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/export"
)

const (
	// warnAt is the share of any storage from which a Status has a warning.
	warnAt = 0.8
	// forecastWithin is how long NATS gets to answer for [Status.History].
	forecastWithin = 3 * time.Second
)

// ErrRestoring means that the store is half filled by a restore.
var ErrRestoring = errors.New("a restore has begun and not finished; if it was interrupted, run it again")

// Status is a node's health, and the cluster's as the node sees it.
type Status struct {
	Ready bool `json:"ready"`
	// Problem says why the node is not ready.
	Problem string `json:"problem,omitempty"`
	// Warnings name what needs an operator's attention, though the node may still be ready.
	Warnings []string         `json:"warnings"`
	NATS     natsstore.Health `json:"nats"`

	Applied uint64 `json:"applied_entry"` // the last entry of the log that this node has applied
	Lag     uint64 `json:"lag_entries"`   // entries that it has yet to apply
	Appends uint64 `json:"appends"`       // entries that this node has sent to the log

	// Version is the log's active version, and Offered the highest that any live node reads.
	Version quota.Version `json:"ledger_version"`
	Offered quota.Version `json:"offered_version"`
	// Behind lists the nodes that keep Version below Offered. That is usual during an upgrade, and no warning.
	Behind []NodeBehind `json:"behind"`

	Maintenance bool        `json:"maintenance"`
	Nodes       int         `json:"active_nodes"`
	Accounts    int         `json:"accounts"`
	Holds       int         `json:"holds"`
	HeldScans   quota.Scans `json:"held_scans"`
	Waiting     int         `json:"waiting"`
	Queued      int         `json:"queued"`
	Jobs        int         `json:"jobs"`
	Tasks       int         `json:"open_tasks"`
	Webhooks    int         `json:"webhooks_pending"`
	Unpublished int         `json:"events_unpublished"`
	SpoolBytes  int64       `json:"spool_bytes"`
	AnswerBytes int64       `json:"kept_answer_bytes"`

	// History is nil unless the usage stream has a size cap and some events.
	History *events.Forecast `json:"history,omitempty"`

	Capacities []Capacity      `json:"capacities"`
	Exports    []export.Status `json:"exports"`
}

// Capacity is the load on one backend, over all accounts and nodes.
type Capacity struct {
	Name    quota.CapacityName `json:"name"`
	Places  int                `json:"places"`
	Running int                `json:"running"`
	Waiting int                `json:"waiting"`
	// LongestWait is how long the oldest of those that wait has waited.
	LongestWait float64 `json:"longest_wait_seconds"`
	// Waits counts the waits that have ended, and Waited is the time that they took.
	Waits  int64   `json:"waits"`
	Waited float64 `json:"waited_seconds"`
}

// NodeBehind is a node that does not read the newest version of the log.
type NodeBehind struct {
	Node  string        `json:"node"`
	Reads quota.Version `json:"reads"`
}

// Store is the part of the store that reports on NATS.
type Store interface {
	Health(context.Context) (natsstore.Health, error)
}

// Monitor looks at a node's parts. It is safe for concurrent use.
type Monitor struct {
	Ledger *ledger.Ledger
	Store  Store
	// History says how many days of usage events fit.
	History *events.Forecaster
	// SpoolBytes returns the size of the uploads and answers that the node holds.
	SpoolBytes func() int64
	// Capacities returns the load on each backend that has a capacity.
	Capacities func() []quota.CapacityView
	// Exports describes the exports of usage.
	Exports func() []export.Status
	// Warnings returns what the node's other parts have to report.
	Warnings func() []string
}

// Ready returns nil while the node can admit requests, and else why it cannot. A node
// in maintenance is ready: a load balancer must go on sending it clients, so that they are told.
func (m *Monitor) Ready() error {
	if err := m.Ledger.Ready(); err != nil {
		return err
	}
	if m.Ledger.Restoring() {
		return ErrRestoring
	}
	if backlog := len(m.Ledger.Unpublished()); backlog >= quota.MaxBacklog {
		return fmt.Errorf("%d usage events are unpublished", backlog)
	}
	return nil
}

// Storage asks NATS about its streams. The usage stream's size includes its archive, since the two share one cap.
func (m *Monitor) Storage(ctx context.Context) (natsstore.Health, error) {
	nats, err := m.Store.Health(ctx)
	nats.CountArchive(m.Ledger.Kept().Archive.Bytes)
	return nats, err
}

// Status asks NATS about its streams. If that fails, the rest is still filled in, and a warning says why.
func (m *Monitor) Status(ctx context.Context) Status {
	nats, natsErr := m.Storage(ctx)
	progress := m.Ledger.Status()
	t := progress.Totals
	s := Status{
		Ready: true, Warnings: []string{}, NATS: nats, Applied: progress.Applied, Lag: progress.Lag, Appends: progress.Appends,
		Version: progress.Version, Offered: progress.Offered, Behind: []NodeBehind{},
		Maintenance: t.Maintenance, Nodes: t.Nodes, Accounts: t.Accounts, Holds: t.Holds, HeldScans: t.HeldScans,
		Waiting: t.Waiting, Queued: t.Queued, Jobs: t.Jobs, Webhooks: t.Deliveries, Unpublished: t.Backlog, SpoolBytes: m.SpoolBytes(),
		Tasks: t.Tasks, AnswerBytes: t.AnswerBytes, Capacities: []Capacity{}, Exports: m.Exports(),
	}
	for _, c := range m.Capacities() {
		s.Capacities = append(s.Capacities, Capacity{
			Name: c.Name, Places: c.Places, Running: c.Running, Waiting: c.Waiting, LongestWait: c.LongestWait.Seconds(), Waits: c.Waits, Waited: c.WaitedSeconds,
		})
	}
	for _, node := range progress.Behind {
		s.Behind = append(s.Behind, NodeBehind{Node: node.Name, Reads: node.Reads})
	}
	if err := m.Ready(); err != nil {
		s.Ready, s.Problem = false, err.Error()
	}
	if natsErr == nil {
		s.History, natsErr = m.forecast(ctx)
	}
	if natsErr != nil {
		s.Warnings = append(s.Warnings, fmt.Sprintf("NATS did not report on its streams: %v", natsErr))
	}
	s.Warnings = append(s.Warnings, storageWarnings(nats)...)
	s.Warnings = append(s.Warnings, m.Warnings()...)
	return s
}

func (m *Monitor) forecast(ctx context.Context) (*events.Forecast, error) {
	ctx, cancel := context.WithTimeout(ctx, forecastWithin)
	defer cancel()
	return m.History.Forecast(ctx)
}

// storageWarnings names the storage that is nearly full, and the streams that lack a replica.
func storageWarnings(nats natsstore.Health) (warnings []string) {
	if share := nats.Storage.Share(); share >= warnAt {
		warnings = append(warnings, fmt.Sprintf("storage is %.0f%% full", 100*share))
	}
	for _, stream := range nats.Streams {
		if share := stream.Share(); share >= warnAt {
			warnings = append(warnings, fmt.Sprintf("stream %s is at %.0f%% of its cap", stream.Name, 100*share))
		}
		if stream.Current < stream.Replicas {
			warnings = append(warnings, fmt.Sprintf("stream %s has %d of %s up to date", stream.Name, stream.Current, words.Count(stream.Replicas, "replica")))
		}
	}
	return warnings
}
