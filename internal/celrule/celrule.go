// Package celrule compiles and runs the CEL rules of a spec: expressions over objects that yield true or false.
package celrule

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
)

const (
	maxLength = 16 << 10
	// maxCost is what the API server allows one validation rule.
	maxCost = 1_000_000
)

// baseEnv is built on first use, so that a process without rules pays nothing for it.
var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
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
	ast, issues := env.Compile(expr)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message := strings.TrimSuffix(strings.Join(strings.Fields(first.Message), " "), " (in container '')")
		if strings.HasPrefix(message, "undeclared reference") && len(vars) > 0 {
			message += "; the variables are " + strings.Join(vars, ", ")
		}
		return nil, fmt.Errorf("%s: %s", place(first.Location.Line(), first.Location.Column()), message)
	}
	if t := ast.OutputType(); !t.IsExactType(cel.BoolType) && !t.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("the rule yields %s, not true or false", t)
	}
	program, err := env.Program(ast, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, err
	}
	return &Rule{source: expr, ast: ast, program: program}, nil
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
	input := make(map[string]any, len(vars))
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
	if errors.As(err, &cancelled) && cancelled.Cause == interpreter.CostLimitExceeded {
		return fmt.Errorf("the rule went over its cost limit of %d", maxCost)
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
		if at := r.ast.NativeRep().SourceInfo().GetStartLocation(located.NodeID()); at.Line() > 0 {
			return fmt.Errorf("%s: %s", place(at.Line(), at.Column()), message)
		}
	}
	return errors.New(message)
}

func place(line, column int) string {
	if line > 1 {
		return fmt.Sprintf("at line %d, column %d of the rule", line, max(column, 0)+1)
	}
	return fmt.Sprintf("at column %d of the rule", max(column, 0)+1)
}
