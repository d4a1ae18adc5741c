// Package verdict decides whether a backend's answer is a success and what it
// costs. It judges an answer that has been received whole, and changes nothing in it.
package verdict

import (
	"fmt"
	"net/http"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const (
	// MaxCost is the most scans that one answer can cost. A larger figure is
	// taken for a fault, and makes the answer unreadable.
	MaxCost = 1_000_000
	// MaxDepth is how deeply the arrays and objects of an answer may nest.
	MaxDepth = 512
)

// Answer is what the backend sent, with what a rule may ask about the request.
type Answer struct {
	Status int
	Header http.Header
	// Body is as received, so still compressed. Nil is the same as empty.
	Body *spool.Buffer
	// Files has a count for each of the rule's CountedFields.
	Files FileCounts
}

// FileCounts is what files() gives for one request: under "" the number of its
// documents, and under a field's name the number of items in that field.
type FileCounts map[string]int

func (a Answer) hasBody() bool { return a.Body != nil && a.Body.Len() > 0 }
func (a Answer) is2xx() bool   { return a.Status >= 200 && a.Status <= 299 }

// Outcome is the kind of a verdict. Only Success is charged. The zero value is
// none of them, so the empty verdict that comes with an error is never charged.
type Outcome uint8

const (
	// Success is a 2xx answer for which the success expression holds.
	Success Outcome = iota + 1
	// Failure is a 2xx answer that is delivered free: it has no body, or it is no
	// success and the failure expression, if there is one, holds. It is also any
	// answer which says that a task has failed.
	Failure
	// NotOK is an answer that is not 2xx, and is delivered free.
	NotOK
	// Unreadable is an answer that the rule can neither price nor call a failure.
	Unreadable
	// CutOff is an answer whose compressed stream is truncated or corrupt.
	CutOff
	// Started is a 2xx answer to a task's submission that gives the task's id.
	Started
	// Pending is a 2xx answer about a task that is neither its result nor its failure. It is delivered free.
	Pending
)

// String returns the outcome's name, in a form that suits logs and metric labels.
func (o Outcome) String() string {
	switch o {
	case Success:
		return "success"
	case Failure:
		return "failure"
	case NotOK:
		return "not_ok"
	case Unreadable:
		return "unreadable"
	case CutOff:
		return "cut_off"
	case Started:
		return "started"
	case Pending:
		return "pending"
	}
	return fmt.Sprintf("Outcome(%d)", uint8(o))
}

// Verdict is what a rule makes of an answer.
type Verdict struct {
	Outcome Outcome
	// Cost is the number of scans to charge, from 0 to MaxCost. It is 0 unless
	// the outcome is Success.
	Cost int64
	// TaskID is the backend's id of a task that has Started.
	TaskID string
	// Cause says why an answer is Unreadable or CutOff. It holds nothing from
	// the body, so it is safe to log.
	Cause string
	// NoSuccessMember is set when the default rule finds no top-level success
	// member, which suggests that the backend needs a preset or its own rule.
	NoSuccessMember bool
}

func unreadable(format string, args ...any) Verdict {
	return Verdict{Outcome: Unreadable, Cause: fmt.Sprintf(format, args...)}
}

// Lookup is one value that a rule read, such as Call `json("code")` with Value
// `100`. Value is document content, shortened and printable: never log it.
type Lookup struct{ Call, Value string }
