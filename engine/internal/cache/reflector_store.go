package cache

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/rawjson"
	"github.com/watchwright/watchwright/engine/internal/store"
)

// No method here returns an error: the Reflector would log the object, and carry on without it.
var (
	_ toolscache.TransformingStore      = (*feed)(nil)
	_ toolscache.ReflectorBookmarkStore = (*feed)(nil)
)

// foreign stands in for another shard's object in the Reflector's temporary store.
type foreign struct{}

func (f *feed) beginListing() {
	i := f.informer
	i.mu.Lock()
	defer i.mu.Unlock()
	f.streaming = false
	i.written.forget(f)
	if i.scope.MaxBytes == 0 {
		return
	}
	f.listing, f.replacedObjects, f.replacedBytes = store.New(), i.store.Len(), i.store.Bytes()
	if f.namespace != "" && f.replacedObjects > 0 {
		share := len(i.store.List(f.namespace))
		f.replacedBytes, f.replacedObjects = f.replacedBytes*int64(share)/int64(f.replacedObjects), share
	}
}

// collect packs one object of a list. It returns nil for one that is not to be held.
func (f *feed) collect(obj runtime.Object) *store.Entry {
	i := f.informer
	namespace, name, uid, version := rawjson.Identity(obj)
	if !i.scope.holds(namespace) || f.ctx.Err() != nil {
		return nil
	}
	i.mu.RLock()
	entry, samePacker := i.store.Get(namespace, name), f.listed
	i.mu.RUnlock()
	// Reusing what has not changed keeps a relist from building a second copy of the cache.
	if entry == nil || !samePacker || version == "" || entry.Version() != version || entry.UID() != uid {
		if entry = f.pack(obj); entry == nil {
			return nil
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if f.listing != nil {
		f.listing.Put(entry)
		i.checkBudget(f.round)
	}
	return entry
}

// pack ends the round if it fails, because a cache that lacks an object must not pass for synced.
func (f *feed) pack(obj runtime.Object) *store.Entry {
	entry, err := f.round.packer.Pack(obj)
	if err != nil {
		namespace, name, _, _ := rawjson.Identity(obj)
		f.round.end(fmt.Errorf("reading %s: %w", object.NewKey(f.round.resource.Kind, namespace, name), err))
		return nil
	}
	return entry
}

// Transformer packs each object of a streamed list as it arrives.
func (f *feed) Transformer() toolscache.TransformFunc {
	return func(item any) (any, error) {
		if obj, ok := item.(runtime.Object); ok {
			if entry := f.collect(obj); entry != nil {
				return entry, nil
			}
		}
		return foreign{}, nil
	}
}

// Replace puts a completed list in place of the feed's part of the store, and tells of the differences.
func (f *feed) Replace(items []any, version string) error {
	i := f.informer
	i.delivery.Lock()
	defer i.delivery.Unlock()

	type change struct{ old, entry *store.Entry }
	var changes []change
	var gone []*store.Entry
	i.mu.Lock()
	if f.ctx.Err() != nil {
		i.mu.Unlock()
		return nil
	}
	before := i.store.List(f.namespace)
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
	joined := !f.listed
	f.listed, f.listing, f.version = true, nil, version
	i.written.sweep(f)
	i.mu.Unlock()

	// Keys are queued before the status lets handlers start, so that the newest go first.
	for _, entry := range gone {
		i.pool.share(i, entry, version)
		i.deliver(Event{Type: object.Delete, Old: entry, Listed: true})
	}
	for _, c := range changes {
		i.pool.share(i, c.entry, c.entry.Version())
		i.deliverChange(c.old, c.entry, true)
	}
	i.update(func() {
		// After a plain list, the feed is current only once its watch has been granted too.
		if f.streaming {
			f.current, f.trouble, i.trouble = true, Status{}, Status{}
		}
	})
	i.mu.Lock()
	i.checkBudget(f.round)
	i.mu.Unlock()
	for _, l := range i.listeners {
		if joined && l.Joined != nil {
			l.Joined(f.namespace)
		}
	}
	return nil
}

// Add takes a watch event.
func (f *feed) Add(item any) error { return f.take(item, false) }

// Update takes a watch event.
func (f *feed) Update(item any) error { return f.take(item, false) }

// Delete takes a watch event. The object may only have left the selector.
func (f *feed) Delete(item any) error { return f.take(item, true) }

func (f *feed) take(item any, deleted bool) error {
	i := f.informer
	obj, ok := item.(runtime.Object)
	if !ok {
		return nil
	}
	namespace, name, _, version := rawjson.Identity(obj)
	if !i.scope.holds(namespace) {
		return nil
	}
	var old, entry *store.Entry
	if !deleted {
		if entry = f.pack(obj); entry == nil {
			return nil
		}
	}

	i.delivery.Lock()
	defer i.delivery.Unlock()
	i.mu.Lock()
	if f.ctx.Err() != nil {
		i.mu.Unlock()
		return nil
	}
	if deleted {
		old = i.store.Delete(namespace, name)
	} else {
		old = i.store.Put(entry)
	}
	f.version = version
	i.written.saw(f, namespace, name, old, entry)
	i.checkBudget(f.round)
	i.mu.Unlock()

	switch {
	case !deleted:
		i.pool.share(i, entry, version)
		i.deliverChange(old, entry, false)
	case old != nil:
		i.pool.share(i, old, version)
		i.deliver(Event{Type: object.Delete, Old: old})
	}
	return nil
}

// Bookmark moves the feed past writes that its selector did not show it.
func (f *feed) Bookmark(version string) error {
	f.informer.mu.Lock()
	defer f.informer.mu.Unlock()
	f.version = version
	f.informer.written.sweep(f)
	return nil
}

// Resync is never called: the Reflector is given no period.
func (f *feed) Resync() error { return nil }
