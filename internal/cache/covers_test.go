package cache

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func selector(t *testing.T, text string) labels.Selector {
	t.Helper()
	s, err := labels.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestCoversWhatHandlersAsk(t *testing.T) {
	for _, pair := range [][2]string{
		{"", "a=1"}, {"a", "a"}, {"a", "a=1,b"}, {"a in (1,2)", "a=2"}, {"a!=1", "a in (2,3)"}, {"a!=1", "!a"}, {"a,b", "b=1,a=1"},
	} {
		if !covers(selector(t, pair[0]), selector(t, pair[1])) {
			t.Errorf("%q does not cover %q", pair[0], pair[1])
		}
	}
}

// A wrong yes would hide objects from a list, so every pair of small selectors is tried on every object.
func TestCoversNeverHidesAMatch(t *testing.T) {
	terms := []string{"a", "!a", "a=1", "a!=1", "a in (1,2)", "a notin (1,2)", "a>1", "a<2", "b", "!b", "b=1"}
	selectors := []labels.Selector{labels.Everything()}
	for _, first := range terms {
		for _, second := range terms {
			selectors = append(selectors, selector(t, first+","+second))
		}
	}
	objects := []labels.Set{{}, {"b": "1"}, {"b": "2"}}
	for _, value := range []string{"", "1", "2", "3", "x"} {
		objects = append(objects, labels.Set{"a": value}, labels.Set{"a": value, "b": "1"}, labels.Set{"a": value, "b": "2"})
	}
	for _, cached := range selectors {
		for _, query := range selectors {
			for _, object := range objects {
				if query.Matches(object) && !cached.Matches(object) && covers(cached, query) {
					t.Fatalf("%q is said to cover %q, but lacks %v", cached, query, object)
				}
			}
		}
	}
}
