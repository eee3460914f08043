package cache

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/watchwright/watchwright/internal/cache/store"
)

// pendingExpiry is how long an observation is kept when resourceVersions cannot show that the cache has passed it.
const pendingExpiry = 2 * time.Minute

// freshness holds the observations that a cache has not caught up with. It is what makes reads follow writes. The
// informer's mu guards it.
type freshness struct {
	pending map[types.NamespacedName]pending
	// moved is closed when the cache may have caught up with a pending observation.
	moved chan struct{}
}

type pending struct {
	Observation
	// visible says that this cache will get an event for the observation, unless its field selector hides it.
	visible bool
	noted   time.Time
	// missing is set if a live read did not return the object. It is the selector of that list, or after a NotFound
	// one that matches everything. The cache is behind for as long as it holds the object and this matches it.
	missing labels.Selector
}

// notFound reports whether the object with the observation's UID is known to be gone.
func (p pending) notFound() bool { return p.missing != nil && p.missing.Empty() }

func nameOf(w Observation) types.NamespacedName {
	return types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
}

// expectWrite records a write of this process.
func (i *Informer) expectWrite(kind schema.GroupVersionKind, w Observation) {
	i.mu.Lock()
	defer i.mu.Unlock()
	r := i.reflectorFor(w.Namespace)
	if r == nil || i.onlyName != "" && i.onlyName != w.Name {
		return
	}
	entry, known := i.store.Get(w.Namespace, w.Name), i.freshness.pending[nameOf(w)]
	p := pending{Observation: w, visible: entry != nil || i.selects(w)}
	// A list can merge the reply only if it is in this cache's version, and no field selector has to be applied to it.
	if !p.visible || w.Deleted || kind != i.scope.Kind || i.scope.Fields != "" || i.scope.Annotations != "" {
		p.Object = nil
	}
	switch {
	case w.Deleted:
		// A delete is kept even if the object is not cached, because the event of its creation may still be on the
		// way. The cache must also get past the write before the delete.
		p.Version = cmp.Or(w.Version, known.Version)
	case !p.ahead(r, entry), later(known.Version, w.Version):
		return
	}
	i.freshness.put(p)
}

// expectSeen records a state that this process only saw, so it matters only if this cache selects the object. If a
// request saw it, sent is when that request was sent.
func (i *Informer) expectSeen(w Observation, sent time.Time, oldLabels bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	r := i.reflectorFor(w.Namespace)
	if r == nil {
		return
	}
	entry, known := i.store.Get(w.Namespace, w.Name), i.freshness.pending[nameOf(w)]
	if known.UID == w.UID && (known.notFound() || known.Object != nil && known.Version == w.Version) {
		return
	}
	if known.Deleted && known.UID == w.UID {
		if !known.Finalized || !sent.After(known.noted) {
			return
		}
		delete(i.freshness.pending, nameOf(w)) // The object outlived the write.
	}
	p := pending{Observation: w, visible: entry != nil || i.selects(w) && i.scope.Fields == ""}
	if oldLabels {
		p.Labels = nil
	}
	// A first list that is on its way may hold an earlier state of the object, which this cache does select.
	mayBeListed := !r.listed
	if (p.visible || mayBeListed) && p.ahead(r, entry) && !later(known.Version, w.Version) {
		i.freshness.put(p)
	}
}

// expectMissing records that a live read did not return an object. listVersion is empty after a GET.
func (i *Informer) expectMissing(name types.NamespacedName, uid types.UID, selector labels.Selector, listVersion string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	entry := i.store.Get(name.Namespace, name.Name)
	p, isPending := i.freshness.pending[name]
	if !isPending && entry != nil {
		p = pending{Observation: Observation{Namespace: name.Namespace, Name: name.Name, UID: entry.UID()}, visible: true}
	}
	if p.UID != uid || uid == "" || p.notFound() || later(p.Version, listVersion) || entry != nil && later(entry.Version(), listVersion) {
		return // The cache has moved on since the request was sent.
	}
	p.missing, p.Labels, p.Object = selector, nil, nil
	if r := i.reflectorFor(name.Namespace); r != nil && p.ahead(r, entry) {
		i.freshness.put(p)
	}
}

// Behind returns nil if the cache has passed every observation that it expects an event for. Otherwise it returns a
// channel that is closed when the cache moves towards one.
func (i *Informer) Behind() <-chan struct{} {
	i.mu.Lock()
	defer i.mu.Unlock()
	for name, p := range i.freshness.pending {
		r, entry := i.reflectorFor(name.Namespace), i.store.Get(name.Namespace, name.Name)
		if r != nil && (p.visible || entry != nil) && p.ahead(r, entry) {
			return i.freshness.wait()
		}
	}
	return nil
}

func (i *Informer) selects(w Observation) bool {
	return i.labels.Empty() || w.Labels != nil && i.labels.Matches(w.Labels)
}

func (f *freshness) put(p pending) {
	if f.pending == nil {
		f.pending = map[types.NamespacedName]pending{}
	}
	p.noted = time.Now()
	f.pending[nameOf(p.Observation)] = p
}

// ahead reports whether the observation is ahead of the cache, which holds entry (or nil) under that name.
func (p pending) ahead(r *reflector, entry *store.Entry) bool {
	if p.Deleted && entry != nil && entry.UID() == p.UID && (!entry.Deleting() || p.Finalized && !later(entry.Version(), p.Version)) {
		return true
	}
	if p.missing != nil && entry != nil && entry.UID() == p.UID && p.missing.Matches(entry.Labels()) {
		return true
	}
	if (p.Deleted || p.missing != nil) && p.Version == "" || entry != nil && entry.Version() == p.Version {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(r.version, p.Version)
	return err != nil || order < 0
}

func later(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// onEvent forgets an observation if the event that replaced old with entry has brought the cache up to it.
func (f *freshness) onEvent(r *reflector, namespace, name string, old, entry *store.Entry) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	p, ok := f.pending[key]
	if !ok {
		return
	}
	removed := p.Deleted && entry == nil && old != nil && old.UID() == p.UID
	if removed || !p.Deleted && !p.ahead(r, entry) {
		delete(f.pending, key)
	}
	f.wake()
}

// sweep forgets every observation that the reflector has passed.
func (f *freshness) sweep(r *reflector) {
	f.drop(r, func(p pending) bool {
		// An observation does not expire while resourceVersions show that the cache is still behind it.
		expired := time.Since(p.noted) > pendingExpiry && !later(p.Version, r.version)
		return expired || !p.Deleted && !p.ahead(r, r.informer.store.Get(p.Namespace, p.Name))
	})
}

// forget drops all of a reflector's observations as it starts to list. It answers no read until the list is in, and a
// consistent list is newer than all of them. Otherwise a reflector that cannot list would collect them without end.
// It is not for a reflector that goes on answering reads while it lists again.
func (f *freshness) forget(r *reflector) { f.drop(r, func(pending) bool { return true }) }

func (f *freshness) drop(r *reflector, done func(pending) bool) {
	for key, p := range f.pending {
		// With no reflector, the namespace no longer matches the selector.
		if owner := r.informer.reflectorFor(p.Namespace); owner == nil || owner == r && done(p) {
			delete(f.pending, key)
		}
	}
	if len(f.pending) == 0 {
		f.pending = nil // A map never shrinks.
	}
	f.wake()
}

// wait returns a channel that is closed when the cache next moves towards a pending observation.
func (f *freshness) wait() <-chan struct{} {
	if f.moved == nil {
		f.moved = make(chan struct{})
	}
	return f.moved
}

func (f *freshness) wake() {
	if f.moved != nil {
		close(f.moved)
		f.moved = nil
	}
}
