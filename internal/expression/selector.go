package expression

import (
	"reflect"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/labels"
)

func selectorFunctions() []cel.EnvOption {
	return []cel.EnvOption{
		function("isSelector", cel.StringType, cel.BoolType, func(v ref.Val) ref.Val { return types.Bool(parseSelector(v) != nil) }),
		cel.Function("matchesSelector", cel.Overload("matches_selector", []*cel.Type{anyMap, cel.StringType}, cel.BoolType, cel.BinaryBinding(matchesSelector))),
	}
}

// parseSelector returns nil for a selector that is malformed or too long.
func parseSelector(v ref.Val) labels.Selector {
	if length(v) <= maxLength {
		if selector, err := labels.Parse(text(v)); err == nil {
			return selector
		}
	}
	return nil
}

func matchesSelector(m, source ref.Val) ref.Val {
	selector := parseSelector(source)
	if selector == nil {
		return failure("the text is not a label selector")
	}
	set, err := m.ConvertToNative(reflect.TypeFor[labels.Set]())
	if err != nil {
		return failure("matchesSelector takes a map of strings")
	}
	return types.Bool(selector.Matches(set.(labels.Set)))
}
