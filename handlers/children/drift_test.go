package children

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), &obj.Object); err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestDeviation(t *testing.T) {
	want := object(t, "{a: {b: 1, unset: null}, list: [{c: false}]}")
	seen := map[string]string{}
	for live, differs := range map[string]bool{
		"{a: {b: 1, defaulted: 2}, list: [{c: false, d: 3}], e: 4}": false,
		"{a: {b: 2}, list: [{c: false}]}":                           true,
		"{a: {b: [1]}, list: [{c: false}]}":                         true,
		"{a: {b: 1}, list: [{}]}":                                   true,
		"{a: {b: 1}, list: [{c: false}, {}]}":                       true,
		"{a: text, list: [{c: false}]}":                             true,
		"{}":                                                        true,
	} {
		got := deviation(want, object(t, live))
		if (got != "") != differs || seen[got] != "" {
			t.Errorf("%s: deviation %q, also that of %q", live, got, seen[got])
		}
		seen[got] = live
	}
}

func TestDeviationOfASecretHoldsNoValue(t *testing.T) {
	secret := func(value string) *unstructured.Unstructured {
		return object(t, "{apiVersion: v1, kind: Secret, data: {k: "+value+"}}")
	}
	if b, c := deviation(secret("a"), secret("b")), deviation(secret("a"), secret("c")); b == "" || b != c {
		t.Errorf("got %q and %q, want one digest whatever the value", b, c)
	}
}

// Deviations are stored in inventories, so another digest would make an upgrade apply the children again.
func TestDeviationIsTheDigestOfPathsAndValues(t *testing.T) {
	got := deviation(object(t, "{a: {long-name: x, m: [same, x]}, b: x}"), object(t, "{a: {long-name: one, m: [same, two]}}"))
	if want := digest([]any{"/a/long-name", "one", "/a/m/1", "two", "/b", nil}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPathsUnderAVeryLongKeyAreShortAndDistinct(t *testing.T) {
	leaves := map[string]any{}
	for i := range 100 {
		leaves[fmt.Sprint(i)] = true
	}
	long := strings.Repeat("k", 1<<20)
	paths := map[string]bool{}
	compare(nil, map[string]any{long + "a": leaves, long + "b": leaves}, map[string]any{long + "a": map[string]any{}, long + "b": map[string]any{}},
		func(path []byte, _ any) {
			if paths[string(path)] = true; len(path) > maxPathBytes {
				t.Fatalf("a path has %d bytes", len(path))
			}
		})
	if len(paths) != 2*len(leaves) {
		t.Errorf("got %d distinct paths, want %d", len(paths), 2*len(leaves))
	}
}
