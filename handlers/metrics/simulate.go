package metrics

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/handlers/simulation"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/fieldpath"
)

// Simulate implements [simulation.Handler].
func (h *handler) Simulate(ctx context.Context, _ *simulation.Cluster, object *unstructured.Unstructured, selected bool) (err error) {
	var cached json.RawMessage
	if selected {
		k, _ := h.reader.kept(object.GroupVersionKind().GroupKind())
		paths, _ := fieldpath.ParseAll(k.fields) // The spec has been validated.
		trim := store.JSON(store.Options{Kind: object.GroupVersionKind(), MetadataOnly: k.metadataOnly, Fields: paths})
		if _, cached, err = trim(object); err != nil {
			return err
		}
	}
	_, err = h.update(ctx, simulation.KeyOf(object), cached, func(string, string) {})
	return err
}
