package kueue

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
)

// This file handles a job that runs with no quota, and that an ordinary reconcile would not stop.

// findUntracked queues each job that left the watches and lost its Workload while no instance ran, since no event will
// name it. Such a job may have no label left to select it by, so this pages through the metadata of all jobs.
func (h *handler) findUntracked(ctx context.Context) error {
	var errs []error
	for _, k := range h.kinds {
		for _, namespace := range k.namespaces {
			for j, err := range h.client.ListMetadata(ctx, engine.Query{Kind: k.gvk, Namespace: namespace}) {
				if err == nil && recordsStart(j.Annotations) {
					err = h.enqueueIfUntracked(ctx, k, j)
				}
				if err != nil && !errors.Is(err, engine.ErrKindNotServed) {
					errs = append(errs, fmt.Errorf("looking for a %s that runs without a Workload: %w", k.gvk.Kind, err))
					break
				}
			}
		}
	}
	return errors.Join(errs...)
}

func (h *handler) enqueueIfUntracked(ctx context.Context, k *kind, metadata *metav1.ObjectMeta) error {
	ref := engine.Ref{Kind: k.gvk, Namespace: metadata.Namespace, Name: metadata.Name}
	if w, err := h.workloadOf(ctx, ref, metadata.UID); w != nil || err != nil {
		return err
	}
	j, err := h.getJob(ctx, k, ref)
	if _, unreadable := errors.AsType[*unreadableError](err); unreadable || errors.Is(err, errNotOurs) {
		return nil
	}
	// A copy of a started job has its annotations too, and may never have been queued.
	if j != nil && j.addedByStart != nil {
		h.client.Enqueue(ref.Key())
	}
	return err
}

// unreadableError says that a path or a rule fails for a job.
type unreadableError struct {
	error
	job *job
}

// stopIfNoQuota makes the one write that needs no pod set and no rule. A job that has quota runs on, so a mistake in a
// rule stops nothing that Kueue has admitted.
func (h *handler) stopIfNoQuota(ctx context.Context, j *job) error {
	if suspend := j.field(j.kind.suspend); suspend != nil && suspend != false || j.finished || j.queue() == "" {
		return nil
	}
	counted := func(w *workload) bool {
		return w != nil && metav1.IsControlledBy(w, j) && (w.holdsQuota() || w.is(conditionFinished))
	}
	if w, err := h.workloadOf(ctx, j.ref(), j.GetUID()); err != nil || counted(w) {
		return err
	}
	if a, err := h.findAncestor(ctx, j.GetNamespace(), j, engine.Live()); err != nil || a != nil && a.admitted {
		return err
	}
	found, err := h.listWorkloads(ctx, j.GetNamespace(), jobUIDLabel+"="+string(j.GetUID()), engine.Live())
	if err != nil || slices.ContainsFunc(found, counted) {
		return err
	}
	return h.suspend(j, nil, "it has no quota").run(ctx)
}
