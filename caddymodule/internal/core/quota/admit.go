package quota

import (
	"cmp"
	"time"
)

const (
	// MaxWaiters bounds the requests of one account that wait for a hold to end.
	MaxWaiters = 10_000
	// MaxBacklog is the number of unpublished events past which no hold is taken.
	MaxBacklog = 250_000
)

// Admit asks whether a request may go on. It counts the request in its window, and
// with a Reserve it also takes a hold and a place, or lines the request up for them.
// Its result has the window, and the usage unless the window refused it.
type Admit struct {
	Request RequestID `cbor:"1,keyasint,omitzero"`
	Account AccountID `cbor:"2,keyasint,omitzero"`
	Terms   *Terms    `cbor:"-"`
	Lane    Lane      `cbor:"3,keyasint,omitzero"`
	// Reserve is the hold to take. With 0 the command only counts in the window.
	Reserve Scans `cbor:"4,keyasint,omitzero"`
	// Shadow admits whatever the limits say, and notes the refusal in Result.Would.
	Shadow bool `cbor:"5,keyasint,omitzero"`
	// ClientID is the client's own name for the request.
	ClientID string `cbor:"6,keyasint,omitzero"`
	// Key makes a job submission a Repeat if a job already has it.
	Key IdempotencyKey `cbor:"7,keyasint,omitzero"`
	// Job makes the hold a job's. Its author must store the upload and send Accept.
	Job *Submission `cbor:"8,keyasint,omitzero"`
}

func (c *Admit) apply(s *State, author *NodeState) Result {
	if s.Restoring() {
		return Result{Outcome: Maintenance}
	}
	var result Result
	if s.maintenance && c.Lane != Counted {
		if !c.Shadow {
			return Result{Outcome: Maintenance}
		}
		result.Would = Maintenance
	}

	a := s.account(c.Account)
	if a.Plan != c.Terms.Plan { // otherwise the account keeps its own copy of the name, and the entry's is freed
		a.Plan = c.Terms.Plan
	}
	window, full := s.countInWindow(a, c)
	if full && !c.Shadow {
		return Result{Outcome: RateLimited, Window: window}
	}
	result.Window = window
	if full {
		result.Would = cmp.Or(result.Would, RateLimited)
	}
	// Only a request's first command is sure to have fresh terms. A later one may follow a long upload.
	if c.Lane != Counted && !s.underVersion1() {
		s.raise(a, c.Terms)
	}

	original := s.jobOfKey(a, c.Key)
	switch {
	case original != nil:
		original.Repeated = true
		result.Outcome, result.Job = Repeat, original.ID
	case c.Reserve <= 0:
		result.Outcome = Admitted
	case s.tickets[c.Request] != nil || s.jobs[c.Request] != nil:
		result.Outcome = Conflict
	case len(s.pending) >= MaxBacklog:
		result.Outcome = Backlogged
	default:
		a.activate()
		outcome := a.judge(a.usage(s.now.Month(), c.Terms), c.Terms, c.Shadow)
		if c.Shadow {
			if outcome == Exhausted || outcome == QueueFull {
				result.Would = cmp.Or(result.Would, outcome)
			}
			outcome = Admitted
		}
		result.Outcome = s.issue(c, a, author, outcome)
	}
	result.Usage = a.usage(s.now.Month(), c.Terms)
	return result
}

// countInWindow gives the request a slot in its window, unless that is full.
func (s *State) countInWindow(a *account, c *Admit) (window Window, full bool) {
	rate, others := c.Terms.rates(c.Lane)
	if rate.Limit <= 0 {
		return Window{}, false
	}
	w := &a.Windows[c.Lane]
	before := len(w.Stamps)
	if s.underVersion1() {
		window, full = w.countUnderVersion1(rate, s.elapsed)
	} else {
		window, full = w.count(rate, others, s.elapsed)
	}
	s.stamps += len(w.Stamps) - before
	return window, full
}

// judge says what becomes of a request that wants a hold: Admitted, Queued,
// Waiting, Exhausted or QueueFull. It changes nothing.
func (a *account) judge(u Usage, terms *Terms, shadow bool) Outcome {
	switch {
	case u.Limited() && u.Remaining() == 0:
		return Exhausted
	case u.Limited() && u.Free() == 0 && !shadow:
		return Waiting
	case terms.Concurrency == 0 || len(a.queue) == 0 && a.running < terms.Concurrency:
		return Admitted
	case len(a.queue) >= terms.Queue:
		return QueueFull
	case shadow && a.running >= terms.Concurrency+terms.Queue: // in shadow mode, those that would queue are running
		return QueueFull
	}
	return Queued
}

// issue opens a ticket for a request that judge has not refused. It returns
// the outcome, or a refusal if the account has no room for one more ticket or job.
func (s *State) issue(c *Admit, a *account, author *NodeState, outcome Outcome) Outcome {
	switch {
	case outcome != Admitted && !outcome.Pending():
		return outcome
	case outcome == Waiting && len(a.waiting) >= MaxWaiters:
		return Crowded
	case c.Job != nil && !a.hasRoomFor(c.Job):
		return JobsFull
	}
	s.serial++
	t := &ticket{account: a, TicketState: TicketState{
		ID: c.Request, Serial: s.serial, AccountID: a.ID, Owner: author.ID, Terms: c.Terms,
		Reserve: min(c.Reserve, MaxScans), Shadow: c.Shadow, ClientID: c.ClientID, Admitted: s.now,
	}}
	s.tickets[t.ID] = t
	a.open = append(a.open, t)
	if c.Job != nil {
		s.addJob(t, c)
	}
	s.enter(t, outcome)
	return outcome
}

// Foresee lets a node refuse a request without writing to the log, so that a flood
// costs no disk. It returns the refusal that the command would get, if that is certain
// and the command would change nothing that matters. The node does not know the log's
// clock exactly: it gives the least and the most that may have passed since the last entry.
func (s *State) Foresee(c *Admit, least, most time.Duration) (Result, bool) {
	if c.Shadow || c.Lane == Counted {
		return Result{}, false
	}
	now := s.now.Add(least)
	if s.maintenance || s.Restoring() {
		return Result{Outcome: Maintenance, At: now}, true
	}
	a := s.accounts[c.Account]
	rate, _ := c.Terms.rates(c.Lane)
	if a == nil || rate.Limit <= 0 {
		return Result{}, false
	}
	w := &a.Windows[c.Lane]
	if !w.keepsFor(rate, s.elapsed+most) {
		return Result{}, false // the command must be written, for the window to learn its rate
	}
	_, full := w.refusal(rate, s.elapsed+most)
	if !full {
		return Result{}, false
	}
	window, _ := w.refusal(rate, s.elapsed+least)
	return Result{Outcome: RateLimited, At: now, Window: window}, true
}
