package children

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

// Preview says what [Parent.Sync] would do to one parent's children. It needs no engine, and sends no request.
type Preview struct {
	owner    *owner
	rules    pruneRules
	parent   metav1.Object
	progress *progress
}

// NewPreview reads the inventory that a handler keeps on a parent. digest is the handler's [watchconfig.Handler.Digest].
func NewPreview(handler watchconfig.Handler, digest string, options Options, parent *unstructured.Unstructured) (*Preview, error) {
	return newPreview(handlerName(handler.StoredName()), pruneRules{Options: &options, digest: digest, confirmed: handler.Confirms(digest), line: handler.Confirm}, parent)
}

func newPreview(handler handlerName, rules pruneRules, parent *unstructured.Unstructured) (*Preview, error) {
	ref := engine.Ref{Kind: parent.GroupVersionKind(), Namespace: parent.GetNamespace(), Name: parent.GetName()}
	o, err := newOwner(handler, ref, parent, nil)
	return &Preview{o, rules, parent, newProgress(nil, o.missing)}, err
}

// Paused reports whether the parent has the annotation that stops all work on it.
func (v *Preview) Paused() bool { return paused(v.parent) }

// Descendant reports whether the handler has made the parent, or one of its ancestors. See [Options.PruneUnselected].
func (v *Preview) Descendant() bool { return descendsFrom(v.owner.handler, v.parent) }

// Children is [Parent.Children]. read returns nil for an object that does not exist.
func (v *Preview) Children(read func(engine.Ref) (*unstructured.Unstructured, error)) (found []*unstructured.Unstructured, _ error) {
	for _, e := range v.owner.inventory.sorted() {
		if live, err := read(e.ref()); err != nil {
			return nil, fmt.Errorf("%s: %w", e.id, err)
		} else if live != nil && (v.Owns(live) || wellknown.IsNamespaceOrCRD(e.GroupKind)) {
			found = append(found, live)
		}
	}
	return found, nil
}

// Dropped returns the children that a handler has stopped wanting since it began to run with this digest, unless that is confirmed.
// It serves for a handler whose desired children cannot be worked out here.
func (v *Preview) Dropped() (refs []engine.Ref) {
	for _, e := range v.owner.inventory.sorted() {
		if v.owner.selectedUnder == v.rules.digest && e.wantedUnder != v.rules.digest && !v.rules.confirms(&v.owner.record, e.wantedUnder) {
			refs = append(refs, e.ref())
		}
	}
	return refs
}

// FinalizeHeld reports, for a parent that is not selected, whether it has the finalizer and an unconfirmed edit may have unselected it.
func (v *Preview) FinalizeHeld() bool {
	return v.owner.selectedUnder != v.rules.digest && !v.rules.confirms(&v.owner.record, v.owner.selectedUnder) &&
		slices.Contains(v.parent.GetFinalizers(), v.owner.handler.finalizer())
}

// Settled is [Parent.Settled].
func (v *Preview) Settled(child engine.Ref, strategy UpdateStrategy) bool {
	return v.owner.settled(idOfRef(child), strategy)
}

// Owns reports whether an object is the parent's child.
func (v *Preview) Owns(live *unstructured.Unstructured) bool { return v.owner.owns(idOf(live), live) }

// Undecided notes a role whose children cannot be worked out.
func (v *Preview) Undecided(role string) {
	v.progress.undecided.Insert(role)
	v.progress.unfinished.Insert(role)
}

// Fate returns what would become of a child that is not desired, once those given to [Preview.Compare] have been written.
func (v *Preview) Fate(live *unstructured.Unstructured) Fate {
	return v.rules.fate(&v.owner.record, v.owner.inventory[idOf(live)], live, v.progress)
}

// Compare validates a desired child, and returns it in the form in which it would be written, without its marks. It reports
// whether that write is needed. live is the object that has the child's name, or nil. The error says if that is another's.
func (v *Preview) Compare(desired Child, resource engine.Resource, live *unstructured.Unstructured) (body *unstructured.Unstructured, write bool, err error) {
	c, write, err := v.compare(desired, resource, live)
	if err != nil {
		return nil, false, err
	}
	return c.body, write, nil
}

// compare returns the child unless it is invalid.
func (v *Preview) compare(desired Child, resource engine.Resource, live *unstructured.Unstructured) (c *child, write bool, err error) {
	objects, err := toUnstructured([]Child{desired})
	if err == nil {
		err = checkShape(objects[0], desired)
	}
	if err == nil {
		c, err = v.owner.prepare(objects[0], desired, resource, PlanOptions{AllowOtherNamespaces: true})
	}
	if err != nil {
		return nil, false, invalidError{err}
	}
	write, err = v.needsWrite(c, live)
	if v.progress.add(roleOf(c.body), c.id, err == nil); err != nil {
		v.progress.unfinished.Insert(roleOf(c.body))
		return c, false, fmt.Errorf("%s: %w", c.id, err)
	}
	return c, write, nil
}

func (v *Preview) needsWrite(c *child, live *unstructured.Unstructured) (bool, error) {
	createdOnce := v.owner.createdOnce(c.id, c.strategy)
	if live == nil {
		return !createdOnce, nil
	}
	switch ours, err := v.owner.mayWrite(c, live); {
	case err != nil:
		return false, err
	case !ours && (createdOnce || c.canShare(live)):
		return false, nil
	case !ours:
		why, _ := v.owner.whyTaken(live)
		return false, errors.New(why)
	}
	v.owner.recallDeviation(c, live)
	write := v.owner.outdated(c, live)
	if write && c.strategy == Recreate && v.rules.protectsData(c.entry, live) {
		return false, errHoldsData
	}
	return write, nil
}
