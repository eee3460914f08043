package cache

import (
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/watchwright/watchwright/engine/internal/rawjson"
	"github.com/watchwright/watchwright/engine/internal/store"
)

// Term asks for the objects that an index has under a value.
type Term struct {
	Index store.Index
	Value string
	// Paths are what the index reads. None means the whole object.
	Paths [][]string
	// onlyIfAllowed makes a cache scan, unless one of its watches has allowed the index.
	onlyIfAllowed bool
}

// FieldTerm returns a term for the values at a path. It has no Value yet.
func FieldTerm(path []string) Term {
	index := store.Index{Name: fmt.Sprintf("field %q", path), Values: func(obj store.Object) []string {
		data, _ := obj.JSON() // An object that cannot be read has no values.
		return rawjson.Values(data, path)
	}}
	return Term{Index: index, Paths: [][]string{path}, onlyIfAllowed: true}
}

func (t Term) matches(obj store.Object) bool { return slices.Contains(t.Index.Values(obj), t.Value) }

// with widens a need to what a term reads.
func (n Need) with(t Term) Need {
	switch {
	case len(t.Paths) == 0:
		return Need{}
	case !slices.ContainsFunc(t.Paths, func(path []string) bool { return path[0] != "metadata" }):
		return n
	case n.MetadataOnly || len(n.Paths) > 0:
		return Need{Paths: slices.Concat(n.Paths, t.Paths)}
	}
	return n
}

// AllowIndex lets lists use an index on a path, until release is called.
func (i *Informer) AllowIndex(path []string) (release func()) {
	name := FieldTerm(path).Index.Name
	i.mu.Lock()
	defer i.mu.Unlock()
	i.allowedIndexes = append(i.allowedIndexes, name)
	return sync.OnceFunc(func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		at := slices.Index(i.allowedIndexes, name)
		if i.allowedIndexes = slices.Delete(i.allowedIndexes, at, at+1); !slices.Contains(i.allowedIndexes, name) {
			i.store.DropIndex(name)
		}
	})
}

// DropIndex frees an index in every cache of a kind.
func (p *Pool) DropIndex(kind schema.GroupVersionKind, index store.Index) {
	for _, i := range p.of(kind) {
		i.mu.Lock()
		i.store.DropIndex(index.Name)
		i.mu.Unlock()
	}
}

// matching returns the store's matches in a new slice. It looks only at the entries that an index gives, if the query
// has a term or a label equality. The caller must hold i.mu for writing, because an index is built on first use.
func (i *Informer) matching(q filter) []*store.Entry {
	candidates, indexed := []*store.Entry(nil), false
	for at, t := range slices.Backward(q.terms) {
		if !t.onlyIfAllowed || slices.Contains(i.allowedIndexes, t.Index.Name) {
			candidates, indexed = slices.Clone(i.store.Lookup(t.Index, q.namespace, t.Value)), true
			q.terms = slices.Delete(slices.Clone(q.terms), at, at+1) // Checking it again would unpack every match.
			break
		}
	}
	if !indexed {
		candidates = i.labelCandidates(q)
	}
	return slices.DeleteFunc(candidates, func(e *store.Entry) bool { return !q.matches(e) })
}

// labelCandidates returns the entries that meet the narrowest label equality of a query, or all if it has none.
func (i *Informer) labelCandidates(q filter) []*store.Entry {
	var narrowest [][]*store.Entry
	fewest := -1
	requirements, _ := q.labels.Requirements()
	for _, r := range requirements {
		if op := r.Operator(); op != selection.Equals && op != selection.DoubleEquals && op != selection.In {
			continue
		}
		var buckets [][]*store.Entry
		count := 0
		for value := range r.Values() {
			bucket := i.store.Lookup(store.LabelIndex(r.Key()), q.namespace, value)
			buckets, count = append(buckets, bucket), count+len(bucket)
		}
		if fewest < 0 || count < fewest {
			narrowest, fewest = buckets, count
		}
	}
	if fewest < 0 {
		return i.store.List(q.namespace)
	}
	return slices.Concat(narrowest...)
}
