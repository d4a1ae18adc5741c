// Package node puts one process's parts together: the store, the ledger, the
// directory and the workers behind them. A node outlives the configurations that use it.
package node

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook/outbox"
)

// Settings are what a configuration gives a node. They are not changed once in use.
type Settings struct {
	Plans plan.Set
	// OutsideIdentities says that some handler takes accounts from verify or a
	// placeholder, so that an account may exist without a record.
	OutsideIdentities bool
	// DefaultPlan is the first default_plan of any handler, or "".
	DefaultPlan quota.PlanName

	Limits     natsstore.Limits
	SpoolBytes int64
	JobsKept   int
	Webhooks   outbox.Settings
	Backends   map[quota.Route]jobs.Backend
	// Log, if set, replaces that of the logger which the node was opened with.
	Log zapcore.Core
	// Exiting, if set, reports that the process is draining its requests, and should start no job.
	Exiting func() bool
}

// Node is safe for concurrent use.
type Node struct {
	Store     *natsstore.Store
	Ledger    *ledger.Ledger
	Directory *directory.Directory
	Receipts  *events.Receipts
	Jobs      *jobs.Store
	// Uploads, Answers and the uploads of running jobs each have room of their
	// own, so that new work cannot cost accepted or finished work its place.
	Uploads *spool.Space
	Answers *spool.Space
	Metrics *metrics.Metrics
	Logger  *zap.Logger

	jobUploads *spool.Space // bounded by the space for jobs
	publisher  *events.Publisher
	stopJobs   func()
	stopRest   func()

	mu       sync.Mutex
	uses     []*Settings // oldest first
	settings atomic.Pointer[Settings]
	upkeep
}

// worker runs loops until the function that it returns is called, which waits for them.
func worker(loops ...func(context.Context)) (stop func()) {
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

// Open returns at once if NATS is unreachable; the node joins when it can.
func Open(config natsstore.Config, logger *zap.Logger) (*Node, error) {
	n := &Node{Uploads: spool.NewSpace("", 0), Answers: spool.NewSpace("", 0), jobUploads: spool.NewSpace("", math.MaxInt64)}
	n.settings.Store(&Settings{})
	logger = logger.WithOptions(zap.WrapCore(func(first zapcore.Core) zapcore.Core {
		return followingCore{current: func() zapcore.Core {
			if core := n.Settings().Log; core != nil {
				return core
			}
			return first
		}}
	}))
	store, err := natsstore.Open(config, logger.Named("nats"))
	if err != nil {
		return nil, err
	}
	n.Store, n.Logger = store, logger
	if n.Directory, err = directory.New(store.Directory(), func(pages []quota.Page) error { return n.Ledger.Announce(pages) }); err != nil {
		store.Close()
		return nil, err
	}
	wakeJobs, wakeOutbox := make(chan struct{}, 1), make(chan struct{}, 1)
	n.Ledger = ledger.Start(ledger.Config{
		Log: store.Log(), Logger: logger.Named("ledger"), Sole: config.Embedded(), Changed: n.Directory.Evict,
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
	n.Metrics = metrics.New(n.reading)
	n.Receipts = events.NewReceipts(n.Ledger, store.Usage())
	n.Jobs = &jobs.Store{Files: store.JobFiles(), Ledger: n.Ledger, Logger: logger.Named("jobs")}
	n.publisher = &events.Publisher{Ledger: n.Ledger, Stream: store.Usage(), Logger: logger.Named("events")}

	runner := &jobs.Runner{
		Store: n.Jobs, Spool: n.jobUploads, Metrics: n.Metrics, Wake: wakeJobs,
		Backends: n.backends,
	}
	sender := &outbox.Outbox{
		Ledger: n.Ledger, Directory: n.Directory, Logger: logger.Named("webhooks"), Wake: wakeOutbox,
		Settings: func() outbox.Settings { return n.Settings().Webhooks },
	}
	n.stopJobs = worker(runner.Run)
	n.stopRest = worker(n.publisher.Run, sender.Run, n.Jobs.Run, n.keepUp)
	return n, nil
}

func (n *Node) backends() map[quota.Route]jobs.Backend {
	if settings := n.Settings(); settings.Exiting == nil || !settings.Exiting() {
		return settings.Backends
	}
	return nil
}

// AwaitReady waits for the ledger, and returns why it is not ready if that takes too long.
func (n *Node) AwaitReady(within time.Duration) error {
	for deadline := time.Now().Add(within); ; time.Sleep(2 * time.Millisecond) {
		if err := n.Ledger.Ready(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Use puts settings in force until release is called. Of several, the newest
// applies, so that a reload which fails leaves the earlier ones in force.
func (n *Node) Use(settings *Settings) (release func()) {
	n.changeUses(func() { n.uses = append(n.uses, settings) })
	return func() {
		n.changeUses(func() { n.uses = slices.DeleteFunc(n.uses, func(s *Settings) bool { return s == settings }) })
	}
}

func (n *Node) changeUses(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if change(); len(n.uses) > 0 {
		newest := n.uses[len(n.uses)-1]
		n.settings.Store(newest)
		n.Uploads.SetLimit(newest.SpoolBytes)
		n.Answers.SetLimit(newest.SpoolBytes)
	}
}

// Settings returns those in force.
func (n *Node) Settings() *Settings { return n.settings.Load() }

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
