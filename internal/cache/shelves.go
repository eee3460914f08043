package cache

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// shelves lets an event or a read pass over the informers of other namespaces and names, of which a kind can have thousands. The
// items of a slice are never changed, so it can be read after the pool's lock has been released.
type shelves map[shelf][]*Informer

// shelf holds the informers that look at just this namespace and name. An empty namespace or name matches every informer.
type shelf struct {
	kind            schema.GroupKind
	namespace, name string
}

// unlimited marks the shelves of the informers that may look at any namespace, or any name. No object can have it as either.
const unlimited = "/"

// places returns the namespaces under which a scope's informer is shelved.
func (s Scope) places() []string {
	if len(s.Namespaces) == 0 || s.NamespaceSelector != "" || slices.Contains(s.Namespaces, "") {
		return []string{unlimited}
	}
	return sets.List(sets.New(s.Namespaces...))
}

// requiredName returns the name that a field selector requires, or "".
func requiredName(selector string) (name string) {
	if selector == "" {
		return ""
	}
	if parsed, err := fields.ParseSelector(selector); err == nil {
		name, _ = parsed.RequiresExactMatch("metadata.name")
	}
	return name
}

func shelvesOf(i *Informer) (all []shelf) {
	kind := i.scope.Kind.GroupKind()
	for _, namespace := range append(i.scope.places(), "") {
		all = append(all, shelf{kind, namespace, ""}, shelf{kind, namespace, cmp.Or(i.onlyName, unlimited)})
	}
	return all
}

func (s *shelves) add(i *Informer) {
	if *s == nil {
		*s = shelves{}
	}
	for _, at := range shelvesOf(i) {
		(*s)[at] = append((*s)[at], i)
	}
}

func (s *shelves) remove(i *Informer) {
	for _, at := range shelvesOf(i) {
		if (*s)[at] = slices.DeleteFunc(slices.Clone((*s)[at]), func(other *Informer) bool { return other == i }); len((*s)[at]) == 0 {
			delete(*s, at)
		}
	}
}

// find is [Pool.of].
func (s *shelves) find(kind schema.GroupVersionKind, namespace, name string) (found []*Informer) {
	orUnlimited := func(value string) []string {
		if value == "" || value == unlimited {
			return []string{value}
		}
		return []string{value, unlimited}
	}
	for _, namespace := range orUnlimited(namespace) {
		for _, name := range orUnlimited(name) {
			if more := (*s)[shelf{kind.GroupKind(), namespace, name}]; found == nil {
				found = slices.Clip(more)
			} else {
				found = append(found, more...)
			}
		}
	}
	return found
}
