package manifest

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// Objects decodes a document that is an object, or a List of them.
func Objects(document []byte) ([]*unstructured.Unstructured, error) {
	var decoded any
	if err := json.Unmarshal(document, &decoded); err != nil {
		return nil, err
	}
	return objectsIn(decoded)
}

func objectsIn(document any) (objects []*unstructured.Unstructured, err error) {
	fields, _ := document.(map[string]any)
	obj := &unstructured.Unstructured{Object: fields}
	if items, isList := fields["items"].([]any); isList && obj.GetName() == "" {
		for i, item := range items {
			found, err := objectsIn(item)
			if err != nil {
				return nil, fmt.Errorf("items[%d]: %w", i, err)
			}
			objects = append(objects, found...)
		}
		return objects, nil
	}
	if obj.GroupVersionKind().Version == "" || obj.GetKind() == "" || obj.GetName() == "" {
		return nil, errors.New("it needs an apiVersion, a kind and a metadata.name")
	}
	for _, key := range []string{"labels", "annotations"} {
		// A selector would otherwise see none of them.
		if _, _, err := unstructured.NestedNullCoercingStringMap(fields, "metadata", key); err != nil {
			return nil, fmt.Errorf("each of its %s must be a string; quote true, false and numbers", key)
		}
	}
	return []*unstructured.Unstructured{obj}, nil
}
