package children

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
)

// Remove deletes the children of a parent that is being deleted, and lets the parent go once they are gone.
func (p *Parent) Remove(ctx context.Context) (Outcome, error) {
	s := &syncer{Parent: p, failed: map[id]bool{}}
	s.removeAll(ctx, func(entry) bool { return true })
	p.hold = len(p.inventory) > 0
	return s.finish(ctx)
}

// removeAll goes through the stages backwards, and starts none before the one after it is gone.
func (s *syncer) removeAll(ctx context.Context, unwanted func(entry) bool) {
	entries := s.inventory.sorted()
	for stage := stages - 1; stage >= 0; stage-- {
		clean := true
		for _, e := range entries {
			if !unwanted(e) || s.inventory.stage(e) != stage || !s.recorded(e.id) {
				continue
			}
			s.note(e.id, s.remove(ctx, e))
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

// remove strikes the child from the record once it is gone, released or found to be someone else's.
func (s *syncer) remove(ctx context.Context, e entry) error {
	if e.uid == shared {
		s.drop(e.id)
		return nil
	}
	live, err := s.lookUp(ctx, &e)
	if apierrors.IsNotFound(err) || err == nil && !s.owns(e.id, live) {
		s.drop(e.id)
		return nil
	}
	if err != nil {
		return err
	}
	if live.DeletionTimestamp != nil {
		return s.await(e, live)
	}
	spare, err := s.spared(ctx, e, live)
	if err != nil {
		return err
	}
	gone := true
	if !spare {
		gone, err = s.delete(ctx, e, live)
	} else if err = s.keepContainers(ctx, e); err == nil {
		err = s.release(ctx, e, live)
	}
	if gone && err == nil {
		s.drop(e.id)
		s.Changed = true
	}
	return err
}

// delete removes the very version that was looked at, which might otherwise have been marked to be kept since.
func (s *syncer) delete(ctx context.Context, e entry, live metav1.Object) (gone bool, err error) {
	err = s.writer.Delete(ctx, e.ref(), live.GetUID(), engine.DeleteOptions{ResourceVersion: live.GetResourceVersion()})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	after, err := s.lookUp(ctx, &e)
	if apierrors.IsNotFound(err) || err == nil && after.UID != live.GetUID() {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, s.await(e, after)
}

func (s *syncer) await(e entry, live metav1.Object) error {
	s.Waiting = append(s.Waiting, e.String())
	return s.claim(e, live)
}

// spared reports whether a child that is no longer wanted must stay all the same.
func (s *syncer) spared(ctx context.Context, e entry, live metav1.Object) (bool, error) {
	if kept(live) || slices.Contains(s.m.NeverDelete, e.ref().Key()) {
		return true, nil
	}
	if IsContainer(e.GroupKind) {
		if s.inventory.holdsAnythingIn(e.id) {
			return true, nil
		}
		return s.neededByOthers(ctx, e.id)
	}
	// Under --cascade=orphan the garbage collector takes the references off, and then its finalizer.
	orphaned := slices.Contains(s.Object.GetFinalizers(), metav1.FinalizerOrphanDependents) || !metav1.IsControlledBy(live, s.Object)
	return s.Deleting() && s.referable(e.id) && orphaned, nil
}

// neededByOthers reports whether deleting a Namespace or CRD would take a parent, or another parent's child,
// along. A forged inventory can only keep things here.
func (s *syncer) neededByOthers(ctx context.Context, container id) (bool, error) {
	for _, w := range s.m.parents {
		for other, err := range s.m.listParents(ctx, w) {
			if err != nil {
				return false, err
			}
			if container == (id{GroupKind: namespaceKind, name: other.Namespace}) {
				return true, nil
			}
			for key, value := range other.Annotations {
				if !strings.HasPrefix(key, inventoryPrefix) || other.UID == s.Object.GetUID() && key == s.m.inventoryKey() {
					continue
				}
				inv, _ := decodeInventory(value, other.UID) // One that cannot be read claims nothing.
				if _, wanted := inv[container]; wanted || inv.holdsAnythingIn(container) {
					return true, nil
				}
			}
		}
	}
	return false, nil
}

// keepContainers marks the Namespace and the CRD of a child that stays, if they are children too. The mark
// outlasts the child's entry and this process.
func (s *syncer) keepContainers(ctx context.Context, e entry) error {
	for _, container := range e.containers() {
		holder, ok := s.inventory[container]
		if !ok || holder.uid == shared {
			continue
		}
		live, err := s.lookUp(ctx, &holder)
		if err == nil && s.owns(container, live) && !kept(live) {
			_, err = s.patchChild(ctx, holder, live, map[string]any{"annotations": map[string]string{keepAnnotation: "true"}})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
