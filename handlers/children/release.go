package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/watchwright/watchwright/engine"
)

// removal says what becomes of the children of a handler that is going away. It is zero for a handler that stays.
type removal int

const (
	releaseChildren removal = iota + 1
	pruneChildren
)

// Release takes the handler's inventory and finalizer off every parent, and releases the children. With prune it deletes those
// that neither hold data nor are kept. Call it from the handler's [engine.Releaser] method.
func (m *Manager) Release(ctx context.Context, prune bool) error {
	var errs []error
	for _, w := range m.parents {
		for meta, err := range m.listParents(ctx, w) {
			if errors.Is(err, engine.ErrKindNotServed) {
				break
			}
			if err == nil && (meta.Annotations[m.name.inventoryKey()] != "" || slices.Contains(meta.Finalizers, m.finalizers.own)) {
				err = m.releaseParent(ctx, engine.Ref{Kind: w.GroupVersionKind(), Namespace: meta.Namespace, Name: meta.Name}, prune)
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (m *Manager) releaseParent(ctx context.Context, ref engine.Ref, prune bool) error {
	p := m.newParent(ref)
	if err := m.readParent(ctx, ref, p.Object); err != nil {
		return engine.IgnoreNotFound(err)
	}
	p.removal = releaseChildren
	if prune && !p.paused() {
		p.removal = pruneChildren
	}
	if err := p.load(&parentState{}); err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	s := newSyncer(p, &Plan{})
	if err := s.prune(ctx); err != nil {
		return err
	}
	// The children that are terminating need nothing more, unless others wait for them.
	if len(s.errs) == 0 && len(s.Waiting) == len(p.owner.inventory) {
		clear(p.owner.inventory)
	}
	p.wantFinalizer = p.wantFinalizer && len(p.owner.inventory) > 0
	if _, err := s.finish(ctx); err != nil || len(p.owner.inventory) == 0 {
		return err
	}
	return fmt.Errorf("%s waits for the deletion of %s", ref, strings.Join(s.Waiting, ", "))
}

// ending reports whether all of the parent's children are to go, because the parent or the handler does.
func (p *Parent) ending() bool { return p.Deleting() || p.removal != 0 }

// finalFate is the fate of a child once its parent or its handler is going away.
func (p *Parent) finalFate(c *leaving) Fate {
	if !p.Deleting() && (p.removal == releaseChildren || stays(c.entry, c.live)) {
		return Released
	}
	return p.m.rules.fateWithParent(c.entry, c.live, p.owner.orphaning)
}
