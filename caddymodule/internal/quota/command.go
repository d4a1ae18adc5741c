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
	case *Release:
		return c
	case *Settle:
		return &Release{Request: c.Request, Reason: ReasonWithheld}
	case *Accept:
		return &Release{Request: c.Job, Reason: ReasonWithheld}
	}
	return nil
}

// Undo returns the command that takes back a result which came too late for
// its caller, whose client has been told 503, or nil.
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
	}
	return nil
}

// Weight is an upper estimate of a command's encoded size.
func Weight(command Command) int {
	switch c := command.(type) {
	case *Admit:
		if c.Job != nil {
			return 2048 + len(c.Job.Callback) + len(c.Job.Route)
		}
		return 1024
	case *Settle, *Release:
		return 64
	case *Restore:
		return 64 + len(c.Data)
	case *Announce:
		return 64 + 3*len(c.Pages)
	}
	return 2048
}
