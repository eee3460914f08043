package expression

import (
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// listFunctions are those that the API server's CEL adds to lists.
func listFunctions() []cel.EnvOption {
	list := cel.ListType(cel.DynType)
	position := func(name string, last bool) cel.EnvOption {
		return binaryMethod(name, list, cel.DynType, cel.IntType, func(l, item ref.Val) ref.Val { return indexOf(l.(traits.Lister), item, last) })
	}
	return []cel.EnvOption{
		method("isSorted", list, cel.BoolType, isSorted),
		method("sum", list, cel.DynType, sum),
		method("min", list, cel.DynType, func(l traits.Lister) ref.Val { return extreme(l, types.IntNegOne) }),
		method("max", list, cel.DynType, func(l traits.Lister) ref.Val { return extreme(l, types.IntOne) }),
		position("indexOf", false),
		position("lastIndexOf", true),
		binaryMethod("includes", cel.DynType, cel.DynType, cel.BoolType, func(target, item ref.Val) ref.Val {
			if l, isList := target.(traits.Lister); isList {
				return l.Contains(item)
			}
			return target.Equal(item)
		}),
	}
}

func compare(a, b ref.Val) ref.Val {
	if comparer, ok := a.(traits.Comparer); ok {
		return comparer.Compare(b)
	}
	return types.NoSuchOverloadErr()
}

func isSorted(l traits.Lister) ref.Val {
	for i := types.IntOne; i < types.Int(items(l)); i++ {
		if order := compare(l.Get(i-1), l.Get(i)); types.IsError(order) {
			return order
		} else if order == types.IntOne {
			return types.False
		}
	}
	return types.True
}

// extreme returns the first item that no other compares to as beyond.
func extreme(l traits.Lister, beyond types.Int) ref.Val {
	if items(l) == 0 {
		return failure("an empty list has no min or max")
	}
	best := l.Get(types.IntZero)
	for i := range types.Int(items(l)) {
		if order := compare(l.Get(i), best); types.IsError(order) {
			return order
		} else if order == beyond {
			best = l.Get(i)
		}
	}
	return best
}

func sum(l traits.Lister) ref.Val {
	var total ref.Val = types.IntZero
	for i := range types.Int(items(l)) {
		switch item := l.Get(i); item.(type) {
		case types.Int, types.Uint, types.Double, types.Duration:
			if i > 0 {
				item = total.(traits.Adder).Add(item)
			}
			if total = item; types.IsError(total) {
				return total
			}
		default:
			return failure("sum takes numbers or durations")
		}
	}
	return total
}

func indexOf(l traits.Lister, item ref.Val, last bool) types.Int {
	n := types.Int(items(l))
	for i := range n {
		if last {
			i = n - 1 - i
		}
		if l.Get(i).Equal(item) == types.True {
			return i
		}
	}
	return -1
}
