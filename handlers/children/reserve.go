package children

import (
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
)

// reservations are the children that one reconcile expects to create in later calls of [Parent.Sync]. They are stored as pending
// along with the first, and so cost no requests of their own. After a crash they are forgotten like any pending child that is absent.
type reservations struct {
	entries inventory
	stored  bool
}

// IsNew reports whether the parent has had no children so far.
func (p *Parent) IsNew() bool { return !p.state.synced && !p.hadChildren }

// Reserve announces a child that a later [Parent.Sync] of this reconcile will probably create. While some such child is missing,
// a Sync that changes something leaves the inventory for the next one, or for the end of the reconcile.
func (p *Parent) Reserve(obj *unstructured.Unstructured, resource engine.Resource) {
	e := entry{id: idOf(obj), version: resource.Kind.Version, resource: resource.Plural, uid: pending, wantedUnder: p.m.rules.digest}
	if !p.owner.mayPresumeFree(e.id, obj) || checkShape(obj, Child{}) != nil {
		return
	}
	if p.reserved.entries == nil {
		p.reserved.entries = inventory{}
	}
	p.reserved.entries[e.id], p.reserved.stored = e, false
}

// mayPresumeFree reports whether a child may be recorded as pending before its name is known to be free. If it is not, the create
// fails, but the inventory has called another's object pending for a moment. That is harmless only where whoever could forge
// the marks could just as well set an owner reference.
func (o *owner) mayPresumeFree(child id, desired *unstructured.Unstructured) bool {
	return o.canHaveOwnerRef(child) && !kept(desired)
}

// covers reports whether a child is stored as pending already.
func (r reservations) covers(child id) bool { return r.stored && r.entries.has(child) }

// open reports whether some reserved child is not in an inventory yet.
func (r reservations) open(inv inventory) bool {
	for child := range r.entries {
		if !inv.has(child) {
			return true
		}
	}
	return false
}

// addTo returns an inventory together with the reservations.
func (r reservations) addTo(inv inventory) inventory {
	if r.entries == nil {
		return inv
	}
	both := maps.Clone(r.entries)
	maps.Copy(both, inv)
	return both
}
