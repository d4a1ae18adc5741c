package verdict

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/rawjson"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// defaultCost is what a success costs under a rule with no cost expression.
const defaultCost = 1

// Judge returns the verdict on a. A compressed body is expanded in space, up to
// maxSize bytes, for the length of the call. The error reports a failure of
// ours, such as spool.ErrFull; whatever is wrong with the answer is a verdict.
func (r *Rule) Judge(a Answer, space *spool.Space, maxSize int64) (Verdict, error) {
	if *r == *defaultRule && a.is2xx() && a.hasBody() {
		// Most requests come this way. With no CEL to refer to it, the reading needs no allocation.
		rd := reading{answer: a, space: space, maxSize: maxSize}
		defer rd.close()
		v := judgeByDefault(&rd)
		if v.Outcome == Success {
			v.Cost = defaultCost
		}
		return v, rd.err
	}
	return r.judge(&reading{answer: a, space: space, maxSize: maxSize})
}

// Explain is Judge, and also returns the values that the rule read, in order.
// An expression that cannot be evaluated is listed too, with its error.
func (r *Rule) Explain(a Answer, space *spool.Space, maxSize int64) (Verdict, []Lookup, error) {
	rd := &reading{answer: a, space: space, maxSize: maxSize, explain: true}
	v, err := r.judge(rd)
	return v, rd.lookups, err
}

func (r *Rule) judge(rd *reading) (Verdict, error) {
	defer rd.close()
	var v Verdict
	if r.step == 0 {
		v = r.judgeResult(rd)
	} else {
		v = r.judgeStep(rd)
	}
	if rd.err != nil {
		return Verdict{}, rd.err
	}
	// CEL's || and && can reach a result although json() failed, which lets one
	// rule serve JSON and other formats. But if the body turned out to be cut off
	// or empty, that is the verdict, whatever the expressions gave.
	// In a task API, judgeStep has already said what an empty body means.
	isEmpty := rd.problem.Outcome == Failure || rd.problem.Outcome == NotOK
	if rd.problem.Outcome == CutOff || isEmpty && r.step == 0 {
		return rd.problem, nil
	}
	return v, nil
}

// judgeResult judges an answer that may have an extraction in it.
func (r *Rule) judgeResult(rd *reading) Verdict {
	switch {
	case !rd.answer.hasBody():
		return withoutBody(rd.answer)
	case rd.answer.is2xx():
		return r.judge2xx(rd)
	}
	return r.judgeError(rd)
}

// withoutBody is the verdict on an answer that has no content to charge for or withhold.
func withoutBody(a Answer) Verdict {
	if a.is2xx() {
		return Verdict{Outcome: Failure}
	}
	return Verdict{Outcome: NotOK}
}

func (r *Rule) judge2xx(rd *reading) Verdict {
	v := r.judgeSuccess(rd)
	switch {
	case v.Outcome == Success:
		return r.judgeCost(rd)
	case r.failure != nil:
		return r.judgeFailure(rd, v)
	}
	return v
}

// judgeError judges an answer that is not 2xx. It is never a success, but some
// backends send what they extracted with an error status.
func (r *Rule) judgeError(rd *reading) Verdict {
	if !r.JudgesErrors() {
		return Verdict{Outcome: NotOK}
	}
	value, problem := r.failure.evaluate(rd, "failure")
	switch value {
	case nil:
		return problem
	case types.True:
		return Verdict{Outcome: NotOK}
	}
	return unreadable("the failure expression does not hold for an answer with status %d", rd.answer.Status)
}

func (r *Rule) judgeSuccess(rd *reading) Verdict {
	if r.success == nil {
		return judgeByDefault(rd)
	}
	value, problem := r.success.evaluate(rd, "success")
	switch value {
	case nil:
		return problem
	case types.True:
		return Verdict{Outcome: Success}
	}
	return Verdict{Outcome: Failure}
}

// judgeByDefault is `json("success") == true` without the cost of running CEL.
func judgeByDefault(rd *reading) Verdict {
	root, ok := rd.document()
	if !ok {
		return rd.problem
	}
	success := member(root, "success")
	if rd.explain {
		rd.note(`json("success")`, describe(success))
	}
	if success == "true" {
		return Verdict{Outcome: Success}
	}
	return Verdict{Outcome: Failure, NoSuccessMember: success == rawjson.Missing}
}

// judgeFailure applies the failure expression to an answer that was not found
// to be a success. notSuccess is what the success expression made of it.
func (r *Rule) judgeFailure(rd *reading, notSuccess Verdict) Verdict {
	// A backend's error often lacks the members that the success expression needs,
	// and the client should still get it. But an answer that was only too large
	// for us to read may be a success, and must not leave as a free failure.
	if notSuccess.Outcome == Unreadable && rd.beyondLimits {
		return notSuccess
	}
	value, problem := r.failure.evaluate(rd, "failure")
	switch {
	case value == types.True:
		return Verdict{Outcome: Failure}
	case notSuccess.Outcome == Unreadable:
		return notSuccess
	case value == nil:
		return problem
	}
	neither := unreadable("neither the success expression nor the failure expression holds")
	neither.NoSuccessMember = notSuccess.NoSuccessMember
	return neither
}

func (r *Rule) judgeCost(rd *reading) Verdict {
	if r.cost == nil {
		return Verdict{Outcome: Success, Cost: defaultCost}
	}
	value, problem := r.cost.evaluate(rd, "cost")
	if value == nil {
		return problem
	}
	cost, fault := scans(value)
	if fault != "" {
		return unreadable("the cost is %s", fault)
	}
	return Verdict{Outcome: Success, Cost: cost}
}

var decimal = regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?$`)

// scans returns the number of scans that a cost's value stands for, or else
// what is wrong with it, in words that do not repeat the value.
func scans(value ref.Val) (cost int64, fault string) {
	n := math.NaN()
	switch v := value.(type) {
	case types.Null:
		return 0, "missing"
	case types.Int:
		n = float64(v)
	case types.Uint:
		n = float64(v)
	case types.Double:
		n = float64(v)
	case types.String:
		text := strings.TrimSpace(string(v))
		if text == "" {
			return 0, "missing"
		}
		if decimal.MatchString(text) {
			n, _ = strconv.ParseFloat(text, 64) // out of range gives an infinity
		}
	}
	switch {
	case math.IsNaN(n):
		return 0, "not a number"
	case n < 0:
		return 0, "negative"
	case n > MaxCost:
		return 0, fmt.Sprintf("over the limit of %d scans", MaxCost)
	case n != math.Trunc(n):
		return 0, "not a whole number"
	}
	return int64(n), ""
}
