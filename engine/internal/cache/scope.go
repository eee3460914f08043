// Package cache keeps packed caches current, and shares them between equal watches.
//
// An [Informer] serves one [Scope]. It resolves the kind, runs a client-go Reflector for each namespace
// in scope (or one for all), and derives its [Status] from how their requests go. Listeners are called
// on the reflectors' goroutines, one at a time and in the order of the store's changes, so there is no
// backlog between the wire and the queues. They must not block.
package cache

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/watchconfig"
)

// Scope is all that decides what a cache holds. Watches with equal scopes share an informer.
type Scope struct {
	Kind              schema.GroupVersionKind
	Labels, Fields    string
	Namespaces        []string
	NamespaceSelector string
	MetadataOnly      bool
	// Keep lists the paths to hold beside metadata; none means all.
	Keep     [][]string
	MaxBytes int64
	Shard    object.Shard
}

// ScopeOf returns the scope of a watch in an unsharded process.
func ScopeOf(w watchconfig.Watch) (Scope, error) {
	scope := Scope{
		Kind:              w.GroupVersionKind(),
		Labels:            w.LabelSelector,
		Fields:            w.FieldSelector,
		Namespaces:        slices.Sorted(slices.Values(w.Namespaces)),
		NamespaceSelector: w.NamespaceSelector,
		MetadataOnly:      w.MetadataOnly,
		MaxBytes:          w.MaxBytes,
	}
	for _, field := range slices.Sorted(slices.Values(w.Fields)) {
		path, err := fieldpath.Parse(field)
		if err != nil {
			return Scope{}, fmt.Errorf("field %q: %w", field, err)
		}
		scope.Keep = append(scope.Keep, path)
	}
	return scope, nil
}

// NamespaceKind is what a namespaceSelector watches.
var NamespaceKind = schema.GroupVersionKind{Version: "v1", Kind: "Namespace"}

// PerNamespace reports whether the scope names or selects its namespaces.
func (s Scope) PerNamespace() bool { return len(s.Namespaces) > 0 || s.NamespaceSelector != "" }

func (s Scope) filtered() bool { return s.Labels != "" || s.Fields != "" }

// holds reports whether the shard keeps a namespace's objects. Every shard keeps cluster-scoped ones.
func (s Scope) holds(namespace string) bool { return namespace == "" || s.Shard.Has(namespace) }

// keeps reports whether all of the paths, or with none the whole object, lie within Keep.
func (s Scope) keeps(paths [][]string) bool {
	if len(s.Keep) == 0 {
		return true
	}
	for _, path := range paths {
		within := func(kept []string) bool { return len(kept) <= len(path) && slices.Equal(kept, path[:len(kept)]) }
		if path[0] != "metadata" && !slices.ContainsFunc(s.Keep, within) {
			return false
		}
	}
	return len(paths) > 0
}
