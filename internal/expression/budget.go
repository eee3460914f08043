package expression

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

const (
	// budgetVariable holds an evaluation's budget. An expression cannot spell the name.
	budgetVariable = "@budget"
	// valueBytes is what a value counts as. A string counts its length, rounded up to a multiple of this.
	valueBytes = 16
)

var (
	sizes = types.NewSizeCalculator(
		types.SizeCalculatorStringUnitLength(valueBytes),
		types.SizeCalculatorMaxTraversal(maxBuiltBytes/valueBytes),
		types.SizeCalculatorMaxDepth(10_000), // As deep as the API server lets JSON nest.
	)
	// passThrough lists the functions that return their argument, or a part of it, and so build nothing.
	passThrough = []string{"dyn", inOrderFunction, "optional.of", "optional.ofNonZeroValue", "value", "first", "last"}
)

// sizeOf counts a value as if no part of it were shared, because comparing or printing it visits every copy.
func sizeOf(v ref.Val) int64 { return int64(sizes.AggregateSize(v)) * valueBytes }

// budget is what an evaluation has left.
type budget struct {
	bytes, cost int64
	time        time.Duration
	// deadline is when the time of the evaluation that is running ends.
	deadline time.Time
}

func newBudget() *budget { return &budget{bytes: maxBuiltBytes, cost: maxSharedCost, time: maxTime} }

// ShareLimits makes all evaluations with vars, or with copies of it, count against one limit each of cost, time and
// memory. They must not run at the same time. It returns vars.
func ShareLimits(vars Vars) Vars {
	vars[budgetVariable] = newBudget()
	return vars
}

// costTracker returns the tracker that each evaluation clones. A program with a cost limit of its own would hold a copy of
// the costs of all functions, which is most of its memory.
var costTracker = sync.OnceValues(func() (*cost.Tracker, error) {
	env, err := baseEnv()
	if err != nil {
		return nil, err
	}
	checked, _ := env.Compile("true")
	program, err := env.Program(checked, cel.CostLimit(maxCost))
	frame, frameErr := interpreter.NewExecutionFrame(interpreter.EmptyActivation())
	if err := errors.Join(err, frameErr); err != nil {
		return nil, err
	}
	defer frame.Close()
	_, _, err = program.Eval(frame)
	return frame.CostTracker(), err
})

func (b *budget) start(frame *interpreter.ExecutionFrame) error {
	if b.cost < 0 {
		return limitError(fmt.Sprintf("the expressions together went over their cost limit of %d", maxSharedCost))
	}
	tracker, err := costTracker()
	if err == nil {
		tracker, err = tracker.Clone()
	}
	frame.SetCostTracker(tracker)
	b.deadline = time.Now().Add(b.time)
	return err
}

func (b *budget) stop(frame *interpreter.ExecutionFrame) {
	b.time = time.Until(b.deadline)
	b.cost -= int64(min(frame.CostTracker().ActualCost(), maxCost))
}

// cancel ends the evaluation as CEL's own limits do. An error value would not do, because "|| true" absorbs one.
func cancel(format string, args ...any) {
	panic(interpreter.EvalCancelledError{Cause: interpreter.MemoryLimitExceeded, Message: fmt.Sprintf(format, args...)})
}

// metering returns the program option that charges every step of an expression to the evaluation's budget.
//
// Whatever a step builds is charged in full, so no value is ever larger than the budget or the input. A function
// whose time and result are linear in its arguments is therefore bounded with no code of its own. The others are
// listed in superlinear, and are checked before they run.
func metering(env *cel.Env, checked *ast.AST) cel.ProgramOption {
	macros := map[int64]bool{}
	ast.PostOrderVisit(checked.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.ComprehensionKind {
			macros[e.ID()] = true
		}
	}))
	return cel.CustomDecoratorV2(func(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		switch step := step.(type) {
		case interpreter.InterpretableConst, interpreter.InterpretableAttribute:
			return step, nil
		case interpreter.InterpretableConstructor:
			if !slices.ContainsFunc(step.InitVals(), isVariable) && isListOrMap(step.Type()) {
				return step, nil // CEL turns it into a constant.
			}
		case interpreter.InterpretableCall:
			if superlinear[step.Function()] != nil {
				guarded, err := guard(env, step)
				return &meteredStep{guarded, true}, err
			}
			return &meteredCall{step, meteredStep{step, !slices.Contains(passThrough, step.Function())}}, nil
		}
		// Of the rest, literals and macros build values. The operators that short-circuit, such as orValue, do not.
		_, isLiteral := step.(interpreter.InterpretableConstructor)
		return &meteredStep{step, isLiteral || macros[step.ID()]}, nil
	})
}

func isVariable(step interpreter.InterpretableV2) bool {
	_, isConstant := step.(interpreter.InterpretableConst)
	return !isConstant
}

func isListOrMap(t ref.Type) bool { return t == types.ListType || t == types.MapType }

type meteredStep struct {
	interpreter.InterpretableV2
	builds bool
}

func (s *meteredStep) Eval(vars interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(vars, s.Exec)
}

func (s *meteredStep) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	result := s.InterpretableV2.Exec(frame)
	variable, _ := frame.ResolveName(budgetVariable)
	b, evaluating := variable.(*budget)
	if !evaluating {
		return result // CEL is folding a constant.
	}
	switch result.(type) {
	case traits.MutableLister, traits.MutableMapper:
		// This is a macro's accumulator. Its items were charged as they were built.
	case types.String, types.Bytes, traits.Lister, traits.Mapper, *types.Optional, parsedText:
		if s.builds {
			b.bytes -= sizeOf(result)
		}
	}
	if b.bytes < 0 {
		cancel("the expression built more than its limit of %d MiB of values", maxBuiltBytes>>20)
	}
	if time.Until(b.deadline) < 0 {
		cancel("the expression ran for longer than its limit of %s", maxTime)
	}
	return result
}

// meteredCall is a meteredStep that CEL's optimizer still recognises as a call.
type meteredCall struct {
	interpreter.InterpretableCall
	step meteredStep
}

func (c *meteredCall) Eval(vars interpreter.Activation) ref.Val       { return c.step.Eval(vars) }
func (c *meteredCall) Exec(frame *interpreter.ExecutionFrame) ref.Val { return c.step.Exec(frame) }
