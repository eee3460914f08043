package template

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/escalation"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Permissions implements [engine.Requirer]. A namespace or a name that the spec has as plain text narrows them.
func (h *handler) Permissions() []engine.Permission {
	permissions := []engine.Permission{{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Event"}, Verbs: []string{"create", "patch"}}}
	for _, kind := range h.manager.ParentKinds() {
		permissions = append(permissions, h.objectPermissions(kind)...)
	}
	for _, n := range h.nodes {
		switch {
		case n.input != nil:
			permissions = append(permissions, inputPermission(n))
		case n.child != nil:
			permissions = append(permissions, h.childPermissions(n)...)
		}
	}
	return permissions
}

// objectPermissions leaves out reading the watched object, which its watch asks for.
func (h *handler) objectPermissions(kind schema.GroupVersionKind) (permissions []engine.Permission) {
	need := func(subresource, verb string) {
		permissions = append(permissions, engine.Permission{Kind: kind, Subresource: subresource, Verbs: []string{verb}})
	}
	// The inventory is an annotation, and a custom kind may have no status subresource.
	if h.hasChildren || h.patch != nil || h.writesStatus() && !kinds.IsBuiltInGroup(kind.Group) {
		need("", "patch")
		permissions = append(permissions, escalation.ForParent(kind, nil)...)
	}
	if len(h.childKinds) > 0 {
		need("finalizers", "update") // The OwnerReferencesPermissionEnforcement admission plugin requires this.
	}
	if h.writesStatus() {
		need("status", "patch")
	}
	if h.deleteAt != nil {
		need("", "delete")
	}
	return permissions
}

func inNamespace(setting *value) []string {
	if namespace := setting.plain(); namespace != "" {
		return []string{namespace}
	}
	return nil
}

func inputPermission(n *node) engine.Permission {
	in := n.input
	p := engine.Permission{Kind: n.kind, Verbs: []string{"get", "list", "watch"}, Namespaces: inNamespace(in.namespace)}
	if in.name.isLiteral() {
		p.Names = []string{in.name.plain()}
	} else if in.names.isLiteral() {
		for _, name := range in.names.items {
			p.Names = append(p.Names, name.plain())
		}
	}
	return p
}

func (h *handler) childPermissions(n *node) []engine.Permission {
	object, namespaces := n.child.object, inNamespace(n.child.namespace())
	watch := engine.Permission{Kind: n.kind, Verbs: []string{"list", "watch"}}
	if h.namespaces != nil {
		watch.Namespaces = namespaces // Otherwise one watch covers the children in every namespace.
	}
	permissions := []engine.Permission{watch, {Kind: n.kind, Verbs: []string{"get", "create", "patch", "delete"}, Namespaces: namespaces}}

	name := object.get("metadata", "name").plain()
	if n.child.policy.Method() == children.Recreate || n.child.recreateWhen != nil {
		name = "" // Its dry run is a plain create, which RBAC sees with no name.
	}
	ref := rbacv1.RoleRef{Kind: object.get("roleRef", "kind").plain(), Name: object.get("roleRef", "name").plain()}
	for _, p := range escalation.ToWrite(n.kind, name, ref) {
		p.Namespaces = namespaces
		permissions = append(permissions, p)
	}
	if !kinds.IsBuiltInGroup(n.kind.Group) {
		permissions = append(permissions, h.manager.CRDPermission()...)
	}
	return permissions
}
