package rbac

import (
	"context"
	"maps"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/access"
	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/internal/kinds"
)

// LostFeature is something that a spec would run without, for lack of optional permissions.
type LostFeature struct {
	Feature            string  `json:"feature"`
	MissingPermissions []Grant `json:"missingPermissions"`
}

// Check returns the required permissions that the config's user lacks, and the features whose optional ones it lacks.
func Check(ctx context.Context, config *rest.Config, permissions []engine.Permission, declared ...*crd.Definition) (required []Grant, lost []LostFeature, _ error) {
	resolver, err := kinds.Connect(config)
	if err != nil {
		return nil, nil, err
	}
	byFeature := map[string][]engine.Permission{"": nil}
	for _, p := range permissions {
		byFeature[p.OptionalFor] = append(byFeature[p.OptionalFor], forEachKind(ctx, resolver, p)...)
	}
	for _, feature := range slices.Sorted(maps.Keys(byFeature)) {
		grants, _, err := Grants(ctx, byFeature[feature], resolver, declared...)
		if err != nil {
			// If discovery fails for an API group, its watch reports that. Guess, so that the rest of the plan is shown.
			grants, _, err = Grants(ctx, byFeature[feature], nil, declared...)
		}
		if err == nil {
			grants, err = access.Denied(ctx, config, grants)
		}
		switch {
		case err != nil:
			return nil, nil, err
		case feature == "":
			required = grants
		case len(grants) > 0:
			lost = append(lost, LostFeature{Feature: feature, MissingPermissions: grants})
		}
	}
	return required, lost, nil
}

// forEachKind spells out a permission on every kind of a group, which roles that name today's kinds also satisfy.
func forEachKind(ctx context.Context, resolver *kinds.Resolver, p engine.Permission) (all []engine.Permission) {
	if p.Kind.Kind != kinds.Wildcard {
		return []engine.Permission{p}
	}
	served, err := resolver.Matching(ctx, p.Kind, !p.ClusterWide)
	if err != nil {
		return []engine.Permission{p} // The watch's own row has the error.
	}
	for _, resource := range served {
		p.Kind = resource.Kind
		all = append(all, p)
	}
	return all
}
