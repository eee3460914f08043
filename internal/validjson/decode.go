package validjson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Unmarshal replaces what into points to. The result and the error are those of apimachinery's Unmarshal into a zero
// value: names are case-sensitive, and a whole number in an interface is an int64. It keeps no part of data.
//
// It decodes only the common types itself. It leaves the others, and every document that does not fit its type, to
// apimachinery. The quick libraries that exist either ignore case or read whole numbers as floats.
func Unmarshal(data []byte, into any) error {
	if text, _ := into.(*json.RawMessage); text != nil {
		*text = bytes.Clone(bytes.TrimSpace(data))
		return nil
	}
	if pointer := reflect.ValueOf(into); pointer.Kind() == reflect.Pointer && !pointer.IsNil() {
		target := pointer.Elem()
		target.SetZero()
		if decoderFor(target.Type())(&cursor{data: data}, target) {
			return nil
		}
		target.SetZero()
	}
	return kjson.Unmarshal(bytes.Clone(data), into)
}

// Select decodes what lies at the given paths of a value, and the objects that lead there. A list or a scalar on the way is
// decoded whole, so following one of the paths gives what it would in the whole value.
func Select(data []byte, paths [][]string) any {
	c := cursor{data: data}
	return c.selected(paths)
}

func (c *cursor) selected(paths [][]string) any {
	if slices.ContainsFunc(paths, func(path []string) bool { return len(path) == 0 }) || !c.open('{') {
		value, _ := c.untyped() // It fails only on a number beyond float64, which the API server refuses.
		return value
	}
	object := map[string]any{}
	for c.more() {
		name, below := c.content(), make([][]string, 0, 8)
		for _, path := range paths {
			if path[0] == string(name) {
				below = append(below, path[1:])
			}
		}
		if len(below) == 0 {
			c.value()
		} else {
			object[string(name)] = c.selected(below)
		}
	}
	return object
}

// decoder reads the next value into an addressable v. It returns false if the value does not fit.
type decoder func(c *cursor, v reflect.Value) bool

// null takes a null, if one comes next.
func (c *cursor) null() bool { return c.peek() == 'n' && c.value() != nil }

func decodeStock(c *cursor, v reflect.Value) bool {
	return kjson.Unmarshal(bytes.Clone(c.value()), v.Addr().Interface()) == nil
}

func decodeUnmarshaler(c *cursor, v reflect.Value) bool {
	u, ok := v.Addr().Interface().(json.Unmarshaler)
	return ok && u.UnmarshalJSON(bytes.Clone(c.value())) == nil
}

// decodeTime does what Time's UnmarshalJSON does, without starting another decoder. A Pod has a dozen.
func decodeTime(c *cursor, v reflect.Value) bool {
	t, ok := v.Addr().Interface().(*metav1.Time)
	if !ok || c.peek() != '"' {
		return decodeUnmarshaler(c, v)
	}
	parsed, err := time.Parse(time.RFC3339, c.text())
	t.Time = parsed.Local()
	return err == nil
}

// decodeUnstructured does what Unstructured's UnmarshalJSON does, which fails for an object with no kind.
func decodeUnstructured(c *cursor, v reflect.Value) bool {
	u, ok := v.Addr().Interface().(*unstructured.Unstructured)
	if !ok || c.peek() != '{' {
		return decodeUnmarshaler(c, v)
	}
	u.Object, ok = c.untypedObject()
	return ok && u.GroupVersionKind().Kind != ""
}

func decodeString(c *cursor, v reflect.Value) bool {
	if c.peek() != '"' {
		return c.null()
	}
	v.SetString(c.text())
	return true
}

func decodeBytes(c *cursor, v reflect.Value) bool {
	if c.peek() != '"' {
		return decodeStock(c, v)
	}
	data, err := base64.StdEncoding.AppendDecode([]byte{}, Unquote(c.value()))
	v.SetBytes(data)
	return err == nil
}

func decodeBool(c *cursor, v reflect.Value) bool {
	kind := c.peek()
	if kind != 't' && kind != 'f' {
		return c.null()
	}
	c.value()
	v.SetBool(kind == 't')
	return true
}

func decodeInt(c *cursor, v reflect.Value) bool {
	if c.null() {
		return true
	}
	n, err := strconv.ParseInt(string(c.value()), 10, v.Type().Bits())
	v.SetInt(n)
	return err == nil
}

func decodeInterface(c *cursor, v reflect.Value) bool {
	value, ok := c.untyped()
	v.Set(reflect.ValueOf(&value).Elem())
	return ok
}

// untyped decodes a value whose type is not known.
func (c *cursor) untyped() (value any, ok bool) {
	switch kind := c.peek(); kind {
	case '{':
		return c.untypedObject()
	case '[':
		array := []any{}
		for c.at++; c.more(); array = append(array, value) {
			if value, ok = c.untyped(); !ok {
				return nil, false
			}
		}
		return array, true
	case '"':
		return c.text(), true
	case 't', 'f':
		c.value()
		return kind == 't', true
	case 'n':
		return nil, c.null()
	}
	number := string(c.value())
	if whole, err := strconv.ParseInt(number, 10, 64); err == nil {
		return whole, true
	}
	fraction, err := strconv.ParseFloat(number, 64)
	return fraction, err == nil
}

// untypedObject counts the members before it makes the map, because growing a map costs more than filling it.
func (c *cursor) untypedObject() (map[string]any, bool) {
	type member struct {
		name  string
		value any
	}
	members := make([]member, 0, 16)
	for c.at++; c.more(); {
		name := c.text()
		value, ok := c.untyped()
		if !ok {
			return nil, false
		}
		members = append(members, member{name, value})
	}
	object := make(map[string]any, len(members))
	for _, m := range members {
		object[m.name] = m.value
	}
	return object, true
}

// nilable makes a null set a pointer, slice or map to nil.
func nilable(decode decoder) decoder {
	return func(c *cursor, v reflect.Value) bool {
		if c.null() {
			v.SetZero()
			return true
		}
		return decode(c, v)
	}
}

func pointerDecoder(element *decoder) decoder {
	return nilable(func(c *cursor, v reflect.Value) bool {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return (*element)(c, v.Elem())
	})
}

func sliceDecoder(element *decoder) decoder {
	return nilable(func(c *cursor, v reflect.Value) bool {
		// A slice that is already set has its name twice in the object, and is left to apimachinery.
		if !v.IsNil() || !c.open('[') {
			return false
		}
		for n := 0; c.more(); n++ {
			v.Grow(1)
			v.SetLen(n + 1)
			if !(*element)(c, v.Index(n)) {
				return false
			}
		}
		if v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		}
		return true
	})
}

func mapDecoder(element *decoder) decoder {
	return nilable(func(c *cursor, v reflect.Value) bool {
		if !c.open('{') {
			return false
		}
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		for c.more() {
			key.SetString(c.text())
			value.SetZero()
			if !(*element)(c, value) {
				return false
			}
			v.SetMapIndex(key, value)
		}
		return true
	})
}

func structDecoder(fields *fieldTable) decoder {
	return func(c *cursor, v reflect.Value) bool {
		if !c.open('{') {
			return c.null()
		}
		for c.more() {
			if f := fields.find(c.content()); f == nil {
				c.value()
			} else if !(*f.decode)(c, v.FieldByIndex(f.index)) {
				return false
			}
		}
		return true
	}
}
