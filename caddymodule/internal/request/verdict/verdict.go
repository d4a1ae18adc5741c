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

// Answer is what the backend sent.
type Answer struct {
	Status int
	Header http.Header
	// Body is as received, so still compressed. Nil is the same as empty.
	Body *spool.Buffer
	// Files is the number of documents in the request, which files() gives. It is
	// needed only if the rule CountsFiles.
	Files int
}

// Outcome is the kind of a verdict. Only Success is charged; the zero value is
// no outcome, so a verdict that came with an error is never mistaken for it.
type Outcome uint8

const (
	// Success is a 2xx answer for which the rule holds.
	Success Outcome = iota + 1
	// Failure is a 2xx answer for which the rule does not hold, or that has no body.
	Failure
	// NotOK is an answer that is not 2xx.
	NotOK
	// Unreadable is a 2xx answer from which the rule gets no result or no valid cost.
	Unreadable
	// CutOff is a 2xx answer whose compressed stream is truncated or corrupt.
	CutOff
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
	}
	return fmt.Sprintf("Outcome(%d)", uint8(o))
}

// Verdict is what a rule makes of an answer.
type Verdict struct {
	Outcome Outcome
	// Cost is the number of scans to charge, from 0 to MaxCost. It is 0 unless
	// the outcome is Success.
	Cost int64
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
