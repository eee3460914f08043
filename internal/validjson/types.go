package validjson

import (
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// decoders holds the decoder of each type that has been a target.
var decoders sync.Map

func decoderFor(t reflect.Type) decoder {
	known, _ := decoders.Load(t)
	decode, ok := known.(decoder)
	if !ok {
		decode = *builder{}.decoder(t)
		decoders.Store(t, decode)
	}
	return decode
}

// builder makes decoders. It hands out a pointer before the decoder is there, because a type may contain itself.
type builder map[reflect.Type]*decoder

func (b builder) decoder(t reflect.Type) *decoder {
	if b[t] == nil {
		d := new(decoder)
		b[t] = d
		*d = b.build(t)
	}
	return b[t]
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func (b builder) build(t reflect.Type) decoder {
	switch {
	case t == reflect.TypeFor[metav1.Time]():
		return decodeTime
	case t == reflect.TypeFor[unstructured.Unstructured]():
		return decodeUnstructured
	case implements[json.Unmarshaler](t) && t.Name() != "":
		return decodeUnmarshaler
	case implements[json.Unmarshaler](t), implements[encoding.TextUnmarshaler](t):
		return refuse // Whether an unnamed struct's promoted method is called depends on where the struct is.
	case t == reflect.TypeFor[json.Number]():
		return decodeStock
	}
	switch t.Kind() {
	case reflect.String:
		return decodeString
	case reflect.Bool:
		return decodeBool
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return decodeInt
	case reflect.Pointer:
		return pointerDecoder(b.decoder(t.Elem()))
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return decodeBytes
		}
		return sliceDecoder(b.decoder(t.Elem()))
	case reflect.Map:
		if t.Key().Kind() == reflect.String && !implements[encoding.TextUnmarshaler](t.Key()) {
			return mapDecoder(b.decoder(t.Elem()))
		}
	case reflect.Interface:
		if t == reflect.TypeFor[any]() {
			return decodeInterface
		}
	case reflect.Struct:
		if fields := new(fieldTable); b.addFields(fields, t, nil) {
			return structDecoder(fields)
		}
	default:
	}
	return decodeStock
}

// refuse leaves the whole document to apimachinery.
func refuse(*cursor, reflect.Value) bool { return false }

type field struct {
	name   string
	index  []int
	decode *decoder
}

// fieldTable holds a struct's fields by the length of their names, which is quicker to search than a map.
type fieldTable [][]field

func (t *fieldTable) add(f field) {
	for len(*t) <= len(f.name) {
		*t = append(*t, nil)
	}
	(*t)[len(f.name)] = append((*t)[len(f.name)], f)
}

// find returns nil if there is no such field. No field's name is empty.
func (t *fieldTable) find(name []byte) *field {
	if len(name) >= len(*t) {
		return nil
	}
	for at, fields := 0, (*t)[len(name)]; at < len(fields); at++ {
		if f := &fields[at]; f.name[0] == name[0] && f.name == string(name) {
			return f
		}
	}
	return nil
}

var plainName = regexp.MustCompile(`^[-\w$./]*$`)

// addFields adds the fields of a struct and of those that it embeds. It returns false for a struct that needs one of
// encoding/json's finer rules: for names that clash, embedded pointers, odd names, and the option "string".
func (b builder) addFields(fields *fieldTable, t reflect.Type, index []int) bool {
	for i := range t.NumField() {
		f := t.Field(i)
		tag := f.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		path := append(slices.Clone(index), i)
		switch {
		case tag == "-", !f.IsExported() && !f.Anonymous:
			continue
		case f.Anonymous && name == "":
			if f.Type.Kind() != reflect.Struct || !b.addFields(fields, f.Type, path) {
				return false
			}
			continue
		case !f.IsExported(), !plainName.MatchString(name), slices.Contains(strings.Split(options, ","), "string"):
			return false
		case name == "":
			name = f.Name
		}
		if fields.find([]byte(name)) != nil {
			return false
		}
		fields.add(field{name, path, b.decoder(f.Type)})
	}
	return true
}
