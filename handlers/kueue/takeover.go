package kueue

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// This file handles a job that may have its flavors' node selectors but no record of them. Either Kueue's own
// integration started it, or someone removed the annotations.

// unrecorded reports whether the job has neither annotation.
func (j *job) unrecorded() bool {
	_, ok := j.GetAnnotations()[addedKey]
	return !ok && !j.needsRestore()
}

// unsuspendedByHand reports whether a running, admitted job shows no sign that a controller started it. Only such a job
// is compared with its flavors, because a flavor may have been edited since a proper start.
func (j *job) unsuspendedByHand(w *workload) bool {
	fromKueue := j.unrecorded() && w.Name != j.workloadRef().Name
	return !j.needsRestore() && !fromKueue && w.addedTo(j).empty()
}

// suspendUnlessOnFlavors stops a job that was unsuspended by hand and could use nodes outside its flavors.
func (h *handler) suspendUnlessOnFlavors(j *job, w *workload, next *step) *step {
	return &step{"Check", func(ctx context.Context) error {
		additions, err := h.additions(ctx, j.podSets, w)
		if err != nil {
			return err
		}
		if from := j.missingAddition(additions); from != "" {
			return h.suspend(j, w, "it was started without the node selector of "+from).run(ctx)
		}
		return next.runIfAny(ctx)
	}}
}

// missingAddition names an addition whose node selector or gate the job lacks, or returns the empty string.
func (j *job) missingAddition(additions map[string][]addition) string {
	for _, ps := range j.podSets {
		for _, a := range additions[ps.name] {
			if len(a.minus(placementOf(ps.pod)).NodeSelector) > 0 || a.gated && !ps.gated() {
				return a.from
			}
		}
	}
	return ""
}

// recordBefore runs ahead of a step that may delete or release the Workload. If the Workload has the only copy of a
// suspended job's original templates, it records on the job what was added, and a restore follows. next may be nil.
func (h *handler) recordBefore(j *job, w *workload, next *step) *step {
	added := w.addedTo(j)
	if !j.unrecorded() || added.empty() {
		return next
	}
	return &step{"Restore", func(ctx context.Context) error {
		started, err := h.wasStarted(ctx, j, w, added)
		switch {
		case err != nil:
			return err
		case started:
			p := j.newPatch()
			p.writeAdded(added)
			return h.apply(ctx, p)
		}
		return next.runIfAny(ctx)
	}}
}

// wasStarted reports whether the additions came from an admission, and not from a user who edited a waiting job.
func (h *handler) wasStarted(ctx context.Context, j *job, w *workload, added record) (bool, error) {
	if j.active || j.field(j.kind.startTime) != nil {
		return true, nil
	}
	var admitted []podSet
	for _, ps := range j.podSets {
		extra, ok := added[ps.name]
		if !ok {
			continue
		}
		// Kueue's own integration labels the templates that it starts.
		if _, ok := extra.Labels[podSetLabel]; ok {
			return true, nil
		}
		admitted = append(admitted, ps)
	}
	additions, err := h.additions(ctx, admitted, w)
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	for name, extra := range added {
		for _, a := range additions[name] {
			// minus leaves the count out, so both sides go through it.
			if !extra.minus(a.placement).equal(extra.minus(placement{})) {
				return j.missingAddition(additions) == "", nil
			}
		}
	}
	return false, nil
}
