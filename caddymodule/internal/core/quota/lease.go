package quota

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// Lease is how long a silent node keeps its holds and job attempts.
	Lease = 20 * time.Second
	// maxLeaseStep caps what one entry ages leases by, so that an outage of the
	// log, or a step of its clock, does not expire the living.
	maxLeaseStep = 5 * time.Second
	// maxLapsed is how many silent incarnations are remembered, for a node that
	// was only paused and has yet to learn its last results.
	maxLapsed = 32
)

type incarnation struct {
	id      Incarnation
	nonce   Nonce
	batch   uint64 // the last one applied
	results []Result
	seen    time.Duration // in lease time
	lapsed  bool
}

// mayOwe reports whether its last batch made a charge or accepted a job, which
// its node must take back if it learnt of that too late.
func (inc *incarnation) mayOwe() bool {
	return slices.ContainsFunc(inc.results, func(r Result) bool { return r.Charge != Charge{} })
}

// Standing is what the ledger knows of an incarnation.
type Standing struct {
	Incarnation Incarnation
	Batch       uint64   // the last one applied
	Results     []Result // of that batch; valid until the next Apply
}

// Standing finds the incarnation that was opened with nonce.
func (s *State) Standing(nonce Nonce) (Standing, bool) {
	for _, inc := range s.incarnations {
		if inc.nonce == nonce {
			return Standing{Incarnation: inc.id, Batch: inc.batch, Results: inc.results}, true
		}
	}
	return Standing{}, false
}

// NeedsTicks reports whether leases matter now, so that every node should
// write about once a second: the living to renew, and all to age the dead.
func (s *State) NeedsTicks() bool { return len(s.tickets) > 0 }

// renew extends the lease of the entry's author, if the ledger knows it.
func (s *State) renew(entry Entry) *incarnation {
	for _, inc := range s.incarnations {
		if inc.id == entry.Incarnation || inc.nonce == entry.Open {
			inc.seen, inc.lapsed = s.leaseTime, false
			return inc
		}
	}
	if entry.Open != 0 {
		return s.open(entry)
	}
	return nil
}

func (s *State) open(entry Entry) *incarnation {
	if s.history == 0 {
		s.history, s.epoch = entry.Open, entry.Open
	}
	for _, inc := range slices.Clone(s.incarnations) {
		if entry.Sole {
			s.close(inc)
		}
	}
	// Those that may owe a refund are counted apart, so that a node in a crash loop does not crowd them out.
	for _, owing := range []bool{false, true} {
		lapsed := slices.DeleteFunc(slices.Clone(s.incarnations), func(inc *incarnation) bool { return !inc.lapsed || inc.mayOwe() != owing })
		slices.SortStableFunc(lapsed, func(a, b *incarnation) int { return cmp.Compare(a.seen, b.seen) })
		for _, inc := range lapsed[:max(0, len(lapsed)-maxLapsed)] {
			s.close(inc)
		}
	}
	inc := &incarnation{id: Incarnation(s.seq), nonce: entry.Open, seen: s.leaseTime}
	s.incarnations = append(s.incarnations, inc)
	return inc
}

func (s *State) close(inc *incarnation) {
	s.dispossess(func(owner Incarnation) bool { return owner == inc.id })
	s.incarnations = slices.DeleteFunc(s.incarnations, func(other *incarnation) bool { return other == inc })
}

func (s *State) lapseLeases() {
	for _, inc := range s.incarnations {
		if !inc.lapsed && s.leaseTime-inc.seen > Lease {
			inc.lapsed = true
			s.dispossess(func(owner Incarnation) bool { return owner == inc.id })
		}
	}
}

// dispossess ends the requests of owners that are gone, and offers their jobs to other nodes.
func (s *State) dispossess(gone func(Incarnation) bool) {
	lost := slices.DeleteFunc(s.ticketsInOrder(), func(t *ticket) bool { return t.owner == 0 || !gone(t.owner) })
	for _, t := range lost {
		if t.isAcceptedJob() {
			s.interrupt(t)
			continue
		}
		if t.stage.Pending() {
			s.notify(t, Result{Outcome: Gone})
		}
		s.release(t, ReasonNodeLost)
	}
	// Only now, so that nothing freed goes to another request of the same owner.
	for _, t := range lost {
		s.advance(t.account)
	}
}

func (s *State) ticketsInOrder() []*ticket {
	return slices.SortedFunc(maps.Values(s.tickets), func(a, b *ticket) int { return cmp.Compare(a.serial, b.serial) })
}

// Close ends its author's incarnation, and with it all that it still holds. It
// must be the last command of its batch, and has no result.
type Close struct{}

func (*Close) apply(s *State, author *incarnation) Result {
	s.close(author)
	return Result{Outcome: Done}
}
