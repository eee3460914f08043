package engine

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/internal/watchdog"
)

// Indexer is a handler that lists objects by values that it computes. It is controller-runtime's IndexField. An index
// on a plain field needs no code: name the path in a watch's indexes.
type Indexer interface {
	// Indexes is called once, after the factory.
	Indexes() []Index
}

// Index is a function that a [Query] of the same handler can name.
type Index struct {
	Kind schema.GroupVersionKind
	Name string
	// Fields are the paths that Values reads, so that a watch that keeps only those can answer. Default: the whole
	// object.
	Fields []string
	// Values returns the values to find an object under. It must depend only on the object, must return quickly, and
	// must not use the client: it is called while the cache is locked.
	Values func(object json.RawMessage) []string
}

type indexKey struct {
	kind schema.GroupVersionKind
	name string
}

// setIndexes compiles a handler's indexes. It is called before the handler is started.
func (b *binding) setIndexes(indexes []Index) error {
	b.indexes = map[indexKey]cache.Term{}
	for _, index := range indexes {
		key := indexKey{index.Kind, index.Name}
		if _, taken := b.indexes[key]; taken || index.Name == "" || index.Values == nil {
			return fmt.Errorf("index %q of %s needs a name of its own and a function", index.Name, index.Kind.Kind)
		}
		paths, err := fieldpath.ParseAll(index.Fields)
		if err != nil {
			return fmt.Errorf("index %q: %w", index.Name, err)
		}
		// The binding's address keeps one instance's index apart from that of the instance which replaces it.
		name := fmt.Sprintf("%s %p", index.Name, b)
		b.indexes[key] = cache.Term{Paths: paths, Retired: &b.retired, Index: store.Index{Name: name, Values: func(entry *store.Entry) (values []string) {
			err := watchdog.Recover(func() error {
				values = index.Values(entry.JSON())
				return nil
			})
			if err != nil {
				b.log.Error("an index function failed, so the object is left out of the index", "index", index.Name, "error", err)
			}
			return slices.Clone(values)
		}}}
	}
	return nil
}

// query translates a query for the caches.
func (b *binding) query(q Query) (out cache.Query, err error) {
	out = cache.Query{Namespace: q.Namespace, Fields: q.FieldSelector}
	if out.Labels, err = labels.Parse(q.LabelSelector); err != nil {
		return out, fmt.Errorf("label selector %q: %w", q.LabelSelector, err)
	}
	if q.AnnotationSelector != "" {
		selector, err := labels.Parse(q.AnnotationSelector)
		if err != nil {
			return out, fmt.Errorf("annotation selector %q: %w", q.AnnotationSelector, err)
		}
		out.Terms = append(out.Terms, cache.AnnotationTerm(selector))
	}
	if q.OwnerUID != "" {
		out.Terms = append(out.Terms, cache.OwnerTerm(q.OwnerUID))
	}
	if q.Index == "" {
		if q.IndexValue != "" {
			return out, fmt.Errorf("listing %s: IndexValue is set, but Index is not", q.Kind.Kind)
		}
		return out, nil
	}
	term, ok := b.indexes[indexKey{q.Kind, q.Index}]
	if !ok {
		path, err := fieldpath.Parse(q.Index)
		if err != nil {
			return out, fmt.Errorf("index %q of %s is neither one of the handler's nor a path: %w", q.Index, q.Kind.Kind, err)
		}
		term = cache.FieldTerm(path)
	}
	term.Value = q.IndexValue
	out.Terms = append(out.Terms, term)
	return out, nil
}
