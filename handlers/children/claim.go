package children

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"

	"github.com/watchwright/watchwright/engine"
)

// needsClaim reports whether a child was just adopted, or has fields that were written without an apply.
func (p *Parent) needsClaim(live metav1.Object) bool {
	annotations := live.GetAnnotations()
	return annotations[parentUIDAnnotation] != string(p.Object.GetUID()) || annotations[desiredAnnotation] == unclaimed
}

// claim gives a child its marks and makes the handler the owner of its fields, in one patch that changes nothing outside
// metadata. It records desired as the digest last applied, or none if that is empty.
func (p *Parent) claim(ctx context.Context, c *child, live metav1.Object, desired string) (reply *unstructured.Unstructured, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		meta, fields, err := p.readOwnership(ctx, c, live)
		if err != nil {
			return err
		}
		if p.claimedByAnother(meta) || metav1.IsControlledBy(live, p.Object) && !metav1.IsControlledBy(meta, p.Object) {
			return errors.New("it changed its owner during the reconcile")
		}
		marks := p.withMarks(c, meta)
		annotations := map[string]*string{}
		for key, value := range marks.Annotations {
			annotations[key] = &value
		}
		if annotations[desiredAnnotation] = nil; desired != "" {
			annotations[desiredAnnotation] = &desired
		}
		if predecessor := p.m.options.Predecessor; predecessor != nil {
			for _, key := range predecessor.Annotations {
				if _, wanted := c.body.GetAnnotations()[key]; !wanted {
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
		reply, err = p.patchChild(ctx, c.entry, meta, metadata)
		return err
	})
	return reply, err
}

// readOwnership returns a child's current metadata, and its managedFields as they are once it has been claimed.
func (p *Parent) readOwnership(ctx context.Context, c *child, live metav1.Object) (meta *metav1.ObjectMeta, fields *ownership, err error) {
	err = p.readWithFallback(func(client *engine.Client) (err error) {
		meta, err = client.GetManagedFields(ctx, c.ref())
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if meta.UID != live.GetUID() {
		return nil, nil, errors.New("it was replaced during the reconcile")
	}
	if fields, err = decodeOwnership(meta.ManagedFields, p.m.fieldManager(), c.body.GetAPIVersion()); err != nil {
		return nil, nil, err
	}
	// A restored child has no author. The tool that restored it owns everything, even an autoscaler's replicas.
	fields.take(p.marked(c, meta, c.desired), fields.applied.fields.Empty() && meta.Annotations[parentUIDAnnotation] == "")
	return meta, fields, nil
}
