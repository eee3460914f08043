package children

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
)

// Run looks for the changes that no watch can report, until ctx ends. Call it from the handler's [engine.Runner] method.
func (m *Manager) Run(ctx context.Context) error {
	m.states.EnqueueDeleted(ctx, m.client, m.setup.Ref)
	if err := m.enqueueUnselected(ctx); err != nil {
		return err
	}
	m.childWatches.RunAudits(ctx, m.audit)
	return nil
}

// enqueueUnselected enqueues the parents that are still managed but left the selectors while the handler was not running.
func (m *Manager) enqueueUnselected(ctx context.Context) error {
	for _, w := range m.parents {
		if w.LabelSelector == "" && w.AnnotationSelector == "" && w.FieldSelector == "" && w.NamespaceSelector == "" {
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

// audit enqueues the parents whose children have changed since their last reconcile. A watch sends no event for a child
// that was deleted before its first list. Once the watches have synced, an audit sends no request.
func (m *Manager) audit(ctx context.Context) {
	for key, state := range m.states.Snapshot() {
		for _, known := range state.upToDateChildren() {
			meta, err := m.client.GetMetadata(ctx, known.ref(), engine.TrustMiss())
			if apierrors.IsNotFound(err) || err == nil && meta.ResourceVersion != known.resourceVersion {
				m.client.Enqueue(key)
				break
			}
			if err != nil {
				break // The watch's status reports the failure.
			}
		}
	}
}

// upToDateChildren returns the children that the last reconcile left as desired, or none during a reconcile.
func (state *parentState) upToDateChildren() []verifiedChild {
	if !state.mu.TryLock() {
		return nil
	}
	defer state.mu.Unlock()
	if !state.active {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(state.children), func(v verifiedChild) bool { return v.resourceVersion == "" })
}
