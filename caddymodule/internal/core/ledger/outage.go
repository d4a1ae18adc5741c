package ledger

import "time"

// OutageWait is how much of an outage admissions wait out: long enough for an election.
const OutageWait = 15 * time.Second

// Outage is one stretch of time in which the node cannot admit, which is to say that
// [Ledger.Ready] fails. It tells those who wait for the ledger how long that is worth it.
// It may be yet to come.
type Outage struct {
	begun, hopeless chan struct{}
	since           time.Duration // on the ledger's clock; set as it begins
}

func newOutage() *Outage { return &Outage{begun: make(chan struct{}), hopeless: make(chan struct{})} }

// Begun is closed once the node knows that it cannot admit.
func (o *Outage) Begun() <-chan struct{} { return o.begun }

// Hopeless is closed once waiting is of no use: the outage has lasted for
// OutageWait, or the log is damaged. It stays open if the outage ends before.
func (o *Outage) Hopeless() <-chan struct{} { return o.hopeless }

// HasBegun reports whether Begun is closed.
func (o *Outage) HasBegun() bool { return isClosed(o.begun) }

// IsHopeless reports whether Hopeless is closed.
func (o *Outage) IsHopeless() bool { return isClosed(o.hopeless) }

// Outage returns the present outage. While there is none, it returns the next.
func (l *Ledger) Outage() *Outage {
	if l.outage.Load().HasBegun() { // it may have ended since the last step
		l.mu.Lock()
		defer l.mu.Unlock()
		l.trackOutage()
	}
	return l.outage.Load()
}

// trackOutage brings l.outage up to date. The caller holds the lock.
func (l *Ledger) trackOutage() {
	o, now := l.outage.Load(), l.now()
	if l.ready() == nil {
		if o.HasBegun() {
			l.outage.Store(newOutage())
		}
		return
	}
	if !o.HasBegun() {
		o.since = now - l.replica.Stalled(now) // a silent log is noticed only after a while
		close(o.begun)
	}
	damaged := l.alarm != ""
	if !o.IsHopeless() && (damaged || now-o.since >= OutageWait-stepEvery) {
		close(o.hopeless)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
