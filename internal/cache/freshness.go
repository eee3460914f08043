package cache

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/watchwright/watchwright/internal/cache/store"
)

const (
	// pendingExpiry is how long an observation is kept when resourceVersions cannot show that the cache has passed it.
	pendingExpiry = 2 * time.Minute
	// maxAbsences bounds what is kept of a name that is deleted and created in a loop.
	maxAbsences = 8
)

// freshness holds the observations that a cache has not caught up with. It is what makes reads follow writes. The
// informer's mu guards it. TestNoReadGoesBackInTime states the rules.
type freshness struct {
	pending map[types.NamespacedName]pending
	// moved is closed when the cache may have caught up with a pending observation.
	moved chan struct{}
}

// pending is what is known of one name. Replies come in any order, so each only adds to it: a state gives way only to one
// with a later resourceVersion, and a deletion, which has none, is kept beside the state.
type pending struct {
	// Observation is the newest state. It is zero if there are only absences.
	Observation
	// visible says that this cache will get an event for the state, unless its field selector hides it.
	visible  bool
	absences []absence
	noted    time.Time
}

// absence says that the object with a UID has been deleted, or was missing from a live read.
type absence struct {
	uid types.UID
	// from is the selector of the read that missed the object. It is nil after a write, which the object may outlive.
	from labels.Selector
	// version is that of the list, or of a write that may have removed the last finalizer. Later states are not denied.
	version string
	noted   time.Time
}

// denies reports whether a state is from before the absence. Its labels are nil if they are not known.
func (a absence) denies(state Observation) bool {
	switch {
	case state.Name == "", state.UID != a.uid, later(state.Version, a.version):
		return false
	case a.from != nil:
		return state.Labels == nil || a.from.Matches(state.Labels)
	}
	return !state.Deleted || a.version != ""
}

// stateOf returns the zero value for nil. Deleted says that the object is being deleted.
func stateOf(e *store.Entry) Observation {
	if e == nil {
		return Observation{}
	}
	return Observation{Namespace: e.Namespace(), Name: e.Name(), UID: e.UID(), Version: e.Version(), Labels: e.Labels(), Deleted: e.Deleting()}
}

func nameOf(w Observation) types.NamespacedName {
	return types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
}

// note lets change edit what is known of a name, and keeps the result if that returns true.
func (i *Informer) note(name types.NamespacedName, change func(p *pending, r *reflector, entry *store.Entry) bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	r := i.reflectorFor(name.Namespace)
	if r == nil || i.onlyName != "" && i.onlyName != name.Name {
		return
	}
	p := i.freshness.pending[name]
	if !change(&p, r, i.store.Get(name.Namespace, name.Name)) {
		return
	}
	if i.freshness.pending == nil {
		i.freshness.pending = map[types.NamespacedName]pending{}
	}
	p.noted = time.Now()
	i.freshness.pending[name] = p
}

// expectWrite records a write of this process.
func (i *Informer) expectWrite(kind schema.GroupVersionKind, w Observation) {
	i.note(nameOf(w), func(p *pending, r *reflector, entry *store.Entry) bool {
		if w.Deleted {
			// A delete is kept even if the object is not cached, because the event of its creation may still be on the way.
			p.add(absence{uid: w.UID, version: w.Version})
		}
		if w.Deleted && w.Version == "" || !newerThanCache(w, r, entry) || later(p.Version, w.Version) {
			return w.Deleted
		}
		p.Observation, p.visible = w, p.visible || entry != nil || i.selects(w)
		// A list can merge the reply only if it is in this cache's version, and no field selector has to be applied to it.
		if !p.visible || kind != i.scope.Kind || i.scope.Fields != "" || i.scope.Annotations != "" {
			p.Object = nil
		}
		return true
	})
}

// sighting says how the process came to see a state.
type sighting struct {
	// sent is when the request was sent, if one saw it.
	sent time.Time
	// left says that the object has left another cache. The labels are those from before, and it may only have lost them.
	left bool
	// firstList says that the state is from another cache's first list.
	firstList bool
}

// expectSeen records a state that this process only saw. It keeps none that the cache has no reason to hear of, or else
// a small cache would grow with every event of a large one.
func (i *Informer) expectSeen(w Observation, how sighting) {
	i.note(nameOf(w), func(p *pending, r *reflector, entry *store.Entry) bool {
		before := len(p.absences)
		p.absences = slices.DeleteFunc(p.absences, func(a absence) bool {
			return a.uid == w.UID && a.from == nil && a.version != "" && how.sent.After(a.noted) // The object outlived the write.
		})
		visible := p.visible || entry != nil || i.selects(w) && i.scope.Fields == ""
		// A first list that is on its way may hold an earlier state of the object, which this cache does select.
		matters := visible || p.Name != "" || !r.listed && !how.firstList
		if !matters || !newerThanCache(w, r, entry) || later(p.Version, w.Version) || p.Name != "" && p.Version == w.Version {
			return len(p.absences) < before
		}
		if how.left { // After a list, the object that left may be older than one that this cache knows by that name.
			w.UID, w.Labels = cmp.Or(p.newest(r, entry).UID, w.UID), nil
		}
		p.Observation, p.visible = w, visible
		return true
	})
}

// expectMissing records that a live read did not return an object. listVersion is empty after a GET.
func (i *Informer) expectMissing(name types.NamespacedName, uids []types.UID, selector labels.Selector, listVersion string) {
	for _, uid := range uids {
		i.note(name, func(p *pending, r *reflector, entry *store.Entry) bool {
			a := absence{uid: uid, from: selector, version: listVersion}
			// A list that is on its way may bring the object back. The fakes give no UID to tell its successor by.
			matters := uid != "" && (a.denies(stateOf(entry)) || a.denies(p.Observation) || !r.synced)
			if matters {
				p.add(a)
			}
			return matters
		})
	}
}

func (p *pending) add(a absence) {
	a.noted = time.Now()
	p.absences = append(p.absences[max(0, len(p.absences)+1-maxAbsences):], a)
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

// newerThanCache reports whether a state is ahead of the cache, which holds entry (or nil) under that name.
func newerThanCache(state Observation, r *reflector, entry *store.Entry) bool {
	if state.Name == "" || entry != nil && entry.Version() == state.Version {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(r.version, state.Version)
	return err != nil || order < 0
}

// ahead reports whether the process knows that entry, which may be nil, is out of date.
func (p pending) ahead(r *reflector, entry *store.Entry) bool {
	return newerThanCache(p.Observation, r, entry) || p.denies(stateOf(entry))
}

func (p pending) denies(state Observation) bool {
	return slices.ContainsFunc(p.absences, func(a absence) bool { return a.denies(state) })
}

// newest returns the pending state, or the entry's if the cache has caught up with that.
func (p pending) newest(r *reflector, entry *store.Entry) Observation {
	if newerThanCache(p.Observation, r, entry) {
		return p.Observation
	}
	return stateOf(entry)
}

// rulesOut reports whether a live read has shown that a state no longer matches a selector.
func (p pending) rulesOut(state Observation, selector labels.Selector) bool {
	return slices.ContainsFunc(p.absences, func(a absence) bool {
		return a.from != nil && state.Labels != nil && a.denies(state) && covers(a.from, selector)
	})
}

func later(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// settle forgets what the cache has caught up with, now that it holds entry. old is what an event has replaced, if any.
func (f *freshness) settle(r *reflector, name types.NamespacedName, old, entry *store.Entry) {
	p, ok := f.pending[name]
	if !ok {
		return
	}
	if f.wake(); newerThanCache(p.Observation, r, entry) {
		return
	}
	p.Observation, p.visible = Observation{}, false
	p.absences = slices.DeleteFunc(p.absences, func(a absence) bool {
		return !a.denies(stateOf(entry)) && (a.from != nil || old != nil && old.UID() == a.uid)
	})
	if f.pending[name] = p; len(p.absences) == 0 {
		delete(f.pending, name)
	}
}

// sweep forgets every observation that the reflector has passed.
func (f *freshness) sweep(r *reflector) {
	f.drop(r, func(name types.NamespacedName, p pending) bool {
		f.settle(r, name, nil, r.informer.store.Get(name.Namespace, name.Name))
		// An observation does not expire while resourceVersions show that the cache is still behind it.
		return time.Since(p.noted) > pendingExpiry && !later(p.Version, r.version)
	})
}

// forget drops all of a reflector's observations as it starts to list. It answers no read until the list is in, and a
// consistent list is newer than all of them. Otherwise a reflector that cannot list would collect them without end.
// It is not for a reflector that goes on answering reads while it lists again.
func (f *freshness) forget(r *reflector) {
	f.drop(r, func(types.NamespacedName, pending) bool { return true })
}

func (f *freshness) drop(r *reflector, done func(types.NamespacedName, pending) bool) {
	for key, p := range f.pending {
		// With no reflector, the namespace no longer matches the selector.
		if owner := r.informer.reflectorFor(key.Namespace); owner == nil || owner == r && done(key, p) {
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
