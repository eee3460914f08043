package kueue

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
)

const (
	// retryDelay is the wait after a conflict, or after a write that no watch will report.
	retryDelay = 100 * time.Millisecond
	// pollPeriod is how often a started job is read once it has left the watches.
	pollPeriod = 10 * time.Second
)

// step is one write. If it fails, the job gets an Event whose reason is the action followed by "Failed".
type step struct {
	action string
	run    func(context.Context) error
}

// runIfAny runs the step, or returns errWait if it is nil.
func (s *step) runIfAny(ctx context.Context) error {
	if s == nil {
		return errWait
	}
	return s.run(ctx)
}

// errWait is returned by a step that found nothing to write yet.
var errWait = errors.New("waiting")

// Handle makes at most one write. The watch event for that write triggers the next reconcile.
func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	k := h.kind(key.Group, key.Kind)
	if k == nil {
		return engine.Result{}, nil
	}
	s, err := h.read(ctx, k, engine.Ref{Kind: k.gvk, Namespace: key.Namespace, Name: key.Name})
	if errors.Is(err, errNotOurs) {
		// No event would say that the job has finished, or that no instance has acted on an eviction.
		if s.workload != nil && s.workload.holdsQuota() {
			return engine.Result{RequeueAfter: neglectedAfter}, nil
		}
		return engine.Result{}, nil
	} else if unreadable, ok := errors.AsType[*unreadableError](err); ok {
		h.warn(ctx, unreadable.job, "Unreadable", err.Error())
		return engine.Result{}, errors.Join(err, h.stopIfNoQuota(ctx, unreadable.job))
	} else if err != nil {
		return engine.Result{}, err
	}

	unwatched := s.job != nil && s.job.unwatched()
	next := h.next(s)
	err = next.runIfAny(ctx)
	switch {
	case apierrors.IsConflict(err), err == nil && (unwatched || len(s.stale) > 0):
		return engine.Result{RequeueAfter: retryDelay}, nil
	case errors.Is(err, errWait) && unwatched && s.job.needsRestore() && !s.job.finished,
		errors.Is(err, errWait) && unwatched && s.workload != nil && s.workload.holdsQuota():
		return engine.Result{RequeueAfter: pollPeriod}, nil
	case errors.Is(err, errWait) && s.job != nil && s.job.ancestor != nil && !s.job.suspended:
		return engine.Result{RequeueAfter: h.ancestorPoll(s.job)}, nil
	case err == nil, errors.Is(err, errWait):
		return engine.Result{}, nil
	}
	if s.job != nil {
		h.warn(ctx, s.job, next.action+"Failed", err.Error())
	}
	return engine.Result{}, fmt.Errorf("%s: %w", next.action, err)
}

// next chooses the write that is due, or returns nil if there is none.
func (h *handler) next(s state) *step {
	j, w := s.job, s.workload
	for _, old := range s.stale {
		if old.DeletionTimestamp == nil || old.hasKueueFinalizer() {
			return h.deleteWorkload(j, old, "it is not the job's Workload")
		}
	}
	switch {
	case j == nil:
		return nil
	case w != nil && w.Labels[jobLabel] != engine.LabelValue(j.GetName()), w != nil && !j.unselected && j.selectorAnnotation(w) != nil:
		return h.adopt(j, w)
	case j.finished:
		return h.nextFinished(j, w)
	case j.queue() == "" && !j.needsRestore() && !j.startedByKueue(w):
		return h.nextUnqueued(j, w)
	case j.ancestor != nil && (w == nil || !j.needsRestore()) && (j.suspended || w.addedTo(j).empty()):
		return h.recordBefore(j, w, h.nextWithAncestor(j, w))
	case !j.suspended:
		return h.nextRunning(j, w)
	case j.needsRestore(), j.recordOutdated(w):
		return h.beforeTemplateChange(j, h.restore(j, w))
	case j.unselected && w != nil && w.is(conditionEvicted) && j.matchesSelector(w.Annotations[selectorKey]):
		return h.recordBefore(j, w, h.releaseIfEvicted(j, w)) // The instance that it names may only be down.
	case j.unwatched():
		return h.recordBefore(j, w, h.nextUnqueued(j, w))
	}
	return h.recordBefore(j, w, h.nextWaiting(j, w))
}

func (h *handler) nextFinished(j *job, w *workload) *step {
	switch {
	case w != nil && w.hasKueueFinalizer():
		return h.dropFinalizer(w)
	case w == nil || w.is(conditionFinished):
		return nil
	case j.failed:
		return h.finish(w, "Failed", "The job has failed")
	}
	return h.finish(w, "Succeeded", "The job has finished")
}

// nextUnqueued never writes to the job. Anyone can create a Workload that names a job as its owner.
func (h *handler) nextUnqueued(j *job, w *workload) *step {
	if w == nil || j.suspended && j.active && w.holdsQuota() {
		return nil
	}
	return h.deleteWorkload(j, w, "the job is no longer queued")
}

// nextRunning lets an admitted job run on even if its queue or priority label has changed.
func (h *handler) nextRunning(j *job, w *workload) *step {
	if why := w.whyCannotRun(j); why != "" {
		return h.suspend(j, w, why)
	}
	if j.unsuspendedByHand(w) {
		return h.suspendUnlessOnFlavors(j, w, h.reportReadiness(j, w))
	}
	return h.reportReadiness(j, w)
}

// nextWaiting handles a job that is suspended and has its original templates. Only such a job gets a Workload or
// releases quota, so Kueue cannot admit a job again before it is restored.
func (h *handler) nextWaiting(j *job, w *workload) *step {
	if w == nil && j.lostItsTemplates() {
		return &step{"Restore", func(ctx context.Context) error { return h.awaitRepair(ctx, j.newPatch(), nil, errTemplatesLost) }}
	} else if w == nil {
		return h.create(j)
	}
	// Replacing a deactivated Workload would reactivate the job, and one that failed to start would fail again.
	outdated := w.DeletionTimestamp != nil || !w.deactivated() && (w.is(conditionFinished) && !w.failedToStart() || !w.matches(j))
	switch {
	case outdated && w.holdsQuota() && j.active:
		return nil
	case outdated:
		return h.deleteWorkload(j, w, "it no longer describes the job")
	case w.whyCannotRun(j) == "" && !w.deactivated():
		return h.beforeTemplateChange(j, h.start(j, w))
	}
	return h.releaseIfEvicted(j, w)
}

// releaseIfEvicted waits for a suspended job's pods to go, because they still use the quota.
func (h *handler) releaseIfEvicted(j *job, w *workload) *step {
	if !w.is(conditionEvicted) || !w.holdsQuota() || j.active {
		return nil
	}
	return h.release(w)
}

func (h *handler) event(ctx context.Context, j *job, reason, message string) {
	h.client.Record(ctx, engine.Event{About: j.ref(), UID: j.GetUID(), Reason: reason, Message: message})
}

func (h *handler) warn(ctx context.Context, j *job, reason, message string) {
	h.client.Record(ctx, engine.Event{About: j.ref(), UID: j.GetUID(), Reason: reason, Message: message, Warning: true})
}
