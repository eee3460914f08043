package children

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
)

// claim gives a child its marks and makes the handler the owner of its fields, in one patch that changes nothing outside
// metadata. It records desired as the digest last applied, or none if that is empty.
func (r *requests) claim(ctx context.Context, c *child, live metav1.Object, desired string) (reply *unstructured.Unstructured, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		meta, fields, err := r.readOwnership(ctx, c, live)
		if err != nil {
			return err
		}
		if r.owner.claimedByAnother(meta) || r.owner.controls(live) && !r.owner.controls(meta) {
			return errors.New("it changed its owner during the reconcile")
		}
		marks := r.owner.withMarks(c, meta)
		annotations := map[string]*string{}
		for key, value := range marks.Annotations {
			annotations[key] = &value
		}
		if annotations[desiredAnnotation] = nil; desired != "" {
			annotations[desiredAnnotation] = &desired
		}
		if predecessor := r.predecessor; predecessor != nil {
			for _, key := range predecessor.Annotations {
				if _, wanted := c.body.GetAnnotations()[key]; !wanted && c.handover[key] == "" {
					annotations[key] = nil
				}
			}
		}
		entries, err := fields.encode()
		if err != nil {
			return err
		}
		metadata := map[string]any{"labels": marks.Labels, "annotations": annotations, "ownerReferences": marks.OwnerReferences}
		if len(entries) > 0 {
			metadata["managedFields"] = entries
		}
		reply, err = r.patchMetadata(ctx, c.entry, meta, metadata)
		return err
	})
	return reply, err
}

// readOwnership returns a child's current metadata, and its managedFields as they are once it has been claimed.
func (r *requests) readOwnership(ctx context.Context, c *child, live metav1.Object) (meta *metav1.ObjectMeta, fields *ownership, err error) {
	if meta, err = r.managedFields(ctx, c.ref()); err != nil {
		return nil, nil, err
	}
	if meta.UID != live.GetUID() {
		return nil, nil, errors.New("it was replaced during the reconcile")
	}
	if fields, err = decodeOwnership(meta.ManagedFields, r.owner.handler.fieldManager(), c.body.GetAPIVersion()); err != nil {
		return nil, nil, err
	}
	// A restored child has no author. The tool that restored it owns everything, even an autoscaler's replicas.
	fields.take(r.owner.marked(c, meta, c.desired), fields.applied.fields.Empty() && meta.Annotations[parentUIDAnnotation] == "",
		cmp.Or(r.predecessor, &Predecessor{}).FieldManager)
	return meta, fields, nil
}
