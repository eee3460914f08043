// Package builtin knows Kubernetes' built-in kinds, for commands that run without a cluster.
package builtin

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/suggest"
)

// clusterScoped lists, by group, the built-in resources that have no namespace. "*" is all of a group's.
var clusterScoped = map[string][]string{
	"":                             {"componentstatuses", "namespaces", "nodes", "persistentvolumes"},
	"admissionregistration.k8s.io": {"*"},
	"apiextensions.k8s.io":         {"*"},
	"apiregistration.k8s.io":       {"*"},
	"authentication.k8s.io":        {"*"},
	"authorization.k8s.io":         {"selfsubjectaccessreviews", "selfsubjectrulesreviews", "subjectaccessreviews"},
	"certificates.k8s.io":          {"certificatesigningrequests", "clustertrustbundles"},
	"flowcontrol.apiserver.k8s.io": {"*"},
	"internal.apiserver.k8s.io":    {"*"},
	"networking.k8s.io":            {"ingressclasses", "ipaddresses", "servicecidrs"},
	"node.k8s.io":                  {"*"},
	"rbac.authorization.k8s.io":    {"clusterrolebindings", "clusterroles"},
	"resource.k8s.io":              {"deviceclasses", "devicetaintrules", "resourcepoolstatusrequests", "resourceslices"},
	"scheduling.k8s.io":            {"priorityclasses"},
	"storage.k8s.io":               {"csidrivers", "csinodes", "storageclasses", "volumeattachments", "volumeattributesclasses"},
	"storagemigration.k8s.io":      {"*"},
}

// Guess derives a kind's plural and scope from its name. The result is certain only for a built-in kind: a custom
// kind is taken to be namespaced.
func Guess(kind schema.GroupVersionKind) (resource kinds.Resource, certain bool) {
	plural := kind.Kind
	if plural != strings.ToLower(plural) {
		plural = crd.Plural(plural)
	}
	scoped, builtIn := clusterScoped[kind.Group]
	resource = kinds.Resource{Kind: kind, Plural: plural, Namespaced: !slices.Contains(scoped, "*") && !slices.Contains(scoped, plural)}
	return resource, builtIn || kind.Kind == kinds.Wildcard || kinds.IsBuiltInGroup(kind.Group)
}

// Namespaced is the scope that [Guess] gives.
func Namespaced(kind schema.GroupVersionKind) bool {
	resource, _ := Guess(kind)
	return resource.Namespaced
}

// Doubt says why a kind in a built-in group looks misspelt, or returns "". A newer cluster may still serve it.
func Doubt(kind schema.GroupVersionKind) string {
	known := kinds.BuiltIn(kind.GroupVersion())
	if !kinds.IsBuiltInGroup(kind.Group) || kind.Kind == kinds.Wildcard || slices.Contains(known, kind.Kind) {
		return ""
	}
	doubt := fmt.Sprintf("%s has no built-in kind %s", kind.GroupVersion(), kind.Kind)
	if elsewhere := kinds.BuiltInVersions(kind.Kind); len(elsewhere) > 0 {
		return fmt.Sprintf("%s; did you mean apiVersion %s?", doubt, slices.Min(elsewhere))
	}
	if meant := suggest.Closest(kind.Kind, known); meant != "" {
		return fmt.Sprintf("%s; did you mean %s?", doubt, meant)
	}
	return doubt
}
