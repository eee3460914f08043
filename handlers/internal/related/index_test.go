package related

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
)

func configMapRef(namespace, name string) engine.Ref {
	return engine.Ref{Kind: schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}, Namespace: namespace, Name: name}
}

func parentKey(i int) engine.Key { return engine.Key{Kind: "Thing", Name: fmt.Sprint(i)} }

func selecting(t *testing.T, scope engine.Ref, selector string) Selection {
	t.Helper()
	parsed, err := labels.Parse(selector)
	if err != nil {
		t.Fatal(err)
	}
	return Selection{Scope: scope, Selector: parsed}
}

func TestIndexAgreesWithAScanOfAllParents(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	x, objects, selections := NewIndex(), map[engine.Key]*metav1.ObjectMeta{}, map[engine.Key][]Selection{}
	selects := func(parent, key engine.Key, meta *metav1.ObjectMeta) bool {
		return meta != nil && slices.ContainsFunc(selections[parent], func(s Selection) bool {
			return (s.Scope.Namespace == "" || s.Scope.Namespace == key.Namespace) && (s.Scope.Name == "" || s.Scope.Name == key.Name) &&
				s.Selector.Matches(labels.Set(meta.Labels))
		})
	}
	read := func(parent engine.Key) {
		x.BeginRead(parent)
		for _, s := range selections[parent] {
			x.AddSelection(parent, s)
		}
		for key, meta := range objects {
			if selects(parent, key, meta) {
				x.AddObject(parent, key, meta)
			}
		}
		x.EndRead(parent)
	}
	for step := range 2000 {
		parent := parentKey(random.IntN(20))
		selections[parent] = nil
		for range random.IntN(3) {
			selections[parent] = append(selections[parent], selecting(t, configMapRef(pick("", "a", "b"), pick("", "", "x", "y")),
				pick("", "k=1", "k=2,l=1", "k in (1,2)", "k in (2)", "k!=1", "l", "k=1,k=2")))
		}
		read(parent)

		key := configMapRef(pick("a", "b"), pick("x", "y")).Key()
		before, after := objects[key], &metav1.ObjectMeta{ResourceVersion: fmt.Sprint(step), Labels: map[string]string{"k": pick("1", "2"), pick("l", "m"): "1"}}
		if random.IntN(4) == 0 {
			after = nil
		}
		objects[key] = after
		want := sets.New[engine.Key]()
		for parent := range selections {
			if selects(parent, key, before) || selects(parent, key, after) {
				want.Insert(parent)
			}
		}
		if got := sets.New(x.Observe(key, after)...); !got.Equal(want) {
			t.Fatalf("step %d: enqueued %v, want %v", step, got, want)
		}
		for parent := range want {
			read(parent)
		}
		if again := x.Observe(key, after); len(again) > 0 {
			t.Fatalf("step %d: the same version enqueued %v again", step, again)
		}
	}
	for parent := range selections {
		x.Forget(parent)
	}
	if left := len(x.parents) + len(x.byScope) + len(x.byLabel) + len(x.byObject) + len(x.reading); left > 0 {
		t.Errorf("%d entries outlive their parents", left)
	}
}

func TestIndexLooksOnlyAtMatchingParents(t *testing.T) {
	x := NewIndex()
	for i := range 1000 {
		x.BeginRead(parentKey(i))
		x.AddSelection(parentKey(i), selecting(t, configMapRef("a", ""), fmt.Sprint("app=shared,for=", i)))
		x.AddSelection(parentKey(i), selecting(t, configMapRef("a", fmt.Sprint("named-", i)), ""))
		x.EndRead(parentKey(i))
	}
	got := x.candidates(configMapRef("a", "named-7").Key(), &metav1.ObjectMeta{Labels: map[string]string{"app": "shared", "for": "9"}})
	// Parent 0 came first, when the shared label was as rare as its own.
	if want := sets.New(parentKey(0), parentKey(7), parentKey(9)); !got.Equal(want) {
		t.Errorf("looked at %v, want %v", got, want)
	}
}

func TestIndexNoticesADeletionDuringARead(t *testing.T) {
	x, parent, ref := NewIndex(), parentKey(0), configMapRef("a", "x")
	x.BeginRead(parent)
	x.AddSelection(parent, selecting(t, ref, ""))
	x.Observe(ref.Key(), nil)
	x.AddObject(parent, ref.Key(), &metav1.ObjectMeta{ResourceVersion: "1"})
	if !x.EndRead(parent) {
		t.Error("the read holds a deleted object, and counts as current")
	}
}
