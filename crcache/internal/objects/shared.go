package objects

import (
	"reflect"
	"runtime"
	"sync"
	"unsafe"

	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
)

// Body is an entry, or an object that the server has just sent.
type Body interface {
	Unpack(dst []byte) ([]byte, error)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func release(buffer *[]byte) {
	clear(*buffer) // The pool may outlive a Secret.
	buffers.Put(buffer)
}

// Read calls use with the bytes of a body, of which it must keep none.
func Read(body Body, use func([]byte) error) (err error) {
	buffer := buffers.Get().(*[]byte)
	defer release(buffer)
	if *buffer, err = body.Unpack((*buffer)[:0]); err != nil {
		return err
	}
	return use(*buffer)
}

// WithEncoded calls use with what [Encode] would return, unless that refuses the object. It must keep none of the bytes.
func WithEncoded(obj any, use func([]byte)) {
	buffer := buffers.Get().(*[]byte)
	defer release(buffer)
	var ok bool
	if *buffer, ok = appendEncoded((*buffer)[:0], obj); ok {
		use(*buffer)
	}
}

// Shared gives a reader the object that an earlier reader of the entry still holds. It is safe for concurrent use.
type Shared struct {
	// Type is the struct that the objects point to.
	Type reflect.Type
	// objects holds each by its first byte, because a weak pointer needs a static type.
	objects store.WeakTable[*store.Entry, byte]
}

// Get returns the object that is in use, or else the one that decode returns.
func (s *Shared) Get(entry *store.Entry, decode func() (any, error)) (any, error) {
	if start := s.objects.Get(entry); start != nil {
		return reflect.NewAt(s.Type, unsafe.Pointer(start)).Interface(), nil
	}
	obj, err := decode()
	if err == nil {
		s.objects.Set(entry, (*byte)(reflect.ValueOf(obj).UnsafePointer()))
	}
	return obj, err
}

// KeepWhileUsed keeps shared objects in use for as long as a slice of shallow copies of them is. The slice must be on the heap.
func KeepWhileUsed(copies reflect.Value, objects []any) {
	if len(objects) > 0 {
		runtime.AddCleanup((*byte)(copies.UnsafePointer()), func([]any) {}, objects)
	}
}
