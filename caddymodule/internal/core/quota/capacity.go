package quota

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// MaxWeight is the highest weight that an account can have.
	MaxWeight = 1000
	// forgetShareAfter is how long an account's time at a backend counts against it once it has no
	// place there. It bounds the accounts that are remembered, and how long others can overtake one.
	forgetShareAfter = time.Hour
	// forgetCapacityAfter is how long the ledger keeps the figures of a backend that gets no work.
	forgetCapacityAfter = 24 * time.Hour
)

// CapacityName names a backend whose places all accounts share.
type CapacityName string

// Capacity says that a request or job needs one of a backend's places. It is shared by pointer and never changed.
type Capacity struct {
	Name CapacityName `cbor:"1,keyasint,omitzero"`
	// Places is how many the backend has. The latest command that names it decides.
	Places int `cbor:"2,keyasint,omitzero"`
	// Weight is the account's claim on the backend's time, compared with that of others. With 0 it stays as it was, at first 1.
	Weight int `cbor:"3,keyasint,omitzero"`
	// Queue is how many requests and jobs of the account may wait for a place, its own or a backend's.
	Queue int `cbor:"4,keyasint,omitzero"`
}

// BackendStage is how far a ticket has come towards a place at its backend. The values are stored.
type BackendStage uint8

// The stages. A ticket asks for the backend's place only once it has one of its account's.
const (
	BackendNotAsked BackendStage = iota
	BackendAwaited
	BackendTaken
)

// capacity hands out the places of one backend.
//
// While accounts wait, each has a share that adds up its time at the backend, divided by
// its weight. A place that comes free goes to the waiting account with the least.
type capacity struct {
	CapacityState
	shares  map[AccountID]*share
	inLine  map[AccountID]*share // the shares that have a ticket waiting
	running int
}

// CapacityState is the part of a capacity that a snapshot stores, apart from its shares.
type CapacityState struct {
	Name   CapacityName `cbor:"1,keyasint,omitzero"`
	Places int          `cbor:"2,keyasint,omitzero"`
	// Level is the time used by the account that got the last place. An account that
	// begins to wait starts from at least there, so that it has no credit for being idle.
	Level   time.Duration `cbor:"3,keyasint,omitzero"`
	NamedAt time.Duration `cbor:"4,keyasint,omitzero"` // the lease time of the last command that named it
	// Waits counts the waits that have ended, and WaitedMillis is their sum.
	Waits        int64 `cbor:"5,keyasint,omitzero"`
	WaitedMillis int64 `cbor:"6,keyasint,omitzero"`
}

// share is one account's part in a capacity.
type share struct {
	ShareState
	running int
	waiting []*ticket // oldest first
}

// ShareState is the part of a share that a snapshot stores.
type ShareState struct {
	Capacity CapacityName  `cbor:"1,keyasint,omitzero"`
	Account  AccountID     `cbor:"2,keyasint,omitzero"`
	Weight   int           `cbor:"3,keyasint,omitzero"`
	Used     time.Duration `cbor:"4,keyasint,omitzero"` // time at the backend, divided by the weight
	At       time.Duration `cbor:"5,keyasint,omitzero"` // the lease time up to which Used is added up, which stands still while it has no place
}

// usedBy is Used with the time that the running tickets have spent since.
func (sh *share) usedBy(now time.Duration) time.Duration {
	return sh.Used + (now-sh.At)*time.Duration(sh.running)/time.Duration(sh.Weight)
}

// addUp brings Used up to date. Call it before a change of weight, or of the number running.
func (sh *share) addUp(now time.Duration) { sh.Used, sh.At = sh.usedBy(now), now }

func (sh *share) isIdle() bool { return sh.running == 0 && len(sh.waiting) == 0 }

func (s *State) findCapacity(name CapacityName) *capacity {
	for _, c := range s.capacities {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func (s *State) addCapacity(stored CapacityState) *capacity {
	c := &capacity{CapacityState: stored, shares: map[AccountID]*share{}, inLine: map[AccountID]*share{}}
	s.capacities = append(s.capacities, c)
	return c
}

// capacity finds a backend's capacity, and adds it if the ledger has none of that name.
func (s *State) capacity(needed *Capacity) *capacity {
	if c := s.findCapacity(needed.Name); c != nil {
		return c
	}
	return s.addCapacity(CapacityState{Name: needed.Name, Places: max(1, needed.Places), NamedAt: s.leaseTime})
}

// setPlaces records how many places a command says that its backend has. needed may be nil.
func (s *State) setPlaces(needed *Capacity) {
	if needed != nil {
		c := s.capacity(needed)
		c.Places, c.NamedAt = max(1, needed.Places), s.leaseTime
		s.fill(c)
	}
}

func (c *capacity) hasFreePlace() bool { return len(c.inLine) == 0 && c.running < c.Places }

// queueIsFull reports whether a ticket that needs a backend's place would have to wait, and
// its account has as many waiting as it may. queued says that it waits for its account's place.
func (s *State) queueIsFull(t *ticket, queued bool) bool {
	if t.Capacity == nil {
		return false
	}
	c := s.capacity(t.Capacity)
	if t.Shadow { // those that would wait are running
		sh := c.shares[t.AccountID]
		return sh != nil && sh.running >= c.Places+t.Capacity.Queue
	}
	return (queued || !c.hasFreePlace()) && len(t.account.queue)+t.account.awaitingBackend >= t.Capacity.Queue
}

// seekBackend gives a ticket its place at the backend, if it needs one. If none is free, it
// lines the ticket up and returns false. The caller advances its account.
func (s *State) seekBackend(t *ticket) bool {
	if t.Capacity == nil || t.Backend == BackendTaken {
		return true
	}
	c, now := s.capacity(t.Capacity), s.leaseTime
	mustWait := !c.hasFreePlace() && !t.Shadow
	if mustWait && len(c.inLine) == 0 {
		c.startAfresh(now)
	}
	sh := c.shares[t.AccountID]
	if sh == nil {
		sh = &share{ShareState: ShareState{Capacity: c.Name, Account: t.AccountID, Weight: 1, At: now}}
		c.shares[t.AccountID] = sh
	}
	if sh.running > 0 || !mustWait {
		sh.addUp(now)
	}
	if t.Capacity.Weight > 0 {
		sh.Weight = min(t.Capacity.Weight, MaxWeight)
	}
	if len(sh.waiting) == 0 {
		sh.Used = max(sh.Used, c.Level)
	}
	t.Backend = BackendTaken
	if mustWait {
		t.Backend, t.Since = BackendAwaited, now
	}
	c.add(t)
	return !mustWait
}

// startAfresh is called as the first ticket begins to wait. Time at the backend that kept nobody waiting does not count.
func (c *capacity) startAfresh(now time.Duration) {
	c.Level = 0
	for id, sh := range c.shares {
		sh.Used, sh.At = 0, now
		if sh.isIdle() {
			delete(c.shares, id)
		}
	}
}

// add counts a ticket as running or waiting, as its stage says. Its account must have a share.
func (c *capacity) add(t *ticket) {
	sh := c.shares[t.AccountID]
	if t.Backend == BackendTaken {
		sh.running++
		c.running++
		return
	}
	// A job that is tried again is older than those that came meanwhile, and so keeps its turn.
	at, _ := slices.BinarySearchFunc(sh.waiting, t, bySerial)
	sh.waiting = slices.Insert(sh.waiting, at, t)
	c.inLine[t.AccountID] = sh
	t.account.awaitingBackend++
}

// endWait takes a ticket out of the line.
func (c *capacity) endWait(t *ticket, now time.Duration) {
	sh := c.shares[t.AccountID]
	sh.waiting = without(sh.waiting, t)
	if len(sh.waiting) == 0 {
		delete(c.inLine, t.AccountID)
	}
	t.account.awaitingBackend--
	c.Waits++
	c.WaitedMillis += (now - t.Since).Milliseconds()
	t.Since = 0
}

// leaveBackend gives up a ticket's place at its backend, or its wait for one. The caller advances its account.
func (s *State) leaveBackend(t *ticket) {
	if t.Backend == BackendNotAsked {
		return
	}
	c := s.capacity(t.Capacity)
	sh := c.shares[t.AccountID]
	if t.Backend == BackendAwaited {
		c.endWait(t, s.leaseTime)
	} else {
		sh.addUp(s.leaseTime)
		sh.running--
		c.running--
	}
	t.Backend = BackendNotAsked
	if sh.isIdle() && len(c.inLine) == 0 {
		delete(c.shares, t.AccountID)
	}
}

// fill gives a backend's free places to those who wait.
func (s *State) fill(c *capacity) {
	for c.running < c.Places && len(c.inLine) > 0 {
		sh := c.next(s.leaseTime)
		sh.addUp(s.leaseTime)
		c.Level = max(c.Level, sh.Used)
		t := sh.waiting[0]
		c.endWait(t, s.leaseTime)
		t.Backend = BackendTaken
		c.add(t)
		if t.isAcceptedJob() {
			s.offer(t)
		} else {
			s.notify(t, Result{Outcome: Admitted, Usage: t.usage()})
		}
	}
}

// next returns the waiting share that has used the least. Among equals it
// is the one with the fewest places for its weight, and then the oldest ticket's.
func (c *capacity) next(now time.Duration) (best *share) {
	for _, sh := range c.inLine {
		if best == nil || cmp.Or(
			cmp.Compare(sh.usedBy(now), best.usedBy(now)),
			cmp.Compare(sh.running*best.Weight, best.running*sh.Weight),
			bySerial(sh.waiting[0], best.waiting[0]),
		) < 0 {
			best = sh
		}
	}
	return best
}

// sweepCapacities forgets the shares and capacities that decide nothing any more. It also
// takes the level off every share, so that the sums stay small however long accounts wait.
func (s *State) sweepCapacities() {
	now := s.leaseTime
	for _, c := range s.capacities {
		for id, sh := range c.shares {
			if sh.running > 0 {
				sh.addUp(now)
			}
			sh.Used -= c.Level
			if now-sh.At > forgetShareAfter {
				sh.Used = min(sh.Used, 0)
			}
			if sh.isIdle() && sh.Used <= 0 {
				delete(c.shares, id)
			}
		}
		c.Level = 0
	}
	s.capacities = slices.DeleteFunc(s.capacities, func(c *capacity) bool {
		return len(c.shares) == 0 && now-c.NamedAt > forgetCapacityAfter
	})
}

// shareStates copies all shares, in an order that is the same on every node.
func (s *State) shareStates() (states []ShareState) {
	for _, c := range s.capacities {
		for _, id := range slices.Sorted(maps.Keys(c.shares)) {
			states = append(states, c.shares[id].ShareState)
		}
	}
	return states
}

// CapacityView is the load on one backend, over all accounts and nodes.
type CapacityView struct {
	Name                     CapacityName
	Places, Running, Waiting int
	// LongestWait is that of the ticket which has waited the longest so far.
	LongestWait time.Duration
	// Waits counts the waits that have ended, with a place or without, and WaitedSeconds is their sum.
	Waits         int64
	WaitedSeconds float64
}

// Capacities describes the backends that have had work within the last day, by name.
func (s *State) Capacities() []CapacityView {
	views := copyEach(s.capacities, func(c *capacity) CapacityView {
		view := CapacityView{Name: c.Name, Places: c.Places, Running: c.running, Waits: c.Waits, WaitedSeconds: float64(c.WaitedMillis) / 1000}
		for _, sh := range c.inLine {
			view.Waiting += len(sh.waiting)
			for _, t := range sh.waiting {
				view.LongestWait = max(view.LongestWait, s.leaseTime-t.Since)
			}
		}
		return view
	})
	slices.SortFunc(views, func(a, b CapacityView) int { return cmp.Compare(a.Name, b.Name) })
	return views
}
