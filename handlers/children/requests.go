package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/kinds"
)

// requests reads and writes the children of one parent. Whether a child should be written is for its caller to decide.
type requests struct {
	owner          *owner
	reader, writer *engine.Client
	predecessor    *Predecessor
}

func (r *requests) warn(ctx context.Context, reason string, err error) {
	r.reader.Record(ctx, engine.Event{About: r.owner.ref, UID: r.owner.uid, Warning: true, Reason: reason, Action: "Sync", Message: err.Error()})
}

func (r *requests) get(ctx context.Context, e entry, opts ...engine.ReadOption) (*unstructured.Unstructured, error) {
	live := &unstructured.Unstructured{}
	return live, r.readWithFallback(func(c *engine.Client) error { return c.Get(ctx, e.ref(), live, opts...) })
}

// readWithFallback reads as the controller, and as the writer if that is forbidden. Reading only as the writer would not
// work in a namespace that is being deleted, where the writer's RoleBindings are deleted before the parent.
func (r *requests) readWithFallback(read func(*engine.Client) error) error {
	err := read(r.reader)
	if apierrors.IsForbidden(err) && r.writer != r.reader {
		return read(r.writer)
	}
	return err
}

// liveMetadata asks the server for a child's metadata, and returns NotFound only if the child is certainly gone. If the
// recorded version is no longer served, it changes e to a version that is.
func (r *requests) liveMetadata(ctx context.Context, e *entry) (*metav1.ObjectMeta, error) {
	var meta *metav1.ObjectMeta
	gone := apierrors.NewNotFound(schema.GroupResource{Group: e.Group, Resource: e.Kind}, e.name)
	get := func(c *engine.Client) error {
		resource, err := c.Describe(ctx, e.ref().Kind.GroupVersion(), e.Kind)
		if err != nil {
			return err
		}
		// Describe also accepts a plural, which would let a forged entry bypass the rules for Namespaces and CRDs.
		if resource.Kind.Kind != e.Kind {
			return gone
		}
		meta, err = c.GetMetadata(ctx, e.ref(), engine.Live())
		return err
	}
	unserved := r.readWithFallback(get)
	if !errors.Is(unserved, engine.ErrKindNotServed) {
		return meta, unserved
	}
	other, err := r.reader.Describe(ctx, schema.GroupVersion{Group: e.Group}, e.Kind)
	if err == nil {
		e.version = other.Kind.Version
		err = r.readWithFallback(get)
		return meta, err
	}
	if !errors.Is(err, engine.ErrKindNotServed) {
		return nil, err
	}
	if kinds.IsBuiltInGroup(e.Group) {
		return nil, gone // Kubernetes has retired the kind, and nothing can reach its objects.
	}
	// Custom objects are deleted with their CRD, but still exist if the CRD only stops serving their versions.
	err = r.readWithFallback(func(c *engine.Client) error {
		_, err := c.GetMetadata(ctx, engine.Ref{Kind: wellknown.CRD, Name: e.definition().name}, engine.Live())
		return err
	})
	return nil, cmp.Or(err, unserved)
}

// managedFields asks the server for an object's metadata, with its managedFields.
func (r *requests) managedFields(ctx context.Context, ref engine.Ref) (meta *metav1.ObjectMeta, err error) {
	err = r.readWithFallback(func(c *engine.Client) (err error) {
		meta, err = c.GetManagedFields(ctx, ref)
		return err
	})
	return meta, err
}

func (r *requests) writeOptions(reply *unstructured.Unstructured, dryRun bool) engine.WriteOptions {
	return engine.WriteOptions{FieldManager: r.owner.handler.fieldManager(), Quiet: true, Into: reply, DryRun: dryRun}
}

// patchMetadata patches a child's metadata, and fails if the child has changed since live was read.
func (r *requests) patchMetadata(ctx context.Context, e entry, live metav1.Object, metadata map[string]any) (*unstructured.Unstructured, error) {
	metadata["uid"], metadata["resourceVersion"] = live.GetUID(), live.GetResourceVersion()
	reply := &unstructured.Unstructured{}
	return reply, r.writer.Patch(ctx, e.ref(), types.MergePatchType, map[string]any{"metadata": metadata}, r.writeOptions(reply, false))
}

// restoreMarks puts back any marks that a child has lost, and returns the result.
func (r *requests) restoreMarks(ctx context.Context, c *child, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	want := r.owner.withMarks(c, live)
	if maps.Equal(want.Labels, live.GetLabels()) && maps.Equal(want.Annotations, live.GetAnnotations()) &&
		r.owner.controls(want) == r.owner.controls(live) {
		return live, nil
	}
	return r.patchMetadata(ctx, c.entry, live, map[string]any{
		"labels": want.Labels, "annotations": want.Annotations, "ownerReferences": want.OwnerReferences,
	})
}

// detachIfKept removes a kept child's owner reference, so that the annotation holds even if no sync reaches the child. It
// returns the child as it is afterwards, or nil if it has not written. A failure is only reported, because it must not stop the
// other children.
func (r *requests) detachIfKept(ctx context.Context, e entry, live metav1.Object) *unstructured.Unstructured {
	// Until a child has been claimed, nothing but the reference may tie it to the parent.
	if !kept(live) || !r.owner.controls(live) || r.owner.needsClaim(live) {
		return nil
	}
	detached, err := r.patchMetadata(ctx, e, live, map[string]any{"ownerReferences": r.owner.otherOwners(live)})
	if err == nil {
		return detached
	}
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) { // After those, an event brings another reconcile.
		r.warn(ctx, "KeepFailed", fmt.Errorf("%s still has its owner reference, and would be deleted with the parent: %w", e.id, err))
	}
	return nil
}
