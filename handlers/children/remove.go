package children

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// Remove deletes the children of a parent that is being deleted, and removes the finalizer once they are all gone. After
// kubectl delete --cascade=orphan it releases them instead.
func (p *Parent) Remove(ctx context.Context) (Outcome, error) {
	s := newSyncer(p, &Plan{})
	if err := s.prune(ctx); err != nil {
		return s.Outcome, err
	}
	p.wantFinalizer = len(p.owner.inventory) > 0
	return s.finish(ctx)
}

// WouldDelete reports whether [Parent.Sync] could delete a child that is left out of a plan with these options. A handler that
// reads from caches can then check its inputs with the server first.
func (p *Parent) WouldDelete(live *unstructured.Unstructured, options PlanOptions) bool {
	e := p.owner.inventory[idOf(live)]
	return live.GetDeletionTimestamp() == nil && p.owner.owns(e.id, live) && p.m.rules.fate(&p.owner.record, e, live, newProgress(options.Undecided, nil)) == Deleted
}

// prune removes the children that are not in the plan, each in its turn. A single child's error goes to recordError.
func (s *syncer) prune(ctx context.Context) error {
	children, unreadable := s.findLeaving(ctx)
	if s.ending() {
		if unreadable {
			return nil // Both the order and the sign of --cascade=orphan depend on all the children.
		}
		if err := s.noteOrphaning(ctx, children); err != nil {
			return err
		}
		for _, c := range children {
			c.fate = s.finalFate(c)
		}
	}
	for tried := map[id]bool{}; ; {
		turn := slices.DeleteFunc(s.m.rules.next(children), func(c *leaving) bool {
			return tried[c.id] || unreadable && c.stage == stageNamespacesAndCRDs
		})
		if len(turn) == 0 {
			return nil
		}
		for _, c := range turn {
			tried[c.id] = true
			s.recordError(c.id, s.remove(ctx, c))
		}
		children = slices.DeleteFunc(children, func(c *leaving) bool { return !s.owner.inventory.has(c.id) })
	}
}

// findLeaving reads the children that are not in the plan. It forgets those that are gone or prove to be someone else's,
// reports those that stay, and returns the rest.
func (s *syncer) findLeaving(ctx context.Context) (children []*leaving, unreadable bool) {
	for _, e := range s.owner.inventory.sorted() {
		if s.plan.wants(e) {
			continue
		}
		c := &leaving{entry: e, stage: s.owner.inventory.stage(e)}
		switch err := s.decideFate(ctx, c); {
		case apierrors.IsNotFound(err), err == nil && c.live == nil:
			if s.owner.verified.delete(e.id); s.ending() || !s.m.rules.remembers(&s.owner.record, e, s.progress) {
				s.owner.forget(e.id)
			}
		case err != nil:
			s.recordError(e.id, err)
			unreadable = true
			s.progress.postponed.Insert(slices.Collect(maps.Keys(s.progress.missing))...) // Its role is unknown.
		case c.fate.stays():
			s.recordError(e.id, s.leave(ctx, c))
		default:
			children = append(children, c)
		}
	}
	return children, unreadable
}

// decideFate leaves c.live nil for an object that is not the parent's child. A cache is enough to let a child stay.
func (s *syncer) decideFate(ctx context.Context, c *leaving) error {
	if c.uid == shared {
		return nil
	}
	decide := func(live *metav1.ObjectMeta) {
		if c.live, c.fate = live, Deleted; !s.ending() && live.DeletionTimestamp == nil {
			c.fate = s.m.rules.fate(&s.owner.record, c.entry, live, s.progress)
		}
	}
	if known, verified := s.owner.verified.get(c.id); verified && !s.ending() {
		if cached, err := s.api.reader.GetMetadata(ctx, c.ref(), engine.TrustMiss()); err == nil && cached.UID == known.uid {
			if decide(cached); c.fate.stays() {
				return nil
			}
		}
	}
	live, err := s.api.liveMetadata(ctx, &c.entry)
	if c.live = nil; err == nil && s.owner.owns(c.id, live) {
		decide(live)
	}
	return err
}

// leave keeps a child that is not desired as a child, and notes why.
func (s *syncer) leave(ctx context.Context, c *leaving) error {
	s.api.detachIfKept(ctx, c.entry, c.live)
	switch c.fate {
	case Held:
		s.held = append(s.held, c.String())
	case Retained:
		s.retained = append(s.retained, c.String())
	}
	return s.recordOwned(c.entry, c.live)
}

// remove deletes or releases a child, and forgets it once that is done.
func (s *syncer) remove(ctx context.Context, c *leaving) (err error) {
	if c.live.DeletionTimestamp != nil {
		return s.waitForDeletion(c.entry, c.live)
	}
	if wellknown.IsNamespaceOrCRD(c.GroupKind) {
		if err := s.spareIfNeeded(ctx, c); err != nil {
			return err
		}
	}
	gone := true
	switch {
	case c.fate == Released:
		if err = s.keepNamespaceAndCRD(ctx, c.entry); err == nil {
			_, err = s.api.patchMetadata(ctx, c.entry, c.live, s.owner.withoutMarks(c.live))
		}
	case s.Deleting():
		gone, err = s.delete(ctx, c.entry, c.live, "its parent is being deleted")
	case s.removal != 0:
		gone, err = s.delete(ctx, c.entry, c.live, "its WatchSpec is being deleted")
	default:
		if orphan, err := s.orphaned(ctx, c.id, c.live); orphan || err != nil {
			return err
		}
		gone, err = s.delete(ctx, c.entry, c.live, "it is no longer desired")
	}
	if gone && err == nil {
		s.owner.forget(c.id)
		s.Changed = true
	}
	return err
}

// delete deletes only the version that was read, because the keep annotation may have been added since.
func (s *syncer) delete(ctx context.Context, e entry, live metav1.Object, why string) (gone bool, err error) {
	err = s.api.writer.Delete(ctx, e.ref(), live.GetUID(), engine.DeleteOptions{ResourceVersion: live.GetResourceVersion()})
	if err == nil {
		// The parent's Events are rate-limited, so each deletion also has an Event about the child.
		s.deleted = append(s.deleted, fmt.Sprintf("%s (%s)", e.id, why))
		s.m.client.Record(ctx, engine.Event{
			About: e.ref(), UID: live.GetUID(), Reason: "Deleted", Action: "Delete",
			Message: fmt.Sprintf("Deleted by handler %s for %s: %s", s.owner.handler, s.Ref, why),
		})
	} else if !apierrors.IsNotFound(err) {
		return false, err
	}
	after, err := s.api.liveMetadata(ctx, &e)
	if apierrors.IsNotFound(err) || err == nil && after.UID != live.GetUID() {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, s.waitForDeletion(e, after)
}

func (s *syncer) waitForDeletion(e entry, live metav1.Object) error {
	s.Waiting = append(s.Waiting, e.String())
	return s.recordOwned(e, live)
}

// spareIfNeeded releases a Namespace or CRD in place of deleting it, if something in it must stay. It reads the child again,
// because it gets the keep annotation when something in it is released.
func (s *syncer) spareIfNeeded(ctx context.Context, c *leaving) error {
	live, err := s.api.liveMetadata(ctx, &c.entry)
	if err != nil {
		return err
	}
	if live.UID == c.live.UID {
		c.live = live
	}
	needed := c.fate == Released || kept(c.live)
	if !needed {
		needed, err = s.stillNeeded(ctx, c.id)
	}
	if needed {
		c.fate = Released
	}
	return err
}

// stillNeeded reports whether deleting a Namespace or CRD would also delete a child that stays, a parent, or another parent's
// child. It trusts other parents' inventories, because a forged one can only prevent a deletion.
func (s *syncer) stillNeeded(ctx context.Context, outer id) (bool, error) {
	if s.owner.inventory.holdsAnythingIn(outer) {
		return true, nil
	}
	for _, w := range s.m.parents {
		for other, err := range s.m.listParents(ctx, w) {
			if err != nil {
				return false, err
			}
			if outer == (id{GroupKind: wellknown.Namespace.GroupKind(), name: other.Namespace}) {
				return true, nil
			}
			for key, value := range other.Annotations {
				if !strings.HasPrefix(key, wellknown.InventoryPrefix) || other.UID == s.owner.uid && key == s.owner.handler.inventoryKey() {
					continue
				}
				theirs, _ := decodeRecord(value, other.UID) // An unreadable inventory counts as empty.
				if theirs.inventory.has(outer) || theirs.inventory.holdsAnythingIn(outer) {
					return true, nil
				}
			}
		}
	}
	return false, nil
}

// keepNamespaceAndCRD adds the keep annotation to the Namespace and the CRD of a child that stays, if they are children
// too. The annotation still protects them once the child has left the inventory, and after a restart.
func (s *syncer) keepNamespaceAndCRD(ctx context.Context, e entry) error {
	for _, outer := range e.namespaceAndCRD() {
		holder, ok := s.owner.inventory[outer]
		if !ok || holder.uid == shared || s.owner.orphaning || s.removal == releaseChildren {
			continue
		}
		live, err := s.api.liveMetadata(ctx, &holder)
		if err == nil && s.owner.owns(outer, live) && !kept(live) {
			_, err = s.api.patchMetadata(ctx, holder, live, map[string]any{"annotations": map[string]string{keepAnnotation: "true"}})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
