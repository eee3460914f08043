package wellknown

import (
	"encoding/base64"
	"errors"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// WithoutInventory returns a parent, or a shallow copy of it, without the inventory annotations, which are large, and change
// as the children do.
func WithoutInventory(parent *unstructured.Unstructured) *unstructured.Unstructured {
	metadata, _ := parent.Object["metadata"].(map[string]any)
	all, _ := metadata["annotations"].(map[string]any)
	annotations := maps.Clone(all)
	maps.DeleteFunc(annotations, func(key string, _ any) bool { return strings.HasPrefix(key, InventoryPrefix) })
	if len(annotations) == len(all) {
		return parent
	}
	object, metadata := maps.Clone(parent.Object), maps.Clone(metadata)
	object["metadata"], metadata["annotations"] = metadata, annotations
	if len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	return &unstructured.Unstructured{Object: object}
}

// FoldStringData merges a Secret's stringData into its data, as the server does. Reads never return stringData.
func FoldStringData(secret map[string]any) error {
	plain, _, err := unstructured.NestedStringMap(secret, "stringData")
	if err != nil && secret["stringData"] != nil {
		return errors.New("its stringData must hold strings") // err would quote the value.
	}
	delete(secret, "stringData")
	if secret["data"] == nil {
		delete(secret, "data")
	}
	for key, value := range plain {
		if unstructured.SetNestedField(secret, base64.StdEncoding.EncodeToString([]byte(value)), "data", key) != nil {
			return errors.New("its data must be an object")
		}
	}
	return nil
}
