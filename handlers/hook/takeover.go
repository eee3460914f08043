package hook

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
		Finalizer:   "metacontroller.io/" + c.Mode + "controller-" + c.TakeOver,
		Annotations: []string{lastAppliedAnnotation, decoratorAnnotation},
		Created:     c.createdByPredecessor,
	}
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
