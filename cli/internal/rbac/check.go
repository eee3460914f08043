package rbac

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/restjson"
)

// LostFeature is something that a spec would run without, for lack of optional permissions.
type LostFeature struct {
	Feature            string  `json:"feature"`
	MissingPermissions []Grant `json:"missingPermissions"`
}

// Check returns the required permissions that the config's user lacks, and the features whose optional ones it lacks.
func Check(ctx context.Context, config *rest.Config, permissions []engine.Permission) (required []Grant, lost []LostFeature, _ error) {
	byFeature := map[string][]engine.Permission{"": nil}
	for _, p := range permissions {
		byFeature[p.OptionalFor] = append(byFeature[p.OptionalFor], p)
	}
	for _, feature := range slices.Sorted(maps.Keys(byFeature)) {
		grants, _, err := Grants(ctx, byFeature[feature], config)
		if err != nil {
			// If discovery fails for an API group, its watch reports that. Guess, so that the rest of the plan is shown.
			grants, _, err = Grants(ctx, byFeature[feature], nil)
		}
		if err == nil {
			grants, err = denied(ctx, config, grants)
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

// denied returns the grants that the config's user lacks. The API server does not store the access reviews that it sends.
func denied(ctx context.Context, config *rest.Config, grants []Grant) ([]Grant, error) {
	client, err := restjson.New(config)
	if err != nil {
		return nil, err
	}
	missing := []Grant{}
	for _, g := range grants {
		resource, subresource, _ := strings.Cut(g.Resource, "/")
		review, err := restjson.Create(ctx, client, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: g.Namespace, Group: g.Group, Resource: resource, Subresource: subresource, Name: g.Name, Verb: g.Verb,
			}},
		})
		if err != nil {
			return nil, fmt.Errorf("checking the permission to %s: %w", g, err)
		}
		if !review.Status.Allowed {
			missing = append(missing, g)
		}
	}
	return missing, nil
}
