// Package wellknown names the kinds and the annotation that several handlers treat specially.
package wellknown

import "k8s.io/apimachinery/pkg/runtime/schema"

// InventoryPrefix begins the key of the annotation in which a parent lists its children. The handler's name follows.
const InventoryPrefix = "inventory.watchwright.dev/"

// Built-in kinds.
var (
	CRD       = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
	Namespace = schema.GroupVersionKind{Version: "v1", Kind: "Namespace"}
	Secret    = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
)

// IsNamespaceOrCRD reports whether deleting an object of this kind also deletes the objects in it.
func IsNamespaceOrCRD(kind schema.GroupKind) bool {
	return kind == Namespace.GroupKind() || kind == CRD.GroupKind()
}
