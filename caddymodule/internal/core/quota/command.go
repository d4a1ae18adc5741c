package quota

// Command is one instruction to the state machine.
type Command interface {
	apply(s *State, author *incarnation) Result
	code(c *coder)
}

// Entry is one message of the log: the opening of an incarnation, or one of its batches.
type Entry struct {
	// Open asks for a new incarnation, which its author then finds by this nonce.
	Open Nonce
	// Sole says that no other node can be alive, so that what they held ends at once.
	Sole bool

	Incarnation Incarnation
	// Batch counts from 1. A batch is applied once, however often it is appended.
	Batch    uint64
	Commands []Command
}

// Unsent returns what must be sent in place of a command that its caller gave
// up on before it was appended, or nil.
func Unsent(command Command) Command {
	switch c := command.(type) {
	case *Release, *Finish:
		return c
	case *Settle:
		return &Release{Request: c.Request, Reason: ReasonWithheld}
	case *Accept:
		return &Release{Request: c.Job, Reason: ReasonWithheld}
	}
	return nil
}

// Undo returns the command that takes back a result which came too late for
// its caller, who has told its client 503 or has not started the job, or nil.
func Undo(command Command, result Result) Command {
	switch c := command.(type) {
	case *Admit:
		if c.Reserve > 0 && (result.Outcome == Admitted || result.Outcome.Pending()) {
			return &Release{Request: c.Request, Reason: ReasonWithheld}
		}
	case *Settle:
		if result.Outcome == Charged {
			return &Refund{Request: c.Request, Charge: result.Charge, Reason: ReasonWithheld}
		}
	case *Accept:
		if result.Outcome == Done {
			return &Withdraw{Job: c.Job, Charge: result.Charge}
		}
	case *Claim:
		if result.Outcome == Done {
			return &Finish{Job: c.Job, Attempt: result.Attempt, Reason: ReasonNodeLost}
		}
	}
	return nil
}

// Weight is an upper estimate of a command's encoded size.
func Weight(command Command) int {
	const fixed = 64 // enough for the ids, numbers and lengths of one struct
	terms := func(t *Terms) int { return 2*fixed + len(t.Plan) + 11*(len(t.Alerts)+len(t.OwnAlerts)) }
	switch c := command.(type) {
	case *Admit:
		weight := fixed + len(c.Account) + len(c.ClientID) + terms(c.Terms)
		if c.Job != nil {
			weight += fixed + len(c.Job.Callback) + len(c.Job.Route) + len(c.Job.Path)
		}
		return weight
	case *Release:
		return fixed + len(c.Reason)
	case *Finish:
		return fixed + len(c.Reason)
	case *Refund:
		return fixed + len(c.Charge.Account) + len(c.Reason)
	case *Withdraw:
		return fixed + len(c.Charge.Account)
	case *Cancel:
		return fixed + len(c.Account)
	case *Grant:
		return fixed + len(c.Account) + len(c.Reason) + terms(c.Terms)
	case *Import:
		return fixed + len(c.Account) + terms(c.Terms)
	case *Restore:
		return fixed + len(c.Data)
	case *Announce:
		return fixed + 3*len(c.Pages)
	}
	return fixed
}
