package expression

import (
	"bytes"
	"reflect"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/watchwright/watchwright/internal/validjson"
)

// maxScans is how many members of one object are looked for in its text. After that it is cheaper to decode them all.
const maxScans = 16

// Decode returns valid JSON as the value of a variable. Of an object it decodes only the members that expressions select, so the
// value keeps the text, and is not safe for concurrent use.
func Decode(text []byte) Value {
	if len(text) > 0 && text[0] == '{' {
		return &jsonObject{text: text}
	}
	return decodeWhole(text)
}

func decodeWhole(text []byte) Value {
	var decoded any
	_ = validjson.Unmarshal(text, &decoded) // It fails only on a number beyond float64, which the API server refuses.
	return types.DefaultTypeAdapter.NativeToValue(decoded)
}

// jsonObject is a CEL map over the text of an object.
type jsonObject struct {
	text []byte
	// selected holds the members that have been looked for, with nil for one that is absent.
	selected []member
	decoded  traits.Mapper
	size     types.Int
	// scanned holds the names and texts of the first members, once Size has passed over them.
	scanned [][2][]byte
}

type member struct {
	name  types.String
	value ref.Val
}

func (o *jsonObject) whole() traits.Mapper {
	if o.decoded == nil {
		o.decoded = decodeWhole(o.text).(traits.Mapper)
	}
	return o.decoded
}

func (o *jsonObject) Find(key ref.Val) (value ref.Val, found bool) {
	wanted, isText := key.(types.String)
	if !isText || o.decoded != nil || len(o.selected) == maxScans {
		return o.whole().Find(key)
	}
	for _, m := range o.selected {
		if m.name == wanted {
			return m.value, m.value != nil
		}
	}
	if text := o.textOf(string(wanted)); text != nil {
		value = Decode(text)
	}
	o.selected = append(o.selected, member{wanted, value})
	return value, value != nil
}

func (o *jsonObject) textOf(wanted string) []byte {
	for _, m := range o.scanned {
		if string(validjson.Unquote(m[0])) == wanted {
			return m[1]
		}
	}
	for name, text := range validjson.Members(o.text) {
		if string(validjson.Unquote(name)) == wanted {
			return text
		}
	}
	return nil
}

func (o *jsonObject) Get(key ref.Val) ref.Val {
	if value, found := o.Find(key); found {
		return value
	}
	return o.whole().Get(key)
}

func (o *jsonObject) Contains(key ref.Val) ref.Val {
	_, found := o.Find(key)
	return types.Bool(found)
}

func (o *jsonObject) Equal(other ref.Val) ref.Val {
	if same, isText := other.(*jsonObject); isText && bytes.Equal(o.text, same.text) {
		return types.True
	}
	return o.whole().Equal(other)
}

// Size decodes nothing, because CEL asks for it to learn the cost of every comparison, even one with null.
func (o *jsonObject) Size() ref.Val {
	if o.size == 0 {
		for name, text := range validjson.Members(o.text) {
			if o.size++; o.size <= maxScans {
				o.scanned = append(o.scanned, [2][]byte{name, text})
			}
		}
	}
	return o.size
}

func (o *jsonObject) IsZeroValue() bool                { return o.Size() == types.IntZero }
func (o *jsonObject) Iterator() traits.Iterator        { return o.whole().Iterator() }
func (o *jsonObject) Type() ref.Type                   { return types.MapType }
func (o *jsonObject) Value() any                       { return o.whole().Value() }
func (o *jsonObject) ConvertToType(t ref.Type) ref.Val { return o.whole().ConvertToType(t) }

func (o *jsonObject) ConvertToNative(t reflect.Type) (any, error) {
	return o.whole().ConvertToNative(t)
}
