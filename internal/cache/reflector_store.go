package cache

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/object"
)

// The methods in this file never return an error, because the Reflector would log the object and carry on without it.
var (
	_ toolscache.TransformingStore      = (*reflector)(nil)
	_ toolscache.ResourceVersionUpdater = (*reflector)(nil)
)

// skipped takes the place of an object that is not to be cached in the Reflector's temporary store.
type skipped struct{}

func (r *reflector) beginListing() {
	i := r.informer
	i.mu.Lock()
	defer i.mu.Unlock()
	r.streaming = false
	if !i.pool.ServeStale || !r.listed {
		i.freshness.forget(r)
	}
	if !i.hasBudget() {
		return
	}
	r.listing, r.replacedObjects, r.replacedBytes, r.replacedSpilled = store.New(), i.store.Len(), i.store.Bytes(), i.store.SpilledBytes()
	if r.namespace != "" && r.replacedObjects > 0 {
		share := len(i.store.List(r.namespace))
		r.replacedSpilled = r.replacedSpilled * int64(share) / int64(r.replacedObjects)
		r.replacedBytes, r.replacedObjects = r.replacedBytes*int64(share)/int64(r.replacedObjects), share
	}
}

// collect packs one object of a list. It returns nil for an object that is not to be cached.
func (r *reflector) collect(obj runtime.Object) *store.Entry {
	i := r.informer
	namespace, name, uid, version := rawjson.Identity(obj)
	if !i.scope.holds(namespace) || r.ctx.Err() != nil || !i.annotated(obj) {
		return nil
	}
	i.mu.RLock()
	entry, samePacker := i.store.Get(namespace, name), r.listed
	i.mu.RUnlock()
	// Reusing what has not changed keeps a relist from building a second copy of the cache.
	if entry == nil || !samePacker || version == "" || entry.Version() != version || entry.UID() != uid {
		// If the source refuses a new version, the last one stays, as it does after an event. The object is not gone.
		if packed := r.pack(obj); packed != nil {
			entry = packed
		} else if entry == nil || !samePacker || entry.UID() != uid {
			return nil
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if r.listing != nil {
		r.listing.Put(entry)
		i.checkBudget(r.session)
	}
	return entry
}

// pack returns nil for an object that the source leaves out. Any other failure ends the session too,
// because a cache that lacks an object must not be reported as synced.
func (r *reflector) pack(obj runtime.Object) *store.Entry {
	entry, err := r.session.packer.Pack(obj)
	if err != nil && !errors.Is(err, store.ErrLeftOut) {
		namespace, name, _, _ := rawjson.Identity(obj)
		r.session.end(fmt.Errorf("reading %s: %w", object.NewKey(r.session.resource.Kind, namespace, name), err))
	}
	return entry
}

// Transformer packs each object of a streamed list as it arrives.
func (r *reflector) Transformer() toolscache.TransformFunc {
	return func(item any) (any, error) {
		if obj, ok := item.(runtime.Object); ok {
			if entry := r.collect(obj); entry != nil {
				return entry, nil
			}
		}
		return skipped{}, nil
	}
}

// Replace puts a completed list in place of this reflector's part of the store, and delivers the differences as
// events.
func (r *reflector) Replace(items []any, version string) error {
	i := r.informer
	i.delivery.Lock()
	defer i.delivery.Unlock()

	type change struct{ old, entry *store.Entry }
	var changes []change
	var gone []*store.Entry
	i.mu.Lock()
	if r.ctx.Err() != nil {
		i.mu.Unlock()
		return nil
	}
	before := i.store.List(r.namespace)
	kept := make(map[*store.Entry]bool, len(before))
	for _, item := range items {
		if entry, ok := item.(*store.Entry); ok {
			old := i.store.Put(entry)
			kept[old] = true
			if old != entry {
				changes = append(changes, change{old, entry})
			}
		}
	}
	for _, entry := range before {
		if !kept[entry] {
			gone = append(gone, i.store.Delete(entry.Namespace(), entry.Name()))
		}
	}
	firstList := !r.listed
	r.listed, r.justListed, r.listing, r.version = true, true, nil, version
	i.freshness.sweep(r)
	i.mu.Unlock()

	// Keys are queued before the new status lets handlers start, so that the newest objects go first.
	for _, entry := range gone {
		i.pool.recordEvent(i, entry, version, sighting{left: true})
		i.deliver(Event{Type: object.Delete, Old: entry, Listed: true})
	}
	for _, c := range changes {
		i.pool.recordEvent(i, c.entry, c.entry.Version(), sighting{firstList: firstList})
		i.deliverChange(c.old, c.entry, true)
	}
	i.update(func() {
		// After a plain list, the reflector is synced only once its watch has started too.
		if r.streaming {
			r.synced, r.failure, i.failure = true, Status{}, Status{}
		}
	})
	i.mu.Lock()
	i.checkBudget(r.session)
	i.mu.Unlock()
	for _, l := range i.listeners {
		if firstList && l.OnNamespaceSynced != nil {
			l.OnNamespaceSynced(r.namespace)
		}
	}
	return nil
}

// Add takes a watch event.
func (r *reflector) Add(item any) error { return r.apply(item, false) }

// Update takes a watch event.
func (r *reflector) Update(item any) error { return r.apply(item, false) }

// Delete takes a watch event. The object may only have left the selector.
func (r *reflector) Delete(item any) error { return r.apply(item, true) }

func (r *reflector) apply(item any, deleted bool) error {
	i := r.informer
	obj, ok := item.(runtime.Object)
	if !ok {
		return nil
	}
	namespace, name, _, version := rawjson.Identity(obj)
	if !i.scope.holds(namespace) {
		return nil
	}
	var old, entry *store.Entry
	var final func() *store.Entry
	if deleted {
		final = func() *store.Entry { return r.pack(obj) }
	}
	if deleted = deleted || !i.annotated(obj); !deleted {
		if entry = r.pack(obj); entry == nil {
			return nil
		}
	}

	i.delivery.Lock()
	defer i.delivery.Unlock()
	i.mu.Lock()
	if r.ctx.Err() != nil {
		i.mu.Unlock()
		return nil
	}
	if deleted {
		old = i.store.Delete(namespace, name)
	} else {
		old = i.store.Put(entry)
	}
	r.version = version
	i.freshness.settle(r, types.NamespacedName{Namespace: namespace, Name: name}, old, entry)
	i.checkBudget(r.session)
	i.mu.Unlock()

	switch {
	case !deleted:
		i.pool.recordEvent(i, entry, version, sighting{})
		i.deliverChange(old, entry, false)
	case old != nil:
		i.pool.recordEvent(i, old, version, sighting{left: true})
		i.deliver(Event{Type: object.Delete, Old: old, Final: final})
	}
	return nil
}

// Bookmark moves the cache past the writes that its selector hid from it.
func (r *reflector) Bookmark(version string) error {
	r.informer.mu.Lock()
	defer r.informer.mu.Unlock()
	r.version = version
	r.informer.freshness.sweep(r)
	return nil
}

// UpdateResourceVersion follows every event. It is the only way in which client-go v0.35 tells a store of a bookmark.
func (r *reflector) UpdateResourceVersion(version string) {
	if hasBackoffOption {
		return
	}
	r.informer.mu.RLock()
	moved := version != r.version
	r.informer.mu.RUnlock()
	if moved {
		_ = r.Bookmark(version)
	}
}

// Resync is never called: the Reflector is given no period.
func (r *reflector) Resync() error { return nil }
