package engine

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// SetControllerReference makes owner the controller of child, in memory. The garbage collector then deletes the child
// with its owner, and a watch with that owner routes the child's events to it.
//
// It refuses a child that another object controls. It also refuses a namespaced owner whose child is in another
// namespace or in none, because the garbage collector would take that owner for missing.
func SetControllerReference(ownerKind schema.GroupVersionKind, owner, child metav1.Object) error {
	switch current := metav1.GetControllerOfNoCopy(child); {
	case owner.GetNamespace() != "" && owner.GetNamespace() != child.GetNamespace():
		return fmt.Errorf("%s %s/%s cannot own %q, which is not in its namespace", ownerKind.Kind, owner.GetNamespace(), owner.GetName(), child.GetName())
	case current != nil && current.UID != owner.GetUID():
		return fmt.Errorf("%q is already controlled by %s %s", child.GetName(), current.Kind, current.Name)
	}
	others := slices.DeleteFunc(slices.Clone(child.GetOwnerReferences()), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
	child.SetOwnerReferences(append(others, *metav1.NewControllerRef(owner, ownerKind)))
	return nil
}

// AddFinalizer gives an object a finalizer on the server, unless it has it, and updates obj to match. obj is the
// object as it was read: if it has changed since, the error is a Conflict.
func (c *Client) AddFinalizer(ctx context.Context, kind schema.GroupVersionKind, obj metav1.Object, finalizer string) error {
	if slices.Contains(obj.GetFinalizers(), finalizer) {
		return nil
	}
	return c.setFinalizers(ctx, kind, obj, append(slices.Clone(obj.GetFinalizers()), finalizer))
}

// RemoveFinalizer undoes [Client.AddFinalizer]. An object that is already gone is not an error.
func (c *Client) RemoveFinalizer(ctx context.Context, kind schema.GroupVersionKind, obj metav1.Object, finalizer string) error {
	if !slices.Contains(obj.GetFinalizers(), finalizer) {
		return nil
	}
	return IgnoreNotFound(c.setFinalizers(ctx, kind, obj, slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(f string) bool { return f == finalizer })))
}

// IgnoreNotFound returns nil if err says that an object does not exist, and otherwise err.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// finalizerPatch replaces the whole list, so the resourceVersion must protect other controllers' entries.
type finalizerPatch struct {
	Metadata struct {
		UID             types.UID `json:"uid,omitempty"`
		ResourceVersion string    `json:"resourceVersion,omitempty"`
		Finalizers      []string  `json:"finalizers"`
	} `json:"metadata"`
}

func newFinalizerPatch(obj metav1.Object, finalizers []string) (patch finalizerPatch) {
	patch.Metadata.UID, patch.Metadata.ResourceVersion, patch.Metadata.Finalizers = obj.GetUID(), obj.GetResourceVersion(), finalizers
	return patch
}

func (c *Client) setFinalizers(ctx context.Context, kind schema.GroupVersionKind, obj metav1.Object, finalizers []string) error {
	patch := newFinalizerPatch(obj, finalizers)
	ref := Ref{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
	if err := c.Patch(ctx, ref, types.MergePatchType, patch, WriteOptions{Into: &patch}); err != nil {
		return err
	}
	obj.SetFinalizers(finalizers)
	obj.SetResourceVersion(patch.Metadata.ResourceVersion)
	return nil
}
