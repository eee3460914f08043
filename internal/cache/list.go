package cache

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/store"
)

// Query selects objects, in one namespace or all.
type Query struct {
	Namespace string
	Labels    labels.Selector
	Fields    string
	// Terms must all match. The server knows nothing of them, so they are applied to its reply.
	Terms []Term
}

func (q Query) inNamespace(namespace string) bool {
	return q.Namespace == "" || q.Namespace == namespace
}

func (q Query) matches(entry *store.Entry) bool {
	return entry != nil && q.Labels.Matches(entry.Labels()) && q.termsMatch(entry)
}

func (q Query) termsMatch(entry *store.Entry) bool {
	return !slices.ContainsFunc(q.Terms, func(t Term) bool { return !slices.Contains(t.Index.Values(entry), t.Value) })
}

// list returns the entries that match a query, from the first of these caches that is sure to hold them all.
func list(ctx context.Context, caches []*Informer, q Query, need Need) (entries []*store.Entry, ok bool) {
	awaitCatchUp(ctx, func() (behind <-chan struct{}) {
		for _, i := range caches {
			var moved <-chan struct{}
			if entries, ok, moved = i.list(q, need); ok {
				return nil
			} else if moved != nil {
				behind = moved
			}
		}
		return behind
	})
	return entries, ok
}

// listReflector returns the reflector whose entries can answer a list, or nil. The caller must hold i.mu.
func (i *Informer) listReflector(q Query, need Need) *reflector {
	r := i.reflectorFor(q.Namespace)
	if !r.usable() || !r.holds(need) || q.Namespace == "" && r.session.resource.Namespaced && !i.scope.Shard.Whole() {
		return nil
	}
	return r
}

// list merges the pending writes into the cached matches. If it does not know the content of one that matters, it
// returns a channel to wait on.
func (i *Informer) list(q Query, need Need) (entries []*store.Entry, ok bool, behind <-chan struct{}) {
	if q.Fields != i.scope.Fields || !q.withinAnnotations(i.scope.Annotations) || !covers(i.labels, q.Labels) {
		return nil, false, nil
	}
	i.buildIndex(q, need)
	i.mu.Lock()
	defer i.mu.Unlock()
	r := i.listReflector(q, need)
	if r == nil {
		return nil, false, nil
	}

	var written []*store.Entry
	outdated := map[types.NamespacedName]bool{}
	for name, p := range i.freshness.pending {
		cached := i.store.Get(name.Namespace, name.Name)
		if !q.inNamespace(name.Namespace) || !p.ahead(r, cached) {
			continue
		}
		outdated[name] = true
		switch state := p.newest(r, cached); {
		case p.rulesOut(state, q.Labels), state.Labels != nil && !q.Labels.Matches(state.Labels):
		case state.Object != nil && !p.denies(state):
			entry, err := r.session.packer.Pack(p.Object)
			if err != nil {
				return nil, false, nil
			}
			p.Object = entry // An entry is not packed again.
			if i.freshness.pending[name] = p; q.matches(entry) {
				written = append(written, entry)
			}
		case q.matches(cached), p.visible && state.Version != "":
			return nil, false, i.freshness.wait()
		}
	}
	entries = slices.DeleteFunc(i.matching(q, true), func(e *store.Entry) bool {
		return len(outdated) > 0 && outdated[types.NamespacedName{Namespace: e.Namespace(), Name: e.Name()}]
	})
	// A term cannot match an entry that it fails to read.
	return append(entries, written...), !closed(r.session.spillBroken), nil
}
