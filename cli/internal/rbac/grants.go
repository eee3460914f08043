// Package rbac turns the permissions that a spec needs into least-privilege roles, and checks them against a cluster.
package rbac

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/access"
	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Grant is one verb on one resource.
type Grant = access.Grant

// Grants returns the fewest grants that cover the permissions, sorted. It looks up each kind's plural and scope in
// the declared CRDs, or else in the cluster. If resolver is nil or the cluster does not serve a kind, it guesses, and lists the kind in guessed.
func Grants(ctx context.Context, permissions []engine.Permission, resolver *kinds.Resolver, declared ...*crd.Definition) (grants []Grant, guessed []string, err error) {
	all := map[Grant]bool{}
	for _, p := range permissions {
		// A watch of every kind in a group needs the resource "*". In the core group that would include pods/exec.
		if slices.Contains(slices.Concat(p.Verbs, []string{cmp.Or(p.Kind.Group, p.Kind.Kind), p.Subresource}), "*") {
			return nil, nil, fmt.Errorf("a permission on %s holds a wildcard", p.Kind.GroupKind())
		}
		resource, certain := builtin.Guess(p.Kind)
		if i := slices.IndexFunc(declared, func(d *crd.Definition) bool { return d.Defines() == p.Kind }); i >= 0 {
			resource.Plural, resource.Namespaced, certain = declared[i].Spec.Names.Plural, declared[i].Spec.Scope == crd.Namespaced, true
		} else if resolver != nil {
			if served, err := resolver.Resolve(ctx, p.Kind); err == nil {
				resource, certain = served, true
			} else if !errors.Is(err, kinds.ErrNotServed) {
				return nil, nil, err
			}
		}
		if !certain {
			guessed = append(guessed, p.Kind.GroupKind().String())
		}
		if p.ClusterWide {
			p.Namespaces = nil
		}
		for _, g := range access.Grants(resource, p.Subresource, p.Namespaces, p.Names, p.Verbs) {
			all[g] = true
		}
	}
	slices.Sort(guessed)
	grants = slices.DeleteFunc(slices.SortedFunc(maps.Keys(all), compare), func(g Grant) bool { return implied(g, all) })
	return grants, slices.Compact(guessed), nil
}

func compare(a, b Grant) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Group, b.Group),
		cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Verb, b.Verb))
}

// implied reports whether all holds the same grant for every name or every namespace.
func implied(g Grant, all map[Grant]bool) bool {
	for _, namespace := range []string{"", g.Namespace} {
		for _, name := range []string{"", g.Name} {
			wider := g
			wider.Namespace, wider.Name = namespace, name
			if wider != g && all[wider] {
				return true
			}
		}
	}
	return false
}

// LeasePermissions returns what leader election needs. With shards, it covers every shard's Lease.
func LeasePermissions(namespace, name string, shards int) []engine.Permission {
	lease := schema.GroupVersionKind{Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"}
	own := engine.Permission{Kind: lease, Namespaces: []string{namespace}, Verbs: []string{"get", "update"}, Names: []string{name}}
	// RBAC cannot limit these to names. List is needed to find Leases left by a different number of shards.
	unnamed := engine.Permission{Kind: lease, Namespaces: []string{namespace}, Verbs: []string{"create", "list"}}
	if shards > 1 {
		own.Names = nil
		for i := range shards {
			own.Names = append(own.Names, fmt.Sprintf("%s-%d-of-%d", name, i, shards))
		}
	}
	return []engine.Permission{own, unnamed}
}
