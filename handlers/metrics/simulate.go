package metrics

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/handlers/simulation"
	"github.com/watchwright/watchwright/internal/fieldpath"
)

// Simulate implements [simulation.Handler].
func (h *handler) Simulate(ctx context.Context, _ *simulation.Cluster, object *unstructured.Unstructured, selected bool) (err error) {
	var cached json.RawMessage
	if selected {
		k, _ := h.reader.kept(object.GroupVersionKind().GroupKind())
		if cached, err = json.Marshal(k.of(object.Object)); err != nil {
			return err
		}
	}
	_, err = h.update(ctx, simulation.KeyOf(object), cached, func(string, string) {})
	return err
}

// of returns the part of an object that a cache would hold.
func (k kept) of(object map[string]any) map[string]any {
	if !k.metadataOnly && len(k.fields) == 0 {
		return object
	}
	part := map[string]any{"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]}
	paths, _ := fieldpath.ParseAll(k.fields) // The spec has been validated.
	for _, path := range paths {
		if value, found, _ := unstructured.NestedFieldNoCopy(object, path...); found && !k.metadataOnly {
			_ = unstructured.SetNestedField(part, value, path...) // The same path leads through maps in object.
		}
	}
	return part
}
