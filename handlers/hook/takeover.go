package hook

import (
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
)

// predecessor describes the Metacontroller controller that the handler replaces, if any.
func (c *config) predecessor() *children.Predecessor {
	if c.TakeOver == "" {
		return nil
	}
	// A parent can have one composite controller and any number of decorators, and it controls the children of them all.
	decoratorName := ""
	if c.Mode == decorator {
		decoratorName = c.TakeOver
	}
	return &children.Predecessor{
		Finalizer:   "metacontroller.io/" + c.Mode + "controller-" + c.TakeOver,
		Annotations: []string{lastAppliedAnnotation, decoratorAnnotation},
		Created:     func(child metav1.Object) bool { return child.GetAnnotations()[decoratorAnnotation] == decoratorName },
	}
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
