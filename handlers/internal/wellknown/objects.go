package wellknown

import (
	"encoding/base64"
	"errors"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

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
