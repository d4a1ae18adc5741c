package verdict

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"
)

// TaskSpec says how to read the answers of a backend's own task API, as the operator writes it.
type TaskSpec struct {
	// ID is a CEL expression for the task's id in the answer to its submission.
	ID string
	// Failed is a CEL expression that holds for a status answer if the task has failed.
	Failed string
	// Pending is a CEL expression that holds for an answer at a result path if the task has not ended.
	Pending string
}

// Task is a compiled TaskSpec. It is safe for concurrent use.
type Task struct {
	// Each expression is nil if the TaskSpec left it out.
	id, failed, pending *expression
}

// CompileTask checks spec and returns its Task.
func CompileTask(spec TaskSpec) (*Task, error) {
	id, err := compileID(spec.ID)
	if err != nil {
		return nil, fmt.Errorf("id: %w", err)
	}
	failed, err := compileCondition(spec.Failed)
	if err != nil {
		return nil, fmt.Errorf("failed: %w", err)
	}
	pending, err := compileCondition(spec.Pending)
	if err != nil {
		return nil, fmt.Errorf("pending: %w", err)
	}
	return &Task{id: id, failed: failed, pending: pending}, nil
}

// compileID offers CEL's string functions too, because a header often has the id inside a URL.
func compileID(source string) (*expression, error) {
	if source == "" {
		return nil, nil
	}
	id, err := compileExpression(source, "a string or a whole number", []*cel.Type{cel.StringType, cel.IntType}, ext.Strings())
	if err == nil && !id.calls(jsonFunction) && !id.calls(headerFunction) {
		return nil, fmt.Errorf("`%s` would give every task the same id; read it from the answer with json(\"path\") or header(\"name\")", source)
	}
	return id, err
}

// Step is what a request does in a task API. One path may be both Status and Result.
type Step uint8

// The steps of a task.
const (
	// Submission starts a task.
	Submission Step = 1 << iota
	// Status asks how a task is getting on.
	Status
	// Result fetches what a task has extracted.
	Result
)

// Rule returns the rule for the answers to one step. result, which may be nil, is what judges the task's result.
func (t *Task) Rule(step Step, result *Rule) *Rule {
	rule := *cmp.Or(result, defaultRule)
	rule.task, rule.step = *t, step
	return &rule
}

// Step returns the step of a task that the rule, which may be nil, is for. It is 0 for any other request.
func (r *Rule) Step() Step { return cmp.Or(r, defaultRule).step }

// judgeStep is judgeResult for an answer of a task API.
func (r *Rule) judgeStep(rd *reading) Verdict {
	is2xx := rd.answer.is2xx()
	switch {
	case r.step == Submission && is2xx:
		return r.task.judgeID(rd)
	case r.step&Status != 0 && r.task.failed.holds(rd, "failed"):
		return Verdict{Outcome: Failure}
	case r.step&Result == 0 && !is2xx:
		return Verdict{Outcome: NotOK}
	case is2xx && (r.step&Result == 0 || !rd.answer.hasBody() || r.task.pending.holds(rd, "pending")):
		return Verdict{Outcome: Pending}
	}
	v := r.judgeResult(rd)
	if rd.problem.Outcome == Failure { // the body was compressed and empty, which does not say that the task has failed
		return Verdict{Outcome: Pending}
	}
	return v
}

// holds reports whether the expression, which may be nil, is true of the answer. One that cannot
// be evaluated does not hold, since a result may come in another format than the status before it.
func (e *expression) holds(rd *reading, role string) bool {
	if e == nil {
		return false
	}
	value, _ := e.evaluate(rd, role)
	return value == types.True
}

// taskID matches the ids that every server reads the same way in a URL.
var taskID = regexp.MustCompile(`^[\w.~:@=+,!$*()|-]{1,256}$`)

func (t *Task) judgeID(rd *reading) Verdict {
	value, problem := t.id.evaluate(rd, "id")
	var id string
	switch value := value.(type) {
	case nil:
		return unreadable("the task's id cannot be read: %s", cmp.Or(problem.Cause, "the answer has no body"))
	case types.String:
		id = strings.Clone(string(value)) // which points into the body
	case types.Int:
		id = fmt.Sprint(int64(value))
	case types.Null:
	default:
		return unreadable("the task's id is neither a string nor a whole number")
	}
	if id == "" {
		return unreadable("the task's id is missing")
	}
	if !taskID.MatchString(id) || id == "." || id == ".." {
		return unreadable("the task's id is over 256 bytes long, or is not one plain segment of a path")
	}
	return Verdict{Outcome: Started, TaskID: id}
}
