package cache

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/watchwright/watchwright/engine/internal/store"
)

// unordered is how long a write is remembered when versions cannot show that the cache has passed it.
const unordered = 2 * time.Minute

// Write is a state of an object that this process knows of, and that a cache must reach before it answers.
type Write struct {
	Namespace, Name string
	UID             types.UID
	// Version is empty after a delete, whose reply has none.
	Version string
	Labels  labels.Labels
	// Deleted says that the object with this UID is gone, or has been told to go.
	Deleted bool
	// Finalized, with Deleted, says that the write may have taken the last finalizer: the cache is ahead
	// only once the object has gone, or has a later version.
	Finalized bool
}

// writes holds the writes that a cache has not reached. The informer's mu guards it.
type writes struct {
	pending map[types.NamespacedName]pending
	// moved is closed when a pending write is reached.
	moved chan struct{}
}

type pending struct {
	Write
	// visible says that an event for the write is on its way, unless the field selector hides it.
	visible bool
	noted   time.Time
}

func (w Write) key() types.NamespacedName {
	return types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
}

// expectWrite records a write of this process.
func (i *Informer) expectWrite(w Write) {
	i.mu.Lock()
	defer i.mu.Unlock()
	f := i.feedFor(w.Namespace)
	if f == nil {
		return
	}
	entry, known := i.store.Get(w.Namespace, w.Name), i.written.pending[w.key()]
	p := pending{Write: w, visible: entry != nil || i.selects(w)}
	switch {
	case w.Deleted:
		// A delete is kept even if the object is not here: its creation may still be on the way. The cache
		// must get past the write before it, too.
		p.Version = cmp.Or(w.Version, known.Version)
	case !p.ahead(f, entry), later(known.Version, w.Version):
		return
	}
	i.written.put(p)
}

// expectSeen records a state that was only seen, and so matters only if this cache would show it. If a
// request saw it, sent says when that went out.
func (i *Informer) expectSeen(w Write, sent time.Time) {
	i.mu.Lock()
	defer i.mu.Unlock()
	f := i.feedFor(w.Namespace)
	if f == nil {
		return
	}
	entry, known := i.store.Get(w.Namespace, w.Name), i.written.pending[w.key()]
	if known.Deleted && known.UID == w.UID {
		if !known.Finalized || !sent.After(known.noted) {
			return
		}
		delete(i.written.pending, w.key()) // The object outlived the write.
	}
	p := pending{Write: w, visible: entry != nil || i.selects(w) && i.scope.Fields == ""}
	if p.visible && p.ahead(f, entry) && !later(known.Version, w.Version) {
		i.written.put(p)
	}
}

func (i *Informer) selects(w Write) bool {
	return i.labels.Empty() || w.Labels != nil && i.labels.Matches(w.Labels)
}

func (w *writes) put(p pending) {
	if w.pending == nil {
		w.pending = map[types.NamespacedName]pending{}
	}
	p.noted = time.Now()
	w.pending[p.key()] = p
}

// ahead reports whether the write is ahead of the cache, which holds entry (or nil) under its name.
func (p pending) ahead(f *feed, entry *store.Entry) bool {
	if p.Deleted && entry != nil && entry.UID() == p.UID && (!entry.Deleting() || p.Finalized && !later(entry.Version(), p.Version)) {
		return true
	}
	if p.Deleted && p.Version == "" || entry != nil && entry.Version() == p.Version {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(f.version, p.Version)
	return err != nil || order < 0
}

func later(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// saw forgets a write if an event, which replaced old with entry, has brought the cache up to it.
func (w *writes) saw(f *feed, namespace, name string, old, entry *store.Entry) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	p, ok := w.pending[key]
	if !ok {
		return
	}
	removed := p.Deleted && entry == nil && old != nil && old.UID() == p.UID
	if removed || !p.Deleted && !p.ahead(f, entry) {
		delete(w.pending, key)
	}
	w.wake()
}

// sweep forgets every write that the feed has passed.
func (w *writes) sweep(f *feed) {
	w.drop(f, func(p pending) bool {
		// Time is no proof where versions can tell that the cache is still behind.
		expired := time.Since(p.noted) > unordered && !later(p.Version, f.version)
		return expired || !p.Deleted && !p.ahead(f, f.informer.store.Get(p.Namespace, p.Name))
	})
}

// forget drops all of a feed's writes as it starts to list. It answers nothing until that list is in, and a
// consistent list is past them. Otherwise a feed that cannot list would collect writes without end.
func (w *writes) forget(f *feed) { w.drop(f, func(pending) bool { return true }) }

func (w *writes) drop(f *feed, done func(pending) bool) {
	for key, p := range w.pending {
		// With no owner, the namespace has left.
		if owner := f.informer.feedFor(p.Namespace); owner == nil || owner == f && done(p) {
			delete(w.pending, key)
		}
	}
	if len(w.pending) == 0 {
		w.pending = nil // A map keeps its largest size.
	}
	w.wake()
}

func (w *writes) wake() {
	if w.moved != nil {
		close(w.moved)
		w.moved = nil
	}
}
