// Package escalation says what RBAC permissions it takes to write roles and bindings, beyond create and patch. The API
// server lets nobody grant what they do not have, unless they may escalate the role or bind it.
package escalation

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
)

var (
	role               = rbacv1.SchemeGroupVersion.WithKind("Role")
	clusterRole        = rbacv1.SchemeGroupVersion.WithKind("ClusterRole")
	roleBinding        = rbacv1.SchemeGroupVersion.WithKind("RoleBinding")
	clusterRoleBinding = rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding")
)

// ToWrite returns what it takes to apply or patch an object, which is nothing unless it is a role or a binding. Leave empty
// whichever of its name and the kind and name of its roleRef is not known in advance.
func ToWrite(kind schema.GroupVersionKind, name string, ref rbacv1.RoleRef) (permissions []engine.Permission) {
	switch kind {
	case role, clusterRole:
		permissions = append(permissions, allow("escalate", kind, name))
	case roleBinding, clusterRoleBinding:
		if kind == roleBinding && ref.Kind != clusterRole.Kind {
			permissions = append(permissions, allow("bind", role, ref.Name))
		}
		if ref.Kind != role.Kind {
			permissions = append(permissions, allow("bind", clusterRole, ref.Name))
		}
	}
	return permissions
}

// ForParent returns what it takes to manage the children of a role or a binding. The API server treats a change to such an
// object's annotations, where the inventory is stored, as granting everything that the object grants.
func ForParent(parent schema.GroupVersionKind, childKinds []schema.GroupVersionKind) []engine.Permission {
	permissions := ToWrite(parent, "", rbacv1.RoleRef{})
	if (parent == role || parent == clusterRole) && (slices.Contains(childKinds, roleBinding) || slices.Contains(childKinds, clusterRoleBinding)) {
		permissions = append(permissions, allow("bind", parent, ""))
	}
	return permissions
}

func allow(verb string, kind schema.GroupVersionKind, name string) engine.Permission {
	permission := engine.Permission{Kind: kind, Verbs: []string{verb}, ClusterWide: kind == clusterRole}
	if name != "" {
		permission.Names = []string{name}
	}
	return permission
}
