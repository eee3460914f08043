package cache

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/store"
)

// Observation is a state of an object that this process has written or seen. A cache must catch up with it before
// it answers a read of that object.
type Observation struct {
	Namespace, Name string
	UID             types.UID
	// Version is the resourceVersion. It is empty after a delete, whose reply has none.
	Version string
	// Labels is nil if they are not known.
	Labels labels.Labels
	// Object is the whole object as a write returned it, or nil.
	Object runtime.Object
	// Deleted says that the object's deletion has been requested. A write that sets it and has a Version may have removed
	// the last finalizer, so the cache has caught up only once the object is gone or has a later version.
	Deleted bool
}

// round is one observation's way through the caches of a kind.
type round struct {
	began time.Time
	// last is the latest record that one of them has set aside.
	last *pending
	// draft saves an allocation for each cache.
	draft pending
}

func newRound() *round { return &round{began: time.Now()} }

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
func (i *Informer) note(in *round, name types.NamespacedName, change func(p *pending, r *reflector, entry *store.Entry) bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	r := i.reflectorFor(name.Namespace)
	if r == nil || i.onlyName != "" && i.onlyName != name.Name {
		return
	}
	in.draft, _ = i.freshness.recall(name)
	if entry := i.store.Get(name.Namespace, name.Name); change(&in.draft, r, entry) {
		in.draft.noted = in.began
		in.last = i.freshness.keep(name, in.draft, entry, in.last)
	}
}

// expectWrite records a write of this process.
func (i *Informer) expectWrite(in *round, kind schema.GroupVersionKind, w Observation) {
	i.note(in, nameOf(w), func(p *pending, r *reflector, entry *store.Entry) bool {
		if w.Deleted {
			// A delete is kept even if the object is not cached, because the event of its creation may still be on the way.
			p.add(absence{uid: w.UID, version: w.Version, noted: in.began})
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
func (i *Informer) expectSeen(in *round, w Observation, how sighting) {
	i.note(in, nameOf(w), func(p *pending, r *reflector, entry *store.Entry) bool {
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
func (i *Informer) expectMissing(in *round, name types.NamespacedName, uids []types.UID, selector labels.Selector, listVersion string) {
	for _, uid := range uids {
		i.note(in, name, func(p *pending, r *reflector, entry *store.Entry) bool {
			a := absence{uid: uid, from: selector, version: listVersion, noted: in.began}
			// A list that is on its way may bring the object back. The fakes give no UID to tell its successor by.
			matters := uid != "" && (a.denies(stateOf(entry)) || a.denies(p.Observation) || !r.synced)
			if matters {
				p.add(a)
			}
			return matters
		})
	}
}

func (i *Informer) selects(w Observation) bool {
	return i.labels.Empty() || w.Labels != nil && i.labels.Matches(w.Labels)
}
