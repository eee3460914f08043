package testengine

import (
	"context"
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// NewUser returns a user with only these RBAC permissions, such as those from Registry.Permissions. A permission that names no
// namespace holds in all. The namespaces must exist; the plural of a kind that is not served is guessed.
func NewUser(ctx context.Context, c *cluster.Cluster, permissions []engine.Permission) (*cluster.User, error) {
	rules := map[string][]rbacv1.PolicyRule{}
	for _, p := range permissions {
		resource, err := c.Discover(p.Kind)
		if apierrors.IsNotFound(err) {
			guess, _ := meta.UnsafeGuessKindToResource(p.Kind)
			resource.Name = guess.Resource
		} else if err != nil {
			return nil, err
		}
		rule := cluster.Rule(p.Kind.Group, strings.TrimSuffix(resource.Name+"/"+p.Subresource, "/"), p.Verbs...)
		rule.ResourceNames = p.Names
		namespaces := p.Namespaces
		if p.ClusterWide || len(namespaces) == 0 {
			namespaces = []string{""}
		}
		for _, ns := range namespaces {
			rules[ns] = append(rules[ns], rule)
		}
	}
	user, err := c.NewUser(ctx)
	if err != nil {
		return nil, err
	}
	for ns := range rules {
		if err := user.Grant(ctx, ns, rules[ns]...); err != nil {
			return nil, fmt.Errorf("granting permissions in %q: %w", ns, err)
		}
	}
	return user, nil
}
