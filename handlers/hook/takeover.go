package hook

import (
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/watchwright/watchwright/handlers/children"
)

// What Metacontroller puts on children.
const (
	// decoratorAnnotation says which DecoratorController created an attachment.
	decoratorAnnotation   = "metacontroller.k8s.io/decorator-controller"
	lastAppliedAnnotation = "metacontroller.k8s.io/last-applied-configuration"
	// controllerUIDLabel holds the parent's UID, if the CompositeController sets generateSelector.
	controllerUIDLabel = "controller-uid"
	// metacontrollerManager is its default field manager. With server-side apply it writes no lastAppliedAnnotation.
	metacontrollerManager = "metacontroller"
)

// predecessor describes the Metacontroller controller that the handler replaces, if any.
func (c *config) predecessor() *children.Predecessor {
	if c.TakeOver == "" {
		return nil
	}
	return &children.Predecessor{
		Finalizer:    "metacontroller.io/" + c.Mode + "controller-" + c.TakeOver,
		FieldManager: metacontrollerManager,
		Annotations:  []string{lastAppliedAnnotation},
		Created:      c.createdByPredecessor,
	}
}

// maxLastApplied leaves room in the 256 KiB that an object's annotations may take. Metacontroller could not have written more.
const maxLastApplied = 250 << 10

// handover returns what Metacontroller needs to take a child back. It finds an attachment by its annotation, and
// recreates a child unless the last-applied annotation is, byte for byte, the one that it would write.
func (c *config) handover(parent metav1.Object, desired *unstructured.Unstructured) map[string]string {
	if c.TakeOver == "" {
		return nil
	}
	annotations := labels.Set{}
	if c.Mode == decorator {
		annotations[decoratorAnnotation] = c.TakeOver
	}
	// If the hook sends back what it was shown, the annotation would come to hold itself.
	echoed := desired.GetResourceVersion() != "" || desired.GetAnnotations()[lastAppliedAnnotation] != ""
	if c.policies[desired.GroupVersionKind().GroupKind()].Method() != children.Recreate || echoed {
		return annotations
	}
	applied := desired.DeepCopy()
	applied.SetNamespace(cmp.Or(applied.GetNamespace(), parent.GetNamespace()))
	if c.Mode == decorator {
		applied.SetAnnotations(labels.Merge(applied.GetAnnotations(), annotations))
	}
	if data, err := json.Marshal(applied.Object); err == nil && len(data) <= maxLastApplied {
		annotations[lastAppliedAnnotation] = string(data)
	}
	return annotations
}

// createdByPredecessor asks for a trace of the replaced controller, because a parent can also control the objects of any
// number of decorators, and of other tools.
func (c *config) createdByPredecessor(child metav1.Object) bool {
	annotations := child.GetAnnotations()
	if c.Mode == decorator {
		return annotations[decoratorAnnotation] == c.TakeOver
	}
	byMetacontroller := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == metacontrollerManager }
	return annotations[decoratorAnnotation] == "" &&
		(annotations[lastAppliedAnnotation] != "" || slices.ContainsFunc(child.GetManagedFields(), byMetacontroller))
}

// labelWithParentUID adds the label that Metacontroller would, unless the hook has set it.
func labelWithParentUID(desired *unstructured.Unstructured, parent metav1.Object) {
	metadata, _ := desired.Object["metadata"].(map[string]any)
	if metadata == nil {
		return
	}
	if metadata["labels"] == nil {
		metadata["labels"] = map[string]any{}
	}
	// Labels of another type are left for the plan to refuse.
	if labels, ok := metadata["labels"].(map[string]any); ok && labels[controllerUIDLabel] == nil {
		labels[controllerUIDLabel] = string(parent.GetUID())
	}
}
