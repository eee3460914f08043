package children

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// LeftReplicas returns the replicas of a workload whose desired form has none, if they are to stay as they are. Removing the
// field would scale it to one, just when an autoscaler is meant to take over. Zero does not stay: no autoscaler starts from there.
func LeftReplicas(desired, live *unstructured.Unstructured) (replicas int64, stay bool) {
	wanted, _, _ := unstructured.NestedFieldNoCopy(desired.Object, "spec", "replicas")
	replicas, _, _ = unstructured.NestedInt64(live.Object, "spec", "replicas")
	return replicas, wanted == nil && replicas > 1 && desired.GroupVersionKind().Group == "apps"
}

// releaseReplicas gives up the handler's ownership of replicas that are to stay, so that the next apply does not remove them.
func (r *requests) releaseReplicas(ctx context.Context, c *child, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if _, stay := LeftReplicas(c.body, live); !stay || annotation(live, desiredAnnotation) == c.desired {
		return live, nil
	}
	meta, err := r.managedFields(ctx, c.ref())
	if err != nil {
		return nil, err
	}
	fields, err := decodeOwnership(meta.ManagedFields, r.owner.handler.fieldManager(), c.body.GetAPIVersion())
	path := fieldpath.MakePathOrDie("spec", "replicas")
	if err != nil || meta.UID != live.GetUID() || !fields.applied.fields.Has(path) {
		return live, err
	}
	fields.applied.fields = fields.applied.fields.Difference(fieldpath.NewSet(path))
	entries, err := fields.encode()
	if err != nil {
		return nil, err
	}
	return r.patchMetadata(ctx, c.entry, meta, map[string]any{"managedFields": entries})
}
