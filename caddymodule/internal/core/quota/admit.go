package quota

import "time"

const (
	// MaxWaiters bounds the requests of one account that wait for a hold to end.
	MaxWaiters = 10_000
	// MaxBacklog is the number of unpublished events past which no hold is taken.
	MaxBacklog = 250_000
)

// Admit runs the window check and, with a Reserve, those of scans and places.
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
	var result Result
	// refuse reports whether the refusal stands, as it does outside shadow mode.
	refuse := func(outcome Outcome) bool {
		if !c.Shadow {
			result.Outcome = outcome
		} else if result.Would == Unknown {
			result.Would = outcome
		}
		return !c.Shadow
	}
	if s.Restoring() {
		return Result{Outcome: Maintenance}
	}
	if s.maintenance && c.Lane != Counted && refuse(Maintenance) {
		return result
	}

	a := s.account(c.Account)
	if a.Plan != c.Terms.Plan {
		a.Plan = c.Terms.Plan
	}
	if rate := c.Terms.rate(c.Lane); rate.Limit > 0 {
		var full bool
		if result.Window, full = a.Windows[c.Lane].refusal(rate, s.elapsed); !full {
			result.Window = a.Windows[c.Lane].take(rate, s.elapsed)
		} else if refuse(RateLimited) {
			return result
		}
	}

	result.Usage = a.usage(s.now.Month(), c.Terms)
	if job := s.repeated(a, c.Key); job != nil {
		result.Outcome, result.Job = Repeat, job.ID
		return result
	}
	switch {
	case c.Reserve <= 0:
		result.Outcome = Admitted
	case s.tickets[c.Request] != nil || s.jobs[c.Request] != nil:
		result.Outcome = Conflict
	case len(s.pending) >= MaxBacklog:
		result.Outcome = Backlogged
	default:
		outcome := a.judge(result.Usage, c.Terms, c.Shadow)
		if c.Shadow {
			if outcome == Exhausted || outcome == QueueFull {
				refuse(outcome)
			}
			outcome = Admitted
		}
		result.Outcome = s.issue(c, a, author, outcome)
		result.Usage = a.usage(s.now.Month(), c.Terms)
	}
	return result
}

// judge runs the checks of scans and places.
func (a *account) judge(u Usage, terms *Terms, shadow bool) Outcome {
	a.activate()
	switch {
	case u.Limited() && u.Remaining() == 0:
		return Exhausted
	case u.Limited() && u.Free() == 0 && !shadow:
		return Waiting
	case terms.Concurrency == 0 || len(a.queue) == 0 && a.running < terms.Concurrency:
		return Admitted
	case shadow && a.running >= terms.Concurrency+terms.Queue, len(a.queue) >= terms.Queue:
		return QueueFull
	}
	return Queued
}

// issue gives a request the ticket that outcome calls for, if any.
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
	a.open++
	if c.Job != nil {
		s.addJob(t, c)
	}
	s.place(t, outcome)
	return outcome
}

// Foresee returns the refusal that the command would get if it were appended
// now, where that is certain and would change nothing, so that a flood costs no
// disk. The log's clock is taken to be between least and most past the last entry.
func (s *State) Foresee(c *Admit, least, most time.Duration) (Result, bool) {
	if c.Shadow || c.Lane == Counted {
		return Result{}, false
	}
	now := s.now.Add(least)
	if s.maintenance || s.Restoring() {
		return Result{Outcome: Maintenance, At: now}, true
	}
	a, rate := s.accounts[c.Account], c.Terms.rate(c.Lane)
	if a == nil || rate.Limit <= 0 {
		return Result{}, false
	}
	w := &a.Windows[c.Lane]
	if _, full := w.refusal(rate, s.elapsed+most); !full {
		return Result{}, false
	}
	window, _ := w.refusal(rate, s.elapsed+least)
	return Result{Outcome: RateLimited, At: now, Window: window}, true
}
