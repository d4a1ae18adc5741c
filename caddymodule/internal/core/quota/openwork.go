package quota

// This file has the queries about open tickets.

// openTickets returns an account's tickets, oldest first.
func (s *State) openTickets(id AccountID) []*ticket {
	if a := s.find(id); a != nil && a.activity != nil {
		return a.open
	}
	return nil
}

// BusyAccounts lists, in no order, the accounts that have open requests or jobs.
func (s *State) BusyAccounts() []AccountID {
	var ids []AccountID
	for _, t := range s.tickets {
		if t == t.account.open[0] {
			ids = append(ids, t.AccountID)
		}
	}
	return ids
}

// Hold describes a hold that has not ended.
type Hold struct {
	Request  RequestID
	Account  AccountID
	Owner    Incarnation
	ClientID string
	Admitted Instant
	Scans    Scans
	Month    Month
	KeyID    KeyID
}

// Holds returns, in no order, the open holds that keep accepts.
func (s *State) Holds(keep func(Hold) bool) []Hold {
	var holds []Hold
	for _, t := range s.tickets {
		h := Hold{Request: t.ID, Account: t.account.ID, Owner: t.Owner, ClientID: t.ClientID, Admitted: t.Admitted, Scans: t.Held, Month: t.month(), KeyID: t.KeyID}
		if t.hasHold() && keep(h) {
			holds = append(holds, h)
		}
	}
	return holds
}

// OldestHold is when the oldest open hold was taken. With none open it is the time of the last entry.
func (s *State) OldestHold() Instant {
	oldest := s.now
	for _, t := range s.tickets {
		if t.hasHold() {
			oldest = min(oldest, t.Admitted)
		}
	}
	return oldest
}

// OpenWork is a job, or a backend's task, that holds some of its account's scans.
type OpenWork struct {
	Request  RequestID
	ClientID string
	KeyID    KeyID
	Admitted Instant
	Scans    Scans
	// TaskEnds is about when a task's hold ends if nobody fetches its result. An outage puts that off. It is 0 for a job.
	TaskEnds Instant
}

// OpenWork returns an account's jobs and tasks that hold scans, oldest first.
func (s *State) OpenWork(id AccountID) (open []OpenWork) {
	for _, t := range s.openTickets(id) {
		work := OpenWork{Request: t.ID, ClientID: t.ClientID, KeyID: t.KeyID, Admitted: t.Admitted, Scans: t.Held}
		switch {
		case !t.hasHold():
		case t.Job != nil:
			open = append(open, work)
		case t.isTask():
			work.TaskEnds = s.now.Add(t.Due - s.leaseTime)
			open = append(open, work)
		}
	}
	return open
}
