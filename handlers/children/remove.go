package children

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// Remove deletes the children of a parent that is being deleted, and removes the finalizer once they are all gone.
func (p *Parent) Remove(ctx context.Context) (Outcome, error) {
	s := &syncer{Parent: p, failed: map[id]bool{}}
	s.removeAll(ctx, func(entry) bool { return true })
	p.wantFinalizer = len(p.inventory) > 0
	return s.finish(ctx)
}

// removeAll removes the unwanted children in reverse order of stages. It stops at a stage that still has children.
func (s *syncer) removeAll(ctx context.Context, unwanted func(entry) bool) {
	entries := s.inventory.sorted()
	for stage := stages - 1; stage >= 0; stage-- {
		clean := true
		for _, e := range entries {
			if !unwanted(e) || s.inventory.stage(e) != stage || !s.recorded(e.id) {
				continue
			}
			s.recordError(e.id, s.remove(ctx, e))
			clean = clean && !s.recorded(e.id)
		}
		if !clean {
			return
		}
	}
}

func (p *Parent) recorded(child id) bool {
	_, ok := p.inventory[child]
	return ok
}

// remove deletes or releases a child. It forgets the child once it is gone, is released, or proves to be someone else's.
func (s *syncer) remove(ctx context.Context, e entry) error {
	if e.uid == shared {
		s.forgetChild(e.id)
		return nil
	}
	live, err := s.getLiveMetadata(ctx, &e)
	if apierrors.IsNotFound(err) || err == nil && !s.owns(e.id, live) {
		s.forgetChild(e.id)
		return nil
	}
	if err != nil {
		return err
	}
	if live.DeletionTimestamp != nil {
		return s.waitForDeletion(e, live)
	}
	spare, err := s.mustKeep(ctx, e, live)
	if err != nil {
		return err
	}
	gone := true
	if !spare {
		gone, err = s.delete(ctx, e, live, s.whyUnwanted())
	} else if err = s.keepNamespaceAndCRD(ctx, e); err == nil {
		err = s.release(ctx, e, live)
	}
	if gone && err == nil {
		s.forgetChild(e.id)
		s.Changed = true
	}
	return err
}

func (s *syncer) whyUnwanted() string {
	if s.plan == nil {
		return "its parent is being deleted"
	}
	return "it is no longer desired"
}

// delete deletes only the version that was read, because the keep annotation may have been added since.
func (s *syncer) delete(ctx context.Context, e entry, live metav1.Object, why string) (gone bool, err error) {
	err = s.writer.Delete(ctx, e.ref(), live.GetUID(), engine.DeleteOptions{ResourceVersion: live.GetResourceVersion()})
	if err == nil {
		// The parent's Events are rate-limited, so each deletion also has an Event about the child.
		s.deleted = append(s.deleted, fmt.Sprintf("%s (%s)", e.id, why))
		s.m.client.Record(ctx, engine.Event{
			About: e.ref(), UID: live.GetUID(), Reason: "Deleted", Action: "Delete",
			Message: fmt.Sprintf("Deleted by handler %s for %s: %s", s.m.setup.Name, s.Ref, why),
		})
	} else if !apierrors.IsNotFound(err) {
		return false, err
	}
	after, err := s.getLiveMetadata(ctx, &e)
	if apierrors.IsNotFound(err) || err == nil && after.UID != live.GetUID() {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, s.waitForDeletion(e, after)
}

// reportDeleted records one Event on the parent for all the children that were deleted.
func (s *syncer) reportDeleted(ctx context.Context) {
	if len(s.deleted) == 0 {
		return
	}
	const shown = 5
	message := "Deleted " + strings.Join(s.deleted[:min(shown, len(s.deleted))], ", ")
	if more := len(s.deleted) - shown; more > 0 {
		message += fmt.Sprintf(" and %d more", more)
	}
	s.m.client.Record(ctx, engine.Event{About: s.Ref, UID: s.Object.GetUID(), Reason: "ChildrenDeleted", Action: "Delete", Message: message})
}

func (s *syncer) waitForDeletion(e entry, live metav1.Object) error {
	s.Waiting = append(s.Waiting, e.String())
	return s.recordOwned(e, live)
}

// mustKeep reports whether a child must stay although it is no longer wanted.
func (s *syncer) mustKeep(ctx context.Context, e entry, live metav1.Object) (bool, error) {
	if kept(live) || slices.Contains(s.m.options.NeverDelete, e.ref().Key()) {
		return true, nil
	}
	if wellknown.IsNamespaceOrCRD(e.GroupKind) {
		if s.inventory.holdsAnythingIn(e.id) {
			return true, nil
		}
		return s.neededByOthers(ctx, e.id)
	}
	// With --cascade=orphan, the garbage collector first removes the owner references and then its own finalizer.
	orphaned := slices.Contains(s.Object.GetFinalizers(), metav1.FinalizerOrphanDependents) || !metav1.IsControlledBy(live, s.Object)
	return s.Deleting() && s.canHaveOwnerRef(e.id) && orphaned, nil
}

// neededByOthers reports whether deleting a Namespace or CRD would also delete a parent or another parent's child. It
// trusts other parents' inventories, because a forged one can only prevent a deletion.
func (s *syncer) neededByOthers(ctx context.Context, outer id) (bool, error) {
	for _, w := range s.m.parents {
		for other, err := range s.m.listParents(ctx, w) {
			if err != nil {
				return false, err
			}
			if outer == (id{GroupKind: wellknown.Namespace.GroupKind(), name: other.Namespace}) {
				return true, nil
			}
			for key, value := range other.Annotations {
				if !strings.HasPrefix(key, wellknown.InventoryPrefix) || other.UID == s.Object.GetUID() && key == s.m.inventoryKey() {
					continue
				}
				inv, _ := decodeInventory(value, other.UID) // An unreadable inventory counts as empty.
				if _, wanted := inv[outer]; wanted || inv.holdsAnythingIn(outer) {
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
		holder, ok := s.inventory[outer]
		if !ok || holder.uid == shared {
			continue
		}
		live, err := s.getLiveMetadata(ctx, &holder)
		if err == nil && s.owns(outer, live) && !kept(live) {
			_, err = s.patchChild(ctx, holder, live, map[string]any{"annotations": map[string]string{keepAnnotation: "true"}})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
