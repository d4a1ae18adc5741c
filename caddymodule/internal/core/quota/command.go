package quota

// Command is one instruction to the state machine. Each kind has a line in commandKinds.
type Command interface {
	apply(s *State, author *NodeState) Result
}

// Unsent is for a command whose caller stopped waiting before it was appended. It
// returns what must be sent in its place so that no hold is left open, or nil.
func Unsent(command Command) Command {
	switch c := command.(type) {
	case *Release, *Finish, *FailTask, *Delivered:
		return c
	case *Settle:
		return &Release{Request: c.Request, Reason: ReasonWithheld}
	case *Accept:
		return &Release{Request: c.Job, Reason: ReasonWithheld}
	case *Track:
		return &Release{Request: c.Request, Reason: ReasonWithheld}
	}
	return nil
}

// Undo is for a command whose result came after its caller had stopped waiting, and so
// has told its client 503 or has not started the job. It returns the command that takes
// the result back, or nil if there is nothing to take back.
func Undo(command Command, result Result) Command {
	switch c := command.(type) {
	case *Admit:
		if c.Reserve > 0 && (result.Outcome == Admitted || result.Outcome.Pending()) {
			return &Release{Request: c.Request, Reason: ReasonWithheld}
		}
	case *Settle:
		return undoSettling(c.Request, result)
	case *Collect:
		return undoSettling(result.Job, result)
	case *Track:
		if result.Outcome == Done {
			return &FailTask{Request: c.Request, Reason: ReasonWithheld}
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

func undoSettling(request RequestID, result Result) Command {
	switch result.Outcome {
	case Charged:
		return &Refund{Request: request, Charge: result.Charge, Reason: ReasonWithheld}
	case Settling:
		return &Release{Request: request, Reason: ReasonWithheld}
	}
	return nil
}
