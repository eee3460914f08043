package cache

import (
	"slices"
	"testing"
)

func TestOnlyTheInformersThatMayLookAtAnObjectAreAsked(t *testing.T) {
	kind, p := modelResource.Kind, &Pool{}
	informers := map[string]*Informer{}
	for name, scope := range map[string]Scope{
		"a": {Namespaces: []string{"a", "a"}}, "ab": {Namespaces: []string{"a", "b"}},
		"all": {}, "blank": {Namespaces: []string{"b", ""}}, "selected": {NamespaceSelector: "team"},
		"a/x": {Namespaces: []string{"a"}, Fields: "metadata.name=x"}, "y": {Fields: "type=t,metadata.name=y"}, "not y": {Fields: "metadata.name!=y"},
	} {
		scope.Kind = kind
		informers[name] = p.newInformer(scope)
		informers[name].users, informers[name].stop = 1, func() {}
		p.shelves.add(informers[name])
	}
	want := func(namespace, object string, names ...string) {
		t.Helper()
		got := p.of(kind, namespace, object)
		if len(got) != len(names) || slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(got, informers[name]) }) {
			t.Errorf("%s/%s has %d informers, want %v", namespace, object, len(got), names)
		}
	}
	wide := []string{"all", "blank", "selected", "not y"}
	want("", "", append(wide, "a", "ab", "a/x", "y")...)
	want("", "x", append(wide, "a", "ab", "a/x")...)
	want("a", "", append(wide, "a", "ab", "a/x", "y")...)
	want("a", "x", append(wide, "a", "ab", "a/x")...)
	want("b", "x", append(wide, "ab")...)
	want("c", "y", append(wide, "y")...)
	for _, name := range append(wide, "ab", "a/x", "y") {
		p.release(informers[name])
	}
	want("a", "x", "a")
	want("b", "")
	if p.release(informers["a"]); len(p.shelves) > 0 {
		t.Errorf("%d shelves are left", len(p.shelves))
	}
}
