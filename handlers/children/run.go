package children

import (
	"context"
	"errors"

	"github.com/watchwright/watchwright/engine"
)

// Run looks for the changes that no watch can report, and then waits until ctx ends. Call it from the handler's [engine.Runner]
// method.
func (m *Manager) Run(ctx context.Context) error {
	m.states.EnqueueDeleted(ctx, m.client, m.setup.Ref)
	if err := m.enqueueUnselected(ctx); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// enqueueUnselected enqueues the parents that are still managed but left the selectors while the handler was not running.
func (m *Manager) enqueueUnselected(ctx context.Context) error {
	for _, w := range m.parents {
		if m.options.Childless || w.LabelSelector+w.AnnotationSelector+w.FieldSelector+w.NamespaceSelector == "" {
			continue
		}
		for meta, err := range m.listParents(ctx, w) {
			if w.Optional && errors.Is(err, engine.ErrKindNotServed) {
				break
			} else if err != nil {
				return err
			}
			if !m.manages(meta, false) {
				continue
			}
			ref := engine.Ref{Kind: w.GroupVersionKind(), Namespace: meta.Namespace, Name: meta.Name}
			selected, err := m.client.Selected(ctx, ref)
			if err != nil {
				return err
			}
			if !selected {
				m.client.Enqueue(ref.Key())
			}
		}
	}
	return nil
}
