package hook

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

var (
	role               = rbacv1.SchemeGroupVersion.WithKind("Role")
	clusterRole        = rbacv1.SchemeGroupVersion.WithKind("ClusterRole")
	roleBinding        = rbacv1.SchemeGroupVersion.WithKind("RoleBinding")
	clusterRoleBinding = rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding")
)

// Permissions implements [engine.Requirer].
func (h *handler) Permissions() []engine.Permission {
	permissions := append(h.manager.Permissions(h.config.childKinds...), h.relatedPermissions()...)
	for _, kind := range h.manager.ParentKinds() {
		permissions = append(permissions, rbacParentPermissions(kind, h.config.childKinds)...)
	}
	return permissions
}

func (h *handler) relatedPermissions() (permissions []engine.Permission) {
	read := []string{"get", "list", "watch"}
	everywhere := slices.Contains(h.config.RelatedNamespaces, anyNamespace)
	for _, rule := range h.config.Related {
		clusterWide := everywhere || rule.gvk() == wellknown.Namespace
		permissions = append(permissions, engine.Permission{Kind: rule.gvk(), Verbs: read, ClusterWide: clusterWide})
		if !clusterWide && len(h.config.RelatedNamespaces) > 0 {
			permissions = append(permissions, engine.Permission{Kind: rule.gvk(), Verbs: read, Namespaces: h.config.RelatedNamespaces})
		}
	}
	if len(h.config.Related) > 0 && (h.clusterWide || everywhere) {
		// Any rule may have a namespaceSelector. A handler that is limited to some namespaces must list Namespace under
		// related to get this, because it would otherwise need no ClusterRole.
		permissions = append(permissions, engine.Permission{Kind: wellknown.Namespace, Verbs: read, ClusterWide: true})
	}
	return permissions
}

// rbacParentPermissions returns what a parent that is a role or a binding needs besides patch. The API server treats a
// change to such an object's annotations, where the inventory is stored, as granting everything that the object grants.
func rbacParentPermissions(parent schema.GroupVersionKind, childKinds []schema.GroupVersionKind) []engine.Permission {
	allow := func(verb string, kind schema.GroupVersionKind) engine.Permission {
		return engine.Permission{Kind: kind, Verbs: []string{verb}, ClusterWide: kind == clusterRole}
	}
	switch parent {
	case role, clusterRole:
		if slices.Contains(childKinds, roleBinding) || slices.Contains(childKinds, clusterRoleBinding) {
			return []engine.Permission{allow("escalate", parent), allow("bind", parent)}
		}
		return []engine.Permission{allow("escalate", parent)}
	case roleBinding:
		return []engine.Permission{allow("bind", role), allow("bind", clusterRole)}
	case clusterRoleBinding:
		return []engine.Permission{allow("bind", clusterRole)}
	}
	return nil
}
