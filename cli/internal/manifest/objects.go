package manifest

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// Objects collects the objects of several documents.
type Objects []*unstructured.Unstructured

// Add decodes a document that is an object, or a List of them.
func (o *Objects) Add(document []byte) error {
	var decoded any
	if err := json.Unmarshal(document, &decoded); err != nil {
		return err
	}
	return o.AddDecoded(decoded)
}

// AddDecoded is [Objects.Add] for decoded JSON, which it keeps.
func (o *Objects) AddDecoded(document any) error {
	fields, _ := document.(map[string]any)
	obj := &unstructured.Unstructured{Object: fields}
	if items, isList := fields["items"].([]any); isList && obj.GetName() == "" {
		for i, item := range items {
			if err := o.AddDecoded(item); err != nil {
				return fmt.Errorf("items[%d]: %w", i, err)
			}
		}
		return nil
	}
	if obj.GroupVersionKind().Version == "" || obj.GetKind() == "" || obj.GetName() == "" {
		return errors.New("it needs an apiVersion, a kind and a metadata.name")
	}
	for _, key := range []string{"labels", "annotations"} {
		// A selector would otherwise see none of them.
		if _, _, err := unstructured.NestedNullCoercingStringMap(fields, "metadata", key); err != nil {
			return fmt.Errorf("each of its %s must be a string; quote true, false and numbers", key)
		}
	}
	*o = append(*o, obj)
	return nil
}
