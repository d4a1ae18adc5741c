package verdict

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
)

const (
	// maxExpressionLength is in characters.
	maxExpressionLength = 4096
	// maxSteps bounds an evaluation that loops, in CEL's units of cost. It is
	// enough to filter a list of maxChildren.
	maxSteps = 250_000
)

// function is a way in which an expression reads the answer or the request.
type function string

const (
	jsonFunction   function = "json"   // a value in the body
	headerFunction function = "header" // a header of the answer
	statusFunction function = "status" // the answer's status code
	lengthFunction function = "length" // the bytes in the body, once decompressed
	filesFunction  function = "files"  // the request's documents, or the items in one of its fields
)

// signature is how a function is called. Its argument, if any, is a string in quotes.
type signature struct {
	result           *cel.Type
	minArgs, maxArgs int
	takes            string // the same in words, for an error
}

const oneString = "one string in quotes, which must not be empty"

var signatures = map[function]signature{
	jsonFunction:   {cel.DynType, 1, 1, oneString},
	headerFunction: {cel.StringType, 1, 1, oneString},
	statusFunction: {cel.IntType, 0, 0, "no argument"},
	lengthFunction: {cel.IntType, 0, 0, "no argument"},
	filesFunction:  {cel.IntType, 0, 1, "no argument, or " + oneString},
}

// input is a call of a function. The parser replaces each with a variable,
// which an evaluation resolves when it is first needed.
type input struct {
	function function
	argument string // empty if there is none
	variable string
}

func (in input) String() string {
	if in.argument == "" {
		return string(in.function) + "()"
	}
	return fmt.Sprintf("%s(%q)", in.function, in.argument)
}

// expression is one compiled CEL expression, such as a rule's success.
type expression struct {
	source  string
	program cel.Program
	inputs  []input
	// constant, if set, is the value of the expression on every answer.
	constant ref.Val
}

// compileExpression compiles source, whose result must be able to have one of
// the allowed types. wanted names them for the error. libraries add functions.
func compileExpression(source, wanted string, allowed []*cel.Type, libraries ...cel.EnvOption) (*expression, error) {
	e := &expression{source: source}
	var macros []cel.Macro
	for f := range signatures {
		macros = append(macros, e.macro(f))
	}
	env, err := cel.NewEnv(
		cel.Macros(macros...),
		cel.CrossTypeNumericComparisons(true),
		cel.ParserExpressionSizeLimit(maxExpressionLength),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
		ext.Math(),
	)
	if err != nil {
		return nil, err
	}
	parsed, issues := env.Parse(source)
	if err := issues.Err(); err != nil {
		return nil, err
	}
	env, err = env.Extend(append(e.variables(), libraries...)...)
	if err != nil {
		return nil, err
	}
	checked, issues := env.Check(parsed)
	if err := issues.Err(); err != nil {
		return nil, fmt.Errorf("%w\na rule reads the answer with json(\"path\"), header(\"name\"), status() and length(), and the request with files()", err)
	}
	result := checked.OutputType()
	if !result.IsExactType(cel.DynType) && !slices.ContainsFunc(allowed, func(t *cel.Type) bool { return t.IsExactType(result) }) {
		return nil, fmt.Errorf("`%s` gives %s, but must give %s", source, result, wanted)
	}
	options := []cel.ProgramOption{cel.CustomDecoratorV2(mixNumbers), cel.OptimizeRegex(interpreter.MatchesRegexOptimization)}
	// Counting steps is slow, and without a loop the expression's length bounds them.
	if loops := ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.KindMatcher(ast.ComprehensionKind)); len(loops) > 0 {
		options = append(options, cel.CostLimit(maxSteps))
	}
	e.program, err = env.Program(checked, options...)
	return e, err
}

// macro returns the parser's rewriting of each call of f into a variable. The
// argument must be a literal, so that the body cannot choose what is read, nor
// reach the log as part of a path that a Cause quotes.
func (e *expression) macro(f function) cel.Macro {
	return cel.GlobalVarArgMacro(string(f), func(mef cel.MacroExprFactory, _ ast.Expr, args []ast.Expr) (ast.Expr, *common.Error) {
		var argument types.String
		if len(args) == 1 {
			argument, _ = args[0].AsLiteral().(types.String)
		}
		if sig := signatures[f]; len(args) < sig.minArgs || len(args) > sig.maxArgs || len(args) > 0 && argument == "" {
			return nil, &common.Error{Message: string(f) + "() takes " + sig.takes}
		}
		i := slices.IndexFunc(e.inputs, func(in input) bool { return in.function == f && in.argument == string(argument) })
		if i < 0 {
			i = len(e.inputs)
			// No identifier in source text can start with @.
			e.inputs = append(e.inputs, input{f, string(argument), "@input" + strconv.Itoa(i)})
		}
		return mef.NewIdent(e.inputs[i].variable), nil
	})
}

// variables declares the inputs to CEL's type checker.
func (e *expression) variables() []cel.EnvOption {
	var declarations []cel.EnvOption
	for _, in := range e.inputs {
		declarations = append(declarations, cel.Variable(in.variable, signatures[in.function].result))
	}
	return declarations
}

// calls reports whether the expression, which may be nil, calls f.
func (e *expression) calls(f function) bool {
	return e != nil && slices.ContainsFunc(e.inputs, func(in input) bool { return in.function == f })
}

// written returns the source of the expression, or "" if it is nil.
func (e *expression) written() string {
	if e == nil {
		return ""
	}
	return e.source
}

// evaluate returns the expression's value, or nil and the reason why it has
// none. role is the name of its line, such as "success".
func (e *expression) evaluate(rd *reading, role string) (ref.Val, Verdict) {
	if e.constant != nil {
		return e.constant, Verdict{}
	}
	ev := &evaluation{reading: rd, inputs: e.inputs, values: make([]ref.Val, len(e.inputs))}
	value, _, err := e.program.Eval(ev)
	switch {
	case err == nil && !ev.overspent():
		return value, Verdict{}
	case ev.bodyFailed:
		return nil, rd.problem
	case ev.overspent() || errors.As(err, new(interpreter.EvalCancelledError)):
		rd.beyondLimits = true
		return nil, unreadable("the %s expression takes too many steps on this answer", role)
	}
	if rd.explain {
		rd.note(e.source, "error: "+shorten(err.Error()))
	}
	// CEL's error can quote the body, so the cause gives only the kinds of the values.
	return nil, unreadable("the %s expression cannot be evaluated%s", role, ev.kinds())
}

// arithmetic holds the operators that mixNumbers replaces.
var arithmetic = map[string]func(a, b ref.Val) ref.Val{
	operators.Add:      operator(traits.Adder.Add),
	operators.Subtract: operator(traits.Subtractor.Subtract),
	operators.Multiply: operator(traits.Multiplier.Multiply),
	operators.Divide:   operator(traits.Divider.Divide),
}

// operator wraps one of CEL's operators so that an int beside a double becomes a double.
func operator[T any](apply func(T, ref.Val) ref.Val) func(a, b ref.Val) ref.Val {
	return func(a, b ref.Val) ref.Val {
		if a.Type() == types.DoubleType && b.Type() == types.IntType {
			b = b.ConvertToType(types.DoubleType)
		} else if a.Type() == types.IntType && b.Type() == types.DoubleType {
			a = a.ConvertToType(types.DoubleType)
		}
		receiver, ok := a.(T)
		if !ok {
			return types.MaybeNoSuchOverloadErr(a)
		}
		return apply(receiver, b)
	}
}

// mixNumbers lets arithmetic take an int with a double, which CEL refuses. JSON
// has one kind of number, and a backend may send 1 where it last sent 0.5.
func mixNumbers(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := node.(interpreter.InterpretableCall)
	if !ok || arithmetic[call.Function()] == nil {
		return node, nil
	}
	apply := arithmetic[call.Function()]
	return interpreter.NewCall(call.ID(), call.Function(), call.OverloadID(), call.Args(),
		func(args ...ref.Val) ref.Val { return apply(args[0], args[1]) }), nil
}
