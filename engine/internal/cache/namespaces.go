package cache

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/store"
)

// followNamespaces keeps a feed running for each namespace that the selector matches, until ctx ends.
func (i *Informer) followNamespaces(ctx context.Context, r *round) {
	namespaces, release := i.pool.Acquire(Scope{Kind: NamespaceKind, Labels: i.scope.NamespaceSelector, MetadataOnly: true})
	defer release()

	wake := make(chan struct{}, 1)
	signal := func() {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
	defer namespaces.Subscribe(&Listener{Status: signal, Event: func(e Event) {
		if e.Type != object.Update {
			signal()
		}
	}})()

	for {
		if status := namespaces.Status(); status.Current() {
			var names []string
			for _, entry := range namespaces.entries() {
				names = append(names, entry.Name())
			}
			i.setNamespaces(ctx, r, names)
		} else {
			status.Absent = false
			i.update(func() { i.selector, i.trouble = status, Status{} })
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		}
	}
}

// setNamespaces starts and stops feeds until there is one for each namespace of this shard. The objects
// of a namespace that has left go as those that leave a selector do.
func (i *Informer) setNamespaces(ctx context.Context, r *round, names []string) {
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
		// A new round may find entries from an earlier one in any namespace.
		sweep := !i.serving
		for name, f := range i.feeds {
			if !wanted.Has(name) {
				f.stop()
				delete(i.feeds, name)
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
			if i.feeds[name] == nil {
				i.feeds[name] = i.startFeed(ctx, r, name)
			}
		}
		i.serving, i.selector = true, Status{}
		if len(wanted) == 0 {
			i.trouble = Status{} // No feed will report that the kind is back.
		}
	})
	for _, entry := range left {
		i.deliver(Event{Type: object.Delete, Old: entry, Listed: true})
	}
}
