package jobs

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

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
	Store   *Store
	Spool   *spool.Space
	Metrics *metrics.Metrics
	// Backends returns the routes of the present configuration.
	Backends func() map[quota.Route]Backend
	// Wake says that a job may have become runnable.
	Wake chan struct{}

	mu       sync.Mutex
	attempts map[quota.RequestID]*attempt
	avoided  map[quota.Route]time.Time // until when
	running  sync.WaitGroup
	stopping atomic.Bool
	stranded backend.Throttle
}

var (
	errStopping   = errors.New("the node is stopping")
	errSuperseded = errors.New("the job has gone to another node")
)

// Run claims jobs until ctx ends, and returns once those that it runs have ended or been handed back.
func (r *Runner) Run(ctx context.Context) {
	r.attempts, r.avoided = map[quota.RequestID]*attempt{}, map[quota.Route]time.Time{}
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

// claim asks for runnable jobs in their order. Other nodes do too, and the log picks one.
func (r *Runner) claim(ctx context.Context) {
	backends, l := r.Backends(), r.Store.Ledger
	if l.Ready() != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var wanted []quota.Job
	var stranded quota.Route
	now := time.Now()
	l.View(func(state *quota.State, _ time.Duration) {
		for job := range state.Runnable() {
			if len(r.attempts)+len(wanted) >= MaxRunning {
				break
			}
			if backends[job.Route] == nil && state.Now().Time().Sub(job.Created.Time()) > strandedAfter {
				stranded = job.Route
			}
			if backends[job.Route] != nil && r.attempts[job.ID] == nil && now.After(r.avoided[job.Route]) {
				wanted = append(wanted, job)
			}
		}
	})
	if stranded != "" && r.stranded.Allow(time.Minute) {
		r.Store.Logger.Warn(`a job waits for a route that this node does not serve, and holds a place of its account; `+
			`if the route was moved, keep its name with "jobs NEW_PATH NAME"`, zap.String("name", string(stranded)))
	}
	for _, job := range wanted {
		ctx, cancel := context.WithCancelCause(ctx)
		a := &attempt{Runner: r, job: job, cancel: cancel}
		r.attempts[job.ID] = a
		claim := l.Submit(&quota.Claim{Job: job.ID}, ledger.Options{})
		r.running.Go(func() {
			defer r.forget(a)
			if result, ok := await(ctx, claim, 0); ok && result.Outcome == quota.Done {
				a.number.Store(int64(result.Attempt))
				a.run(ctx)
			}
		})
	}
}

// await waits for a call until grace after ctx has ended.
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

func (r *Runner) avoid(route quota.Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.avoided[route] = time.Now().Add(avoidFor)
}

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

// cancelSuperseded stops the calls of attempts that this node lost while it was paused or cut off.
func (r *Runner) cancelSuperseded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.attempts) == 0 {
		return
	}
	r.Store.Ledger.View(func(state *quota.State, _ time.Duration) {
		for id, a := range r.attempts {
			if number := int(a.number.Load()); number != 0 && !state.Attempting(id, number) {
				a.cancel(errSuperseded)
			}
		}
	})
}
