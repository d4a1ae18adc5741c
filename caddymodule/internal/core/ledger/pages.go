package ledger

import (
	"errors"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Announce records the revisions of directory pages, and makes every node drop its cached copies of them.
// It returns once this node has.
func (l *Ledger) Announce(pages []quota.PageRevision) error {
	call := l.Submit(&quota.Announce{Stored: pages}, Options{Within: SettleWithin, Binding: true})
	if call.Result().Outcome == quota.Unknown {
		return ErrUnknown
	}
	// A result comes a moment before the pages are dropped. Both happen under the lock, so this waits for that.
	l.mu.Lock()
	defer l.mu.Unlock()
	return nil
}

// Revision is the highest that was announced for a directory page. It fails until
// this node has caught up with the log once, because until then it could say too little.
func (l *Ledger) Revision(page quota.Page) (quota.Revision, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.claimed {
		return 0, errors.New("the node has not joined the log")
	}
	return l.replica.State().Revision(page), nil
}
