// Package keystate holds what a handler remembers about each object between reconciles.
//
// The state only saves work. It is empty after a restart, so a handler must be correct without it.
package keystate

import (
	"context"
	"iter"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// Map holds one value for each object. The zero value is empty, and it is safe for concurrent use.
type Map[T any] struct {
	mu      sync.Mutex
	entries map[engine.Key]entry[T]
}

type entry[T any] struct {
	uid   types.UID
	value T
}

// Get returns the value stored for an object. A value that was stored for an earlier object with the same name
// and a different UID is not returned.
func (m *Map[T]) Get(key engine.Key, uid types.UID) (value T, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e, ok := m.entries[key]; ok && e.uid == uid {
		return e.value, true
	}
	return value, false
}

// Set replaces the value stored for an object.
func (m *Map[T]) Set(key engine.Key, uid types.UID, value T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[engine.Key]entry[T]{}
	}
	m.entries[key] = entry[T]{uid, value}
}

// Delete drops the value stored for an object. Call it from the reconcile that finds the object gone.
func (m *Map[T]) Delete(key engine.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

// All yields the values without copying them. The map is locked meanwhile, so the loop must be quick and must not use it.
func (m *Map[T]) All() iter.Seq2[engine.Key, T] {
	return func(yield func(engine.Key, T) bool) {
		m.mu.Lock()
		defer m.mu.Unlock()
		for key, e := range m.entries {
			if !yield(key, e.value) {
				return
			}
		}
	}
}

// Snapshot returns a copy of all the values.
func (m *Map[T]) Snapshot() map[engine.Key]T { return maps.Collect(m.All()) }

// EnqueueDeleted enqueues each remembered object that is no longer cached, so that its reconcile drops the value.
// Call it when the process becomes the leader: a standby receives no keys, so it misses deletions.
func (m *Map[T]) EnqueueDeleted(ctx context.Context, client *engine.Client, ref func(engine.Key) engine.Ref) {
	for key := range m.Snapshot() {
		if _, err := client.GetMetadata(ctx, ref(key), engine.TrustMiss()); err != nil {
			client.Enqueue(key)
		}
	}
}
