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
	Preset Preset
	// Success and Cost are CEL expressions. Each one that is set replaces the preset's.
	Success, Cost string
}

// Rule judges answers. It is safe for concurrent use.
type Rule struct {
	success *expression // nil for the default rule
	cost    *expression // nil if every success costs fixedCost
	// fixedCost is the value of a cost that reads nothing from the answer.
	fixedCost int64
}

// Compile checks spec and returns its rule.
func Compile(spec Spec) (*Rule, error) {
	preset, err := spec.Preset.Spec()
	if err != nil {
		return nil, err
	}
	r := &Rule{fixedCost: 1}
	if source := cmp.Or(spec.Success, preset.Success); source != "" {
		if r.success, err = compileExpression(source, "true or false", cel.BoolType); err != nil {
			return nil, fmt.Errorf("success: %w", err)
		}
	}
	if source := cmp.Or(spec.Cost, preset.Cost); source != "" {
		if err := r.compileCost(source); err != nil {
			return nil, fmt.Errorf("cost: %w", err)
		}
	}
	return r, nil
}

func (r *Rule) compileCost(source string) error {
	cost, err := compileExpression(source, "a number or a numeric string",
		cel.IntType, cel.UintType, cel.DoubleType, cel.StringType)
	if err != nil {
		return err
	}
	if len(cost.inputs) > 0 {
		r.cost = cost
		return nil
	}
	value, _, err := cost.program.Eval(cel.NoVars())
	if err != nil {
		return fmt.Errorf("`%s` cannot be evaluated: %w", source, err)
	}
	var fault string
	if r.fixedCost, fault = scans(value); fault != "" {
		return fmt.Errorf("`%s` is %s", source, fault)
	}
	return nil
}

// ReadsBody reports whether the rule can need the body's content. If not, it
// never decompresses or parses one, so any format and any encoding will do.
func (r *Rule) ReadsBody() bool {
	return r.success == nil || r.success.readsBody() || r.cost != nil && r.cost.readsBody()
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
	if v.Outcome == Success {
		v = r.judgeCost(rd)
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

func (r *Rule) judgeCost(rd *reading) Verdict {
	if r.cost == nil {
		return Verdict{Outcome: Success, Cost: r.fixedCost}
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
