package cache

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
)

// maxLabelIndexes bounds the label keys that one cache indexes, because a query's keys can come from outside.
const maxLabelIndexes = 8

// Term asks for the objects that an index has under a value.
type Term struct {
	Index store.Index
	Value string
	// Paths are what the index reads. None means the whole object.
	Paths [][]string
	// Retired, if not nil, is set before the index is dropped for good. A list still in progress then scans.
	Retired *atomic.Bool
	// annotations is the selector of an [AnnotationTerm].
	annotations string
	// onlyIfAllowed makes a cache scan, unless one of its watches has allowed the index.
	onlyIfAllowed bool
	// ofMetadata, if not nil, gives the index's values without an entry.
	ofMetadata func(*metav1.ObjectMeta, error) []string
}

// OwnerTerm returns the term for the objects that have an owner with this UID.
func OwnerTerm(uid types.UID) Term {
	return Term{Index: store.OwnerIndex, Value: string(uid), Paths: [][]string{{"metadata"}}, ofMetadata: store.OwnerUIDs}
}

// FieldTerm returns a term for the values at a path. It has no Value yet.
func FieldTerm(path []string) Term {
	index := store.Index{Name: fmt.Sprintf("field %q", path), Values: func(entry *store.Entry) []string { return rawjson.Values(entry.JSON(), path) }}
	return Term{Index: index, Paths: [][]string{path}, onlyIfAllowed: true}
}

// AnnotationTerm returns the term for the objects whose annotations match. A cache with the same selector can answer for it.
func AnnotationTerm(selector labels.Selector) Term {
	const match = "match"
	values := func(meta *metav1.ObjectMeta, err error) []string {
		if err != nil || !selector.Matches(labels.Set(meta.Annotations)) {
			return nil
		}
		return []string{match}
	}
	return Term{
		Index: store.Index{Name: "annotations", Values: func(entry *store.Entry) []string { return values(entry.Metadata()) }},
		Value: match, Paths: [][]string{{"metadata"}}, annotations: selector.String(), onlyIfAllowed: true, ofMetadata: values,
	}
}

// withinAnnotations reports whether a cache with this annotation selector holds every match of the query.
func (q Query) withinAnnotations(selector string) bool {
	return selector == "" || slices.ContainsFunc(q.Terms, func(t Term) bool { return t.annotations == selector })
}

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
	for _, i := range p.of(kind, "", "") {
		i.mu.Lock()
		i.store.DropIndex(index.Name)
		i.mu.Unlock()
	}
}

// indexedTerm returns the position of the term to look a query up by, or -1. The caller must hold i.mu.
func (i *Informer) indexedTerm(q Query) int {
	for at, t := range slices.Backward(q.Terms) {
		if (t.Retired == nil || !t.Retired.Load()) && (!t.onlyIfAllowed || slices.Contains(i.allowedIndexes, t.Index.Name)) {
			return at
		}
	}
	return -1
}

// buildIndex builds the index of a query's term on first use. That unpacks every object, so it holds up only events,
// and not other reads or the status.
func (i *Informer) buildIndex(q Query, need Need) {
	missing := func() (index store.Index, ok bool) {
		if at := i.indexedTerm(q); at >= 0 && i.listReflector(q, need) != nil {
			return q.Terms[at].Index, !i.store.HasIndex(q.Terms[at].Index.Name)
		}
		return index, false
	}
	i.mu.RLock()
	index, ok := missing()
	i.mu.RUnlock()
	if !ok {
		return
	}
	i.delivery.Lock()
	defer i.delivery.Unlock()
	i.mu.RLock()
	_, ok = missing()
	entries := i.store.List("")
	i.mu.RUnlock()
	if !ok {
		return
	}
	built := store.BuildIndex(index, entries)
	i.mu.Lock()
	defer i.mu.Unlock()
	if now, ok := missing(); ok && now.Name == index.Name {
		i.store.AddIndex(built)
	}
}

// matching returns the store's matches in a new slice. It looks only at the entries that an index gives, if the query
// has a term or a label equality. The caller must hold i.mu for writing, because this may add an index.
func (i *Informer) matching(q Query, addLabelIndexes bool) []*store.Entry {
	var candidates []*store.Entry
	if at := i.indexedTerm(q); at >= 0 {
		candidates = slices.Clone(i.store.Lookup(q.Terms[at].Index, q.Namespace, q.Terms[at].Value))
		q.Terms = slices.Delete(slices.Clone(q.Terms), at, at+1) // Checking it again would unpack every match.
	} else {
		candidates = i.labelCandidates(q, addLabelIndexes)
	}
	return slices.DeleteFunc(candidates, func(e *store.Entry) bool { return !q.matches(e) })
}

// labelCandidates returns the entries that meet the narrowest label equality of a query, or all if it has none.
func (i *Informer) labelCandidates(q Query, addIndexes bool) []*store.Entry {
	var narrowest [][]*store.Entry
	fewest := -1
	requirements, _ := q.Labels.Requirements()
	for _, r := range requirements {
		if op := r.Operator(); op != selection.Equals && op != selection.DoubleEquals && op != selection.In {
			continue
		}
		if !slices.Contains(i.labelIndexes, r.Key()) {
			if !addIndexes || i.noRoomForIndexes || len(i.labelIndexes) == maxLabelIndexes {
				continue
			}
			i.labelIndexes = append(i.labelIndexes, r.Key())
		}
		var buckets [][]*store.Entry
		count := 0
		for value := range r.Values() {
			bucket := i.store.Lookup(store.LabelIndex(r.Key()), q.Namespace, value)
			buckets, count = append(buckets, bucket), count+len(bucket)
		}
		if fewest < 0 || count < fewest {
			narrowest, fewest = buckets, count
		}
	}
	if fewest < 0 {
		return i.store.List(q.Namespace)
	}
	return slices.Concat(narrowest...)
}
