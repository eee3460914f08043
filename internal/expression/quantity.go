package expression

import (
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/watchwright/watchwright/internal/quantity"
)

var quantityType = cel.OpaqueType("quantity")

// quantityValue is a resource quantity in CEL. Its methods have the names that the API server's CEL gives them.
type quantityValue struct {
	opaque
	q resource.Quantity
}

func (v quantityValue) Value() any { return v.q.DeepCopy() }

func (v quantityValue) Equal(other ref.Val) ref.Val {
	o, ok := other.(quantityValue)
	return types.Bool(ok && v.q.Equal(o.q))
}

// toQuantity also takes a number, because a quantity in a custom resource may be written as one.
func toQuantity(v ref.Val) ref.Val {
	switch v.(type) {
	case quantityValue:
		return v
	case types.String, types.Int, types.Uint, types.Double:
		if q, err := quantity.Parse(text(v.ConvertToType(types.StringType))); err == nil {
			return quantityValue{opaque{quantityType}, q}
		}
	}
	return failure("the value is not a quantity")
}

func quantityFunctions() []cel.EnvOption {
	unary := func(name string, result *cel.Type, run func(q resource.Quantity) ref.Val) cel.EnvOption {
		return method(name, quantityType, result, func(v quantityValue) ref.Val { return run(v.q.DeepCopy()) })
	}
	binary := func(name string, result *cel.Type, run func(a, b resource.Quantity) ref.Val) cel.EnvOption {
		return binaryMethod(name, quantityType, cel.DynType, result, func(a, b ref.Val) ref.Val {
			b = toQuantity(b)
			if other, ok := b.(quantityValue); ok {
				return run(a.(quantityValue).q.DeepCopy(), other.q.DeepCopy())
			}
			return b
		})
	}
	return []cel.EnvOption{
		function("quantity", cel.DynType, quantityType, toQuantity),
		function("isQuantity", cel.DynType, cel.BoolType, func(v ref.Val) ref.Val { return succeeded(toQuantity(v)) }),
		cel.Function("string", cel.Overload("quantity_to_string", []*cel.Type{quantityType}, cel.StringType,
			cel.UnaryBinding(func(v ref.Val) ref.Val { return types.String(new(v.(quantityValue).q.DeepCopy()).String()) }))),
		unary("sign", cel.IntType, func(q resource.Quantity) ref.Val { return types.Int(q.Sign()) }),
		unary("asApproximateFloat", cel.DoubleType, func(q resource.Quantity) ref.Val { return types.Double(q.AsApproximateFloat64()) }),
		unary("isInteger", cel.BoolType, func(q resource.Quantity) ref.Val { return types.Bool(q.CmpInt64(q.Value()) == 0) }),
		unary("asInteger", cel.IntType, func(q resource.Quantity) ref.Val {
			if n := q.Value(); q.CmpInt64(n) == 0 {
				return types.Int(n)
			}
			return failure("the quantity is not an integer")
		}),
		binary("add", quantityType, func(a, b resource.Quantity) ref.Val { a.Add(b); return quantityValue{opaque{quantityType}, a} }),
		binary("sub", quantityType, func(a, b resource.Quantity) ref.Val { a.Sub(b); return quantityValue{opaque{quantityType}, a} }),
		binary("compareTo", cel.IntType, func(a, b resource.Quantity) ref.Val { return types.Int(a.Cmp(b)) }),
		binary("isLessThan", cel.BoolType, func(a, b resource.Quantity) ref.Val { return types.Bool(a.Cmp(b) < 0) }),
		binary("isGreaterThan", cel.BoolType, func(a, b resource.Quantity) ref.Val { return types.Bool(a.Cmp(b) > 0) }),
	}
}
