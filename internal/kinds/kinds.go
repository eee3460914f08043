// Package kinds finds the resource that serves a kind, with a cluster's help or without.
package kinds

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/watchwright/watchwright/internal/suggest"
)

// Resource is what RBAC needs to know of a kind.
type Resource struct {
	Plural        string
	ClusterScoped bool
	// Guessed is set for a custom kind that no cluster vouched for. It is taken to be namespaced.
	Guessed bool
}

// Discovery is the part of client-go's discovery client that a Resolver uses.
type Discovery interface {
	ServerResourcesForGroupVersion(groupVersion string) (*metav1.APIResourceList, error)
}

// Resolver asks a cluster, and guesses what that does not serve. The zero value only guesses.
type Resolver struct {
	Discovery Discovery

	served map[schema.GroupVersion][]metav1.APIResource
}

// Resolve also takes a plural in place of the kind.
func (r *Resolver) Resolve(kind schema.GroupVersionKind) (Resource, error) {
	served, err := r.discover(kind.GroupVersion())
	if err != nil {
		return Resource{}, err
	}
	for _, resource := range served {
		if (resource.Kind == kind.Kind || resource.Name == kind.Kind) && !strings.Contains(resource.Name, "/") {
			return Resource{Plural: resource.Name, ClusterScoped: !resource.Namespaced}, nil
		}
	}
	return guess(kind), nil
}

func (r *Resolver) discover(gv schema.GroupVersion) ([]metav1.APIResource, error) {
	if served, asked := r.served[gv]; asked || r.Discovery == nil {
		return served, nil
	}
	list, err := r.Discovery.ServerResourcesForGroupVersion(gv.String())
	if apierrors.IsNotFound(err) {
		list = &metav1.APIResourceList{}
	} else if err != nil {
		return nil, fmt.Errorf("looking up %s: %w", gv, err)
	}
	if r.served == nil {
		r.served = map[schema.GroupVersion][]metav1.APIResource{}
	}
	r.served[gv] = list.APIResources
	return list.APIResources, nil
}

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

var (
	takesES  = regexp.MustCompile(`(s|x|z|ch|sh)$`)
	takesIES = regexp.MustCompile(`[^aeiou]y$`)
)

func guess(kind schema.GroupVersionKind) Resource {
	plural := strings.ToLower(kind.Kind)
	switch {
	case plural == kind.Kind, strings.HasSuffix(plural, "endpoints"):
	case takesES.MatchString(plural):
		plural += "es"
	case takesIES.MatchString(plural):
		plural = strings.TrimSuffix(plural, "y") + "ies"
	default:
		plural += "s"
	}
	scoped, builtIn := clusterScoped[kind.Group]
	return Resource{
		Plural:        plural,
		ClusterScoped: slices.Contains(scoped, "*") || slices.Contains(scoped, plural),
		Guessed:       !builtIn && !scheme.Scheme.IsGroupRegistered(kind.Group),
	}
}

// Doubt says why a kind in a built-in group looks misspelt, or returns "". A newer cluster may still serve it.
func Doubt(kind schema.GroupVersionKind) string {
	if !scheme.Scheme.IsGroupRegistered(kind.Group) || scheme.Scheme.Recognizes(kind) {
		return ""
	}
	doubt := fmt.Sprintf("%s has no built-in kind %s", kind.GroupVersion(), kind.Kind)
	var elsewhere []string
	for known := range scheme.Scheme.AllKnownTypes() {
		if known.Kind == kind.Kind {
			elsewhere = append(elsewhere, known.GroupVersion().String())
		}
	}
	if len(elsewhere) > 0 {
		return fmt.Sprintf("%s; did you mean apiVersion %s?", doubt, slices.Min(elsewhere))
	}
	if meant := suggest.Closest(kind.Kind, slices.Collect(maps.Keys(scheme.Scheme.KnownTypes(kind.GroupVersion())))); meant != "" {
		return fmt.Sprintf("%s; did you mean %s?", doubt, meant)
	}
	return doubt
}
