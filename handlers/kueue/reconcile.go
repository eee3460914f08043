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
	// soon follows a write that lost a race, or that no watch will report.
	soon = 100 * time.Millisecond
	// pollPeriod is for a job that lost a label while placed, so that no watch sees it any more.
	pollPeriod = 10 * time.Second
)

// step is one write. Its action starts the reason of the Event for a failure.
type step struct {
	action string
	run    func(context.Context) error
}

// runIfAny is for a step that another has fallen through to.
func (s *step) runIfAny(ctx context.Context) error {
	if s == nil {
		return errWait
	}
	return s.run(ctx)
}

// errWait is returned by a step that found nothing to write yet.
var errWait = errors.New("waiting")

// Handle makes the next write. Its watch event brings the one after.
func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	k := h.kind(key.Group, key.Kind)
	if k == nil {
		return engine.Result{}, nil
	}
	ref := engine.Ref{Kind: k.gvk, Namespace: key.Namespace, Name: key.Name}
	s, err := h.read(ctx, k, ref)
	if errors.Is(err, errNotOurs) {
		return engine.Result{}, nil
	} else if err != nil {
		return engine.Result{}, err
	}

	unwatched := s.job != nil && s.job.unwatched()
	next := h.next(s)
	err = next.runIfAny(ctx)
	switch {
	case apierrors.IsConflict(err), err == nil && (unwatched || len(s.strays) > 0):
		return engine.Result{RequeueAfter: soon}, nil
	case errors.Is(err, errWait) && unwatched && s.job.placed() && !s.job.finished,
		errors.Is(err, errWait) && unwatched && s.workload != nil && s.workload.holdsQuota():
		return engine.Result{RequeueAfter: pollPeriod}, nil
	case err == nil, errors.Is(err, errWait):
		return engine.Result{}, nil
	}
	if s.job != nil {
		h.warn(ctx, s.job, next.action+"Failed", err.Error())
	}
	return engine.Result{}, fmt.Errorf("%s: %w", next.action, err)
}

// next returns nil when there is nothing to write.
func (h *handler) next(s state) *step {
	j, w := s.job, s.workload
	for _, stray := range s.strays {
		if stray.DeletionTimestamp == nil || stray.inUse() {
			return h.discard(j, stray, "it is not the job's Workload")
		}
	}
	switch {
	case j == nil:
		return nil
	case w != nil && w.Labels[jobLabel] != engine.LabelValue(j.GetName()), w != nil && j.claim(w) != nil:
		return h.adopt(j, w)
	case j.finished:
		return h.nextFinished(j, w)
	case j.queue() == "" && !j.placed():
		return h.nextUnqueued(j, w)
	case !j.suspended:
		return h.nextRunning(j, w)
	case j.placed():
		return h.beforeTemplateChange(j, h.restore(j, w))
	case j.unselected:
		return h.recordBefore(j, w, h.nextUnqueued(j, w))
	}
	return h.recordBefore(j, w, h.nextWaiting(j, w))
}

func (h *handler) nextFinished(j *job, w *workload) *step {
	switch {
	case w != nil && w.inUse():
		return h.dropFinalizer(w)
	case w != nil && !w.is(conditionFinished):
		return h.finish(j, w)
	}
	return nil
}

// nextUnqueued never writes to the job: a Workload that names it as its owner gives us no say over it.
func (h *handler) nextUnqueued(j *job, w *workload) *step {
	if w == nil || j.suspended && j.active && w.holdsQuota() {
		return nil
	}
	return h.discard(j, w, "the job is no longer queued")
}

// nextRunning leaves an admitted job alone, whatever has become of its queue and priority labels.
func (h *handler) nextRunning(j *job, w *workload) *step {
	if why := w.refusal(j); why != "" {
		return h.suspend(j, w, why)
	}
	if j.unsuspendedByHand(w) {
		return h.suspendUnlessOnFlavors(j, w, h.reportReadiness(j, w))
	}
	return h.reportReadiness(j, w)
}

// nextWaiting is for a job that is suspended and has its own templates. Only such a job gets a Workload
// or gives back quota, so none is admitted again before it is restored.
func (h *handler) nextWaiting(j *job, w *workload) *step {
	if w == nil {
		return h.create(j)
	}
	// Replacing a deactivated Workload would reactivate the job.
	outdated := w.DeletionTimestamp != nil || !w.deactivated() && (w.is(conditionFinished) || !w.describes(j))
	evicted := w.is(conditionEvicted) && w.holdsQuota()
	switch {
	case (outdated || evicted) && w.holdsQuota() && j.active:
		return nil
	case outdated:
		return h.discard(j, w, "it no longer describes the job")
	case evicted:
		return h.release(w)
	case w.refusal(j) == "" && !w.deactivated():
		return h.beforeTemplateChange(j, h.start(j, w))
	}
	return nil
}

func (h *handler) note(ctx context.Context, j *job, reason, message string) {
	h.client.Record(ctx, engine.Event{About: j.ref(), UID: j.GetUID(), Reason: reason, Message: message})
}

func (h *handler) warn(ctx context.Context, j *job, reason, message string) {
	h.client.Record(ctx, engine.Event{About: j.ref(), UID: j.GetUID(), Reason: reason, Message: message, Warning: true})
}
