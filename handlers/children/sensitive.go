package children

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// A value from a Secret stays in an object after the spec has stopped using the Secret, so the write that stores it leaves a trace.
// On a child that is an annotation. On the parent it is this end of the field manager's name, which costs no further write.
const sensitiveSuffix = "/sensitive"

// HoldsSensitive reports whether an object may hold values that a handler took from a Secret. It needs the managedFields.
func HoldsSensitive(obj metav1.Object) bool {
	return obj.GetAnnotations()[sensitiveAnnotation] != "" ||
		slices.ContainsFunc(obj.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return strings.HasSuffix(e.Manager, sensitiveSuffix) })
}

// WriteSensitive says that this reconcile's patch of the parent, or its status, holds values from a Secret.
func (p *Parent) WriteSensitive() { p.sensitive = true }

// fieldManager is that of the parent's patch and status.
func (p *Parent) fieldManager() string {
	if p.sensitive {
		return p.m.name.fieldManager() + sensitiveSuffix
	}
	return p.m.name.fieldManager()
}

// sensitiveMark is empty for a Secret, whose values are never shown anyway.
func (c *child) sensitiveMark() labels.Set {
	if !c.sensitive || c.GroupKind == wellknown.Secret.GroupKind() {
		return nil
	}
	return labels.Set{sensitiveAnnotation: "true"}
}
