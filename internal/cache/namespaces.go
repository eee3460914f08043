package cache

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/object"
)

// followNamespaces keeps a reflector running for each namespace that the selector matches, until ctx ends.
func (i *Informer) followNamespaces(ctx context.Context, s *session) {
	namespaces, release := cmp.Or(i.pool.Cluster, i.pool).Acquire(Scope{Kind: NamespaceKind, Labels: i.scope.NamespaceSelector, MetadataOnly: true})
	defer release()

	wake := async.NewSignal()
	defer namespaces.Subscribe(&Listener{StatusChanged: wake, OnEvent: func(e Event) {
		if e.Type != object.Update {
			wake.Notify()
		}
	}})()

	for {
		if status := namespaces.Status(); status.Current() {
			var names []string
			for _, entry := range namespaces.entries() {
				names = append(names, entry.Name())
			}
			i.setNamespaces(ctx, s, names)
		} else {
			status.Absent = false
			i.update(func() { i.selectorFailure, i.failure = status, Status{} })
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		}
	}
}

// setNamespaces starts and stops reflectors until there is one for each namespace of this shard. The objects of a
// namespace that no longer matches are delivered as deleted, like any object that leaves a selector.
func (i *Informer) setNamespaces(ctx context.Context, s *session, names []string) {
	wanted := sets.New[string]()
	for _, name := range names {
		if i.scope.holds(name) {
			wanted.Insert(name)
		}
	}

	i.delivery.Lock()
	defer i.delivery.Unlock()
	var left []*store.Entry
	i.update(func() {
		// A new session may find entries from an earlier one in any namespace.
		sweep := !i.serving
		for name, r := range i.reflectors {
			if !wanted.Has(name) {
				r.stop()
				delete(i.reflectors, name)
				sweep = true
			}
		}
		if sweep && !wanted.Has("") {
			for _, entry := range i.store.List("") {
				if !wanted.Has(entry.Namespace()) {
					left = append(left, i.store.Delete(entry.Namespace(), entry.Name()))
				}
			}
		}
		for name := range wanted {
			if i.reflectors[name] == nil {
				i.reflectors[name] = i.startReflector(ctx, s, name)
			}
		}
		i.serving, i.selectorFailure = true, Status{}
		if len(wanted) == 0 {
			i.failure = Status{} // No reflector will report that the kind is back.
		}
	})
	for _, entry := range left {
		i.deliver(Event{Type: object.Delete, Old: entry, Listed: true})
	}
}
