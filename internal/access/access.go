// Package access spells out RBAC permissions verb by verb, and asks the API server which of them a user lacks.
package access

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/restjson"
)

// Grant is one verb on one resource. An empty Namespace or Name means all.
type Grant struct {
	Namespace string `json:"namespace,omitempty"`
	Group     string `json:"group"`
	// Resource is the plural, and a subresource after a slash.
	Resource string `json:"resource"`
	Name     string `json:"name,omitempty"`
	Verb     string `json:"verb"`
}

// String returns the grant as "verb resource.group name in namespace".
func (g Grant) String() string {
	s := strings.TrimSpace(fmt.Sprint(g.Verb, " ", schema.GroupResource{Group: g.Group, Resource: g.Resource}, " ", g.Name))
	if g.Namespace != "" {
		s += " in " + g.Namespace
	}
	return s
}

// Grants returns a grant for each verb, name and namespace. No name or namespace stands for all.
func Grants(resource kinds.Resource, subresource string, namespaces, names, verbs []string) (grants []Grant) {
	if !resource.Namespaced {
		namespaces = nil
	}
	plural := strings.TrimSuffix(resource.Plural+"/"+subresource, "/")
	for _, namespace := range OrAll(namespaces) {
		for _, name := range OrAll(names) {
			for _, verb := range verbs {
				grants = append(grants, Grant{Namespace: namespace, Group: resource.Kind.Group, Resource: plural, Name: name, Verb: verb})
			}
		}
	}
	return grants
}

// OrAll returns the values or, for none, the empty string that stands for all.
func OrAll(values []string) []string {
	if len(values) == 0 {
		return []string{""}
	}
	return values
}

// Denied returns the grants that the config's user lacks. The API server does not store the access reviews that it sends.
func Denied(ctx context.Context, config *rest.Config, grants []Grant) ([]Grant, error) {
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
