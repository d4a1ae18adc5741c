package quota

import (
	"cmp"
	"maps"
	"slices"
)

// load fills a new state from an image, and builds its indexes and counts. It reports
// whether the image keeps all that the rules rely on. A checksum does not show
// that, and a backup comes from outside.
func (s *State) load(m *Image) bool {
	s.version, s.askedAt, s.seq, s.weight = m.Version, m.AskedAt, m.Seq, m.Weight
	s.now, s.elapsed, s.leaseTime, s.nextSweep = m.Now, m.Elapsed, m.LeaseTime, m.NextSweep
	s.history, s.maintenance, s.pinnedUntil = m.History, m.Maintenance, m.PinnedUntil
	s.restore = restoring{epoch: m.RestoreEpoch, owner: m.RestoreOwner, snapshot: m.RestoreData}
	maps.Copy(s.pages, m.Pages)
	s.epoch, s.serial, s.lastEvent, s.pending = m.Epoch, m.Serial, m.LastEvent, m.Pending
	s.kept = m.Kept
	maps.Copy(s.runTimes, m.RunTimes)

	return m.LastEvent <= 1<<62 && EventNumber(len(m.Pending)) <= m.LastEvent &&
		every(m.Pending, validEvent) &&
		every(m.Nodes, s.loadNode) &&
		every(m.Accounts, s.loadAccount) &&
		every(m.Tickets, s.loadTicket) &&
		every(m.EndedJobs, s.loadEndedJob) &&
		every(m.Deliveries, s.loadDelivery) &&
		s.loadRunnable(m.Runnable)
}

// every calls accept for each item, and stops at the first that it does not accept.
func every[T any](list []T, accept func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !accept(item) })
}

func validEvent(e Event) bool { return e.Kind <= EventAlert }

func validBook(b Book) bool {
	return every(b.Days, func(d DayUsage) bool { return d.Day >= 0 && d.Day <= 31 })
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

func (s *State) loadNode(node NodeState) bool {
	s.incarnations = append(s.incarnations, &node)
	return node.ID != 0 && node.Nonce != 0 && node.Reads != 0
}

func (s *State) loadAccount(stored AccountState) bool {
	if s.accounts[stored.ID] != nil {
		return false
	}
	s.account(stored.ID).AccountState = stored
	return every(stored.Books, validBook) && every(stored.Windows[:], validWindow)
}

func (s *State) loadDelivery(d Delivery) bool {
	s.deliveries[d.ID] = &d
	return validEvent(d.Alert)
}

func (s *State) loadJob(job *Job) bool {
	if s.accounts[job.Account] == nil || s.jobs[job.ID] != nil || job.Status > JobCancelled {
		return false
	}
	s.indexJob(job)
	return true
}

func (s *State) loadEndedJob(job Job) bool {
	s.ended = append(s.ended, &job)
	return job.Status.Ended() && s.tickets[job.ID] == nil && s.loadJob(&job)
}

// loadTicket relies on tickets coming in serial order, which is also the order
// of each account's waiters. Queued and settling tickets are ordered by turn.
func (s *State) loadTicket(stored TicketState) bool {
	a := s.accounts[stored.AccountID]
	t := &ticket{TicketState: stored, account: a}
	if a == nil || t.Terms == nil || s.tickets[t.ID] != nil {
		return false
	}
	if t.Job != nil && (t.Job.ID != t.ID || t.Job.Account != a.ID || !s.loadJob(t.Job)) {
		return false
	}
	s.tickets[t.ID] = t
	a.activate()
	a.open = append(a.open, t)
	switch t.Stage {
	case Waiting:
		a.waiting = append(a.waiting, t)
		return !t.isAcceptedJob()
	case Queued:
		a.queue = insertByTurn(a.queue, t)
		return !t.isAcceptedJob() || t.Job.Status == JobQueued && t.Owner == 0
	case Admitted:
		t.takePlace()
		return !t.isAcceptedJob() || t.Job.Status == JobProcessing
	case Settling:
		if t.waitsForHolds() {
			a.settling = insertByTurn(a.settling, t)
		}
		return t.Job == nil || t.Job.Status == JobProcessing && t.Job.Settling && t.Owner == 0 && !t.Covered
	default:
		return false
	}
}

func insertByTurn(list []*ticket, t *ticket) []*ticket {
	at, _ := slices.BinarySearchFunc(list, t, func(a, b *ticket) int { return cmp.Compare(a.Turn, b.Turn) })
	return slices.Insert(list, at, t)
}

// loadRunnable reports whether ids are exactly the jobs that have a place and no node.
func (s *State) loadRunnable(ids []RequestID) bool {
	unclaimed := map[RequestID]*ticket{}
	for id, t := range s.tickets {
		if t.isAcceptedJob() && t.Stage == Admitted && t.Owner == 0 {
			unclaimed[id] = t
		}
	}
	for _, id := range ids {
		if unclaimed[id] == nil {
			return false
		}
		s.runnable = append(s.runnable, unclaimed[id])
		delete(unclaimed, id)
	}
	return len(unclaimed) == 0
}
