package jobs

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/metrics"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const (
	// MaxRunning is how many jobs one node runs at once, over all accounts.
	MaxRunning = 512
	// strandedAfter is the age from which a job that no node has claimed is logged.
	strandedAfter = 10 * time.Second
	// DrainWithin is how long a stopping node lets its jobs run before it hands them to another.
	DrainWithin = 20 * time.Second
	// avoidFor is how long a node leaves a route's jobs to others after failing to reach its backend.
	avoidFor = 2 * maxPause
)

// Backend sends a job's request to the handlers behind its route.
type Backend func(quota.AccountID, *Head, *http.Request) *backend.Answer

// Runner claims and runs the jobs of the routes that this node serves.
type Runner struct {
	Store    *Store
	Spool    *spool.Space
	Metrics  *metrics.Metrics
	InFlight InFlight
	// Backends returns the routes of the present configuration.
	Backends func() map[quota.Route]Backend
	// Wake says that a job may have become runnable.
	Wake chan struct{}

	mu       sync.Mutex
	attempts map[quota.RequestID]*attempt
	avoided  map[quota.Route]time.Time // until when
	running  sync.WaitGroup
	stopping atomic.Bool
	// strandedWarning spaces the warnings about jobs that no node serves.
	strandedWarning rate.Sometimes
}

var (
	errStopping   = errors.New("the node is stopping")
	errSuperseded = errors.New("the job has gone to another node, or was cancelled")
)

// Run claims jobs until ctx ends, and returns once those that it runs have ended or been handed back.
func (r *Runner) Run(ctx context.Context) {
	r.attempts, r.avoided = map[quota.RequestID]*attempt{}, map[quota.Route]time.Time{}
	r.strandedWarning.Interval = time.Minute
	work, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		r.claim(work)
		select {
		case <-ctx.Done():
		case <-r.Wake:
		case <-ticker.C:
			r.cancelSuperseded()
		}
	}
	r.stopping.Store(true)
	defer time.AfterFunc(DrainWithin, func() { stop(errStopping) }).Stop()
	r.running.Wait()
}

// claim asks the ledger for the runnable jobs that this node can serve, and runs those that
// it gets. Other nodes ask too: the claim that reaches the log first wins.
func (r *Runner) claim(ctx context.Context) {
	backends, l := r.Backends(), r.Store.Ledger
	if l.Ready() != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var stranded quota.Route
	now, logNow := time.Now(), l.Now()
	wanted := l.RunnableJobs(MaxRunning-len(r.attempts), func(job quota.Job) bool {
		served := backends[job.Route] != nil
		if !served && time.Duration(logNow-job.Created) > strandedAfter {
			stranded = job.Route
		}
		return served && r.attempts[job.ID] == nil && now.After(r.avoided[job.Route])
	})
	if stranded != "" {
		r.strandedWarning.Do(func() {
			r.Store.Logger.Warn(`a job waits for a route that this node does not serve, and holds a place of its account; `+
				`if the route was moved, keep its name with "jobs NEW_PATH NAME"`, zap.String("name", string(stranded)))
		})
	}
	for _, job := range wanted {
		ctx, cancel := context.WithCancelCause(ctx)
		a := &attempt{Runner: r, job: job, cancel: cancel}
		r.attempts[job.ID] = a
		claim := l.Submit(&quota.Claim{Job: job.ID}, ledger.Options{})
		r.running.Go(func() {
			defer r.forget(a)
			result, ok := await(ctx, claim, 0)
			if ok && result.Outcome == quota.Done {
				a.number.Store(int64(result.Attempt))
				a.run(ctx)
			}
		})
	}
}

// await waits for a call's result. It gives up, and returns false, when grace has passed since ctx ended.
func await(ctx context.Context, call *ledger.Call, grace time.Duration) (quota.Result, bool) {
	select {
	case <-call.Done():
		return call.Result(), true
	case <-ctx.Done():
	}
	select {
	case <-call.Done():
		return call.Result(), true
	case <-time.After(grace):
		return quota.Result{}, false
	}
}

// avoid makes this node leave a route's jobs to other nodes for a while.
func (r *Runner) avoid(route quota.Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.avoided[route] = time.Now().Add(avoidFor)
}

// forget drops an attempt that has ended, and wakes the runner to fill its place.
func (r *Runner) forget(a *attempt) {
	a.cancel(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.attempts, a.job.ID)
	select {
	case r.Wake <- struct{}{}:
	default:
	}
}

// cancelSuperseded stops the backend calls of jobs that were cancelled, or have gone to another
// node, as happens when this one was paused or cut off from NATS.
func (r *Runner) cancelSuperseded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, a := range r.attempts {
		number := int(a.number.Load()) // 0 until the claim is won
		if number != 0 && !r.Store.Ledger.Attempting(id, number) {
			a.cancel(errSuperseded)
		}
	}
}
