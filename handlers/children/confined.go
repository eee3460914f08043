package children

import (
	"errors"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

var errNeedsFinalizer = errors.New(`it cannot have an owner reference, so its parent would need a finalizer, and a WatchSpec puts none on ` +
	`a parent in its own namespace; put it in that namespace, or give it the annotation ` + keepAnnotation + `: "true"`)

// mayHaveFinalizer is false for a parent that is deleted together with the roles of the handler's account.
func (p *Parent) mayHaveFinalizer() bool {
	c := p.m.client.Confinement()
	return c == nil || p.Ref.Namespace != c.Namespace && (p.Ref.Kind.GroupKind() != wellknown.Namespace.GroupKind() || p.Ref.Name != c.Namespace)
}

// checkDeletable refuses a child that nothing would delete with its parent.
func (p *Parent) checkDeletable(c *child) error {
	if p.mayHaveFinalizer() || p.owner.canHaveOwnerRef(c.id) || kept(c.body) {
		return nil
	}
	return errNeedsFinalizer
}
