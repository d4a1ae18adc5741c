package verdict

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// Spec is a rule as the operator writes it. The zero Spec is the default rule:
// the body is JSON whose top-level success is true, and it costs 1.
type Spec struct {
	Preset Preset `json:"preset,omitempty"`
	// Success is a CEL expression that holds for an answer that is to be charged.
	Success string `json:"success,omitempty"`
	// Failure is a CEL expression that holds for an answer that is delivered free.
	// If it is set, a 2xx answer that is neither a success nor a failure is
	// Unreadable. If not, whatever is not a success is a failure.
	Failure string `json:"failure,omitempty"`
	// Cost is a CEL expression for the number of scans that a success costs.
	Cost string `json:"cost,omitempty"`
}

// Rule judges answers. It is safe for concurrent use.
type Rule struct {
	// Each expression is nil if the Spec left it out.
	success, failure, cost *expression
}

// Compile checks spec and returns its rule.
func Compile(spec Spec) (*Rule, error) {
	preset, err := spec.Preset.Spec()
	if err != nil {
		return nil, err
	}
	spec.Success, spec.Cost = cmp.Or(spec.Success, preset.Success), cmp.Or(spec.Cost, preset.Cost)
	success, err := compileCondition(spec.Success)
	if err != nil {
		return nil, fmt.Errorf("success: %w", err)
	}
	failure, err := compileCondition(spec.Failure)
	if err != nil {
		return nil, fmt.Errorf("failure: %w", err)
	}
	cost, err := compileCost(spec.Cost)
	if err != nil {
		return nil, fmt.Errorf("cost: %w", err)
	}
	return &Rule{success: success, failure: failure, cost: cost}, nil
}

func compileCondition(source string) (*expression, error) {
	if source == "" {
		return nil, nil
	}
	return compileExpression(source, "true or false", cel.BoolType)
}

// compileCost works out a cost that reads nothing at once, so that a mistake in
// it is found before the first request.
func compileCost(source string) (*expression, error) {
	if source == "" {
		return nil, nil
	}
	cost, err := compileExpression(source, "a number or a numeric string",
		cel.IntType, cel.UintType, cel.DoubleType, cel.StringType)
	if err != nil || len(cost.inputs) > 0 {
		return cost, err
	}
	cost.constant, _, err = cost.program.Eval(cel.NoVars())
	if err != nil {
		return nil, fmt.Errorf("`%s` cannot be evaluated: %w", source, err)
	}
	if _, fault := scans(cost.constant); fault != "" {
		return nil, fmt.Errorf("`%s` is %s", source, fault)
	}
	return cost, nil
}

// Or returns r with each of success, failure and cost that its Spec left out
// taken from fallback. It compiles nothing. A nil rule has left out all three,
// and the result is never nil.
func (r *Rule) Or(fallback *Rule) *Rule {
	r, fallback = cmp.Or(r, defaultRule), cmp.Or(fallback, defaultRule)
	return &Rule{
		success: cmp.Or(r.success, fallback.success),
		failure: cmp.Or(r.failure, fallback.failure),
		cost:    cmp.Or(r.cost, fallback.cost),
	}
}

var defaultRule = &Rule{}

// Spec returns the rule's expressions as they were written.
func (r *Rule) Spec() Spec {
	return Spec{Success: r.success.written(), Failure: r.failure.written(), Cost: r.cost.written()}
}

// ReadsBody reports whether the rule can need the body's content. If not, it
// never decompresses or parses one, so any format and any encoding will do.
func (r *Rule) ReadsBody() bool { return r.success == nil || r.calls(jsonFunction) }

// CountsFiles reports whether the rule calls files(), and so needs Answer.Files.
func (r *Rule) CountsFiles() bool { return r.calls(filesFunction) }

func (r *Rule) calls(f function) bool {
	return r.success.calls(f) || r.failure.calls(f) || r.cost.calls(f)
}

// Judge returns the verdict on a. A compressed body is expanded in space, up to
// maxSize bytes, for the length of the call. The error reports a failure of
// ours, such as spool.ErrFull; whatever is wrong with the answer is a verdict.
func (r *Rule) Judge(a Answer, space *spool.Space, maxSize int64) (Verdict, error) {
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
	switch a := rd.answer; {
	case a.Status < 200 || a.Status > 299:
		return Verdict{Outcome: NotOK}, nil
	case a.Body == nil || a.Body.Len() == 0:
		return Verdict{Outcome: Failure}, nil
	}
	defer rd.close()
	v := r.judgeSuccess(rd)
	switch {
	case v.Outcome == Success:
		v = r.judgeCost(rd)
	case r.failure != nil:
		v = r.judgeFailure(rd, v)
	}
	// CEL's || and && can reach a result past a failed json(). That lets one
	// rule serve JSON and other formats, but it excuses no broken or empty body.
	switch {
	case rd.err != nil:
		return Verdict{}, rd.err
	case rd.refusal.Outcome == CutOff, rd.refusal.Outcome == Failure:
		return rd.refusal, nil
	}
	return v, nil
}

func (r *Rule) judgeSuccess(rd *reading) Verdict {
	if r.success == nil {
		return judgeByDefault(rd)
	}
	value, refusal := r.success.evaluate(rd, "success")
	switch value {
	case nil:
		return refusal
	case types.True:
		return Verdict{Outcome: Success}
	}
	return Verdict{Outcome: Failure}
}

func judgeByDefault(rd *reading) Verdict {
	root, ok := rd.document()
	if !ok {
		return rd.refusal
	}
	success := root.member("success")
	if rd.explain {
		rd.note(`json("success")`, success.describe())
	}
	if success == "true" {
		return Verdict{Outcome: Success}
	}
	return Verdict{Outcome: Failure, NoSuccessMember: success == missing}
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
	value, refusal := r.failure.evaluate(rd, "failure")
	switch {
	case value == types.True:
		return Verdict{Outcome: Failure}
	case notSuccess.Outcome == Unreadable:
		return notSuccess
	case value == nil:
		return refusal
	}
	neither := unreadable("neither the success expression nor the failure expression holds")
	neither.NoSuccessMember = notSuccess.NoSuccessMember
	return neither
}

func (r *Rule) judgeCost(rd *reading) Verdict {
	if r.cost == nil {
		return Verdict{Outcome: Success, Cost: 1}
	}
	value, refusal := r.cost.evaluate(rd, "cost")
	if value == nil {
		return refusal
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
