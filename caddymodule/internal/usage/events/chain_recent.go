package events

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"sync"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// recentPerAccount is the most events that [Recent] has of one account. It is more than a page of [DefaultLimit].
	recentPerAccount = 64
	// recentPerHalf is how many events each half of [Recent] takes. That is about 8 MiB.
	recentPerHalf = 16_384
)

// Recent has in memory the last events of the accounts that were active last. A search looks here before it
// reads the store, because NATS loads a file of up to 8 MiB to read one message, and beside a busy
// account each event of a quiet one is in another file. No account can push out another's events by being busy.
//
// It is only a shortcut. What it lacks, as after a restart, a search reads from the store and leaves here for the next.
// The zero value is empty and ready. It is safe for concurrent use.
type Recent struct {
	mu sync.Mutex
	// An account's events are in one of the two halves, oldest first, and move to newer when one is added.
	// When newer is full, older is dropped and newer takes its place.
	newer, older map[quota.AccountID][]recentEvent
	count        int // of the events in newer
}

// recentEvent is an event in the form in which it came: made by the ledger, or else read from the store.
type recentEvent struct {
	storedEvent
	made *quota.Event
}

// Add takes in the events that the ledger has just made.
func (r *Recent) Add(made []quota.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range made {
		own := r.takeOut(made[i].Account)
		var e *quota.Event
		if len(own) == recentPerAccount { // the oldest is overwritten, so that a busy account allocates nothing
			e = own[0].made
			own = slices.Delete(own, 0, 1)
		}
		if e == nil {
			e = new(quota.Event)
		}
		*e = made[i]
		r.putBack(e.Account, append(own, recentEvent{storedEvent{number: e.Number}, e}))
	}
}

// addRead takes in events of one account that were read from the store, while the account has room for them.
func (r *Recent) addRead(account quota.AccountID, read []storedEvent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	own := r.takeOut(account)
	for _, e := range read {
		i, known := indexOf(own, e.number)
		if !known && len(own) < recentPerAccount {
			e.stored = bytes.Clone(e.stored) // or it would keep its whole message in memory
			own = slices.Insert(own, i, recentEvent{storedEvent: e})
		}
	}
	r.putBack(account, own)
}

// takeOut returns an account's events for a change. Call putBack next, under the same lock.
func (r *Recent) takeOut(account quota.AccountID) []recentEvent {
	if r.newer == nil || r.count >= recentPerHalf {
		r.newer, r.older, r.count = map[quota.AccountID][]recentEvent{}, r.newer, 0
	}
	own := r.newer[account]
	r.count -= len(own)
	if own == nil {
		own = r.older[account]
		delete(r.older, account)
	}
	return own
}

func (r *Recent) putBack(account quota.AccountID, own []recentEvent) {
	r.newer[account] = own
	r.count += len(own)
}

// find returns one of an account's events, if it is here.
func (r *Recent) find(account quota.AccountID, number quota.EventNumber) (e Event, ok bool) {
	r.mu.Lock()
	own := r.newer[account]
	if own == nil {
		own = r.older[account]
	}
	var found recentEvent
	i, ok := indexOf(own, number)
	if ok {
		found = own[i]
	}
	if found.made != nil {
		found.made = new(*found.made) // Add may overwrite the original
	}
	r.mu.Unlock() // before any decoding, since the ledger waits for Add

	switch {
	case !ok:
		return Event{}, false
	case found.made != nil:
		return From(found.made), true
	}
	err := json.Unmarshal(found.stored, &e)
	return e, err == nil
}

// indexOf returns where a number is among an account's events, or where it belongs.
func indexOf(own []recentEvent, number quota.EventNumber) (i int, found bool) {
	return slices.BinarySearchFunc(own, number, func(e recentEvent, n quota.EventNumber) int { return cmp.Compare(e.number, n) })
}
