package objects

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

func memory(p unsafe.Pointer, size uintptr) []byte { return unsafe.Slice((*byte)(p), size) }

func refuse(e *encoder, _ unsafe.Pointer) { e.refused = true }

var locationType = reflect.TypeFor[*time.Location]()

func (c *coder) build() {
	switch t, kind := c.goType, c.goType.Kind(); {
	case t == locationType:
		c.buildLocation()
	case reflect.Bool <= kind && kind <= reflect.Complex128:
		size := t.Size()
		c.encode = func(e *encoder, p unsafe.Pointer) { e.body = append(e.body, memory(p, size)...) }
		c.decode = func(d *decoder, p unsafe.Pointer) { copy(memory(p, size), d.take(int(size))) }
	case kind == reflect.String:
		c.encode = func(e *encoder, p unsafe.Pointer) { e.text(*(*string)(p)) }
		c.decode = func(d *decoder, p unsafe.Pointer) { *(*string)(p) = d.text() }
	case kind == reflect.Struct:
		c.buildStruct()
	case kind == reflect.Pointer:
		c.buildPointer()
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		c.buildBytes()
	case kind == reflect.Slice:
		c.buildSlice()
	case kind == reflect.Map && t.ConvertibleTo(reflect.TypeFor[map[string]string]()):
		c.buildStringMap()
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		c.buildMap()
	case kind == reflect.Interface:
		c.buildInterface()
	default:
		c.encode = refuse
	}
}

// buildLocation keeps the identity of the two locations that package time compares by address.
func (c *coder) buildLocation() {
	known := []*time.Location{nil, time.Local, time.UTC}
	c.encode = func(e *encoder, p unsafe.Pointer) {
		at := slices.Index(known, *(**time.Location)(p))
		e.refused = e.refused || at < 0
		e.number(at)
	}
	c.decode = func(d *decoder, p unsafe.Pointer) { *(**time.Location)(p) = known[d.number()] }
}

func (c *coder) buildStruct() {
	type field struct {
		*coder
		offset, size uintptr
	}
	var fields []field
	for f := range c.goType.Fields() {
		with := &coder{encode: refuse}
		// What a type refers to in private may be shared or compared by address, as in a protobuf message.
		if kind := f.Type.Kind(); f.IsExported() || f.Type == locationType || kind != reflect.Pointer && kind != reflect.Map && kind != reflect.Interface {
			with = register(f.Type)
		}
		fields = append(fields, field{with, f.Offset, f.Type.Size()})
	}
	c.encode = func(e *encoder, p unsafe.Pointer) {
		for at, f := range fields {
			if f.size > 0 && slices.ContainsFunc(memory(unsafe.Add(p, f.offset), f.size), func(b byte) bool { return b != 0 }) {
				e.number(at + 1)
				f.encode(e, unsafe.Add(p, f.offset))
			}
		}
		e.number(0)
	}
	c.decode = func(d *decoder, p unsafe.Pointer) {
		for at := d.number(); at > 0; at = d.number() {
			f := &fields[at-1]
			f.decode(d, unsafe.Add(p, f.offset))
		}
	}
}

func (c *coder) buildPointer() {
	element := register(c.goType.Elem())
	c.encode = func(e *encoder, p unsafe.Pointer) {
		target := *(*unsafe.Pointer)(p)
		if e.length(0, target == nil); target != nil {
			e.follow(element, target)
		}
	}
	c.decode = func(d *decoder, p unsafe.Pointer) {
		if d.number() > 0 {
			*(*unsafe.Pointer)(p) = d.fresh(element).UnsafePointer()
		}
	}
}

func (c *coder) buildBytes() {
	c.encode = func(e *encoder, p unsafe.Pointer) {
		data := *(*[]byte)(p)
		e.length(len(data), data == nil)
		e.body = append(e.body, data...)
	}
	c.decode = func(d *decoder, p unsafe.Pointer) {
		if n := d.number() - 1; n >= 0 {
			taken := d.take(n)
			data := make([]byte, len(taken))
			copy(data, taken)
			*(*[]byte)(p) = data
		}
	}
}

func (c *coder) buildSlice() {
	element, size := register(c.goType.Elem()), int(c.goType.Elem().Size())
	c.encode = func(e *encoder, p unsafe.Pointer) {
		v := reflect.NewAt(c.goType, p).Elem()
		e.length(v.Len(), v.IsNil())
		for at := range v.Len() {
			e.follow(element, unsafe.Add(v.UnsafePointer(), at*size))
		}
	}
	c.decode = func(d *decoder, p unsafe.Pointer) {
		n := d.number() - 1
		if n < 0 {
			return
		}
		var first unsafe.Pointer
		if n == 1 { // This saves MakeSlice's second allocation.
			first = reflect.New(element.goType).UnsafePointer()
		} else {
			first = reflect.MakeSlice(c.goType, n, n).UnsafePointer()
		}
		for at := range n {
			element.decode(d, unsafe.Add(first, at*size))
		}
		*(*[]struct{})(p) = unsafe.Slice((*struct{})(first), n) // Every slice has the same header.
	}
}

// buildStringMap is for labels and annotations, which every object has.
func (c *coder) buildStringMap() {
	c.encode = func(e *encoder, p unsafe.Pointer) {
		m := *(*map[string]string)(p)
		e.length(len(m), m == nil)
		for _, key := range slices.Sorted(maps.Keys(m)) {
			e.text(key)
			e.text(m[key])
		}
	}
	c.decode = func(d *decoder, p unsafe.Pointer) {
		if n := d.number() - 1; n >= 0 {
			m := make(map[string]string, n)
			for range n {
				key := d.text()
				m[key] = d.text()
			}
			*(*map[string]string)(p) = m
		}
	}
}

// buildMap sorts the keys, so that similar objects have similar bodies.
func (c *coder) buildMap() {
	element := register(c.goType.Elem())
	c.encode = func(e *encoder, p unsafe.Pointer) {
		m := reflect.NewAt(c.goType, p).Elem()
		e.length(m.Len(), m.IsNil())
		keys := m.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			e.text(key.String())
			e.followValue(element, m.MapIndex(key))
		}
	}
	c.decode = func(d *decoder, p unsafe.Pointer) {
		n := d.number() - 1
		if n < 0 {
			return
		}
		m, key, value := reflect.MakeMapWithSize(c.goType, n), reflect.New(c.goType.Key()).Elem(), reflect.New(element.goType)
		for range n {
			key.SetString(d.text())
			value.Elem().SetZero()
			element.decode(d, value.UnsafePointer())
			m.SetMapIndex(key, value.Elem())
		}
		reflect.NewAt(c.goType, p).Elem().Set(m)
	}
}

func (c *coder) buildInterface() {
	c.encode = func(e *encoder, p unsafe.Pointer) {
		v := reflect.NewAt(c.goType, p).Elem()
		if v.IsNil() {
			e.number(0)
			return
		}
		held := coderOf(v.Elem().Type())
		e.number(held.id + 1)
		e.followValue(held, v.Elem())
	}
	c.decode = func(d *decoder, p unsafe.Pointer) {
		if id := d.number() - 1; id >= 0 {
			reflect.NewAt(c.goType, p).Elem().Set(d.fresh(coderWithID(id)).Elem())
		}
	}
}
