package expression

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Native returns a copy of v that is made of nil, bool, int64, float64, string, []byte, [time.Time], [time.Duration],
// [resource.Quantity], []any and map[string]any. An empty optional is left out of a list or a map, and is otherwise nil.
func Native(v Value) (any, error) {
	return convert(v, func(scalar any) (any, error) { return scalar, nil })
}

// JSON is [Native] with only the types of decoded JSON. Bytes become base64, and timestamps, durations and quantities
// become the text that Kubernetes uses for them.
func JSON(v Value) (any, error) {
	return convert(v, func(scalar any) (any, error) {
		switch s := scalar.(type) {
		case []byte:
			return base64.StdEncoding.EncodeToString(s), nil
		case time.Time:
			return s.UTC().Format(time.RFC3339Nano), nil
		case time.Duration:
			return s.String(), nil
		case resource.Quantity:
			return s.String(), nil
		case float64:
			if math.IsNaN(s) || math.IsInf(s, 0) {
				return nil, errors.New("a number is not finite")
			}
			if s == math.Trunc(s) && math.Abs(s) < 1<<53 {
				return int64(s), nil // That is how it comes back from the API server.
			}
		}
		return scalar, nil
	})
}

func unwrapOptional(v Value) (inner Value, present bool) {
	for {
		optional, ok := v.(*types.Optional)
		if !ok {
			return v, true
		}
		if !optional.HasValue() {
			return types.NullValue, false
		}
		v = optional.GetValue()
	}
}

func convert(v Value, scalar func(any) (any, error)) (any, error) {
	v, _ = unwrapOptional(v)
	switch v := v.(type) {
	case types.Null:
		return nil, nil
	case types.Bool, types.Int, types.Double, types.String, types.Bytes, types.Timestamp, types.Duration, quantityValue:
		return scalar(v.Value())
	case ext.IP, ext.CIDR:
		return scalar(fmt.Sprint(v.Value()))
	case types.Uint:
		if v > math.MaxInt64 {
			return scalar(float64(v))
		}
		return scalar(int64(v))
	case traits.Mapper:
		return convertMap(v, scalar)
	case traits.Lister:
		out := make([]any, 0, items(v))
		for it := v.Iterator(); it.HasNext() == types.True; {
			if item, present := unwrapOptional(it.Next()); present {
				converted, err := convert(item, scalar)
				if err != nil {
					return nil, err
				}
				out = append(out, converted)
			}
		}
		return out, nil
	}
	return nil, fmt.Errorf("a value of type %s cannot be a result", v.Type().TypeName())
}

func convertMap(m traits.Mapper, scalar func(any) (any, error)) (any, error) {
	out := map[string]any{}
	for it := m.Iterator(); it.HasNext() == types.True; {
		key := it.Next()
		name, ok := key.(types.String)
		if !ok {
			return nil, fmt.Errorf("a map has a key of type %s, not string", key.Type().TypeName())
		}
		if item, present := unwrapOptional(m.Get(key)); present {
			var err error
			if out[string(name)], err = convert(item, scalar); err != nil {
				return nil, err
			}
		}
	}
	return out, nil
}
