package kueue

import (
	"context"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file handles a job that may have its flavors' node selectors but no record of them. Either Kueue's own
// integration started it, or someone removed the annotations.

var (
	errRecordOutdated = errors.New("the record is older than a start by Kueue's own integration")
	errTemplatesLost  = errors.New("it was started by Kueue's own integration, and no Workload has its original templates")
)

// hasPodSetLabel reports whether a template has the label that Kueue's own integration adds at every start.
func (j *job) hasPodSetLabel() bool {
	return slices.ContainsFunc(j.podSets, func(ps podSet) bool { return ps.pod.Labels[podSetLabel] != "" })
}

func (r record) addsPodSetLabel() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r)), func(p placement) bool { return p.Labels[podSetLabel] != "" })
}

// startedByKueue reports whether the job has that label from a start under this Workload, which may be nil.
func (j *job) startedByKueue(w *workload) bool {
	return j.hasPodSetLabel() && w.addedTo(j).addsPodSetLabel()
}

// recordMayBeOutdated reports whether the job has that label, and a record that does not account for it.
func (j *job) recordMayBeOutdated() bool {
	added, err := j.readRecord(addedKey)
	return err == nil && j.hasPodSetLabel() && !added.addsPodSetLabel()
}

// recordOutdated reports whether the job went back to Kueue's integration, which started it and left the record as it was.
func (j *job) recordOutdated(w *workload) bool { return j.startedByKueue(w) && j.recordMayBeOutdated() }

// lostItsTemplates reports whether a suspended job with no Workload still has what Kueue's integration added. A job
// that was created with the label, by a copy or by an owner that Kueue started, has nothing to restore.
func (j *job) lostItsTemplates() bool {
	return j.unrecorded() && j.hasPodSetLabel() && j.GetGeneration() > 1 && metav1.GetControllerOfNoCopy(j) == nil
}

// unrecorded reports whether the job has neither annotation.
func (j *job) unrecorded() bool {
	_, ok := j.GetAnnotations()[addedKey]
	return !ok && !j.needsRestore()
}

// unsuspendedByHand reports whether a running, admitted job shows no sign that a controller started it. Only such a job
// is compared with its flavors, because a flavor may have been edited since a proper start.
func (j *job) unsuspendedByHand(w *workload) bool {
	fromKueue := j.unrecorded() && w.Name != j.workloadName()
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
