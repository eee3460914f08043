package kinds

import (
	_ "embed"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// builtInTable has a line for each API version in client-go's scheme: the version, and then its kinds.
//
//go:generate go test -run TestBuiltInKindsAreThoseOfClientGo -update
//go:embed builtin.txt
var builtInTable string

// builtIn yields each built-in API version and its kinds, which are separated by spaces.
func builtIn() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for line := range strings.Lines(builtInTable) {
			if version, kinds, _ := strings.Cut(strings.TrimSpace(line), " "); !yield(version, kinds) {
				return
			}
		}
	}
}

// IsBuiltInGroup reports whether an API group is part of Kubernetes.
func IsBuiltInGroup(group string) bool {
	for version := range builtIn() {
		if name, _, named := strings.Cut(version, "/"); named && name == group {
			return true
		}
	}
	return group == ""
}

// BuiltIn returns the kinds that Kubernetes has in an API version, sorted.
func BuiltIn(gv schema.GroupVersion) []string {
	for version, kinds := range builtIn() {
		if version == gv.String() {
			return strings.Fields(kinds)
		}
	}
	return nil
}

// BuiltInVersions returns the API versions in which Kubernetes has a kind of this name.
func BuiltInVersions(kind string) (versions []string) {
	for version, kinds := range builtIn() {
		if slices.Contains(strings.Fields(kinds), kind) {
			versions = append(versions, version)
		}
	}
	return versions
}
