// Package watched tells a handler where its watches look.
package watched

import (
	"slices"

	"github.com/watchwright/watchwright/watchconfig"
)

// Namespaces returns the namespaces of all the watches, sorted, or only "" if one of them looks everywhere.
func Namespaces(watches []watchconfig.Watch) (namespaces []string) {
	for _, w := range watches {
		if len(w.Namespaces) == 0 {
			return []string{""}
		}
		namespaces = append(namespaces, w.Namespaces...)
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces)))
}
