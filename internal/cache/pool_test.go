package cache

import (
	"slices"
	"testing"
)

func TestOnlyTheInformersThatMayLookAtANamespaceAreAsked(t *testing.T) {
	kind, p := modelResource.Kind, &Pool{}
	informers := map[string]*Informer{}
	for name, scope := range map[string]Scope{
		"a": {Namespaces: []string{"a", "a"}}, "ab": {Namespaces: []string{"a", "b"}},
		"all": {}, "blank": {Namespaces: []string{"b", ""}}, "selected": {NamespaceSelector: "team"},
	} {
		scope.Kind = kind
		informers[name] = p.newInformer(scope)
		informers[name].users, informers[name].stop = 1, func() {}
		p.add(informers[name])
	}
	want := func(namespace string, names ...string) {
		t.Helper()
		got := p.of(kind, namespace)
		if len(got) != len(names) || slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(got, informers[name]) }) {
			t.Errorf("namespace %q has %d informers, want %v", namespace, len(got), names)
		}
	}
	want("", "a", "ab", "all", "blank", "selected")
	want("a", "a", "ab", "all", "blank", "selected")
	want("b", "ab", "all", "blank", "selected")
	want("c", "all", "blank", "selected")
	for _, name := range []string{"ab", "all", "blank", "selected"} {
		p.release(informers[name])
	}
	want("a", "a")
	want("b")
	if p.release(informers["a"]); len(p.shelves) > 0 {
		t.Errorf("%d shelves are left", len(p.shelves))
	}
}
