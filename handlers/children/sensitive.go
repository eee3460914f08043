package children

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// A value from a Secret stays in an object after the spec has stopped using the Secret, so the write that stores it leaves a trace.
// On a child that is an annotation. On the parent it is the end of the field manager's name, which costs no further write.
const sensitiveSuffix, plainSuffix = "/sensitive", "/plain"

// WriteSensitive says whether this reconcile's patch of the parent, or its status, holds values from a Secret.
func (p *Parent) WriteSensitive(sensitive bool) {
	if p.managerSuffix = plainSuffix; sensitive {
		p.managerSuffix = sensitiveSuffix
	}
}

// fieldManager is that of the parent's patch and status.
func (p *Parent) fieldManager() string { return p.m.name.fieldManager() + p.managerSuffix }

// MayHoldSensitive reports whether the parent, or an object with a child's name, may hold values that a handler took from a Secret.
// That includes whatever this handler wrote without saying so either way, as earlier releases did. It needs the managedFields.
func (v *Preview) MayHoldSensitive(obj *unstructured.Unstructured) bool {
	if e, recorded := v.owner.inventory[idOf(obj)]; recorded && e.wantedUnder == "" || annotation(obj, sensitiveAnnotation) != "" {
		return true
	}
	fields, err := decodeOwnership(obj.GetManagedFields(), "", "")
	return err != nil || slices.ContainsFunc(fields.others, func(o fieldOwner) bool {
		return strings.HasSuffix(o.Manager, sensitiveSuffix) || obj.GetUID() == v.owner.uid && o.Manager == v.owner.handler.fieldManager() &&
			!filter(o.fields.Leaves(), func(path fieldpath.Path) bool { return !isBookkeeping(path.String()) }).Empty()
	})
}

func isBookkeeping(path string) bool {
	return path == ".metadata.annotations" || strings.HasPrefix(path, ".metadata.finalizers") || strings.HasPrefix(path, ".metadata.annotations."+wellknown.InventoryPrefix)
}

// sensitiveMark is empty for a Secret, whose values are never shown anyway.
func (c *child) sensitiveMark() labels.Set {
	if !c.sensitive || c.GroupKind == wellknown.Secret.GroupKind() {
		return nil
	}
	return labels.Set{sensitiveAnnotation: "true"}
}
