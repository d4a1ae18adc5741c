package admin

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/inflight"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/backup"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/health"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/export"
)

// Store is the part of the store that the routes use.
type Store interface {
	health.Store
	backup.Store
	Limits(context.Context) (natsstore.Limits, error)
	SetLimits(context.Context, natsstore.Limits) error
}

// Service carries out the routes on one node, under one configuration.
type Service struct {
	Ledger    *ledger.Ledger
	Directory *directory.Directory
	Receipts  *events.Receipts
	Store     Store
	Health    *health.Monitor
	InFlight  *inflight.Updater
	Exporter  *export.Exporter
	Spool     *spool.Folder
	Logger    *zap.Logger
	// Sweep deletes the jobs' files and the kept answers that the ledger is done with.
	Sweep func(context.Context) error

	Plans standing.Plans
	// Limits are those in the configuration, which need not be the store's.
	Limits natsstore.Limits
}

func (s *Service) history() events.History {
	return events.History{Ledger: s.Ledger, Stream: s.Store.Usage()}
}

// barrier returns once this node has applied all that any node has done. If the ledger
// seems well, it waits long enough for NATS to elect a leader; if not, it gives up sooner.
func (s *Service) barrier() error {
	within := ledger.SettleWithin
	if s.Ledger.Ready() != nil {
		within = ledger.AdmitWithin
	}
	if _, err := s.Ledger.Do(&quota.Announce{}, within); err != nil {
		return fmt.Errorf("nothing was done: %w", err)
	}
	return nil
}

// catchUp is barrier, but it also fails during a restore, when the half-filled store
// must be neither read nor changed. Nearly every route starts with it.
func (s *Service) catchUp() error {
	if err := s.barrier(); err != nil {
		return err
	}
	if s.Ledger.Restoring() {
		return conflict("%w", health.ErrRestoring)
	}
	return nil
}

// Maintenance is the switch that makes every node refuse requests.
type Maintenance struct {
	On *bool `json:"on"`
}

func (s *Service) maintain(_ context.Context, m Maintenance) (Maintenance, error) {
	if m.On == nil {
		return m, invalid(`"on" must be true or false`)
	}
	if err := s.barrier(); err != nil {
		return m, err
	}
	_, err := s.order(&quota.SetMaintenance{On: *m.On}, checkMaintenance)
	return m, err
}

func (s *Service) status(ctx context.Context, _ None) (health.Status, error) {
	return s.Health.Status(ctx), nil
}
