package cache

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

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
	// aside takes the place of pending for the names that the cache lacks, and expects no event for. Those matter only if an earlier
	// state is still on its way, so a list passes over them. Most stay until the next bookmark, so the caches of a kind share the
	// records, and never edit them.
	aside map[types.NamespacedName]*pending
	// moved is closed when the cache may have caught up with a pending observation.
	moved chan struct{}
}

// recall returns a copy of what is known of a name.
func (f *freshness) recall(name types.NamespacedName) (p pending, ok bool) {
	if shared := f.aside[name]; shared != nil {
		p = *shared
		p.absences = slices.Clone(p.absences)
		return p, true
	}
	p, ok = f.pending[name]
	return p, ok
}

// keep stores what is known of a name, under which the cache holds entry (or nil). If that goes aside and equals shared, it uses that
// record. It returns the record for the next cache to share.
func (f *freshness) keep(name types.NamespacedName, p pending, entry *store.Entry, shared *pending) *pending {
	f.remove(name)
	if p.visible || entry != nil {
		if f.pending == nil {
			f.pending = map[types.NamespacedName]pending{}
		}
		f.pending[name] = p
		return shared
	}
	if record := new(p); !reflect.DeepEqual(record, shared) {
		shared = record
	}
	if f.aside == nil {
		f.aside = map[types.NamespacedName]*pending{}
	}
	f.aside[name] = shared
	return shared
}

func (f *freshness) remove(name types.NamespacedName) {
	delete(f.pending, name)
	delete(f.aside, name)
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

// settle forgets what the cache has caught up with, now that it holds entry. old is what an event has replaced, if any.
func (f *freshness) settle(r *reflector, name types.NamespacedName, old, entry *store.Entry) {
	p, ok := f.recall(name)
	if !ok {
		return
	}
	if f.wake(); !newerThanCache(p.Observation, r, entry) {
		p.Observation, p.visible = Observation{}, false
		p.absences = slices.DeleteFunc(p.absences, func(a absence) bool {
			return !a.denies(stateOf(entry)) && (a.from != nil || old != nil && old.UID() == a.uid)
		})
	}
	if p.Name == "" && len(p.absences) == 0 {
		f.remove(name)
	} else {
		f.keep(name, p, entry, f.aside[name])
	}
}

// sweep forgets every observation that the reflector has passed.
func (f *freshness) sweep(r *reflector) {
	f.drop(r, func(name types.NamespacedName) bool {
		p, _ := f.recall(name)
		f.settle(r, name, nil, r.informer.store.Get(name.Namespace, name.Name))
		// An observation does not expire while resourceVersions show that the cache is still behind it.
		return time.Since(p.noted) > pendingExpiry && !later(p.Version, r.version)
	})
}

// forget drops all of a reflector's observations as it starts to list. It answers no read until the list is in, and a
// consistent list is newer than all of them. Otherwise a reflector that cannot list would collect them without end.
// It is not for a reflector that goes on answering reads while it lists again.
func (f *freshness) forget(r *reflector) {
	f.drop(r, func(types.NamespacedName) bool { return true })
}

func (f *freshness) drop(r *reflector, done func(types.NamespacedName) bool) {
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(f.pending)), maps.Keys(f.aside)) {
		// With no reflector, the namespace no longer matches the selector.
		if owner := r.informer.reflectorFor(name.Namespace); owner == nil || owner == r && done(name) {
			f.remove(name)
		}
	}
	// A map never shrinks.
	if len(f.pending) == 0 {
		f.pending = nil
	}
	if len(f.aside) == 0 {
		f.aside = nil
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
