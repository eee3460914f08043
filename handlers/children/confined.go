package children

import (
	"errors"
	"slices"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

var errNeedsFinalizer = errors.New(`it cannot have an owner reference, so its parent would need a finalizer, and a WatchSpec puts none on ` +
	`a parent in its own namespace or in one that its watch lists; put it in the parent's namespace, or give it the annotation ` + keepAnnotation + `: "true"`)

// mayHaveFinalizer is false for a parent that is deleted together with the roles of the handler's account. A watch that lists
// its namespaces needs only a Role in each.
func (p *Parent) mayHaveFinalizer() bool {
	c := p.m.client.Confinement()
	switch kind := p.Ref.Kind.GroupKind(); {
	case c == nil:
		return true
	case kind == wellknown.Namespace.GroupKind():
		return p.Ref.Name != c.Namespace
	default:
		return p.Ref.Namespace != c.Namespace && slices.ContainsFunc(p.m.parents, func(w watchconfig.Watch) bool { return w.Covers(kind) && len(w.Namespaces) == 0 })
	}
}

// checkDeletable refuses a child that nothing would delete with its parent.
func (p *Parent) checkDeletable(c *child) error {
	if p.mayHaveFinalizer() || p.owner.canHaveOwnerRef(c.id) || kept(c.body) {
		return nil
	}
	return errNeedsFinalizer
}
