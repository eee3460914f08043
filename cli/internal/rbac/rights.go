// Package rbac turns the permissions that a spec needs into the least roles, and checks them against a cluster.
package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Right is one verb on one resource. An empty Namespace or Name means all.
type Right struct {
	Namespace string `json:"namespace,omitempty"`
	Group     string `json:"group"`
	// Resource is the plural, and a subresource after a slash.
	Resource string `json:"resource"`
	Name     string `json:"name,omitempty"`
	Verb     string `json:"verb"`
}

// String returns the right as "verb resource.group name in namespace".
func (r Right) String() string {
	s := strings.TrimSpace(fmt.Sprint(r.Verb, " ", schema.GroupResource{Group: r.Group, Resource: r.Resource}, " ", r.Name))
	if r.Namespace != "" {
		s += " in " + r.Namespace
	}
	return s
}

// Rights returns, in order, the fewest rights that give the permissions, and the kinds whose plural was guessed.
func Rights(permissions []engine.Permission, resolver *kinds.Resolver) (rights []Right, guessed []string, err error) {
	all := map[Right]bool{}
	for _, p := range permissions {
		if slices.Contains(slices.Concat(p.Verbs, []string{p.Kind.Group, p.Kind.Kind, p.Subresource}), "*") {
			return nil, nil, fmt.Errorf("a permission on %s holds a wildcard", p.Kind.GroupKind())
		}
		resource, certain := builtin.Guess(p.Kind)
		if resolver != nil {
			if served, err := resolver.Resolve(context.Background(), p.Kind); err == nil {
				resource, certain = served, true
			} else if !errors.Is(err, kinds.ErrNotServed) {
				return nil, nil, err
			}
		}
		if !certain {
			guessed = append(guessed, p.Kind.GroupKind().String())
		}
		if p.ClusterWide || !resource.Namespaced {
			p.Namespaces = nil
		}
		name := strings.TrimSuffix(resource.Plural+"/"+p.Subresource, "/")
		for _, namespace := range orAll(p.Namespaces) {
			for _, object := range orAll(p.Names) {
				for _, verb := range p.Verbs {
					all[Right{Namespace: namespace, Group: p.Kind.Group, Resource: name, Name: object, Verb: verb}] = true
				}
			}
		}
	}
	slices.Sort(guessed)
	rights = slices.DeleteFunc(slices.SortedFunc(maps.Keys(all), compare), func(r Right) bool { return implied(r, all) })
	return rights, slices.Compact(guessed), nil
}

func orAll(values []string) []string {
	if len(values) == 0 {
		return []string{""}
	}
	return values
}

func compare(a, b Right) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Group, b.Group),
		cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Verb, b.Verb))
}

// implied reports whether a wider right is among all.
func implied(r Right, all map[Right]bool) bool {
	for _, namespace := range []string{"", r.Namespace} {
		for _, name := range []string{"", r.Name} {
			wider := r
			wider.Namespace, wider.Name = namespace, name
			if wider != r && all[wider] {
				return true
			}
		}
	}
	return false
}

// LeasePermissions returns what leader election needs. With shards, one role serves them all.
func LeasePermissions(namespace, name string, shards int) []engine.Permission {
	lease := schema.GroupVersionKind{Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"}
	own := engine.Permission{Kind: lease, Namespaces: []string{namespace}, Verbs: []string{"get", "update"}, Names: []string{name}}
	// RBAC cannot limit these to names. The list finds the Leases of another number of shards.
	unnamed := engine.Permission{Kind: lease, Namespaces: []string{namespace}, Verbs: []string{"create", "list"}}
	if shards > 1 {
		own.Names = nil
		for i := range shards {
			own.Names = append(own.Names, fmt.Sprintf("%s-%d-of-%d", name, i, shards))
		}
	}
	return []engine.Permission{own, unnamed}
}

// Missing returns the rights that the client's user lacks. The reviews it sends are not stored.
func Missing(ctx context.Context, reviews authorization.SelfSubjectAccessReviewInterface, rights []Right) ([]Right, error) {
	missing := []Right{}
	for _, r := range rights {
		resource, subresource, _ := strings.Cut(r.Resource, "/")
		review, err := reviews.Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: r.Namespace, Group: r.Group, Resource: resource, Subresource: subresource, Name: r.Name, Verb: r.Verb,
			}},
		}, metav1.CreateOptions{})
		if err != nil {
			return nil, fmt.Errorf("checking the right to %s: %w", r, err)
		}
		if !review.Status.Allowed {
			missing = append(missing, r)
		}
	}
	return missing, nil
}
