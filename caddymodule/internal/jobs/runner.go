package jobs

import (
	"context"
	"errors"
	"net/http"
	"sync"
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
	// headStart is how long a node leaves a job to the others if its own last call on that route failed.
	headStart = 500 * time.Millisecond
	// failureCountsFor is how long it does so. That outlasts the ledger's longest pause between two attempts.
	failureCountsFor = time.Minute
)

// Backend is what lies behind a job route.
type Backend struct {
	// Send passes a job's request to the handlers that follow the route's.
	Send func(quota.AccountID, *Head, *http.Request) *backend.Answer
	// Capacity has the name and places of the backend's capacity. It is nil if there is none.
	Capacity *quota.Capacity
}

// Runner claims and runs the jobs of the routes that this node serves.
type Runner struct {
	Store    *Store
	Spool    *spool.Space
	Metrics  *metrics.Metrics
	InFlight InFlight
	// Backends returns the routes of the present configuration.
	Backends func() map[quota.Route]Backend
	// Exiting reports that the process is finishing its requests. Run's context ends only once they have finished.
	Exiting func() bool
	// Wake says that a job may have become runnable.
	Wake chan struct{}

	mu       sync.Mutex
	attempts map[quota.RequestID]*attempt
	failing  map[quota.Route]time.Time // until when other nodes have a head start
	running  sync.WaitGroup
	stopping <-chan struct{} // closed once the node stops
	// strandedWarning spaces the warnings about jobs that no node serves.
	strandedWarning rate.Sometimes
}

var (
	errStopping   = errors.New("the node is stopping")
	errSuperseded = errors.New("the job has gone to another node, or was cancelled")
)

// Run claims jobs until ctx ends, and returns once those that it runs have ended or been handed back.
func (r *Runner) Run(ctx context.Context) {
	r.attempts, r.failing = map[quota.RequestID]*attempt{}, map[quota.Route]time.Time{}
	r.stopping = ctx.Done()
	r.strandedWarning.Interval = time.Minute
	work, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		r.cancelSuperseded()
		r.claim(work)
		select {
		case <-ctx.Done():
		case <-r.Wake:
		case <-ticker.C:
		}
	}
	defer time.AfterFunc(DrainWithin, func() { stop(errStopping) }).Stop()
	drained := make(chan struct{})
	go func() {
		r.running.Wait()
		close(drained)
	}()
	for {
		select {
		case <-drained:
			return
		case <-ticker.C:
			r.cancelSuperseded()
		}
	}
}

// isStopping reports whether the node is on its way out, and so starts no job.
func (r *Runner) isStopping() bool {
	select {
	case <-r.stopping:
		return true
	default:
		return r.Exiting()
	}
}

// claim asks the ledger for the runnable jobs that this node can serve, and runs those that
// it gets. Other nodes ask too: the claim that reaches the log first wins.
func (r *Runner) claim(ctx context.Context) {
	backends, l := r.Backends(), r.Store.Ledger
	if l.Ready() != nil || r.isStopping() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var stranded quota.Route
	now := l.Now()
	wanted := l.RunnableJobs(MaxRunning-len(r.attempts), func(job quota.Job) bool {
		_, served := backends[job.Route]
		if !served && time.Duration(now-job.Created) > strandedAfter {
			stranded = job.Route
		}
		return served && r.attempts[job.ID] == nil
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
		var delay time.Duration
		if time.Now().Before(r.failing[job.Route]) {
			delay = headStart
		}
		r.running.Go(func() {
			defer r.forget(a)
			time.Sleep(delay)
			result, ok := await(ctx, l.Submit(&quota.Claim{Job: job.ID, Capacity: backends[job.Route].Capacity}, ledger.Options{}), 0)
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

// noteCall records how this node's last call on a route ended. Each node may have a
// backend of its own, so after a failure the others are given the first chance at the route's jobs.
func (r *Runner) noteCall(route quota.Route, again quota.RetryCause, wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if again == 0 {
		delete(r.failing, route)
		return
	}
	r.failing[route] = time.Now().Add(wait + failureCountsFor)
}

// forget drops an attempt that has ended, and wakes the runner to fill its place.
func (r *Runner) forget(a *attempt) {
	a.cancel(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.attempts, a.job.ID)
	if a.number.Load() == 0 { // a claim that the ledger refuses must not be repeated at once
		return
	}
	select {
	case r.Wake <- struct{}{}:
	default:
	}
}

// cancelSuperseded stops the backend calls of jobs that were cancelled, or have gone to another
// node, as happens when this one was paused or cut off from NATS. A cancelled job's
// call that runs on is left alone, and the ledger keeps its places until it has ended.
func (r *Runner) cancelSuperseded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, a := range r.attempts {
		if a.number.Load() == 0 || a.isCurrent() {
			continue
		}
		if !a.runsOn.Load() || !r.Store.Ledger.KeepsPlace(id) {
			a.cancel(errSuperseded)
		}
	}
}
