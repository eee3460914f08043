package children

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// handlerName is a handler's name in the spec. The names of all that it stores are made from it.
type handlerName string

func (h handlerName) finalizer() string    { return "children.watchwright.dev/" + string(h) }
func (h handlerName) inventoryKey() string { return wellknown.InventoryPrefix + string(h) }
func (h handlerName) fieldManager() string { return "watchwright/" + string(h) }

// owner is one parent as one handler sees it. It decides which objects are that parent's children, and sends no request.
type owner struct {
	record
	handler handlerName
	ref     engine.Ref
	uid     types.UID
	// lineage is the value of lineageAnnotation for the parent's children.
	lineage string
	// verified holds the children that this process has checked. Unlike the inventory, it cannot be forged.
	verified *verifiedChildren
}

// newOwner reads the inventory that a handler keeps on a parent. verified may be nil.
func newOwner(handler handlerName, ref engine.Ref, parent metav1.Object, verified *verifiedChildren) (*owner, error) {
	o := &owner{handler: handler, ref: ref, uid: parent.GetUID(), lineage: lineageBelow(parent), verified: cmp.Or(verified, &verifiedChildren{})}
	var err error
	if o.record, err = decodeRecord(annotation(parent, handler.inventoryKey()), o.uid); err != nil {
		return o, fmt.Errorf("annotation %s cannot be read: %w", handler.inventoryKey(), err)
	}
	// Restore the entries that were lost: kubectl replace drops the annotation, and the write after a create can fail.
	for _, known := range *o.verified {
		if e, recorded := o.inventory[known.id]; !recorded || e.uid == pending {
			o.inventory[known.id] = known.entry
		}
	}
	return o, nil
}

// controls reports whether the parent is live's controller, so that the garbage collector would delete live with it.
func (o *owner) controls(live metav1.Object) bool {
	controller := metav1.GetControllerOfNoCopy(live)
	return controller != nil && controller.UID == o.uid
}

// owns reports whether live was created for this parent, or adopted by it.
func (o *owner) owns(child id, live metav1.Object) bool {
	// A read ignores the namespace of a cluster-scoped kind, so a forged entry could list one object under a second id.
	if o.claimedByAnother(live) || live.GetNamespace() != child.namespace {
		return false
	}
	if known, ok := o.verified.get(child); ok && known.uid == live.GetUID() {
		return true // That holds even for a child that has lost all its marks.
	}
	marked := annotation(live, parentUIDAnnotation) == string(o.uid)
	switch o.inventory[child].uid {
	case pending:
		// A child is created with its marks. An object without them was made by the parent's other controller, meanwhile.
		return marked
	case live.GetUID():
		return marked || o.controls(live)
	}
	return false
}

// claimedByAnother lets a controller owner reference outweigh the annotation, which after a restore holds a former UID.
func (o *owner) claimedByAnother(live metav1.Object) bool {
	uid, handler := annotation(live, parentUIDAnnotation), label(live, handlerLabel)
	return uid != "" && uid != string(o.uid) && !o.controls(live) || handler != "" && handler != string(o.handler)
}

// adoptable reports whether the parent controls live, and no other handler has it.
func (o *owner) adoptable(live metav1.Object) bool {
	return o.controls(live) && !o.claimedByAnother(live)
}

// mayWrite reports whether live is the desired child, or may be adopted as that.
func (o *owner) mayWrite(c *child, live *unstructured.Unstructured) (bool, error) {
	switch {
	case o.owns(c.id, live):
		return true, nil
	case c.adopt == nil:
		return o.adoptable(live), nil
	case o.claimedByAnother(live):
		return false, nil
	case o.controls(live) && label(live, handlerLabel) == string(o.handler):
		return true, nil // The handler made it, and it was restored or the inventory was lost.
	case metav1.GetControllerOfNoCopy(live) != nil && !o.controls(live), live.GetDeletionTimestamp() != nil:
		return false, nil
	}
	return c.adopt(live)
}

// whyTaken says why an object that has a desired name is left alone. waitsForPerson is set if a command can end that.
func (o *owner) whyTaken(live metav1.Object) (why string, waitsForPerson bool) {
	const taken = "it exists and was not made for this parent, so it is left alone"
	annotations, handler := live.GetAnnotations(), label(live, handlerLabel)
	ours, sameParent := handler == string(o.handler), annotations[parentUIDAnnotation] == string(o.uid)
	switch controller := metav1.GetControllerOfNoCopy(live); {
	case handler != "" && !ours && sameParent:
		return fmt.Sprintf(`it is a child of the handler %s, so it is left alone. If that handler is now named %s, run `+
			`"watchwright adopt --rename %[1]s=%[2]s"`, handler, o.handler), true
	case ours && !sameParent && annotations[parentAnnotation] == o.name():
		return taken + `. It names a parent with another UID: after a restore, run "watchwright adopt"`, true
	case handler == "" && controller != nil && controller.UID == o.uid:
		return "it exists and another controller made it for this parent, so it is left alone", false
	}
	return taken, false
}

// canShare reports whether an object that is not this parent's child may be used as it is in the child's place.
func (c *child) canShare(live metav1.Object) bool {
	return wellknown.IsNamespaceOrCRD(c.GroupKind) || kept(live) && kept(c.body)
}

// createdOnce reports whether a child must not be created again.
func (o *owner) createdOnce(child id, strategy UpdateStrategy) bool {
	e, recorded := o.inventory[child]
	return strategy == CreateOnce && recorded && e.uid != pending && e.uid != shared
}

func (o *owner) settled(child id, strategy UpdateStrategy) bool {
	return o.inventory[child].uid == shared || o.createdOnce(child, strategy)
}

// canHaveOwnerRef reports whether the child can be left to the garbage collector. That would at once delete a child whose
// owner is in another namespace, and would delete a Namespace or CRD regardless of what it holds.
func (o *owner) canHaveOwnerRef(child id) bool {
	return !wellknown.IsNamespaceOrCRD(child.GroupKind) && (o.ref.Namespace == "" || o.ref.Namespace == child.namespace)
}

// lostOwnerRef reports whether a child lacks the owner reference that the handler would give it.
func (o *owner) lostOwnerRef(child id, live metav1.Object) bool {
	return o.canHaveOwnerRef(child) && !kept(live) && !o.controls(live)
}

// needsFinalizer reports whether only the handler can delete some child.
func (o *owner) needsFinalizer() bool {
	for child, e := range o.inventory {
		if e.uid != shared && !o.canHaveOwnerRef(child) {
			return true
		}
	}
	return false
}

// forget removes a child from the inventory and from memory.
func (o *owner) forget(child id) {
	delete(o.inventory, child)
	o.verified.delete(child)
}

// finalizers names those that a handler is responsible for: its own, and perhaps its predecessor's.
type finalizers struct{ own, inherited string }

func (f finalizers) has(name string) bool { return name == f.own || name == f.inherited }

// wanted returns the finalizers that a parent should have.
func (f finalizers) wanted(parent metav1.Object, needed bool) []string {
	have := slices.Clone(parent.GetFinalizers())
	switch {
	case !needed:
		return slices.DeleteFunc(have, f.has)
	case parent.GetDeletionTimestamp() != nil && slices.ContainsFunc(have, f.has):
		return have // The server refuses a new finalizer now, so a predecessor's stands in for the handler's.
	case slices.Contains(have, f.own):
		return slices.DeleteFunc(have, func(name string) bool { return name == f.inherited })
	}
	return append(slices.DeleteFunc(have, f.has), f.own)
}
