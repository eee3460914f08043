package children

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
)

// Audits come soon after a watch starts, and then ever more rarely.
const (
	firstAudit       = time.Second
	maxAuditInterval = 5 * time.Minute
)

// Run looks for what no watch can report, until ctx ends.
func (m *Manager) Run(ctx context.Context) error {
	m.queueGone(ctx)
	if err := m.findUnselected(ctx); err != nil {
		return err
	}
	next := time.NewTimer(firstAudit)
	defer next.Stop()
	for interval := firstAudit; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-m.Watches.started:
			// A stream of new watches must not put the audit off.
			if interval > firstAudit {
				interval = firstAudit
				next.Reset(interval)
			}
		case <-next.C:
			m.audit(ctx)
			if m.OnAudit != nil {
				m.OnAudit(ctx)
			}
			interval = min(2*interval, maxAuditInterval)
			next.Reset(interval)
		}
	}
}

// queueGone queues the parents that went while this process did not lead, so that their watches end.
func (m *Manager) queueGone(ctx context.Context) {
	for key := range m.remembered() {
		if _, err := m.client.GetMetadata(ctx, m.setup.Ref(key), engine.TrustMiss()); err != nil {
			m.client.Enqueue(key)
		}
	}
}

func (m *Manager) remembered() map[engine.Key]*memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.memory)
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
	for key, mem := range m.remembered() {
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
