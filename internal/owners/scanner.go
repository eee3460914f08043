package owners

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/watchconfig"
)

// errStale says that a reference names an object that has since been replaced.
var errStale = errors.New("the reference's UID is stale")

// Scanner finds the objects that a watch's backfill would label. Only Patch writes.
type Scanner struct {
	Watch      watchconfig.Watch
	Connection *connection.Connection
	Shard      object.Shard
}

// Finding is an object that lacks the label.
type Finding struct {
	Object *metav1.ObjectMeta
	// Value is the value that the label should have. It is empty if the object has no such owner, or if Err is set.
	Value string
	// Err says why its owner could not be checked.
	Err error
}

// Scan visits each object without the label in a namespace, or in all, holding one small page at a time.
func (s Scanner) Scan(ctx context.Context, namespace string, visit func(Finding)) error {
	resource, err := s.Connection.Kinds.Resolve(ctx, s.Watch.GroupVersionKind())
	if err != nil {
		return err
	}
	unlabelled := cache.Selection{
		Resource: resource, Namespace: namespace, MetadataOnly: true, AllowInconsistent: true,
		Labels: "!" + s.Watch.Backfill.Label, Fields: s.Watch.FieldSelector,
	}
	_, err = s.Connection.Scan(ctx, unlabelled, cache.ScanPage, func(obj runtime.Object) error {
		if partial, ok := obj.(*metav1.PartialObjectMetadata); ok && s.Shard.Has(partial.Namespace) {
			visit(s.Examine(ctx, &partial.ObjectMeta))
		}
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("cannot list %s: %w", resource, err)
	}
	return nil
}

// Examine follows an object's references to the owner. Every hop's UID must match, the owner's too.
func (s Scanner) Examine(ctx context.Context, meta *metav1.ObjectMeta) Finding {
	f := Finding{Object: meta}
	ref, ok := controllerOf(meta)
	if _, labelled := meta.Labels[s.Watch.Backfill.Label]; !ok || labelled {
		return f
	}
	fetch := func(ctx context.Context, kind schema.GroupVersionKind, ref store.Owner) (*metav1.ObjectMeta, error) {
		return s.verified(ctx, kind, meta.Namespace, ref)
	}
	ref, err := Walk(ctx, s.Watch.Owner, ref, fetch)
	owner := s.Watch.Owner.GroupVersionKind()
	if err == nil {
		_, err = fetch(ctx, owner, ref)
	}
	switch {
	case err == nil:
		f.Value = LabelValue(ref.Name)
	case apierrors.IsNotFound(err), errors.Is(err, errStale), errors.Is(err, ErrNoController), errors.Is(err, ErrOtherKind):
	default:
		f.Err = err
	}
	return f
}

// verified reads the object that a reference names. A cache can confirm a UID, but only the server can
// refute one.
func (s Scanner) verified(ctx context.Context, kind schema.GroupVersionKind, namespace string, ref store.Owner) (*metav1.ObjectMeta, error) {
	// Anyone can write an owner reference that no request could follow. It must not keep a scan from finishing.
	resource, err := s.Connection.Kinds.Resolve(ctx, kind)
	if err == nil && (!ValidName(ref.Name) || resource.Namespaced && namespace == "") {
		return nil, errStale
	}
	meta, err := s.Connection.GetMetadata(ctx, kind, namespace, ref.Name, cache.ReadOptions{ConfirmMiss: true})
	if err == nil && meta.UID != ref.UID {
		meta, err = s.Connection.GetMetadata(ctx, kind, namespace, ref.Name, cache.ReadOptions{Live: true})
	}
	if err == nil && meta.UID != ref.UID {
		return nil, errStale
	}
	return meta, err
}

// Patch sets only the label. The UID keeps it off a new object with the same name.
func (s Scanner) Patch(ctx context.Context, f Finding) (wrote bool, err error) {
	resource, err := s.Connection.Kinds.Resolve(ctx, s.Watch.GroupVersionKind())
	if err != nil {
		return false, err
	}
	var patch struct {
		Metadata struct {
			UID    types.UID         `json:"uid"`
			Labels map[string]string `json:"labels"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Labels = f.Object.UID, map[string]string{s.Watch.Backfill.Label: f.Value}
	err = s.Connection.WriteJSON(ctx, connection.Request{
		Target:    connection.Target{Resource: resource, Namespace: f.Object.Namespace, Name: f.Object.Name},
		PatchType: types.MergePatchType, FieldManager: "watchwright-backfill", MetadataOnly: true,
	}, patch)
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("cannot patch %s: %w", resource, err)
	}
	return err == nil, nil
}
