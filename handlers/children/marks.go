package children

import (
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// What is stored on a child.
const (
	// The labels scope the watches.
	handlerLabel    = "watchwright.dev/handler"
	parentKindLabel = "watchwright.dev/parent-kind"
	// parentAnnotation routes a child's changes, and authorises nothing.
	parentAnnotation    = "watchwright.dev/parent"
	parentUIDAnnotation = "watchwright.dev/parent-uid"
	// desiredAnnotation digests what was last applied. It shows that a field is no longer wanted.
	desiredAnnotation = "watchwright.dev/desired"
	// keepAnnotation, with the value "true", keeps a child from ever being deleted.
	keepAnnotation = "watchwright.dev/keep"
)

// What is stored on a parent, with the handler's name appended.
const (
	inventoryPrefix = "inventory.watchwright.dev/"
	finalizerPrefix = "children.watchwright.dev/"
)

var (
	markLabels      = []string{handlerLabel, parentKindLabel}
	markAnnotations = []string{parentAnnotation, parentUIDAnnotation, desiredAnnotation}
)

// isReserved reports whether a label or annotation key is this package's to write.
func isReserved(key string) bool {
	return slices.Contains(markLabels, key) || slices.Contains(markAnnotations, key) || strings.HasPrefix(key, inventoryPrefix)
}

func kept(obj metav1.Object) bool { return obj.GetAnnotations()[keepAnnotation] == "true" }

// owns reports whether live was made for this parent.
func (p *Parent) owns(child id, live metav1.Object) bool {
	// A read ignores the namespace of a cluster-scoped kind, so a forged entry could pass a child off as another.
	if p.claimedByAnother(live) || live.GetNamespace() != child.namespace {
		return false
	}
	// Memory cannot be forged, so it vouches for a child that has lost every mark.
	if known, ok := p.memory.children[child]; ok && known.uid == live.GetUID() {
		return true
	}
	recorded := p.inventory[child].uid
	if recorded != live.GetUID() && recorded != pending {
		return false
	}
	return live.GetAnnotations()[parentUIDAnnotation] == string(p.Object.GetUID()) || metav1.IsControlledBy(live, p.Object)
}

// adoptable reports whether Kubernetes itself takes live for this parent's, and would delete it with the parent.
func (p *Parent) adoptable(live metav1.Object) bool {
	return metav1.IsControlledBy(live, p.Object) && !p.claimedByAnother(live)
}

func (p *Parent) claimedByAnother(live metav1.Object) bool {
	uid, handler := live.GetAnnotations()[parentUIDAnnotation], live.GetLabels()[handlerLabel]
	return uid != "" && uid != string(p.Object.GetUID()) || handler != "" && handler != p.m.setup.Name
}

// referable reports whether the child can be left to the garbage collector. Across namespaces or scopes it
// would delete the child at once; a Namespace or CRD it would delete with no regard for what is inside.
func (p *Parent) referable(child id) bool {
	return !IsContainer(child.GroupKind) && (p.Ref.Namespace == "" || p.Ref.Namespace == child.namespace)
}

// otherOwners returns the object's owner references but for the parent's.
func (p *Parent) otherOwners(obj metav1.Object) []metav1.OwnerReference {
	others := slices.DeleteFunc(obj.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == p.Object.GetUID() })
	if len(others) == 0 {
		return nil
	}
	return others
}

// mark adds to obj what says that it is this parent's.
func (p *Parent) mark(obj metav1.Object, child id, keep bool) {
	obj.SetLabels(merged(obj.GetLabels(), map[string]string{handlerLabel: p.m.setup.Name, parentKindLabel: p.Ref.Kind.Kind}))
	annotations := merged(obj.GetAnnotations(), map[string]string{
		parentAnnotation:    qualified(p.Ref.Namespace, p.Ref.Name),
		parentUIDAnnotation: string(p.Object.GetUID()),
	})
	obj.SetAnnotations(annotations)
	switch referable := p.referable(child) && !keep; {
	case !referable:
		obj.SetOwnerReferences(p.otherOwners(obj))
	case !metav1.IsControlledBy(obj, p.Object):
		obj.SetOwnerReferences(append(p.otherOwners(obj), *metav1.NewControllerRef(p.Object, p.Ref.Kind)))
	}
}

// restoreMarks gives a child back the marks that it lost, whatever its update strategy, and returns it as it is then.
func (p *Parent) restoreMarks(ctx context.Context, c *child, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	want := &metav1.ObjectMeta{Labels: live.GetLabels(), Annotations: live.GetAnnotations(), OwnerReferences: live.GetOwnerReferences()}
	if kept(c.body) {
		want.Annotations = merged(want.Annotations, map[string]string{keepAnnotation: "true"})
	}
	p.mark(want, c.id, kept(want))
	if maps.Equal(want.Labels, live.GetLabels()) && maps.Equal(want.Annotations, live.GetAnnotations()) &&
		metav1.IsControlledBy(want, p.Object) == metav1.IsControlledBy(live, p.Object) {
		return live, nil
	}
	return p.patchChild(ctx, c.entry, live, map[string]any{
		"labels": want.Labels, "annotations": want.Annotations, "ownerReferences": want.OwnerReferences,
	})
}

// release takes the marks off a child that is to outlive its parent.
func (p *Parent) release(ctx context.Context, e entry, live metav1.Object) error {
	_, err := p.patchChild(ctx, e, live, map[string]any{
		"labels": removals(markLabels), "annotations": removals(markAnnotations), "ownerReferences": p.otherOwners(live),
	})
	return err
}

// patchChild changes the metadata of the very version that was looked at.
func (p *Parent) patchChild(ctx context.Context, e entry, live metav1.Object, metadata map[string]any) (*unstructured.Unstructured, error) {
	metadata["uid"], metadata["resourceVersion"] = live.GetUID(), live.GetResourceVersion()
	reply := &unstructured.Unstructured{}
	err := p.writer.Patch(ctx, e.ref(), types.MergePatchType, map[string]any{"metadata": metadata},
		engine.WriteOptions{FieldManager: p.m.fieldManager(), Quiet: true, Into: reply})
	return reply, err
}

// unreserved returns labels or annotations without this package's keys, or nil if none are left.
func unreserved(m map[string]string) map[string]string {
	maps.DeleteFunc(m, func(key, _ string) bool { return isReserved(key) })
	if len(m) == 0 {
		return nil
	}
	return m
}

func merged(base, over map[string]string) map[string]string {
	out := make(map[string]string, len(base)+len(over))
	maps.Copy(out, base)
	maps.Copy(out, over)
	return out
}

func removals(keys []string) map[string]*string {
	out := map[string]*string{}
	for _, key := range keys {
		out[key] = nil
	}
	return out
}
