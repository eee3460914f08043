// Package celrule compiles and runs the CEL rules of a spec: expressions over objects that yield true or false.
//
// No rule and no input can make either step take unbounded time or memory. CEL's cost limit is not enough for
// that: it does not cover compiling, it charges for a call only after the call has returned, and it counts a list by
// its length whatever the items hold. shape.go bounds compiling. budget.go bounds evaluation, also for functions that
// are added to the environment later, unless they belong in superlinear.go.
package celrule

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
)

const (
	maxLength  = 16 << 10
	maxNesting = 24
	// maxNodes counts the expression with its macros expanded. A macro such as optMap copies its target.
	maxNodes = 2 * maxLength
	// maxRegexSize is in instructions.
	maxRegexSize = 100_000

	// maxCost is what the API server allows one validation rule.
	maxCost       = 1_000_000
	maxBuiltBytes = 32 << 20
	// maxTime ends the loops whose steps CEL counts as cheap although they are not, such as hashing a long key.
	maxTime = 5 * time.Second
)

// baseEnv is built on first use, so that a process without rules pays nothing for it.
var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.ExpressionNodeLimit(maxNodes),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
		ext.Strings(),
	)
})

// Rule is a compiled expression. It is safe for concurrent use.
type Rule struct {
	source  string
	ast     *cel.Ast
	program cel.Program
}

// Compile checks expr, in which each of vars may have any type. Its error is one line.
func Compile(expr string, vars ...string) (*Rule, error) {
	if strings.TrimSpace(expr) == "" {
		return nil, errors.New("the rule is empty")
	}
	if len(expr) > maxLength {
		return nil, fmt.Errorf("the rule has %d bytes; the limit is %d", len(expr), maxLength)
	}
	env, err := newEnv(vars)
	if err != nil {
		return nil, err
	}
	parsed, issues := env.Parse(expr)
	if issues.Err() != nil {
		return nil, firstIssue(issues, vars)
	}
	if err := limitShape(parsed.NativeRep()); err != nil {
		return nil, err
	}
	ast, issues := env.Check(parsed)
	if issues.Err() != nil {
		return nil, firstIssue(issues, vars)
	}
	if t := ast.OutputType(); !t.IsExactType(cel.BoolType) && !t.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("the rule yields %s, not true or false", t)
	}
	program, err := env.Program(ast, cel.CostLimit(maxCost), metering(env, ast.NativeRep()), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, err
	}
	return &Rule{source: expr, ast: ast, program: program}, nil
}

func firstIssue(issues *cel.Issues, vars []string) error {
	first := issues.Errors()[0]
	message := strings.TrimSuffix(strings.Join(strings.Fields(first.Message), " "), " (in container '')")
	if strings.HasPrefix(message, "undeclared reference") && len(vars) > 0 {
		message += "; the variables are " + strings.Join(vars, ", ")
	}
	return errorAt(first.Location, message)
}

func newEnv(vars []string) (*cel.Env, error) {
	base, err := baseEnv()
	if err != nil {
		return nil, err
	}
	declared := make([]cel.EnvOption, len(vars))
	for i, name := range vars {
		declared[i] = cel.Variable(name, cel.DynType)
	}
	return base.Extend(declared...)
}

// Eval runs the rule. A nil value, or a nil map, is CEL's null. An error holds nothing from vars, which may be Secrets.
func (r *Rule) Eval(vars map[string]any) (bool, error) {
	input := map[string]any{budgetVariable: newBudget()}
	for name, value := range vars {
		if m, isMap := value.(map[string]any); value == nil || isMap && m == nil {
			value = types.NullValue
		}
		input[name] = value
	}
	out, _, err := r.program.Eval(input)
	if err != nil {
		return false, r.redact(err)
	}
	result, ok := out.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the rule yields %s, not true or false", out.Type().TypeName())
	}
	return bool(result), nil
}

// redact rewords an error from fixed phrases and the rule's own text, because CEL's messages quote values.
func (r *Rule) redact(err error) error {
	var cancelled interpreter.EvalCancelledError
	if errors.As(err, &cancelled) {
		if cancelled.Cause == interpreter.CostLimitExceeded {
			return fmt.Errorf("the rule went over its cost limit of %d", maxCost)
		}
		return cancelled
	}
	message := "a value cannot be used here"
	for _, known := range []string{"no such key", "no such attribute", "no such overload", "index out of", "division by zero", "type conversion error"} {
		if strings.HasPrefix(err.Error(), known) {
			message = strings.Replace(known, "out of", "out of range", 1)
		}
	}
	if key, ok := strings.CutPrefix(err.Error(), "no such key: "); ok && strings.Contains(r.source, "."+key) {
		message += ": " + key
	}
	var located *types.Err
	if errors.As(err, &located) {
		return errorAt(r.ast.NativeRep().SourceInfo().GetStartLocation(located.NodeID()), message)
	}
	return errors.New(message)
}

func errorAt(at common.Location, message string) error {
	switch column := max(at.Column(), 0) + 1; {
	case at.Line() > 1:
		return fmt.Errorf("at line %d, column %d of the rule: %s", at.Line(), column, message)
	case at.Line() == 1:
		return fmt.Errorf("at column %d of the rule: %s", column, message)
	}
	return errors.New(message)
}
