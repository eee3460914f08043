// Package cache keeps packed caches in sync with the API server, and answers reads from them or from the server.
//
// Every object comes from a [Source], and leaves as a [store.Entry]. An [Informer] caches one [Scope] of a source, and a
// [Pool] shares informers between watches with equal scopes. An informer resolves its kind, runs one client-go Reflector
// for each namespace in scope (or one for all), and derives its [Status] from the results of their requests. A [Reader]
// chooses between the informers and the source.
//
// Other operators link this package, so it imports little but client-go. It knows nothing of specs or handlers.
//
// There is no DeltaFIFO. Listeners are called on the reflectors' goroutines, one at a time and in the order of the
// store's changes, so they must not block.
package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/internal/object"
)

// Scope is everything that decides what a cache holds. Watches with equal scopes share an informer.
type Scope struct {
	Kind                        schema.GroupVersionKind
	Labels, Fields, Annotations string
	Namespaces                  []string
	NamespaceSelector           string
	MetadataOnly                bool
	// Keep lists the paths to hold beside metadata. Empty means the whole object.
	Keep     [][]string
	MaxBytes int64
	Shard    object.Shard
	// Schema identifies the kind's schema, where that is known. A new default changes an object but not its resourceVersion, so
	// it takes a new cache.
	Schema string
	// DropManagedFields is passed to the source's encoder.
	DropManagedFields bool
	// Exclusive asks for an informer that is not shared.
	Exclusive bool
	// watchOnly skips the list, so it needs only permission to watch. Such a cache misses deletions between two
	// watches, and answers no reads.
	watchOnly bool
}

// NamespaceKind is what a namespaceSelector watches.
var NamespaceKind = schema.GroupVersionKind{Version: "v1", Kind: "Namespace"}

// PerNamespace reports whether the scope names or selects its namespaces.
func (s Scope) PerNamespace() bool { return len(s.Namespaces) > 0 || s.NamespaceSelector != "" }

func (s Scope) filtered() bool { return s.Labels != "" || s.Fields != "" || s.Annotations != "" }

// AnnotationFilter returns a function that reports whether an object matches the scope's annotation selector.
func (s Scope) AnnotationFilter() func(runtime.Object) bool {
	if s.Annotations == "" {
		return func(runtime.Object) bool { return true }
	}
	selector, parseErr := labels.Parse(s.Annotations)
	return func(obj runtime.Object) bool {
		meta, err := rawjson.Meta(obj)
		return err == nil && parseErr == nil && selector.Matches(labels.Set(meta.Annotations))
	}
}

// holds reports whether the shard keeps a namespace's objects. Every shard keeps cluster-scoped ones.
func (s Scope) holds(namespace string) bool { return namespace == "" || s.Shard.Has(namespace) }

// keeps reports whether the cache holds all of these paths. No paths means the whole object.
func (s Scope) keeps(paths [][]string) bool {
	if len(s.Keep) == 0 {
		return true
	}
	return len(paths) > 0 && !slices.ContainsFunc(paths, func(path []string) bool { return !fieldpath.Within(path, s.Keep) })
}
