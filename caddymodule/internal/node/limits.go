package node

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

// The storage limits are retention and job_space. They belong to the store, and this file has what a node does about them.

const (
	lowLimitsSubject problem.Subject = "storage limits"
	setLimitsSubject problem.Subject = "setting storage limits"
)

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
