package children

import (
	"context"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
)

// Run looks for what no watch can report, until ctx ends.
func (m *Manager) Run(ctx context.Context) error {
	m.states.EnqueueDeleted(ctx, m.client, m.setup.Ref)
	if err := m.findUnselected(ctx); err != nil {
		return err
	}
	m.childWatches.RunAudits(ctx, m.audit)
	return nil
}

// findUnselected queues the parents that hold the finalizer but left the selectors while nothing was running.
func (m *Manager) findUnselected(ctx context.Context) error {
	for _, w := range m.parents {
		if w.LabelSelector == "" && w.FieldSelector == "" && w.NamespaceSelector == "" {
			continue
		}
		for meta, err := range m.listParents(ctx, w) {
			if w.Optional && errors.Is(err, engine.ErrKindNotServed) {
				break
			} else if err != nil {
				return err
			}
			if !slices.Contains(meta.Finalizers, m.finalizer()) {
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

// audit queues the parents whose children are not as they were left. A watch says nothing of a child that went
// before its first list, which may come late. Once the watches have synced, an audit sends no request.
func (m *Manager) audit(ctx context.Context) {
	for key, mem := range m.states.Snapshot() {
		for _, known := range mem.settled() {
			meta, err := m.client.GetMetadata(ctx, known.ref(), engine.TrustMiss())
			if apierrors.IsNotFound(err) || err == nil && meta.ResourceVersion != known.resourceVersion {
				m.client.Enqueue(key)
				break
			}
			if err != nil {
				break // The watch's state tells of it.
			}
		}
	}
}

// settled returns the children that the last pass left as desired, or none while a pass is running.
func (mem *memory) settled() []verified {
	if !mem.pass.TryLock() {
		return nil
	}
	defer mem.pass.Unlock()
	if !mem.active {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(mem.children)), func(v verified) bool { return v.resourceVersion == "" })
}
