package node

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	// measureEvery is how often the node measures its storage, and compares its limits with the store's.
	measureEvery = 30 * time.Second
	// tryLimitsAgainAfter replaces measureEvery while the store refuses the limits, as it does on a full disk.
	tryLimitsAgainAfter = 5 * time.Second

	lowLimitsSubject problem.Subject = "storage limits"
	setLimitsSubject problem.Subject = "setting storage limits"
	jobRoomSubject   problem.Subject = "room for jobs"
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

// answerRollCalls tells an operator who wants to lower the limits what this node's are, until ctx ends.
func (n *Node) answerRollCalls(ctx context.Context) {
	var answered uint64
	n.everySecond(ctx, func() {
		call, limits := n.Ledger.Kept().RollCall.Number, n.Settings().Limits
		if call == answered {
			return
		}
		own := quota.NodeLimits{Node: n.Ledger.Name(), Retention: limits.Retention, EventBytes: limits.EventBytes, JobBytes: limits.JobBytes}
		if err := admin.AnswerRollCall(ctx, n.history(), call, own); err == nil {
			answered = call
		}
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

// reportRaise opens or clears the problem of limits that could not be checked or set.
func (n *Node) reportRaise(err error) {
	if err == nil {
		n.Problems.Clear(setLimitsSubject)
		return
	}
	n.Problems.Report(problem.Problem{
		Subject: setLimitsSubject,
		Minor:   true,
		What:    "the storage limits could not be checked or set: " + err.Error(),
		Remedy:  "the node tries again; if NATS lacks room for them, give it more, or lower retention or job_space",
	})
}

// limitNewStore waits for the node to be ready, and gives a new store its limits before it can outgrow them.
func (n *Node) limitNewStore(ctx context.Context) {
	for n.soleSettings() == nil || n.Ledger.Ready() != nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
	stored, err := n.Store.Limits(ctx)
	n.jobSpace.Store(stored.JobBytes)
	if err == nil && stored.Retention == 0 {
		_ = n.raiseLimits(ctx, n.Settings()) // tendStorage tries again, and reports a failure
	}
}

// raised returns what a node makes of one of the store's limits, or 0 to leave it. Only a value that the
// configuration gives raises a limit. One that the store lacks is set if the node's own is at least floor.
func raised[T ~int64](stored, own, given, floor T) T {
	switch {
	case stored == 0 && own >= floor:
		return own
	case stored != 0 && given > stored:
		return given
	}
	return 0
}

// raiseLimits never lowers a limit. It reports a problem if the configuration's are lower than the store's.
func (n *Node) raiseLimits(ctx context.Context, settings *Settings) error {
	stored, err := n.Store.Limits(ctx)
	if err != nil {
		return err
	}
	usage, err := n.Store.Usage().State(ctx)
	if err != nil {
		return err
	}
	var age time.Duration
	if usage.Messages > 0 {
		age = time.Since(usage.Oldest)
	}
	own, given, kept := settings.Limits, settings.GivenLimits, n.Ledger.Kept()
	retention := cmp.Or(stored.Retention, kept.SpacedFor) // the ledger remembers that of a stream that was lost
	// A limit that is new to the store must drop nothing that is held, nor be below what another node wants.
	next := natsstore.Limits{
		Retention:  raised(retention, own.Retention, given.Retention, age),
		EventBytes: raised(stored.EventBytes, own.EventBytes, given.EventBytes, max(usage.Bytes+kept.Archive.Bytes, kept.WantedSize)),
		JobBytes:   raised(stored.JobBytes, own.JobBytes, given.JobBytes, 0),
	}
	if stored.Retention == 0 { // a remembered retention is set even if this node does not raise it
		next.Retention = max(next.Retention, retention)
	}
	unraised := stored.Below(own)
	if own.JobBytes == 0 { // the node serves no jobs
		unraised.JobBytes = 0
	}
	if unraised != (natsstore.Limits{}) && next == (natsstore.Limits{}) && n.noted != settings {
		n.noted = settings
		n.Logger.Warn("the store's limits are below the defaults, and only a value in the configuration raises them: " + unraised.Compare(own))
	}
	if next.Retention != 0 {
		// What the shorter retention has dropped must not be missed under the longer one.
		err = n.history().Expire(ctx, retention)
	}
	if err != nil {
		return err
	}
	err = n.Store.SetLimits(ctx, next)
	switch {
	case stored.EventBytes != 0:
		err = errors.Join(err, n.forgetWantedSize(ctx))
	case err != nil:
		err = errors.Join(err, n.recordWantedSize(ctx, own.EventBytes))
	}
	n.jobSpace.Store(stored.JobBytes)
	if err == nil && next.JobBytes != 0 {
		n.jobSpace.Store(next.JobBytes)
	}
	n.compareLimits(own, natsstore.Limits{
		Retention:  cmp.Or(next.Retention, stored.Retention),
		EventBytes: cmp.Or(next.EventBytes, stored.EventBytes),
		JobBytes:   cmp.Or(next.JobBytes, stored.JobBytes),
	})
	return err
}

// recordWantedSize keeps other nodes from setting a lower size cap than one that NATS has refused.
func (n *Node) recordWantedSize(ctx context.Context, size int64) error {
	return n.history().Update(ctx, func(k *quota.Kept) bool {
		higher := size > k.WantedSize
		k.WantedSize = size
		return higher
	})
}

// forgetWantedSize is for a stream that has a cap. If it is lost and made again, an old wish must not leave it without one.
func (n *Node) forgetWantedSize(ctx context.Context) error {
	return n.history().Update(ctx, func(k *quota.Kept) bool {
		recorded := k.WantedSize != 0
		k.WantedSize = 0
		return recorded
	})
}

// compareLimits opens or clears the problem of a configuration whose limits are below the store's.
func (n *Node) compareLimits(own, stored natsstore.Limits) {
	lower := own.Below(stored)
	if lower == (natsstore.Limits{}) {
		n.Problems.Clear(lowLimitsSubject)
		return
	}
	n.Problems.Report(problem.Problem{
		Subject: lowLimitsSubject,
		Minor:   true,
		What:    "this node's limits are lower than the store's, which stay in force: " + lower.Compare(stored),
		Remedy:  `set the store's values in the configuration, or lower the store's with "caddy scanmeter lower-limits"`,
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
