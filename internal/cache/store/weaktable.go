package store

import (
	"runtime"
	"sync"
	"weak"
)

// weakTable finds values by a hash for as long as something else keeps them alive. It is safe for concurrent use.
type weakTable[T any] struct {
	mu     sync.Mutex
	values table[uint64, weak.Pointer[T]]
}

func (t *weakTable[T]) get(hash uint64) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.values.items[hash].Value()
}

func (t *weakTable[T]) set(hash uint64, value *T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.values.set(hash, weak.Make(value))
	runtime.AddCleanup(value, t.dropIfDead, hash)
}

func (t *weakTable[T]) dropIfDead(hash uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.values.items[hash].Value() == nil {
		t.values.delete(hash)
	}
}
