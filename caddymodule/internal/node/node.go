// Package node builds one process's parts (the store, the ledger, the directory
// and the workers behind them) and hands each the others that it needs. A node
// lasts through reloads, so it outlives the configurations that use it.
package node

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/inflight"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/health"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/format1"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/billing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/export"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/console"
	"github.com/scanmeter/scanmeter/caddymodule/internal/web/summary"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook/outbox"
)

// Node is the parts of one running Scanmeter. It is safe for concurrent use.
type Node struct {
	Store     *natsstore.Store
	Ledger    *ledger.Ledger
	Directory *directory.Directory
	Receipts  *events.Receipts
	Jobs      *jobs.Store
	// Kept has the answers to requests with an Idempotency-Key.
	Kept *jobs.Answers
	// Uploads, Answers and jobUploads are room for bodies. Each has a limit of its own,
	// so that new uploads cannot use up the room that accepted jobs or finished answers need.
	Uploads *spool.Space
	Answers *spool.Space
	Metrics *metrics.Metrics
	Logger  *zap.Logger
	// Problems is where every part reports what is damaged or failing.
	Problems *problem.Board

	spool      *spool.Folder
	jobUploads *spool.Space // of running jobs; job_space bounds them
	publisher  *events.Publisher
	exporter   *export.Exporter
	health     *health.Monitor
	accounts   *summary.Reader
	inFlight   *inflight.Updater
	waiters    gate.Waiters
	configured chan struct{} // signalled when a configuration has become the only one in use
	stopJobs   func()
	stopRest   func()

	mu       sync.Mutex
	inUse    []*Settings              // oldest first
	settings atomic.Pointer[Settings] // the newest of them
	storage
}

// startLoops runs each loop in a goroutine. stop cancels their context and waits for them.
func startLoops(loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// Open starts a node. It does not wait for an unreachable NATS: the node joins the log when it can.
func Open(config natsstore.Config, logger *zap.Logger) (*Node, error) {
	n := &Node{}
	n.settings.Store(&Settings{})
	n.configured = make(chan struct{}, 1)
	logger = logger.WithOptions(zap.WrapCore(func(first zapcore.Core) zapcore.Core {
		return followingCore{current: func() zapcore.Core {
			if core := n.Settings().Log; core != nil {
				return core
			}
			return first
		}}
	}))
	n.Problems = problem.NewBoard(logger)
	config.Problems = n.Problems
	store, err := natsstore.Open(config, logger.Named("nats"))
	if err != nil {
		return nil, err
	}
	n.Store, n.Logger = store, logger
	n.spool = &spool.Folder{Guard: store.Guard(), Problems: n.Problems}
	n.Uploads, n.Answers, n.jobUploads = n.spool.NewSpace(0), n.spool.NewSpace(0), n.spool.NewSpace(math.MaxInt64)
	// The directory and the ledger each need the other, so the directory gets a holder that is filled below.
	var pageLedger struct{ *ledger.Ledger }
	n.Directory, err = directory.New(store.Directory(), &pageLedger)
	if err != nil {
		store.Close()
		return nil, err
	}
	wakeJobs, wakeOutbox := make(chan struct{}, 1), make(chan struct{}, 1)
	recent := new(events.Recent)
	n.Ledger = ledger.Start(ledger.Config{
		Log: store.Log(), Reader: format1.Reader(), Logger: logger.Named("ledger"), Sole: config.Embedded(), Changed: n.Directory.Evict,
		NewEvents:   recent.Add,
		NewestEvent: func(ctx context.Context) (quota.EventNumber, error) { return events.Newest(ctx, store.Usage()) },
		Work: func() {
			for _, wake := range [...]chan struct{}{wakeJobs, wakeOutbox} {
				select {
				case wake <- struct{}{}:
				default:
				}
			}
		},
	})
	pageLedger.Ledger = n.Ledger
	n.exporter = &export.Exporter{
		Ledger: n.Ledger, Transport: export.NewTransport(), Problems: n.Problems,
		Feed: func(after events.Cursor) export.Feed { return n.history().Feed(after) },
	}
	n.health = &health.Monitor{
		Ledger: n.Ledger, Store: store, SpoolBytes: n.spoolBytes, Capacities: n.capacities, Exports: n.exporter.Statuses, Warnings: n.warnings,
		History: &events.Forecaster{History: n.history()},
	}
	n.Metrics = metrics.New(n.reading)
	n.Receipts = events.NewReceipts(n.Ledger, store.Usage(), recent)
	n.accounts = &summary.Reader{Ledger: n.Ledger, Directory: n.Directory, Receipts: n.Receipts, Billing: billing.NewSource(n.Ledger, store.Usage())}
	n.Jobs = &jobs.Store{Files: store.JobFiles(), Ledger: n.Ledger, Logger: logger.Named("jobs"), Problems: n.Problems}
	n.Kept = &jobs.Answers{
		Files: store.AnswerFiles(), Ledger: n.Ledger, Logger: logger.Named("answers"), Problems: n.Problems,
		Space: func() int64 { return n.Settings().Limits.AnswerBytes },
	}
	n.publisher = &events.Publisher{Ledger: n.Ledger, Stream: store.Usage(), Logger: logger.Named("events")}
	n.inFlight = &inflight.Updater{
		Ledger: n.Ledger, Directory: n.Directory, Sweep: n.Jobs.Sweep, Logger: logger,
		Plans: func() standing.Plans { return n.Settings().plans() },
	}

	runner := &jobs.Runner{
		Store: n.Jobs, Spool: n.jobUploads, Metrics: n.Metrics, Wake: wakeJobs,
		Backends: n.backends, Exiting: n.exiting, InFlight: n.inFlight,
	}
	sender := &outbox.Outbox{
		Ledger: n.Ledger, Directory: n.Directory, Logger: logger.Named("webhooks"), Wake: wakeOutbox,
		Settings: func() outbox.Settings { return n.Settings().Webhooks },
	}
	n.stopJobs = startLoops(runner.Run)
	n.stopRest = startLoops(
		n.publisher.Run,
		n.exporter.Run,
		sender.Run,
		n.Jobs.Run,
		n.spool.Watch,
		n.Jobs.Patrol,
		n.Kept.Run,
		n.Kept.Patrol,
		func(ctx context.Context) { n.Directory.Patrol(ctx, n.Problems) },
		n.tendStorage,
		n.watchRoomForJobs,
		n.watchEvents,
		n.answerRollCalls,
		func(ctx context.Context) { n.inFlight.Run(ctx, n.configured) },
	)
	return n, nil
}

// Admin returns what carries out an operator's commands, under the settings now in force.
func (n *Node) Admin() *admin.Service {
	settings := n.Settings()
	return &admin.Service{
		Ledger: n.Ledger, Directory: n.Directory, Receipts: n.Receipts, Store: n.Store, Health: n.health, Spool: n.spool, Logger: n.Logger,
		InFlight: n.inFlight, Exporter: n.exporter, Plans: settings.plans(), Limits: settings.Limits,
		Sweep: func(ctx context.Context) error { return errors.Join(n.Jobs.Sweep(ctx), n.Kept.Sweep(ctx)) },
	}
}

// Console returns an operators' page that shows accounts by the plans in settings.
func (n *Node) Console(settings *Settings) *console.Console {
	return console.New(console.Config{
		Ledger: n.Ledger, Directory: n.Directory, Accounts: n.accounts, Health: n.health, Metrics: n.Metrics,
		Plans: settings.plans(), Admin: n.Admin, Logger: n.Logger.Named("console"),
	})
}

// Close lets running jobs end, publishes what it can, and stops. No request may be running.
func (n *Node) Close() {
	n.stopJobs()
	n.stopRest()
	if n.Ledger.Ready() == nil {
		ctx, cancel := context.WithTimeout(context.Background(), ledger.AdmitWithin)
		_ = n.publisher.Publish(ctx) // the rest stays in the ledger, for any node
		cancel()
	}
	n.Ledger.Close()
	n.Directory.Close()
	n.Store.Close()
}
