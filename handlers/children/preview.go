package children

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
)

// Preview says what [Parent.Sync] would do to one parent's children. It needs no engine, and sends no request.
type Preview struct{ parent *Parent }

// NewPreview reads the inventory that a handler keeps on a parent.
func NewPreview(handler string, parent *unstructured.Unstructured) (*Preview, error) {
	p := &Parent{
		Ref:    engine.Ref{Kind: parent.GroupVersionKind(), Namespace: parent.GetNamespace(), Name: parent.GetName()},
		Object: parent, m: &Manager{setup: engine.Setup{Name: handler}},
	}
	return &Preview{p}, p.loadInventory(&parentState{})
}

// Recorded returns the objects that the inventory lists. Read them, and ask [Preview.Owns] about each.
func (v *Preview) Recorded() []engine.Ref {
	var refs []engine.Ref
	for _, e := range v.parent.inventory.sorted() {
		refs = append(refs, e.ref())
	}
	return refs
}

// Owns reports whether an object is the parent's child. isKept says that pruning would release it and not delete it.
func (v *Preview) Owns(live *unstructured.Unstructured) (owned, isKept bool) {
	return v.parent.owns(idOf(live), live), kept(live)
}

// Compare validates a desired child, and returns it in the form in which it would be written, without its marks. It reports
// whether that write is needed. live is the object that has the child's name, or nil. The error says if that is another's.
func (v *Preview) Compare(desired Child, resource engine.Resource, live *unstructured.Unstructured) (body *unstructured.Unstructured, write bool, err error) {
	objects, err := toUnstructured([]Child{desired})
	if err == nil {
		err = checkShape(objects[0], desired)
	}
	if err != nil {
		return nil, false, invalidError{err}
	}
	p := v.parent
	c, err := p.prepare(objects[0], desired, resource, PlanOptions{AllowOtherNamespaces: true})
	switch {
	case err != nil:
		return nil, false, invalidError{err}
	case live == nil:
		return c.body, true, nil
	case p.owns(c.id, live) || p.adoptable(live):
		if old := p.inventory[c.id]; old.uid == live.GetUID() {
			c.deviation = old.deviation
		}
		return c.body, p.outdated(c, live), nil
	case c.canShare(live):
		return c.body, false, nil
	}
	return nil, false, fmt.Errorf("%s: %s", c.id, nameTaken)
}
