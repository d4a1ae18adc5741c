package node

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

// measureEvery is how often the node measures its storage, and tries again to set limits that NATS refused.
const measureEvery = 30 * time.Second

// storage is what the node last learnt about its storage.
type storage struct {
	// limitsErr is why the configuration's storage limits are not in force, if they are not.
	limitsErr atomic.Pointer[error]
	// storageShare is how full the fullest stream or disk is, as the bits of a float64.
	storageShare atomic.Uint64
}

// tendStorage gives NATS the configuration's storage limits and measures the storage, until ctx ends.
//
// A shorter retention deletes events, and a configuration that is being loaded may
// yet fail. So limits are set only once their configuration has been the only one for a whole tick.
func (n *Node) tendStorage(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var current, tried, applied *Settings
	var triedAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		previous := current
		current = n.soleSettings()
		if current == nil || current != previous || n.Ledger.Ready() != nil {
			continue
		}
		if current == tried && time.Since(triedAt) < measureEvery {
			continue
		}
		tried, triedAt = current, time.Now()
		if applied != current {
			if err := n.setLimits(ctx, current.Limits); err == nil {
				applied = current
			}
		}
		n.measureStorage(ctx)
	}
}

// setLimits also logs a failure, and keeps it for the node's status.
func (n *Node) setLimits(ctx context.Context, limits natsstore.Limits) error {
	err := n.Store.SetLimits(ctx, limits)
	n.limitsErr.Store(&err)
	if err != nil && ctx.Err() == nil {
		n.Logger.Error("storage limits are not in force; give NATS more room, or lower retention or job_space", zap.Error(err))
	}
	return err
}

// measureStorage keeps the last measurement if NATS does not answer.
func (n *Node) measureStorage(ctx context.Context) {
	nats, err := n.Store.Health(ctx)
	if err != nil {
		return
	}
	share := nats.Storage.Share()
	for _, stream := range nats.Streams {
		share = max(share, stream.Share())
	}
	n.storageShare.Store(math.Float64bits(share))
}
