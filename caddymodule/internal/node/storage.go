package node

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	// measureEvery is how often the node measures its storage, and compares its limits with the store's.
	measureEvery = 30 * time.Second
	// tryLimitsAgainAfter replaces measureEvery while the store refuses the limits, as it does on a full disk.
	tryLimitsAgainAfter = 5 * time.Second

	jobRoomSubject problem.Subject = "room for jobs"
)

// storage is what the node last learnt about its storage.
type storage struct {
	// noted is the last configuration of which the node has logged that it leaves low limits as they are. Only tendStorage uses it.
	noted *Settings
	// storageShare is how full the fullest stream or disk is, as the bits of a float64.
	storageShare atomic.Uint64
	// jobSpace is the store's job_space, or 0 if it has none or has not been asked yet.
	jobSpace atomic.Int64
}

func (n *Node) history() events.History {
	return events.History{Ledger: n.Ledger, Stream: n.Store.Usage()}
}

// everySecond calls do about once a second while the ledger is ready, until ctx ends.
func (n *Node) everySecond(ctx context.Context, do func()) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if n.Ledger.Ready() == nil {
			do()
		}
	}
}

// watchEvents looks for lost usage events, until ctx ends.
func (n *Node) watchEvents(ctx context.Context) {
	watcher := events.Watcher{History: n.history(), Problems: n.Problems}
	n.everySecond(ctx, func() {
		if !n.Ledger.Restoring() {
			_ = watcher.Tend(ctx) // it fails while NATS is away, which the node's status says, and is tried again
		}
	})
}

// watchRoomForJobs reports a problem while the node has job routes and its disk takes no job, until ctx ends.
func (n *Node) watchRoomForJobs(ctx context.Context) {
	n.everySecond(ctx, func() {
		err := n.Store.CheckRoomForJobs()
		if err == nil || len(n.Settings().Backends) == 0 {
			n.Problems.Clear(jobRoomSubject)
			return
		}
		n.Problems.Report(problem.Problem{Subject: jobRoomSubject, What: "every job is refused: " + err.Error(), Remedy: "make room on that disk"})
	})
}

// tendStorage raises the store's limits to the configuration's and measures the storage, until ctx ends.
//
// A raise cannot be taken back, and a configuration that is being loaded may yet fail.
// So limits are set only once their configuration has been the only one for a whole tick.
func (n *Node) tendStorage(ctx context.Context) {
	n.limitNewStore(ctx)
	var current, tried *Settings
	var nextTry time.Time
	var rollCall uint64 // which changes when an operator lowers the limits
	n.everySecond(ctx, func() {
		previous, call := current, n.Ledger.Kept().RollCall.Number
		current = n.soleSettings()
		if current == nil || current != previous {
			return
		}
		if current == tried && call == rollCall && time.Now().Before(nextTry) {
			return
		}
		err := n.raiseLimits(ctx, current)
		if ctx.Err() != nil {
			return
		}
		n.reportRaise(err)
		answersErr := n.Kept.Reserve(ctx, current.GivenLimits.JobBytes != 0) // after events and jobs have had their turn
		pause := measureEvery
		if err != nil || answersErr != nil {
			pause = tryLimitsAgainAfter
		}
		tried, nextTry, rollCall = current, time.Now().Add(pause), call
		n.measureStorage(ctx)
	})
}

// measureStorage keeps the last measurement if NATS does not answer.
func (n *Node) measureStorage(ctx context.Context) {
	nats, err := n.health.Storage(ctx)
	if err != nil {
		return
	}
	share := nats.Storage.Share()
	for _, stream := range nats.Streams {
		share = max(share, stream.Share())
	}
	n.storageShare.Store(math.Float64bits(share))
}
