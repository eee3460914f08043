package children

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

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
	// sensitiveAnnotation says that the child was last written with values from a Secret.
	sensitiveAnnotation = "watchwright.dev/sensitive"
	// lineageAnnotation lists the handlers that made the child's parent, that parent's parent, and so on.
	lineageAnnotation = "watchwright.dev/lineage"
)

// The annotations that people write. Each takes the value "true".
const (
	// keepAnnotation keeps a child from ever being deleted.
	keepAnnotation = "watchwright.dev/keep"
	// pausedAnnotation stops all work on a parent until it is deleted.
	pausedAnnotation = "watchwright.dev/paused"
)

// RoleAnnotation names the part of the handler's config that a desired child comes from. Children with one role
// succeed each other when their names change. [Options] and [PlanOptions] refer to children by their roles.
const RoleAnnotation = "watchwright.dev/template-child"

// unclaimed stands in desiredAnnotation from a write that is not an apply until [requests.claim] has taken its fields.
const unclaimed = "unclaimed"

var (
	markLabels      = []string{handlerLabel, parentKindLabel}
	markAnnotations = []string{parentAnnotation, parentUIDAnnotation, desiredAnnotation, sensitiveAnnotation, lineageAnnotation}
)

// isReserved reports whether only this package may write a label or annotation key.
func isReserved(key string) bool {
	return slices.Contains(markLabels, key) || slices.Contains(markAnnotations, key) || strings.HasPrefix(key, wellknown.InventoryPrefix)
}

func label(obj metav1.Object, key string) string { return lookUp(obj, "labels", key, obj.GetLabels) }

func annotation(obj metav1.Object, key string) string {
	return lookUp(obj, "annotations", key, obj.GetAnnotations)
}

// lookUp avoids the getters of an Unstructured, which copy the whole map. A reconcile asks a dozen times for each child.
func lookUp(obj metav1.Object, field, key string, get func() map[string]string) string {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		value, _, _ := unstructured.NestedString(u.Object, "metadata", field, key)
		return value
	}
	return get()[key]
}

func kept(obj metav1.Object) bool     { return annotation(obj, keepAnnotation) == "true" }
func paused(obj metav1.Object) bool   { return annotation(obj, pausedAnnotation) == "true" }
func roleOf(obj metav1.Object) string { return annotation(obj, RoleAnnotation) }

// lineageBelow returns the lineage of an object's children. Other controllers copy a child's labels or its annotations to
// their own objects, so only an object with both counts as a child.
func lineageBelow(parent metav1.Object) string {
	handler := label(parent, handlerLabel)
	if handler == "" || annotation(parent, parentUIDAnnotation) == "" {
		return ""
	}
	handlers := append(strings.Fields(annotation(parent, lineageAnnotation)), handler)
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(handlers))), " ")
}

// descendsFrom reports whether a handler has made an object, or one of its ancestors.
func descendsFrom(handler handlerName, obj metav1.Object) bool {
	return slices.Contains(strings.Fields(lineageBelow(obj)), string(handler))
}

// name returns the value of parentAnnotation.
func (o *owner) name() string { return cache.NewObjectName(o.ref.Namespace, o.ref.Name).String() }

// otherOwners returns the object's owner references, except the one to the parent.
func (o *owner) otherOwners(obj metav1.Object) []metav1.OwnerReference {
	others := slices.DeleteFunc(slices.Clone(obj.GetOwnerReferences()), func(r metav1.OwnerReference) bool { return r.UID == o.uid })
	if len(others) == 0 {
		return nil
	}
	return others
}

// mark adds the labels, annotations and owner reference that identify obj as this parent's child.
func (o *owner) mark(obj metav1.Object, child id, keep bool) {
	obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{handlerLabel: string(o.handler), parentKindLabel: o.ref.Kind.Kind}))
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{parentAnnotation: o.name(), parentUIDAnnotation: string(o.uid)}))
	switch {
	case keep || !o.canHaveOwnerRef(child):
		obj.SetOwnerReferences(o.otherOwners(obj))
	case !o.controls(obj):
		obj.SetOwnerReferences(append(o.otherOwners(obj), *metav1.NewControllerRef(&metav1.ObjectMeta{Name: o.ref.Name, UID: o.uid}, o.ref.Kind)))
	}
}

// marked returns the desired object with its marks, ready to be written over live. Live is nil for a new child.
func (o *owner) marked(c *child, live metav1.Object, desired string) *unstructured.Unstructured {
	obj := c.body.DeepCopy()
	o.mark(obj, c.id, kept(obj) || live != nil && kept(live))
	annotations := labels.Merge(obj.GetAnnotations(), c.sensitiveMark())
	if annotations[desiredAnnotation] = desired; o.lineage != "" {
		annotations[lineageAnnotation] = o.lineage
	}
	if obj.SetAnnotations(annotations); live != nil {
		obj.SetUID(live.GetUID())
	}
	return obj
}

// withMarks returns the labels, annotations and owner references that a child should have, whatever its update strategy.
func (o *owner) withMarks(c *child, live metav1.Object) *metav1.ObjectMeta {
	want := &metav1.ObjectMeta{Labels: live.GetLabels(), Annotations: live.GetAnnotations(), OwnerReferences: live.GetOwnerReferences()}
	if kept(c.body) {
		want.Annotations = labels.Merge(want.Annotations, labels.Set{keepAnnotation: "true"})
	}
	// The role decides the order of deletion, so it follows a rename in the config even if the child is never updated.
	if role := roleOf(c.body); role != "" {
		want.Annotations = labels.Merge(want.Annotations, labels.Set{RoleAnnotation: role})
	}
	want.Annotations = labels.Merge(want.Annotations, c.sensitiveMark())
	if c.hold {
		want.Annotations = labels.Merge(c.handover, want.Annotations) // Those that it has describe the version that it is held at.
	} else {
		want.Annotations = labels.Merge(want.Annotations, c.handover)
	}
	o.mark(want, c.id, kept(want))
	return want
}

// withoutMarks returns the patch of metadata that releases a child.
func (o *owner) withoutMarks(live metav1.Object) map[string]any {
	return map[string]any{"labels": removals(markLabels), "annotations": removals(markAnnotations), "ownerReferences": o.otherOwners(live)}
}

// needsClaim reports whether a child was just adopted, or has fields that were written without an apply.
func (o *owner) needsClaim(live metav1.Object) bool {
	return annotation(live, parentUIDAnnotation) != string(o.uid) || annotation(live, desiredAnnotation) == unclaimed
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
