package watchconfig

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"
	kjson "sigs.k8s.io/json"

	"github.com/watchwright/watchwright/internal/quantity"
)

// DecodeConfig reads Config into a pointer to a struct with json tags. Fields that Config leaves out keep
// their values. Names are case-sensitive. The error has every unknown field and wrong value, with its line.
func (h Handler) DecodeConfig(into any) error {
	t := reflect.TypeOf(into)
	if t == nil || t.Kind() != reflect.Pointer {
		return fmt.Errorf("DecodeConfig needs a pointer, not %T", into)
	}
	if len(h.Config) == 0 {
		return nil
	}
	ps := newProblems(h.source)
	at := h.entry.field("config")
	if checkJSON(ps, at, h.Config, t); len(ps.list) == 0 {
		if err := kjson.UnmarshalCaseSensitivePreserveInts(h.Config, into); err != nil {
			ps.add(at, "%w", err)
		}
	}
	return ps.err()
}

// checkJSON compares data with its Go type. A decoder would stop at the first error, and does not know line numbers.
func checkJSON(ps *problems, at *path, data json.RawMessage, t reflect.Type) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch kind := t.Kind(); {
	case decodesItself(t):
		checkValue(ps, at, data, t)
	case kind == reflect.Struct && json.Unmarshal(data, &object) == nil:
		known := jsonFields(t)
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if field, ok := known[key]; !ok {
				ps.unknownField(at, key, slices.Collect(maps.Keys(known)))
			} else if field.Type != nil {
				checkJSON(ps, at.field(key), object[key], field.Type)
			}
		}
	case kind == reflect.Map && json.Unmarshal(data, &object) == nil:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			checkJSON(ps, at.field(key), object[key], t.Elem())
		}
	case (kind == reflect.Slice || kind == reflect.Array) && json.Unmarshal(data, &list) == nil:
		for i, item := range list {
			checkJSON(ps, at.item(i), item, t.Elem())
		}
	default:
		checkValue(ps, at, data, t)
	}
}

func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

var fieldsByType sync.Map

// jsonFields returns a struct's fields by their JSON names. The type is nil for one with the string option.
// The map is shared, and must not be changed.
func jsonFields(t reflect.Type) map[string]reflect.StructField {
	known, _ := fieldsByType.Load(t)
	if fields, ok := known.(map[string]reflect.StructField); ok {
		return fields
	}
	own, promoted := map[string]reflect.StructField{}, map[string]reflect.StructField{}
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case tag == "-":
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct && inner != t:
			for name, field := range jsonFields(inner) {
				field.Index = slices.Concat(f.Index, field.Index)
				promoted[name] = field
			}
		case !f.IsExported():
		case slices.Contains(strings.Split(options, ","), "string"):
			own[cmp.Or(name, f.Name)] = reflect.StructField{Tag: f.Tag}
		default:
			own[cmp.Or(name, f.Name)] = f
		}
	}
	maps.Copy(promoted, own)
	fieldsByType.Store(t, promoted)
	return promoted
}

// checkValue reports a value that does not decode into t. It never quotes the value, which may be a credential.
func checkValue(ps *problems, at *path, data json.RawMessage, t reflect.Type) {
	decode := json.Unmarshal
	if t == reflect.TypeFor[resource.Quantity]() {
		decode = quantity.Unmarshal // It refuses the exponents that would keep a Quantity busy for hours.
	}
	err := decode(data, reflect.New(t).Interface())
	var refused *quantity.Error
	var mismatch *json.UnmarshalTypeError
	switch {
	case err == nil:
	case errors.As(err, &refused):
		ps.add(at, "%w", refused.Err)
	case !errors.As(err, &mismatch):
		ps.add(at, "%w", err)
	case t.Name() == "Duration" && t.Kind() == reflect.Struct:
		ps.add(at, "must be a duration such as 30s or 10m")
	case mismatch.Type.Kind() == reflect.String && mismatch.Value != "object" && mismatch.Value != "array":
		ps.add(at, "must be a string; quote it")
	default:
		ps.add(at, "must be %s", describeType(mismatch.Type))
	}
}

func describeType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		return "true or false"
	case zero.CanInt():
		return fmt.Sprintf("a whole number of at most %d bits", t.Bits())
	case zero.CanUint():
		return fmt.Sprintf("a whole number of at most %d bits, and not negative", t.Bits())
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return "a list"
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Map:
		return "a mapping"
	}
	return "a string"
}
