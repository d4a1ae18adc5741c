package quota

import (
	"cmp"
	"maps"
	"slices"
)

// load fills a new state from an image, and builds its indexes and counts. It fails with
// [ErrDamaged] unless the image keeps all that the rules rely on. A checksum does not
// show that, and a backup comes from outside.
func (s *State) load(m *Image) error {
	s.version, s.askedAt, s.seq, s.weight = m.Version, m.AskedAt, m.Seq, m.Weight
	s.now, s.elapsed, s.leaseTime, s.nextSweep = m.Now, m.Elapsed, m.LeaseTime, m.NextSweep
	s.history, s.maintenance, s.pinnedUntil = m.History, m.Maintenance, m.PinnedUntil
	s.restore = restoring{epoch: m.RestoreEpoch, owner: m.RestoreOwner, snapshot: m.RestoreData}
	maps.Copy(s.pages, m.Pages)
	s.epoch, s.serial, s.lastEvent, s.pending = m.Epoch, m.Serial, m.LastEvent, m.Pending
	s.kept, s.exports, s.lineage = m.Kept, m.Exports, m.Lineage
	maps.Copy(s.runTimes, m.RunTimes)

	if m.LastEvent > 1<<62 || EventNumber(len(m.Pending)) > m.LastEvent || !every(m.Pending, validEvent) {
		return ErrDamaged
	}
	if m.Unswept < 0 || m.Unswept > len(m.Accounts) {
		return ErrDamaged
	}
	s.accounts.unswept = m.Unswept
	if err := loadEach(m.Nodes, s.loadNode); err != nil {
		return err
	}
	if err := loadEach(m.Accounts, s.loadAccount); err != nil {
		return err
	}
	if err := loadEach(m.Capacities, s.loadCapacity); err != nil {
		return err
	}
	if err := loadEach(m.Shares, s.loadShare); err != nil {
		return err
	}
	if err := loadEach(m.Tickets, s.loadTicket); err != nil {
		return err
	}
	if err := loadEach(m.Purchases, s.loadPurchase); err != nil {
		return err
	}
	if err := loadEach(m.EndedJobs, s.loadEndedJob); err != nil {
		return err
	}
	if err := loadEach(m.Deliveries, s.loadDelivery); err != nil {
		return err
	}
	return s.loadRunnable(m.Runnable)
}

// loadEach loads the items in order, and stops at the first error.
func loadEach[T any](list []T, load func(T) error) error {
	for _, item := range list {
		if err := load(item); err != nil {
			return err
		}
	}
	return nil
}

// every reports whether accept is true of each item.
func every[T any](list []T, accept func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !accept(item) })
}

func validEvent(e Event) bool { return e.Kind <= EventDeleted }

func validAccount(a *AccountState) bool {
	windows := slices.AppendSeq(a.Windows[:], maps.Values(a.KeyWindows))
	return every(a.Books, validBook) && every(windows, validWindow) && validContract(a.Contract)
}

func validBook(b Book) bool { return slices.IsSortedFunc(b.Keys, byFamily) }

func validContract(c *Contract) bool {
	return c == nil || slices.IsSortedFunc(c.Credits, byRank) &&
		every(c.Credits, func(credit Credit) bool { return credit.ID != "" && credit.Left.inRange() }) &&
		every(c.Profile.Calendar, func(cycle Cycle) bool { return cycle.Day >= 1 && cycle.Day <= MaxCycleDay })
}

func validWindow(w WindowState) bool {
	last := Stamp{Through: w.Left}
	for _, stamp := range w.Stamps {
		if stamp.At < last.At || stamp.Through < last.Through {
			return false
		}
		last = stamp
	}
	return true
}

// validStage reports whether a ticket's stage is a known one, and agrees with its job's status.
func validStage(t *ticket) bool {
	switch t.Stage {
	case Waiting:
		return !t.isAcceptedJob()
	case Queued:
		return !t.isAcceptedJob() || t.Job.Status == JobQueued && t.Owner == 0
	case Admitted:
		return !t.isAcceptedJob() || t.Job.Status == JobProcessing || t.Job.Status == JobQueued && t.Backend == BackendAwaited
	case Draining:
		return t.Job == nil && t.Owner != 0
	case Settling:
		return t.Job == nil || t.Job.Status == JobProcessing && t.Job.Settling && t.Owner == 0 && !t.Covered
	default:
		return false
	}
}

// validWaits reports whether what a ticket waits for, a backend's place or its Due, agrees with the rest of it.
func validWaits(t *ticket) bool {
	switch {
	case t.Backend > BackendTaken, t.Backend == BackendAwaited && (t.Stage != Admitted || t.Due != 0):
		return false
	case t.Backend == BackendTaken && t.Stage != Admitted && t.Stage != Draining:
		return false
	case t.Job != nil && t.Job.Resting && (t.Due == 0 || t.Backend != BackendNotAsked):
		return false
	case t.isTask():
		return t.Stage == Admitted && t.Due != 0 && t.Capacity == nil
	}
	return t.Due == 0 || t.isAcceptedJob() && t.Stage == Admitted && t.Owner == 0
}

func (s *State) loadCapacity(stored CapacityState) error {
	if s.findCapacity(stored.Name) != nil || stored.Places < 1 {
		return ErrDamaged
	}
	s.addCapacity(stored)
	return nil
}

func (s *State) loadShare(stored ShareState) error {
	c := s.findCapacity(stored.Capacity)
	if c == nil || c.shares[stored.Account] != nil || stored.Weight < 1 {
		return ErrDamaged
	}
	c.shares[stored.Account] = &share{ShareState: stored}
	return nil
}

// loadPurchase relies on the tickets being loaded.
func (s *State) loadPurchase(p Purchase) error {
	a, t := s.find(p.Account), s.tickets[p.Request]
	switch {
	case a == nil || s.purchases[p.Digest] != nil || p.Digest == Digest{}:
		return ErrDamaged
	case t == nil && !p.Ended, t != nil && (t.Purchase != p.Digest || t.account != a || t.Job != nil):
		return ErrDamaged
	}
	s.purchases[p.Digest] = &p
	if p.Ended {
		a.activate()
		a.keepPurchase(&p)
		s.countAnswer(a, p.AnswerSize)
	}
	return nil
}

func (s *State) loadNode(node NodeState) error {
	if node.ID == 0 || node.Nonce == 0 || node.Reads == 0 {
		return ErrDamaged
	}
	s.incarnations = append(s.incarnations, &node)
	return nil
}

func (s *State) loadAccount(stored AccountState) error {
	if s.find(stored.ID) != nil || !validAccount(&stored) {
		return ErrDamaged
	}
	a := s.account(stored.ID)
	a.AccountState = stored
	s.stamps += a.stamps()
	return nil
}

func (s *State) loadDelivery(d Delivery) error {
	if !validEvent(d.Alert) {
		return ErrDamaged
	}
	s.deliveries[d.ID] = &d
	return nil
}

func (s *State) loadJob(job *Job) error {
	if s.find(job.Account) == nil || s.jobs[job.ID] != nil || job.Status > JobCancelled {
		return ErrDamaged
	}
	s.indexJob(job)
	return nil
}

func (s *State) loadEndedJob(job Job) error {
	if !job.Status.Ended() || s.tickets[job.ID] != nil && !s.KeepsPlace(job.ID) {
		return ErrDamaged
	}
	s.ended = append(s.ended, &job)
	return s.loadJob(&job)
}

// loadTicket relies on tickets coming in serial order, which is also the order
// of each account's waiters. Queued and settling tickets are ordered by turn.
func (s *State) loadTicket(stored TicketState) error {
	a := s.find(stored.AccountID)
	t := &ticket{TicketState: stored, account: a}
	if a == nil || t.Terms == nil || s.tickets[t.ID] != nil || !validStage(t) || !validWaits(t) {
		return ErrDamaged
	}
	if t.Job != nil && (t.Job.ID != t.ID || t.Job.Account != a.ID) {
		return ErrDamaged
	}
	s.tickets[t.ID] = t
	a.activate()
	a.open = append(a.open, t)
	switch {
	case t.Stage == Waiting:
		a.waiting = append(a.waiting, t)
	case t.Stage == Queued:
		a.queue = insertByTurn(a.queue, t)
	case t.Stage == Admitted, t.Stage == Draining:
		t.takePlace()
	case t.waitsForHolds():
		t.joinLine()
	}
	if t.Backend != BackendNotAsked {
		c := s.findCapacity(cmp.Or(t.Capacity, &Capacity{}).Name)
		if t.Capacity == nil || c == nil || c.shares[a.ID] == nil {
			return ErrDamaged
		}
		c.add(t)
	}
	if t.Job == nil {
		return nil
	}
	return s.loadJob(t.Job)
}

func insertByTurn(list []*ticket, t *ticket) []*ticket {
	at, _ := slices.BinarySearchFunc(list, t, func(a, b *ticket) int { return cmp.Compare(a.Turn, b.Turn) })
	return slices.Insert(list, at, t)
}

// loadRunnable needs ids to be exactly the jobs that have a place and no node.
func (s *State) loadRunnable(ids []RequestID) error {
	unclaimed := map[RequestID]*ticket{}
	for id, t := range s.tickets {
		if t.isRunnable() {
			unclaimed[id] = t
		}
	}
	for _, id := range ids {
		if unclaimed[id] == nil {
			return ErrDamaged
		}
		s.runnable = append(s.runnable, unclaimed[id])
		delete(unclaimed, id)
	}
	if len(unclaimed) > 0 {
		return ErrDamaged
	}
	return nil
}
