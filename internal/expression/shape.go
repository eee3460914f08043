package expression

import (
	"fmt"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/parser"
)

// shapeLimiter prepares a parsed expression for CEL's type checker, which cannot be interrupted and whose time
// grows with the size of the types that it infers.
//
// A type can only double through a variable or through the key of a map, as in list.map(x, {x: x}). Both are made
// dynamic here, as every field of an object is already. That leaves types no larger than the nesting is deep.
type shapeLimiter struct {
	factory ast.ExprFactory
	info    *ast.SourceInfo
	nextID  int64
	// regexSize is the total for the literal patterns so far. They stay compiled for as long as the expression lives.
	regexSize int
	err       error
}

// limitShape rewrites parsed in place, and returns the first limit that it exceeds.
func limitShape(parsed *ast.AST) error {
	l := &shapeLimiter{factory: ast.NewExprFactory(), info: parsed.SourceInfo(), nextID: ast.MaxID(parsed)}
	l.visit(0, parsed.Expr())
	return l.err
}

func (l *shapeLimiter) visit(depth int, exprs ...ast.Expr) {
	for _, e := range exprs {
		if depth > maxNesting {
			l.fail(e, "lists, maps, calls and macros nest deeper than the limit of %d", maxNesting)
		}
		if l.err != nil {
			return
		}
		l.visitChildren(depth, e)
	}
}

func (l *shapeLimiter) visitChildren(depth int, e ast.Expr) {
	switch e.Kind() {
	case ast.SelectKind:
		l.visit(depth, e.AsSelect().Operand())
	case ast.CallKind:
		l.visitCall(depth, e.AsCall())
	case ast.ListKind:
		l.visit(depth+1, e.AsList().Elements()...)
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			l.visit(depth+1, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
			l.makeDynamic(entry.AsMapEntry().Key())
		}
	case ast.StructKind:
		for _, field := range e.AsStruct().Fields() {
			l.visit(depth+1, field.AsStructField().Value())
		}
	case ast.ComprehensionKind:
		loop := e.AsComprehension()
		l.visit(depth+1, loop.IterRange(), loop.AccuInit(), loop.LoopCondition(), loop.LoopStep(), loop.Result())
		if loop.IterRange().Kind() == ast.ListKind {
			l.makeDynamic(loop.IterRange())
		} else {
			l.wrap(loop.IterRange(), inOrderFunction) // Its result is dynamic too.
		}
		if loop.AccuVar() != parser.HiddenAccumulatorName { // A macro such as optMap binds the user's variable this way.
			l.makeDynamic(loop.AccuInit())
		}
	}
}

// visitCall does not count a chain of operators or of methods as nesting, because neither makes a type deeper.
func (l *shapeLimiter) visitCall(depth int, call ast.CallExpr) {
	if call.IsMemberFunction() {
		l.visit(depth, call.Target())
	}
	if _, isOperator := operators.FindReverse(call.FunctionName()); !isOperator {
		depth++
	}
	l.visit(depth, call.Args()...)
	for _, arg := range call.Args() {
		switch name := call.FunctionName(); {
		case name == operators.Conditional && arg.AsLiteral() == types.NullValue:
			l.replace(arg, overloads.TypeConvertDyn) // Otherwise the other branch would have to be null too.
		case name == overloads.TypeConvertDuration && arg.Kind() == ast.LiteralKind:
			arg.SetKindCase(l.factory.NewLiteral(arg.ID(), withoutDays(arg.AsLiteral())))
		case name == overloads.TypeConvertDuration:
			l.wrap(arg, withoutDaysFunction)
		}
	}
	if patternFunctions[call.FunctionName()] == nil {
		return
	}
	for _, arg := range call.Args() {
		if pattern, isLiteral := arg.AsLiteral().(types.String); isLiteral {
			if l.regexSize += regexSize(string(pattern)); l.regexSize > maxRegexSize {
				l.fail(arg, "the regular expressions compile to more than the limit of %d instructions", maxRegexSize)
			}
		}
	}
}

func (l *shapeLimiter) makeDynamic(e ast.Expr) { l.wrap(e, overloads.TypeConvertDyn) }

func (l *shapeLimiter) wrap(e ast.Expr, function string) {
	if e.Kind() != ast.LiteralKind {
		l.replace(e, function)
	}
}

// replace replaces e by a call of the function on e.
func (l *shapeLimiter) replace(e ast.Expr, function string) {
	l.nextID++
	inner := l.factory.NewUnspecifiedExpr(l.nextID)
	inner.SetKindCase(e)
	if offsets, ok := l.info.GetOffsetRange(e.ID()); ok {
		l.info.SetOffsetRange(inner.ID(), offsets)
	}
	e.SetKindCase(l.factory.NewCall(e.ID(), function, inner))
}

func (l *shapeLimiter) fail(e ast.Expr, format string, limit int) {
	if l.err == nil {
		l.err = errorAt(l.info.GetStartLocation(e.ID()), fmt.Sprintf(format, limit))
	}
}
