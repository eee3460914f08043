package expression

import (
	"cmp"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"hash/fnv"
	"io"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	kubejson "k8s.io/apimachinery/pkg/util/json"
)

// inOrderFunction is put around whatever a macro iterates over. An expression cannot spell the name.
const inOrderFunction = "@inOrder"

// library returns the functions that this package adds to CEL.
func library() []cel.EnvOption {
	return append(slices.Concat(quantityFunctions(), listFunctions(), regexFunctions(), urlFunctions(), semverFunctions(), selectorFunctions()),
		function("toJSON", cel.DynType, cel.StringType, func(v ref.Val) ref.Val {
			var out strings.Builder
			return writeCanonicalJSON(&out, v, out.String)
		}),
		function("sha256", cel.DynType, cel.StringType, func(v ref.Val) ref.Val {
			digest := sha256.New()
			return writeCanonicalJSON(digest, v, func() string { return hex.EncodeToString(digest.Sum(nil)) })
		}),
		hashFunction("hash.sha256", sha256.New),
		hashFunction("hash.md5", md5.New),
		hashFunction("hash.fnv64a", fnv.New64a),
		function("fromJSON", cel.StringType, cel.DynType, func(v ref.Val) ref.Val {
			var decoded any
			if kubejson.Unmarshal([]byte(text(v)), &decoded) != nil {
				return failure("fromJSON: the text is not JSON")
			}
			return types.DefaultTypeAdapter.NativeToValue(decoded)
		}),
		function("toYAML", cel.DynType, cel.StringType, toYAML),
		binaryMethod("merge", anyMap, anyMap, anyMap, merge),
		function(withoutDaysFunction, cel.DynType, cel.DynType, withoutDays),
		function("ready", cel.DynType, cel.BoolType, ready),
		function(inOrderFunction, cel.DynType, cel.DynType, inOrder),
	)
}

func function(name string, arg, result *cel.Type, run func(ref.Val) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.Overload(name+"_value", []*cel.Type{arg}, result, cel.UnaryBinding(run)))
}

// method declares a method with no arguments. CEL has checked the receiver's type by the time that run is called.
func method[T ref.Val](name string, receiver, result *cel.Type, run func(T) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.MemberOverload(receiver.TypeName()+"_"+name, []*cel.Type{receiver}, result,
		cel.UnaryBinding(func(v ref.Val) ref.Val { return run(v.(T)) })))
}

func binaryMethod(name string, receiver, arg, result *cel.Type, run func(a, b ref.Val) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.MemberOverload(receiver.TypeName()+"_"+name, []*cel.Type{receiver, arg}, result, cel.BinaryBinding(run)))
}

func hashFunction[H hash.Hash](name string, start func() H) cel.EnvOption {
	return function(name, cel.StringType, cel.BytesType, func(v ref.Val) ref.Val {
		digest := start()
		_, _ = io.WriteString(digest, text(v)) // A hash never fails.
		return types.Bytes(digest.Sum(nil))
	})
}

func succeeded(v ref.Val) ref.Val { return types.Bool(!types.IsError(v)) }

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

func toYAML(v ref.Val) ref.Val {
	value, err := JSON(v)
	if err != nil {
		return failure(err.Error())
	}
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if encoder.Encode(value) != nil || encoder.Close() != nil {
		return failure("the value has no YAML form")
	}
	return types.String(out.String())
}

var anyMap = cel.MapType(cel.DynType, cel.DynType)

func merge(base, top ref.Val) ref.Val {
	merged := map[ref.Val]ref.Val{}
	for _, m := range []traits.Mapper{base.(traits.Mapper), top.(traits.Mapper)} {
		for it := m.Iterator(); it.HasNext() == types.True; {
			key := it.Next()
			merged[key] = m.Get(key)
		}
	}
	return types.NewRefValMap(types.DefaultTypeAdapter, merged)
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
