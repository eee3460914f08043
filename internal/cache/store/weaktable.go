package store

import (
	"runtime"
	"sync"
	"weak"
)

// WeakTable finds values for as long as something else keeps them alive. It is safe for concurrent use.
type WeakTable[K comparable, T any] struct {
	mu     sync.Mutex
	values table[K, weak.Pointer[T]]
}

// Get returns nil if the key has no value that is alive.
func (t *WeakTable[K, T]) Get(key K) *T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.values.items[key].Value()
}

// Set replaces the key's value.
func (t *WeakTable[K, T]) Set(key K, value *T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.values.set(key, weak.Make(value))
	runtime.AddCleanup(value, t.dropIfDead, key)
}

func (t *WeakTable[K, T]) dropIfDead(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.values.items[key].Value() == nil {
		t.values.delete(key)
	}
}
