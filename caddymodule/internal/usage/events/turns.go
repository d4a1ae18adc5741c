package events

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	maxSearches = 8
	// maxOwnSearches keeps one account's misses from taking every place.
	maxOwnSearches = 2
)

// turns bounds the searches of the stream that run at once.
type turns struct {
	all *semaphore.Weighted

	mu     sync.Mutex
	queues map[quota.AccountID]*queue
}

// queue lasts while any search of its account runs or waits.
type queue struct {
	*semaphore.Weighted
	searches int
}

func newTurns() turns {
	return turns{all: semaphore.NewWeighted(maxSearches), queues: map[quota.AccountID]*queue{}}
}

func (t *turns) count(account quota.AccountID, change int) *queue {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[account]
	if q == nil {
		q = &queue{Weighted: semaphore.NewWeighted(maxOwnSearches)}
		t.queues[account] = q
	}
	if q.searches += change; q.searches == 0 {
		delete(t.queues, account)
	}
	return q
}

func (t *turns) inTurn(ctx context.Context, account quota.AccountID, search func() error) error {
	own := t.count(account, 1)
	defer t.count(account, -1)
	for _, places := range [...]*semaphore.Weighted{own.Weighted, t.all} {
		if err := places.Acquire(ctx, 1); err != nil {
			return err
		}
		defer places.Release(1)
	}
	return search()
}
