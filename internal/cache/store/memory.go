package store

import (
	"maps"
	"math/bits"
	"reflect"
	"slices"
)

// This file models the Go runtime's use of memory. TestBytesMatchesHeap holds it to the real heap.

const (
	// weakOverhead is what a WeakTable spends on a value: a slot, a weak pointer and a cleanup.
	weakOverhead = 104
	// cleanupOverhead is the heap that a cleanup takes.
	cleanupOverhead = 48
	mapHeader       = 48
	mapGroupSlots   = 8
	maxSmallObject  = 32 << 10
	pageSize        = 8 << 10
)

func sizeOf[T any]() int { return int(reflect.TypeFor[T]().Size()) }

// allocated rounds a size up about as the allocator does.
func allocated(size int) int64 {
	if size > maxSmallObject {
		return int64((size + pageSize - 1) / pageSize * pageSize)
	}
	step := max(16, 1<<bits.Len(uint(size))/16)
	return int64((size + step - 1) / step * step)
}

// table is a map that knows its size and, unlike a plain one, gives memory back as it empties.
type table[K comparable, V any] struct {
	items map[K]V
	peak  int
}

func (t *table[K, V]) set(key K, value V) {
	if t.items == nil {
		t.items = map[K]V{}
	}
	t.items[key] = value
	t.peak = max(t.peak, len(t.items))
}

func (t *table[K, V]) delete(key K) {
	delete(t.items, key)
	switch n := len(t.items); {
	case n == 0:
		*t = table[K, V]{}
	case t.peak > mapGroupSlots && n < t.peak/4:
		smaller := make(map[K]V, n)
		maps.Copy(smaller, t.items)
		t.items, t.peak = smaller, n
	}
}

func (t *table[K, V]) appendValues(dst []V) []V {
	dst = slices.Grow(dst, len(t.items))
	for _, value := range t.items {
		dst = append(dst, value)
	}
	return dst
}

// size follows Go's maps: a control byte per slot, and twice the slots once seven eighths are full.
func (t *table[K, V]) size() int64 {
	if t.peak == 0 {
		return 0
	}
	slots := mapGroupSlots
	if t.peak > mapGroupSlots {
		slots = 1 << bits.Len(uint(t.peak*8/7-1))
	}
	slot := sizeOf[struct {
		key   K
		value V
	}]()
	return int64(sizeOf[table[K, V]]()+mapHeader) + allocated(slots*(slot+1))
}

// uses counts the entries that refer to each shared thing.
type uses[K comparable] struct{ table[K, int32] }

// add changes a count by 1 or -1, and reports whether that was the first use or the last.
func (u *uses[K]) add(key K, delta int32) bool {
	before := u.items[key]
	if before+delta == 0 {
		u.delete(key)
		return true
	}
	u.set(key, before+delta)
	return before == 0
}
