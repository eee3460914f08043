package informer

import (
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
	// Finalized says that the write took the object's last finalizer, so that Version was its last.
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
	expires time.Time
}

// expect records a write. One that is only a live read matters only if the cache would show it.
func (i *Informer) expect(w Write, readOnly bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	f := i.feedFor(w.Namespace)
	if f == nil {
		return
	}
	entry := i.store.Get(w.Namespace, w.Name)
	p := pending{Write: w, expires: time.Now().Add(unordered)}
	p.visible = entry != nil || i.labels.Empty() || w.Labels != nil && i.labels.Matches(w.Labels)
	// A delete is kept even if the object is not here: its creation may still be on the way.
	if readOnly && !p.visible || !w.Deleted && !p.ahead(f, entry) {
		return
	}
	name := types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
	if known, ok := i.written.pending[name]; ok && known.UID == w.UID && !w.Deleted &&
		(known.Deleted && readOnly || later(known.Version, w.Version)) {
		return
	} else if ok && w.Deleted && w.Version == "" {
		p.Version = known.Version // The cache must also get past the write before the delete.
	}
	if i.written.pending == nil {
		i.written.pending = map[types.NamespacedName]pending{}
	}
	i.written.pending[name] = p
}

// ahead reports whether the write is ahead of the cache, which holds entry (or nil) under its name.
func (p pending) ahead(f *feed, entry *store.Entry) bool {
	if p.Deleted && entry != nil && entry.UID() == p.UID && (p.Finalized || !entry.Deleting()) {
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
	now := time.Now()
	for key, p := range w.pending {
		if f.informer.feedFor(p.Namespace) != f {
			continue
		}
		// Time is no proof where versions can tell that the cache is still behind.
		expired := now.After(p.expires) && !later(p.Version, f.version)
		if expired || !p.Deleted && !p.ahead(f, f.informer.store.Get(p.Namespace, p.Name)) {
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
