package cache

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// covers reports whether every object that query matches must match cached too. In doubt it returns false, which only
// costs a request.
func covers(cached, query labels.Selector) bool {
	wanted, _ := cached.Requirements()
	given, _ := query.Requirements()
	for _, w := range wanted {
		if !slices.ContainsFunc(given, func(g labels.Requirement) bool { return implies(g, w) }) {
			return false
		}
	}
	return true
}

func implies(given, wanted labels.Requirement) bool {
	if given.Key() != wanted.Key() {
		return false
	}
	switch given.Operator() {
	case selection.Equals, selection.DoubleEquals, selection.In:
		// The query admits only these values, so try each.
		return !slices.ContainsFunc(given.ValuesUnsorted(), func(value string) bool {
			return !wanted.Matches(labels.Set{given.Key(): value})
		})
	case selection.DoesNotExist:
		return wanted.Matches(labels.Set{})
	default:
		return given.Equal(wanted)
	}
}
