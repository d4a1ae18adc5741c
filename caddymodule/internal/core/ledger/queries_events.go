package ledger

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// These queries are about usage events and their exports. See queries.go.

// LastEvent is the number of the newest usage event.
func (l *Ledger) LastEvent() quota.EventNumber {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().LastEvent()
}

// PublishedThrough is the number up to which all usage events are known to be on the usage stream.
func (l *Ledger) PublishedThrough() quota.EventNumber {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().PublishedThrough()
}

// Lineage describes the usage events as a whole.
func (l *Ledger) Lineage() quota.Lineage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Lineage()
}

// Unpublished returns the events after PublishedThrough, oldest first. There can
// be very many and the ledger never changes them, so they are shared, not copied:
// the caller must not change them either.
func (l *Ledger) Unpublished() []quota.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Unpublished()
}

// Kept is the record of which published events the store should hold.
func (l *Ledger) Kept() quota.Kept {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Kept()
}

// EventLag is how long the oldest unpublished event has waited, or 0 if there is none.
func (l *Ledger) EventLag() time.Duration {
	unpublished := l.Unpublished()
	if len(unpublished) == 0 {
		return 0
	}
	return max(0, time.Duration(l.Now()-unpublished[0].At))
}

// Exports describes the exports, in the order in which they began.
func (l *Ledger) Exports() []quota.ExportView {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().Exports(l.replica.Ahead(l.now()))
}

// Export finds one export.
func (l *Ledger) Export(name quota.ExportName) (quota.ExportView, bool) {
	for _, view := range l.Exports() {
		if view.Name == name {
			return view, true
		}
	}
	return quota.ExportView{}, false
}

// ExportItems returns, in order, the items of an export that keep accepts. keep must not change them.
func (l *Ledger) ExportItems(name quota.ExportName, keep func(*quota.ExportItem) bool) []quota.ExportItem {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().ExportItems(name, keep)
}

// ExportWithholds reports whether a correction may concern a charge that is listed, or was dismissed.
func (l *Ledger) ExportWithholds(name quota.ExportName, correction quota.ExportItem) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.replica.State().ExportWithholds(name, correction)
}
