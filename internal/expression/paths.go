package expression

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// Each stands in a [Path] for any item of a list, and for a key of a map that is not known until evaluation.
const Each = "[*]"

// Path is a chain of selections from a variable, such as object.spec.containers[*].image.
type Path struct {
	Variable string
	// Fields is empty where the expression uses the variable as a whole.
	Fields []string
}

func (p Path) String() string {
	return strings.ReplaceAll(strings.Join(append([]string{p.Variable}, p.Fields...), "."), "."+Each, Each)
}

// Select returns the path that goes on from p through the given fields.
func (p Path) Select(fields ...string) Path {
	return Path{p.Variable, slices.Concat(p.Fields, fields)}
}

// selections is what an expression selects from its variables.
type selections struct {
	paths  []Path
	result *Path
	// keys holds the fields and keys that the source spells out. An error may quote those.
	keys map[string]bool
}

// Paths lists the longest chains of selections from the variables, each once. The expression reads nothing that is not at
// or below one of them. Optional selections and has() count, and so do selections from the items in a macro such as map.
func (s *selections) Paths() []Path { return s.paths }

// Reads reports whether the expression uses a variable.
func (s *selections) Reads(variable string) bool {
	return slices.ContainsFunc(s.paths, func(p Path) bool { return p.Variable == variable })
}

// Result returns the path of the value that the expression yields, if it does no more than select that value or filter it.
func (s *selections) Result() (Path, bool) {
	if s.result == nil {
		return Path{}, false
	}
	return *s.result, true
}

// scope maps each name that is visible to its path. That is nil for a macro's variable whose origin is unknown.
type scope map[string]*Path

func findSelections(parsed *ast.AST, vars []string) *selections {
	f := &selectionFinder{selections: selections{keys: map[string]bool{}}, global: scope{}, seen: map[string]bool{}}
	for _, name := range vars {
		f.global[name] = &Path{Variable: name}
	}
	f.result = f.visit(parsed.Expr(), f.global)
	f.record(f.result)
	found := f.selections
	return &found
}

type selectionFinder struct {
	selections
	global scope
	seen   map[string]bool
}

func (f *selectionFinder) record(p *Path) {
	if p == nil {
		return
	}
	// String would not tell a["b.c"] from a.b.c.
	if id := fmt.Sprintf("%s%q", p.Variable, p.Fields); !f.seen[id] {
		f.seen[id], f.paths = true, append(f.paths, *p)
	}
}

// use records the paths of expressions whose values are used as they are.
func (f *selectionFinder) use(names scope, exprs ...ast.Expr) {
	for _, e := range exprs {
		f.record(f.visit(e, names))
	}
}

// maxPathFields is far above any real path. It keeps a long chain from being copied at every step.
const maxPathFields = 32

func (f *selectionFinder) extend(p *Path, field string) *Path {
	if p == nil || len(p.Fields) == maxPathFields {
		f.record(p)
		return nil
	}
	return new(p.Select(field))
}

// visit returns the path that e yields, or nil. The caller extends or records it.
func (f *selectionFinder) visit(e ast.Expr, names scope) *Path {
	switch e.Kind() {
	case ast.IdentKind:
		if name, isGlobal := strings.CutPrefix(e.AsIdent(), "."); isGlobal {
			return f.global[name]
		}
		return names[e.AsIdent()]
	case ast.SelectKind:
		f.keys[e.AsSelect().FieldName()] = true
		p := f.extend(f.visit(e.AsSelect().Operand(), names), e.AsSelect().FieldName())
		if !e.AsSelect().IsTestOnly() {
			return p
		}
		f.record(p)
	case ast.CallKind:
		return f.visitCall(e.AsCall(), names)
	case ast.ListKind:
		f.use(names, e.AsList().Elements()...)
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			f.use(names, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
	case ast.StructKind:
		for _, field := range e.AsStruct().Fields() {
			f.use(names, field.AsStructField().Value())
		}
	case ast.ComprehensionKind:
		return f.visitMacro(e.AsComprehension(), names)
	}
	return nil
}

func (f *selectionFinder) visitCall(call ast.CallExpr, names scope) *Path {
	args := call.Args()
	if call.IsMemberFunction() {
		args = append([]ast.Expr{call.Target()}, args...)
	}
	if len(args) == 0 {
		return nil
	}
	switch call.FunctionName() {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		field := Each
		if key, isLiteral := args[1].AsLiteral().(types.String); isLiteral {
			field, f.keys[string(key)] = string(key), true
		}
		f.use(names, args[1])
		return f.extend(f.visit(args[0], names), field)
	case overloads.TypeConvertDyn, inOrderFunction, "value", "orValue":
		f.use(names, args[1:]...)
		return f.visit(args[0], names)
	}
	f.use(names, args...)
	return nil
}

// visitMacro returns a path only for filter, whose items are those of the list that it is called on.
func (f *selectionFinder) visitMacro(loop ast.ComprehensionExpr, names scope) *Path {
	over, initial := f.visit(loop.IterRange(), names), f.visit(loop.AccuInit(), names)
	f.record(over)
	f.record(initial)
	inner := maps.Clone(names)
	inner[loop.AccuVar()] = initial // This is how cel.bind and optMap bind the user's variable.
	f.use(inner, loop.Result())
	if item := f.extend(over, Each); loop.HasIterVar2() {
		inner[loop.IterVar()], inner[loop.IterVar2()] = nil, item
	} else {
		inner[loop.IterVar()] = item
	}
	f.use(inner, loop.LoopCondition(), loop.LoopStep())
	if isFilter(loop) {
		return over
	}
	return nil
}

// isFilter recognises the step that filter expands to, which is: CONDITION ? result + [ITEM] : result.
func isFilter(loop ast.ComprehensionExpr) bool {
	step := loop.LoopStep().AsCall()
	if step.FunctionName() != operators.Conditional || loop.HasIterVar2() {
		return false
	}
	add := step.Args()[1].AsCall()
	if add.FunctionName() != operators.Add {
		return false
	}
	added := add.Args()[1].AsList().Elements()
	return len(added) == 1 && added[0].AsIdent() == loop.IterVar()
}
