package expression

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	kubejson "k8s.io/apimachinery/pkg/util/json"
)

// inOrderFunction is put around whatever a macro iterates over. An expression cannot spell the name.
const inOrderFunction = "@inOrder"

// library has the functions that this package adds to CEL.
type library struct{}

func (library) ProgramOptions() []cel.ProgramOption { return nil }

func (library) CompileOptions() []cel.EnvOption {
	return append(quantityFunctions(),
		function("toJSON", cel.DynType, cel.StringType, func(v ref.Val) ref.Val {
			var out strings.Builder
			return writeCanonicalJSON(&out, v, out.String)
		}),
		function("sha256", cel.DynType, cel.StringType, func(v ref.Val) ref.Val {
			hash := sha256.New()
			return writeCanonicalJSON(hash, v, func() string { return hex.EncodeToString(hash.Sum(nil)) })
		}),
		function("fromJSON", cel.StringType, cel.DynType, func(v ref.Val) ref.Val {
			var decoded any
			if kubejson.Unmarshal([]byte(text(v)), &decoded) != nil {
				return failure("fromJSON: the text is not JSON")
			}
			return types.DefaultTypeAdapter.NativeToValue(decoded)
		}),
		function("ready", cel.DynType, cel.BoolType, ready),
		function(inOrderFunction, cel.DynType, cel.DynType, inOrder),
	)
}

func function(name string, arg, result *cel.Type, run func(ref.Val) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.Overload(name+"_value", []*cel.Type{arg}, result, cel.UnaryBinding(run)))
}

func failure(message string) ref.Val { return types.WrapErr(functionError(message)) }

// writeCanonicalJSON writes v as JSON with sorted keys, no spaces and no needless escapes, and then returns result().
// Digests of that form are stored in clusters, where a change to it would restart workloads.
func writeCanonicalJSON(w io.Writer, v ref.Val, result func() string) ref.Val {
	value, err := JSON(v)
	if err != nil {
		return failure(err.Error())
	}
	if json.MarshalWrite(w, value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)) != nil {
		return failure("the value has no JSON form")
	}
	return types.String(result())
}

// inOrder makes a map iterate over its keys in order. Go's own order is random.
func inOrder(v ref.Val) ref.Val {
	m, isMap := v.(traits.Mapper)
	if !isMap {
		return v
	}
	var keys []ref.Val
	for it := m.Iterator(); it.HasNext() == types.True; {
		keys = append(keys, it.Next())
	}
	slices.SortFunc(keys, func(a, b ref.Val) int {
		if comparer, ok := a.(traits.Comparer); ok && a.Type() == b.Type() {
			order, _ := comparer.Compare(b).(types.Int)
			return int(order)
		}
		return cmp.Compare(a.Type().TypeName(), b.Type().TypeName())
	})
	return orderedMap{m, types.NewRefValList(types.DefaultTypeAdapter, keys)}
}

type orderedMap struct {
	traits.Mapper
	keys traits.Lister
}

func (m orderedMap) Iterator() traits.Iterator { return m.keys.Iterator() }
