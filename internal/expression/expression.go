// Package expression compiles and evaluates the CEL expressions of a spec: a watch's when rule, and the expressions in
// the config of a handler. [Compile] takes bare CEL, and [CompileText] takes a string with ${…} in it.
//
// An expression has no clock and no randomness, and visits the keys of a map in order, so equal variables give an equal
// result. An error holds nothing from the variables, which may be Secrets.
//
// No expression and no input can make either step take unbounded time or memory. CEL's cost limit is not enough for
// that: it does not cover compiling, it charges for a call only after the call has returned, and it counts a list by
// its length whatever the items hold. shape.go bounds compiling. budget.go bounds evaluation, also for functions that
// are added to the environment later, unless they belong in superlinear.go.
package expression

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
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

	// maxCost is what the API server allows one validation rule, and maxSharedCost what it allows all those of an object.
	maxCost       = 1_000_000
	maxSharedCost = 10_000_000
	maxBuiltBytes = 32 << 20
	// maxTime ends the loops whose steps CEL counts as cheap although they are not, such as hashing a long key.
	maxTime = 5 * time.Second
)

// baseEnv is built on first use, so that a process without expressions pays nothing for it.
var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.ExpressionNodeLimit(maxNodes),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
		ext.Strings(), ext.Lists(), ext.Sets(), ext.Math(), ext.TwoVarComprehensions(), ext.Network(),
		ext.Bindings(ext.BindingsVersion(0)),
		ext.Encoders(ext.EncodersVersion(0)), // Only base64. A later version parses YAML, whose aliases have no bound.
	}
	return cel.NewEnv(append(options, library()...)...)
})

// envs holds a *cel.Env for each list of variables. The lists come from the program and not from the spec, so they are few.
var envs sync.Map

func envWith(vars []string) (*cel.Env, error) {
	key := strings.Join(vars, ",")
	if env, ok := envs.Load(key); ok {
		return env.(*cel.Env), nil
	}
	base, err := baseEnv()
	if err != nil {
		return nil, err
	}
	declared := make([]cel.EnvOption, len(vars))
	for i, name := range vars {
		declared[i] = cel.Variable(name, cel.DynType)
	}
	env, err := base.Extend(declared...)
	if err == nil {
		envs.Store(key, env)
	}
	return env, err
}

// Expression is compiled CEL. It is safe for concurrent use.
type Expression struct {
	program cel.Program
	yields  *types.Type
	source  *ast.SourceInfo
	*selections
}

// Compile checks source, in which each of vars may have any type. Source that is wrapped in ${…} means the same as
// without. The error is one line.
func Compile(source string, vars ...string) (*Expression, error) {
	source = unwrap(source)
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("the expression is empty")
	}
	if len(source) > maxLength {
		return nil, fmt.Errorf("the expression has %d bytes; the limit is %d", len(source), maxLength)
	}
	env, err := envWith(vars)
	if err != nil {
		return nil, err
	}
	parsed, issues := env.Parse(source)
	if issues.Err() != nil {
		return nil, firstIssue(issues, vars)
	}
	if err := limitShape(parsed.NativeRep()); err != nil {
		return nil, err
	}
	selected := findSelections(parsed.NativeRep(), vars)
	checked, issues := env.Check(parsed)
	if issues.Err() != nil {
		return nil, firstIssue(issues, vars)
	}
	program, err := env.Program(checked, metering(env, checked.NativeRep()), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, err
	}
	return &Expression{program: program, yields: checked.OutputType(), source: checked.NativeRep().SourceInfo(), selections: selected}, nil
}

// CompileBool is [Compile] for an expression that must yield true or false.
func CompileBool(source string, vars ...string) (*Expression, error) {
	return compileAs("true or false", source, vars, types.BoolKind)
}

// CompileList is [Compile] for an expression that must yield a list.
func CompileList(source string, vars ...string) (*Expression, error) {
	return compileAs("a list", source, vars, types.ListKind)
}

// CompileEntries is [Compile] for an expression that must yield a list or a map.
func CompileEntries(source string, vars ...string) (*Expression, error) {
	return compileAs("a list or a map", source, vars, types.ListKind, types.MapKind)
}

// CompileMap is [Compile] for an expression that must yield a map.
func CompileMap(source string, vars ...string) (*Expression, error) {
	return compileAs("a map", source, vars, types.MapKind)
}

// CompileTimestamp is [Compile] for an expression that must yield a timestamp, null or an optional timestamp.
func CompileTimestamp(source string, vars ...string) (*Expression, error) {
	return compileAs("a timestamp or null", source, vars, types.TimestampKind, types.NullTypeKind)
}

func compileAs(want, source string, vars []string, kinds ...types.Kind) (*Expression, error) {
	e, err := Compile(source, vars...)
	if err != nil {
		return nil, err
	}
	t := e.yields
	if kinds[0] != types.BoolKind && t.TypeName() == types.OptionalType.TypeName() {
		t = t.Parameters()[0]
	}
	if t.Kind() != types.DynKind && !slices.Contains(kinds, t.Kind()) {
		return nil, fmt.Errorf("the expression yields %s, not %s", t, want)
	}
	return e, nil
}

// Vars holds the variables of an evaluation. Each is decoded JSON or a [Value], or a map or a slice of those. A nil value,
// or a nil map, is CEL's null.
type Vars = map[string]any

// Value is a result in CEL's own form. It can be the value of a variable in another evaluation.
type Value = ref.Val

// Value evaluates the expression.
func (e *Expression) Value(vars Vars) (out Value, err error) {
	run, metered := vars[meterVariable].(func(func()) error)
	if !metered {
		return e.value(vars)
	}
	if ended := run(func() { out, err = e.value(vars) }); ended != nil {
		return nil, fmt.Errorf("%w: %w", limitError("the spec's expressions are over their share of the CPU"), ended)
	}
	return out, err
}

func (e *Expression) value(vars Vars) (Value, error) {
	b, shared := vars[budgetVariable].(*budget)
	if !shared {
		b = newBudget()
	}
	frame, err := interpreter.NewExecutionFrame(&activation{vars, b})
	if err != nil {
		return nil, err
	}
	defer frame.Close()
	if err := b.start(frame); err != nil {
		return nil, err
	}
	out, _, err := e.program.Eval(frame)
	b.stop(frame)
	if err != nil {
		return nil, e.redact(err)
	}
	return out, nil
}

// activation gives CEL the variables of one evaluation, and its budget.
type activation struct {
	vars   Vars
	budget *budget
}

func (*activation) Parent() interpreter.Activation { return nil }

func (a *activation) ResolveName(name string) (any, bool) {
	if name == budgetVariable {
		return a.budget, true
	}
	value, found := a.vars[name]
	if m, isMap := value.(map[string]any); value == nil || isMap && m == nil {
		value = types.NullValue
	}
	return value, found
}

// Eval evaluates the expression, and returns the result as [Native] does.
func (e *Expression) Eval(vars Vars) (any, error) {
	out, err := e.Value(vars)
	if err != nil {
		return nil, err
	}
	return Native(out)
}

// Bool evaluates an expression that must yield true or false.
func (e *Expression) Bool(vars Vars) (bool, error) {
	out, err := e.Value(vars)
	if err != nil {
		return false, err
	}
	result, ok := out.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the expression yields %s, not true or false", out.Type().TypeName())
	}
	return bool(result), nil
}

// List evaluates an expression that must yield a list of at most limit items. An empty optional is an empty list.
func (e *Expression) List(vars Vars, limit int) ([]Value, error) {
	out, err := e.Value(vars)
	if err != nil {
		return nil, err
	}
	out, present := unwrapOptional(out)
	if !present {
		return nil, nil
	}
	list, ok := out.(traits.Lister)
	if !ok {
		return nil, fmt.Errorf("the expression yields %s, not a list", out.Type().TypeName())
	}
	return itemsOf(list, limit)
}

// Entries is [Expression.List] for a list or a map. The keys of a map come in order, and those of a list are its indexes.
func (e *Expression) Entries(vars Vars, limit int) (keys, values []Value, err error) {
	out, err := e.Value(vars)
	if err != nil {
		return nil, nil, err
	}
	out, present := unwrapOptional(out)
	switch out := inOrder(out).(type) {
	case traits.Lister:
		values, err = itemsOf(out, limit)
		for i := range values {
			keys = append(keys, types.Int(i))
		}
	case orderedMap:
		keys, err = itemsOf(out.keys, limit)
		for _, key := range keys {
			values = append(values, out.Get(key))
		}
	default:
		if present {
			err = fmt.Errorf("the expression yields %s, not a list or a map", out.Type().TypeName())
		}
	}
	return keys, values, err
}

func itemsOf(list traits.Lister, limit int) ([]Value, error) {
	if n := items(list); n > int64(limit) {
		return nil, limitError(fmt.Sprintf("the list has %d items; the limit is %d", n, limit))
	}
	values := make([]Value, items(list))
	for i := range values {
		values[i] = list.Get(types.Int(i))
	}
	return values, nil
}
