package children

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A deletion with --cascade=orphan shows on the parent only as the finalizer "orphan", which the garbage collector removes at once.
// Children with owner references then lose those. For a parent that may have no such child, the trace is left in its managedFields:
// the witness claims that finalizer in advance, and the server drops the claim when the finalizer is removed. It also claims
// a finalizer that never exists, to tell a dropped claim from managedFields that someone has cleared.
const witness = "watchwright.dev/orphan-witness"

func finalizerPath(name string) fieldpath.Path {
	return fieldpath.MakePathOrDie("metadata", "finalizers", value.NewValueInterface(name))
}

// withWitness returns the parent's managedFields with the witness among them.
func (p *Parent) withWitness(ctx context.Context) ([]metav1.ManagedFieldsEntry, error) {
	fields, err := p.readWitness(ctx)
	if err != nil {
		return nil, err
	}
	fields.applied.fields = fieldpath.NewSet(finalizerPath(metav1.FinalizerOrphanDependents), finalizerPath(witness))
	return fields.encode()
}

func (p *Parent) readWitness(ctx context.Context) (*ownership, error) {
	meta, err := p.m.client.GetManagedFields(ctx, p.Ref)
	if err != nil {
		return nil, err
	}
	return decodeOwnership(meta.ManagedFields, witness, p.Ref.Kind.GroupVersion().String())
}

// noteOrphaning records in the inventory that the parent is being deleted with --cascade=orphan, because the children that show
// it are about to be released.
func (s *syncer) noteOrphaning(ctx context.Context, children []*leaving) error {
	if !s.Deleting() || s.owner.orphaning || len(children) == 0 {
		return nil
	}
	s.owner.orphaning = slices.Contains(s.Object.GetFinalizers(), metav1.FinalizerOrphanDependents) || s.owner.orphanedByCollector(children)
	if !s.owner.orphaning && s.owner.witnessed {
		fields, err := s.readWitness(ctx)
		if err != nil {
			return err
		}
		claims := fields.applied.fields
		s.owner.orphaning = claims.Has(finalizerPath(witness)) && !claims.Has(finalizerPath(metav1.FinalizerOrphanDependents))
	}
	if !s.owner.orphaning {
		return nil
	}
	s.wantFinalizer = true
	return s.Save(ctx)
}

// orphanedByCollector reports whether the garbage collector has removed the owner reference from each child that had one.
func (o *owner) orphanedByCollector(children []*leaving) bool {
	return slices.ContainsFunc(children, func(c *leaving) bool { return o.lostOwnerRef(c.id, c.live) && !o.needsClaim(c.live) }) &&
		!slices.ContainsFunc(children, func(c *leaving) bool { return o.controls(c.live) })
}
