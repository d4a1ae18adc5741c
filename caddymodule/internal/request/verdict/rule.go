package verdict

import (
	"cmp"
	"fmt"
	"slices"

	"cel.dev/cel-go/cel"
)

// Spec is a rule as the operator writes it. The zero Spec is the default rule:
// the body is JSON whose top-level success is true, and it costs 1.
type Spec struct {
	// Success is a CEL expression that holds for an answer that is to be charged.
	Success string `json:"success,omitempty"`
	// Failure is a CEL expression that holds for an answer that is delivered free.
	// If it is set, a 2xx answer that is neither a success nor a failure is
	// Unreadable. If not, whatever is not a success is a failure. If it calls
	// status(), it must also hold for an answer that is not 2xx to be delivered.
	Failure string `json:"failure,omitempty"`
	// Cost is a CEL expression for the number of scans that a success costs.
	Cost string `json:"cost,omitempty"`
}

// Rule judges answers. It is safe for concurrent use.
type Rule struct {
	// Each expression is nil if the Spec left it out.
	success, failure, cost *expression

	// step is 0 unless the answers are those of a task API, which task reads.
	step Step
	task Task
}

// Compile checks spec and returns its rule.
func Compile(spec Spec) (*Rule, error) {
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
	return compileExpression(source, "true or false", []*cel.Type{cel.BoolType})
}

// compileCost works out a cost that reads nothing at once, so that a mistake in
// it is found before the first request.
func compileCost(source string) (*expression, error) {
	if source == "" {
		return nil, nil
	}
	cost, err := compileExpression(source, "a number or a numeric string",
		[]*cel.Type{cel.IntType, cel.UintType, cel.DoubleType, cel.StringType})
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
		step:    r.step,
		task:    r.task,
	}
}

var defaultRule = &Rule{}

// Spec returns the rule's expressions as they were written.
func (r *Rule) Spec() Spec {
	return Spec{Success: r.success.written(), Failure: r.failure.written(), Cost: r.cost.written()}
}

// ReadsBody reports whether the rule can need the body's content. If not, it
// never decompresses or parses one, so any format and any encoding will do.
func (r *Rule) ReadsBody() bool {
	return r.success == nil || r.calls(jsonFunction) || r.calls(lengthFunction)
}

// JudgesErrors reports whether the failure expression calls status(). Only then
// can an answer that is not 2xx be withheld, so it too must be judged whole.
func (r *Rule) JudgesErrors() bool {
	return r.step != Submission && r.step != Status && r.failure.calls(statusFunction)
}

// expressions returns all that the rule may evaluate. Those that were left out are nil.
func (r *Rule) expressions() [6]*expression {
	return [...]*expression{r.success, r.failure, r.cost, r.task.id, r.task.failed, r.task.pending}
}

func (r *Rule) calls(f function) bool {
	all := r.expressions()
	return slices.ContainsFunc(all[:], func(e *expression) bool { return e.calls(f) })
}

// CountedFields returns the keys that the rule needs in Answer.Files: each name
// that it gives to files(), and "" if it calls files() without one. It returns
// nil if the rule counts nothing.
func (r *Rule) CountedFields() []string {
	var names []string
	for _, e := range r.expressions() {
		if e == nil {
			continue
		}
		for _, in := range e.inputs {
			if in.function == filesFunction && !slices.Contains(names, in.argument) {
				names = append(names, in.argument)
			}
		}
	}
	return names
}
