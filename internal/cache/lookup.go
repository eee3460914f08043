package cache

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/store"
)

// catchUp is how long a read waits for the event of a write before it asks the server. The event nearly
// always comes within a few milliseconds, and waiting for it is cheaper than a request.
const catchUp = 100 * time.Millisecond

// Need says how much of an object a reader wants. The zero value is all of it.
type Need struct {
	MetadataOnly bool
	Paths        [][]string
}

// Answer is the result of a cache lookup. When several caches answer, the highest value wins.
type Answer int

const (
	// Unknown comes from a cache that is not current, or does not cover the namespace.
	Unknown Answer = iota
	// Filtered is a miss in a cache with a selector, so the object may still exist.
	Filtered
	// Absent is a miss in a cache with no selector.
	Absent
	// AskServer says that only the server can answer, because the cache is behind or lacks the fields needed.
	AskServer
	// Hit comes with the entry.
	Hit
)

// reflectorFor returns the reflector that covers a namespace, or nil. The caller must hold i.mu.
func (i *Informer) reflectorFor(namespace string) *reflector {
	if !i.scope.holds(namespace) {
		return nil
	}
	if r := i.reflectors[""]; r != nil {
		return r
	}
	return i.reflectors[namespace]
}

// holds reports whether the reflector's entries contain what a reader needs.
func (r *reflector) holds(need Need) bool {
	return need.MetadataOnly || !r.session.metadataOnly && r.informer.scope.keeps(need.Paths)
}

// usable reports whether the reflector's entries may answer reads. The caller must hold the informer's mu.
func (r *reflector) usable() bool {
	return r != nil && (r.synced || r.listed && r.informer.pool.ServeStale) && r.ctx.Err() == nil && !r.informer.scope.watchOnly &&
		!closed(r.session.spillBroken)
}

// Lookup looks an object up. It never answers with a state older than one that this process knows of.
func (i *Informer) Lookup(ctx context.Context, namespace, name string, need Need) (*store.Entry, Answer) {
	return lookup(ctx, []*Informer{i}, namespace, name, need)
}

// lookup returns the best answer of some caches of one kind. It waits only if none has the object.
func lookup(ctx context.Context, caches []*Informer, namespace, name string, need Need) (entry *store.Entry, best Answer) {
	caughtUp := awaitCatchUp(ctx, func() (behind <-chan struct{}) {
		best = Unknown
		for _, i := range caches {
			found, answer, moved := i.get(namespace, name, need)
			if best = max(best, answer); answer == Hit {
				entry = found
				return nil
			} else if moved != nil {
				behind = moved
			}
		}
		return behind
	})
	if !caughtUp {
		return nil, AskServer
	}
	return entry, best
}

// awaitCatchUp calls read until that returns no channel to wait on. It returns false if that takes too long.
func awaitCatchUp(ctx context.Context, read func() (behind <-chan struct{})) bool {
	var deadline <-chan time.Time
	for behind := read(); behind != nil; behind = read() {
		if deadline == nil {
			deadline = time.After(catchUp)
		}
		select {
		case <-behind:
		case <-deadline:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// get returns a channel in place of an answer if the cache is about to catch up with a write.
func (i *Informer) get(namespace, name string, need Need) (*store.Entry, Answer, <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	r := i.reflectorFor(namespace)
	if !r.usable() {
		return nil, Unknown, nil
	}
	entry := i.store.Get(namespace, name)
	if p, ok := i.freshness.recall(types.NamespacedName{Namespace: namespace, Name: name}); ok && p.ahead(r, entry) {
		if !p.visible && entry == nil || !r.holds(need) {
			return nil, AskServer, nil
		}
		return nil, Unknown, i.freshness.wait()
	}
	switch {
	case entry != nil && r.holds(need):
		return entry, Hit, nil
	case entry != nil:
		return nil, AskServer, nil
	case i.scope.filtered():
		return nil, Filtered, nil
	}
	return nil, Absent, nil
}

// CachedUID returns the UID in the store, or "". It never waits.
func (i *Informer) CachedUID(namespace, name string) types.UID {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if entry := i.store.Get(namespace, name); entry != nil {
		return entry.UID()
	}
	return ""
}

// Covers reports whether the informer looks at a namespace, and whether that is known yet.
func (i *Informer) Covers(namespace string) (covers, known bool) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.reflectorFor(namespace) != nil, i.serving && i.selectorFailure.State == ""
}
