package cache

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine/internal/store"
)

// catchUp is how long a read waits for the event of a write before it asks the server. The event nearly
// always comes within a few milliseconds, and waiting for it is cheaper than a request.
const catchUp = 100 * time.Millisecond

// Need says how much of an object a reader wants. The zero value is all of it.
type Need struct {
	MetadataOnly bool
	Paths        [][]string
}

// Answer is what a cache can say of an object, in rising order of worth.
type Answer int

const (
	// Unknown comes from a cache that is not current, or does not cover the namespace.
	Unknown Answer = iota
	// Filtered is a miss that proves nothing.
	Filtered
	// Absent is a miss in a cache with no selector.
	Absent
	// Live says that the object may well exist, but that only the server can give what is needed.
	Live
	// Hit comes with the entry.
	Hit
)

// feedFor returns the feed that covers a namespace, or nil. It needs i.mu.
func (i *Informer) feedFor(namespace string) *feed {
	if !i.scope.holds(namespace) {
		return nil
	}
	if f := i.feeds[""]; f != nil {
		return f
	}
	return i.feeds[namespace]
}

// gives reports whether a feed's entries hold what is needed.
func (f *feed) gives(need Need) bool {
	return need.MetadataOnly || !f.round.metadataOnly && f.informer.scope.keeps(need.Paths)
}

// usable needs the informer's mu.
func (f *feed) usable() bool { return f != nil && f.current && f.ctx.Err() == nil }

// Get looks an object up. It never answers with a state older than one that this process knows of.
func (i *Informer) Get(ctx context.Context, namespace, name string, need Need) (*store.Entry, Answer) {
	return lookup(ctx, []*Informer{i}, namespace, name, need)
}

// lookup returns the best answer of some caches of one kind. It waits only if none has the object.
func lookup(ctx context.Context, caches []*Informer, namespace, name string, need Need) (*store.Entry, Answer) {
	var deadline <-chan time.Time
	for {
		best := Unknown
		var behind <-chan struct{}
		for _, i := range caches {
			entry, answer, moved := i.get(namespace, name, need)
			if answer == Hit {
				return entry, Hit
			}
			if best = max(best, answer); moved != nil {
				behind = moved
			}
		}
		if behind == nil {
			return nil, best
		}
		if deadline == nil {
			deadline = time.After(catchUp)
		}
		select {
		case <-behind:
		case <-deadline:
			return nil, Live
		case <-ctx.Done():
			return nil, Live
		}
	}
}

// get returns a channel in place of an answer if it is worth waiting for the cache to move.
func (i *Informer) get(namespace, name string, need Need) (*store.Entry, Answer, <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	f := i.feedFor(namespace)
	if !f.usable() {
		return nil, Unknown, nil
	}
	entry := i.store.Get(namespace, name)
	if p, ok := i.written.pending[types.NamespacedName{Namespace: namespace, Name: name}]; ok && p.ahead(f, entry) {
		if !p.visible || !f.gives(need) {
			return nil, Live, nil
		}
		if i.written.moved == nil {
			i.written.moved = make(chan struct{})
		}
		return nil, Unknown, i.written.moved
	}
	switch {
	case entry != nil && f.gives(need):
		return entry, Hit, nil
	case entry != nil:
		return nil, Live, nil
	case i.scope.filtered():
		return nil, Filtered, nil
	}
	return nil, Absent, nil
}

// List returns the entries that match a query, if the cache is sure to hold all that do.
func (i *Informer) List(namespace string, selector labels.Selector, fieldSelector string, need Need) ([]*store.Entry, bool) {
	if fieldSelector != i.scope.Fields || !covers(i.labels, selector) {
		return nil, false
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	f := i.feedFor(namespace)
	if !f.usable() || !f.gives(need) || namespace == "" && f.round.resource.Namespaced && !i.scope.Shard.Whole() {
		return nil, false
	}
	for _, p := range i.written.pending {
		entry := i.store.Get(p.Namespace, p.Name)
		if (namespace == "" || namespace == p.Namespace) && (p.visible || entry != nil) && p.ahead(f, entry) {
			return nil, false
		}
	}
	var matches []*store.Entry
	for _, entry := range i.store.List(namespace) {
		if selector.Matches(entry.Labels()) {
			matches = append(matches, entry)
		}
	}
	return matches, true
}

// Covers reports whether the informer looks at a namespace, and whether that is known yet.
func (i *Informer) Covers(namespace string) (covers, known bool) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.feedFor(namespace) != nil, i.serving && i.selector.State == ""
}
