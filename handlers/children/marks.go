package children

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// The labels and annotations on a child. With the owner reference, they are called its marks.
const (
	// The watches on children select by these labels.
	handlerLabel    = "watchwright.dev/handler"
	parentKindLabel = "watchwright.dev/parent-kind"
	// parentAnnotation routes a child's events to its parent. It is not proof of ownership.
	parentAnnotation    = "watchwright.dev/parent"
	parentUIDAnnotation = "watchwright.dev/parent-uid"
	// desiredAnnotation is a digest of the object last applied. It reveals that a field was removed from the desired
	// object.
	desiredAnnotation = "watchwright.dev/desired"
	// keepAnnotation, with the value "true", keeps a child from ever being deleted.
	keepAnnotation = "watchwright.dev/keep"
)

// unclaimed stands in desiredAnnotation from a write that is not an apply until [Parent.claim] has taken its fields.
const unclaimed = "unclaimed"

// finalizerPrefix, followed by the handler's name, is the finalizer on a parent.
const finalizerPrefix = "children.watchwright.dev/"

var (
	markLabels      = []string{handlerLabel, parentKindLabel}
	markAnnotations = []string{parentAnnotation, parentUIDAnnotation, desiredAnnotation}
)

// isReserved reports whether only this package may write a label or annotation key.
func isReserved(key string) bool {
	return slices.Contains(markLabels, key) || slices.Contains(markAnnotations, key) || strings.HasPrefix(key, wellknown.InventoryPrefix)
}

func kept(obj metav1.Object) bool { return obj.GetAnnotations()[keepAnnotation] == "true" }

// owns reports whether live was created for this parent, or adopted by it.
func (p *Parent) owns(child id, live metav1.Object) bool {
	// A read ignores the namespace of a cluster-scoped kind, so a forged entry could list one object under a second id.
	if p.claimedByAnother(live) || live.GetNamespace() != child.namespace {
		return false
	}
	// The in-memory state cannot be forged, so it is enough even for a child that has lost all its marks.
	if known, ok := p.state.children.get(child); ok && known.uid == live.GetUID() {
		return true
	}
	recorded := p.inventory[child].uid
	if recorded != live.GetUID() && recorded != pending {
		return false
	}
	return live.GetAnnotations()[parentUIDAnnotation] == string(p.Object.GetUID()) || metav1.IsControlledBy(live, p.Object)
}

// adoptable reports whether the parent is live's controller, so that the garbage collector would delete live with it.
func (p *Parent) adoptable(live metav1.Object) bool {
	return metav1.IsControlledBy(live, p.Object) && !p.claimedByAnother(live)
}

// claimedByAnother lets a controller owner reference outweigh the annotation, which after a restore holds a former UID.
func (p *Parent) claimedByAnother(live metav1.Object) bool {
	uid, handler := live.GetAnnotations()[parentUIDAnnotation], live.GetLabels()[handlerLabel]
	return uid != "" && uid != string(p.Object.GetUID()) && !metav1.IsControlledBy(live, p.Object) ||
		handler != "" && handler != p.m.setup.Name
}

// canHaveOwnerRef reports whether the child can be left to the garbage collector. That would at once delete a child whose
// owner is in another namespace, and would delete a Namespace or CRD regardless of what it holds.
func (p *Parent) canHaveOwnerRef(child id) bool {
	return !wellknown.IsNamespaceOrCRD(child.GroupKind) && (p.Ref.Namespace == "" || p.Ref.Namespace == child.namespace)
}

// otherOwners returns the object's owner references, except the one to the parent.
func (p *Parent) otherOwners(obj metav1.Object) []metav1.OwnerReference {
	others := slices.DeleteFunc(obj.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == p.Object.GetUID() })
	if len(others) == 0 {
		return nil
	}
	return others
}

// name returns the value of parentAnnotation.
func (p *Parent) name() string { return cache.NewObjectName(p.Ref.Namespace, p.Ref.Name).String() }

// mark adds the labels, annotations and owner reference that identify obj as this parent's child.
func (p *Parent) mark(obj metav1.Object, child id, keep bool) {
	obj.SetLabels(labels.Merge(obj.GetLabels(), map[string]string{handlerLabel: p.m.setup.Name, parentKindLabel: p.Ref.Kind.Kind}))
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), map[string]string{
		parentAnnotation:    p.name(),
		parentUIDAnnotation: string(p.Object.GetUID()),
	}))
	switch {
	case keep || !p.canHaveOwnerRef(child):
		obj.SetOwnerReferences(p.otherOwners(obj))
	case !metav1.IsControlledBy(obj, p.Object):
		obj.SetOwnerReferences(append(p.otherOwners(obj), *metav1.NewControllerRef(p.Object, p.Ref.Kind)))
	}
}

// withMarks returns the labels, annotations and owner references that a child should have, whatever its update strategy.
func (p *Parent) withMarks(c *child, live metav1.Object) *metav1.ObjectMeta {
	want := &metav1.ObjectMeta{Labels: live.GetLabels(), Annotations: live.GetAnnotations(), OwnerReferences: slices.Clone(live.GetOwnerReferences())}
	if kept(c.body) {
		want.Annotations = labels.Merge(want.Annotations, map[string]string{keepAnnotation: "true"})
	}
	p.mark(want, c.id, kept(want))
	return want
}

// restoreMarks puts back any marks that a child has lost, and returns the result.
func (p *Parent) restoreMarks(ctx context.Context, c *child, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	want := p.withMarks(c, live)
	if maps.Equal(want.Labels, live.GetLabels()) && maps.Equal(want.Annotations, live.GetAnnotations()) &&
		metav1.IsControlledBy(want, p.Object) == metav1.IsControlledBy(live, p.Object) {
		return live, nil
	}
	return p.patchChild(ctx, c.entry, live, map[string]any{
		"labels": want.Labels, "annotations": want.Annotations, "ownerReferences": want.OwnerReferences,
	})
}

// detachIfKept removes a kept child's owner reference, so that the annotation holds even if no sync reaches the child. It
// returns the child as it is afterwards. A failure is only reported, because it must not stop the other children.
func (p *Parent) detachIfKept(ctx context.Context, e entry, live *unstructured.Unstructured) *unstructured.Unstructured {
	// Until a child has been claimed, nothing but the reference may tie it to the parent.
	if !kept(live) || !metav1.IsControlledBy(live, p.Object) || p.needsClaim(live) {
		return live
	}
	detached, err := p.patchChild(ctx, e, live, map[string]any{"ownerReferences": p.otherOwners(live)})
	if err == nil {
		return detached
	}
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) { // After those, an event brings another reconcile.
		p.Warn(ctx, "KeepFailed", fmt.Errorf("%s still has its owner reference, and would be deleted with the parent: %w", e.id, err))
	}
	return live
}

// release removes the marks from a child that must outlive its parent.
func (p *Parent) release(ctx context.Context, e entry, live metav1.Object) error {
	_, err := p.patchChild(ctx, e, live, map[string]any{
		"labels": removals(markLabels), "annotations": removals(markAnnotations), "ownerReferences": p.otherOwners(live),
	})
	return err
}

// patchChild patches a child's metadata, and fails if the child has changed since live was read.
func (p *Parent) patchChild(ctx context.Context, e entry, live metav1.Object, metadata map[string]any) (*unstructured.Unstructured, error) {
	metadata["uid"], metadata["resourceVersion"] = live.GetUID(), live.GetResourceVersion()
	reply := &unstructured.Unstructured{}
	err := p.writer.Patch(ctx, e.ref(), types.MergePatchType, map[string]any{"metadata": metadata},
		engine.WriteOptions{FieldManager: p.m.fieldManager(), Quiet: true, Into: reply})
	return reply, err
}

// withoutReservedKeys returns labels or annotations without this package's keys, or nil if none are left.
func withoutReservedKeys(m map[string]string) map[string]string {
	maps.DeleteFunc(m, func(key, _ string) bool { return isReserved(key) })
	if len(m) == 0 {
		return nil
	}
	return m
}

func removals(keys []string) map[string]*string {
	out := map[string]*string{}
	for _, key := range keys {
		out[key] = nil
	}
	return out
}
