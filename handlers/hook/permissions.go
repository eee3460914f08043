package hook

import (
	"slices"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/escalation"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// Permissions implements [engine.Requirer].
func (h *handler) Permissions() []engine.Permission {
	permissions := append(h.manager.Permissions(h.config.childKinds...), h.relatedPermissions()...)
	for _, kind := range h.manager.ParentKinds() {
		permissions = append(permissions, escalation.ForParent(kind, h.config.childKinds)...)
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
