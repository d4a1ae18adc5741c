package sim

import (
	"math"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// This file has the auditor's checks of the backends' capacities. To tell them from
// an account's places, it calls a backend's places seats.

// seating is what the auditor notes of a request's seat.
type seating struct {
	backend *backend
	// seated means that it has been let through to its backend, be that one with a capacity or without.
	seated      bool
	seatedUnder int // the backend's capacity at that time

	newlyHeld, newlySeated bool // in the present step

	awaited      *backend // the one that it was waiting for before the present step, or nil
	awaitedSince time.Duration
}

// awaitsSeat reports whether nothing but a seat keeps the request from running.
func (r *request) awaitsSeat() bool { return r.placed && !r.seated && !r.resting && !r.offered }

// load is the auditor's own record of a backend.
type load struct {
	backend *backend
	// places is the capacity that the log named last, and placesBefore what that was before the present step.
	places, placesBefore int
	usages               []usage // by the account's number
}

// usage is one account's use of a backend.
//
// Fairness is checked without the ledger's own sums. Giving a seat to an account claims that no
// waiting account has had less time for its weight. So for as long as the account goes on waiting,
// it must not be passed over for one that has had more time since. Nor may it be for an account that
// begins to wait later, however long that one was idle.
type usage struct {
	*account
	tally
	time time.Duration // in seats, divided by the weight
	// timeAtCalm is time as it was when nobody last waited.
	timeAtCalm time.Duration

	// The rest lasts while the account waits without a break.
	hadTurn    bool
	timeAtTurn time.Duration // time as it was when the account last got a seat
	// allowedLead has, by account, how far that one's time may be ahead of this one's when it gets a seat.
	allowedLead [maxAccounts]time.Duration
}

// tally counts an account's requests at a backend after a step.
type tally struct {
	seats, waiting int
	longestWait    time.Duration
	// oldestPassed is the lowest ticket that waited throughout the step, and newestSeated the highest that it seated. 0 is none.
	oldestPassed, newestSeated int
}

// roundingError is more than the ledger's sums of nanoseconds can be off by.
const roundingError = 10 * time.Microsecond

func newLoad(b *backend, accounts []*account) *load {
	l := &load{backend: b}
	for _, a := range accounts {
		l.usages = append(l.usages, usage{account: a})
	}
	return l
}

func (a *auditor) loadOf(b *backend) *load { return a.loads[slices.Index(a.w.backends, b)] }

func (l *load) addTime(passed time.Duration) {
	for i := range l.usages {
		u := &l.usages[i]
		u.time += passed * time.Duration(u.seats) / time.Duration(u.weight)
	}
}

func (l *load) isFull() bool {
	seats := 0
	for i := range l.usages {
		seats += l.usages[i].seats
	}
	return seats >= l.places
}

// notePlaces follows what a command says of its backend. capacity may be nil.
func (a *auditor) notePlaces(capacity *quota.Capacity) {
	if capacity == nil {
		return
	}
	l := a.loadOf(a.w.backendOf(capacity))
	if l.places != 0 && l.places != capacity.Places {
		a.w.note("capacity: changed", l.backend)
	}
	l.places = capacity.Places
}

// seat notes that the ledger has let a request through to its backend.
func (a *auditor) seat(r *request) {
	if r.seated {
		return
	}
	r.seated, r.newlySeated = true, r.backend != nil
	if r.backend != nil {
		l := a.loadOf(r.backend)
		r.seatedUnder = max(l.places, l.placesBefore)
	}
}

// recount tallies the account's requests at a backend, and notes which of them wait.
func (u *usage) recount(b *backend, now time.Duration) {
	u.tally = tally{}
	for _, r := range u.open { // oldest first
		switch {
		case r.backend != b:
			continue
		case r.awaitsSeat() && r.awaited != b:
			u.waiting++
			r.awaited, r.awaitedSince = b, now
			continue
		case r.awaitsSeat():
			u.waiting++
			u.longestWait = max(u.longestWait, now-r.awaitedSince)
			if u.oldestPassed == 0 {
				u.oldestPassed = r.ticket
			}
			continue
		case r.seated && !r.vacated:
			u.seats++
		}
		if r.newlySeated {
			u.newestSeated = r.ticket
		}
		r.awaited, r.newlySeated = nil, false
	}
}

// checkSeats checks, after a step, that a backend is neither overfull nor idle while requests wait.
func (a *auditor) checkSeats(l *load) {
	seats, waiting, seated := 0, 0, false
	for i := range l.usages {
		u := &l.usages[i]
		u.recount(l.backend, a.leaseTime)
		seats, waiting, seated = seats+u.seats, waiting+u.waiting, seated || u.newestSeated != 0
		check(u.oldestPassed == 0 || u.oldestPassed > u.newestSeated, "a request of %v has overtaken an older one at %v", u.account, l.backend)
	}
	check(!seated || seats <= max(l.places, l.placesBefore), "%v has given out %d seats, at a capacity of %d", l.backend, seats, l.places)
	check(waiting == 0 || seats >= l.places, "%d wait for %v, while %d of its %d seats are taken", waiting, l.backend, seats, l.places)
	l.placesBefore = l.places
	a.checkFairness(l)
	l.noteTurns(waiting == 0)
}

// checkFairness checks each account that the step has seated against each that it has passed over.
func (a *auditor) checkFairness(l *load) {
	for i := range l.usages {
		winner := &l.usages[i]
		if winner.newestSeated == 0 {
			continue
		}
		for j := range l.usages {
			loser := &l.usages[j]
			if i == j || loser.oldestPassed == 0 || !loser.hadTurn || loser.allowedLead[i] == math.MaxInt64 {
				continue
			}
			excess := winner.time - loser.time - loser.allowedLead[i]
			if excess > roundingError {
				fail("%v gets a seat of %v before %v, though it has had %v more for its weight", winner.account, l.backend, loser.account, excess)
			}
			a.w.note("capacity: shared fairly", winner.account, loser.account)
			if winner.time == winner.timeAtCalm {
				a.w.note("capacity: shared with a newcomer", winner.account, loser.account)
			}
			if winner.weight != loser.weight {
				a.w.note("capacity: shared by weight", winner.account, loser.account)
			}
		}
	}
}

// noteTurns notes what the step's seats promise to the accounts that go on waiting. calm says that nobody waits.
func (l *load) noteTurns(calm bool) {
	for i := range l.usages {
		u := &l.usages[i]
		if calm {
			u.timeAtCalm = u.time
		}
		switch {
		case u.oldestPassed == 0:
			// An account that begins to wait, and has kept nobody waiting, is as good as one whose turn it is.
			u.hadTurn, u.timeAtTurn = u.waiting > 0 && u.time == u.timeAtCalm, u.time
			for j := range u.allowedLead {
				u.allowedLead[j] = math.MaxInt64
			}
		case u.newestSeated != 0:
			u.hadTurn, u.timeAtTurn = true, u.time
		}
		if !u.hadTurn {
			continue
		}
		for j := range l.usages {
			if other := &l.usages[j]; other.waiting > 0 {
				u.allowedLead[j] = min(u.allowedLead[j], other.time-u.timeAtTurn)
			}
		}
	}
}

// checkCapacityViews checks, after an entry, the figures that the metrics and the status show.
func (a *auditor) checkCapacityViews() {
	for _, view := range a.witness.Capacities() {
		l := a.loadOf(a.w.backendOf(&quota.Capacity{Name: view.Name}))
		counted := quota.CapacityView{Name: view.Name, Places: l.places, Waits: view.Waits, WaitedSeconds: view.WaitedSeconds}
		for i := range l.usages {
			u := &l.usages[i]
			counted.Running += u.seats
			counted.Waiting += u.waiting
			counted.LongestWait = max(counted.LongestWait, u.longestWait)
		}
		if view != counted {
			fail("the ledger shows %+v, and the auditor counts %+v", view, counted)
		}
	}
}
