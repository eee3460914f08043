package children

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A deletion with --cascade=orphan shows on the parent only as the finalizer "orphan", which the garbage collector removes at once.
// A running process sees that in a watch event, and children with owner references lose those. For a parent that may have no such
// child, a witness in its managedFields claims that finalizer in advance, and the server drops the claim when the finalizer is
// removed. The witness also claims a finalizer that never exists, to tell a dropped claim from managedFields that were cleared.
const witness = "watchwright.dev/orphan-witness"

func (h handlerName) witnessManager() string { return h.fieldManager() + "/orphan-witness" }

func finalizerPath(name string) fieldpath.Path {
	return fieldpath.MakePathOrDie("metadata", "finalizers", value.NewValueInterface(name))
}

// withWitness returns the parent's managedFields with the witness among them, or without.
func (p *Parent) withWitness(ctx context.Context, wanted bool) ([]metav1.ManagedFieldsEntry, error) {
	fields, err := p.readWitness(ctx)
	if err != nil {
		return nil, err
	}
	if fields.applied.fields, fields.applied.APIVersion = fieldpath.NewSet(), p.Ref.Kind.GroupVersion().String(); wanted {
		fields.applied.fields = fieldpath.NewSet(finalizerPath(metav1.FinalizerOrphanDependents), finalizerPath(witness))
	}
	return fields.encode()
}

func (p *Parent) readWitness(ctx context.Context) (*ownership, error) {
	meta, err := p.m.client.GetManagedFields(ctx, p.Ref)
	if err != nil {
		return nil, err
	}
	return decodeOwnership(meta.ManagedFields, p.m.name.witnessManager(), "")
}

// noteOrphaning records in the inventory that the parent is being deleted with --cascade=orphan, because the children that show
// it are about to be released.
func (s *syncer) noteOrphaning(ctx context.Context, children []*leaving) error {
	if !s.Deleting() || s.owner.orphaning || len(children) == 0 {
		return nil
	}
	s.owner.orphaning = slices.Contains(s.Object.GetFinalizers(), metav1.FinalizerOrphanDependents) ||
		s.m.client.Orphaning(s.owner.uid) || s.owner.orphanedByCollector(children)
	if !s.owner.orphaning && s.owner.witnessVersion != "" {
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

// dropWitness removes a handler's witness from a parent that it has left.
func (p *offlineParent) dropWitness(ctx context.Context) error {
	if p.witnessVersion == "" {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		meta, err := p.self().Get(ctx, p.ref.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		others := slices.DeleteFunc(meta.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == p.handler.witnessManager() })
		return patchOffline(ctx, p.self(), meta, map[string]any{"managedFields": others})
	})
}
