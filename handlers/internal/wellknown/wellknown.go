// Package wellknown names the kinds and the annotation that several handlers treat specially.
package wellknown

import (
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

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

// WithoutInventory returns a parent, or a copy of it, without the inventory annotations, which are large, and change
// as the children do.
func WithoutInventory(parent *unstructured.Unstructured) *unstructured.Unstructured {
	annotations := parent.GetAnnotations()
	before := len(annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return strings.HasPrefix(key, InventoryPrefix) })
	if len(annotations) == before {
		return parent
	}
	parent = parent.DeepCopy()
	if len(annotations) == 0 {
		annotations = nil
	}
	parent.SetAnnotations(annotations)
	return parent
}
