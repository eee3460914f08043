// Package objects turns Go objects into bodies for the packed store and back, and lets readers share the result.
package objects

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/shortstrings"
)

// JSON and protobuf both lose some of what a Go value holds, such as whether an empty slice is nil. So an object that
// has been decoded is held in an encoding of its own, which only this process can read: a zero byte, the number of its
// type, and its value. A struct is its fields that are not zero, each after its position.

// IsExact reports whether a body is from [Encode]. Neither JSON nor protobuf starts with a zero.
func IsExact(body []byte) bool { return len(body) > 0 && body[0] == 0 }

// Encode encodes what obj points to, so that [Decode] gives a deeply equal value. It returns false for a value that it
// cannot be sure to restore: one with a cycle, a function, a channel, or a pointer or map in an unexported field.
func Encode(obj any) (body []byte, ok bool) { return appendEncoded(make([]byte, 0, 1024), obj) }

func appendEncoded(dst []byte, obj any) (body []byte, ok bool) {
	pointer := reflect.ValueOf(obj)
	c := coderOf(pointer.Type().Elem())
	e := encoder{body: append(dst, 0)}
	e.number(c.id)
	c.encode(&e, pointer.UnsafePointer())
	return e.body, !e.refused
}

// Decode fills the zero value that into points to. It keeps no part of the body.
func Decode(body []byte, into any) error {
	pointer, d := reflect.ValueOf(into), decoder{body: body, at: 1}
	c := coderWithID(d.number())
	if pointer.Kind() != reflect.Pointer || c.goType != pointer.Type().Elem() {
		return fmt.Errorf("cache had type *%s, but %T was asked for", c.goType, into)
	}
	c.decode(&d, pointer.UnsafePointer())
	return nil
}

// maxDepth is how a cycle is noticed. The API server allows less nesting.
const maxDepth = 30_000

type encoder struct {
	body    []byte
	depth   int
	refused bool
}

func (e *encoder) number(n int) { e.body = binary.AppendUvarint(e.body, uint64(n)) }

func (e *encoder) text(s string) {
	e.number(len(s))
	e.body = append(e.body, s...)
}

// length writes zero for nil, and otherwise one more than the length.
func (e *encoder) length(n int, isNil bool) {
	if isNil {
		n = -1
	}
	e.number(n + 1)
}

// follow encodes a value that another one refers to.
func (e *encoder) follow(c *coder, p unsafe.Pointer) {
	if e.refused = e.refused || e.depth == maxDepth; !e.refused {
		e.depth++
		c.encode(e, p)
		e.depth--
	}
}

// followValue is follow for a value that has no address.
func (e *encoder) followValue(c *coder, v reflect.Value) {
	held := reflect.New(c.goType)
	held.Elem().Set(v)
	e.follow(c, held.UnsafePointer())
}

// decoder counts its place, because moving a slice along would write a pointer, which the garbage collector watches.
type decoder struct {
	body    []byte
	at      int
	strings shortstrings.Allocator
}

func (d *decoder) number() (n int) {
	for shift := 0; ; shift += 7 {
		b := d.body[d.at]
		d.at++
		if n |= int(b&0x7f) << (shift & 63); b < 0x80 {
			return n
		}
	}
}

func (d *decoder) take(n int) []byte {
	d.at += n
	return d.body[d.at-n : d.at]
}

func (d *decoder) text() string { return d.strings.String(d.take(d.number())) }

// fresh decodes a new value, and returns a pointer to it.
func (d *decoder) fresh(c *coder) reflect.Value {
	v := reflect.New(c.goType)
	c.decode(d, v.UnsafePointer())
	return v
}

// coder encodes and decodes the values of one type. Its pointers point to such a value, which for decode is zero.
type coder struct {
	id     int
	goType reflect.Type
	encode func(*encoder, unsafe.Pointer)
	decode func(*decoder, unsafe.Pointer)
}

var coders = struct {
	sync.RWMutex
	byType map[reflect.Type]*coder
	byID   []*coder
}{byType: map[reflect.Type]*coder{}}

func coderOf(t reflect.Type) *coder {
	coders.RLock()
	c := coders.byType[t]
	coders.RUnlock()
	if c != nil {
		return c
	}
	coders.Lock()
	defer coders.Unlock()
	return register(t)
}

func coderWithID(id int) *coder {
	coders.RLock()
	defer coders.RUnlock()
	return coders.byID[id]
}

// register lists a coder before it builds it, because a type may contain itself. The caller must hold the lock.
func register(t reflect.Type) *coder {
	c := coders.byType[t]
	if c == nil {
		c = &coder{id: len(coders.byID), goType: t}
		coders.byType[t], coders.byID = c, append(coders.byID, c)
		c.build()
	}
	return c
}
