package kueue

import (
	"context"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The steps here are for a job that may be on its flavors without a record of it: Kueue's own
// integration started it, or someone removed the annotations.

// unrecorded reports whether the job has neither annotation.
func (j *job) unrecorded() bool {
	_, ok := j.GetAnnotations()[addedKey]
	return !ok && !j.placed()
}

func (r record) empty() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(r)), func(p placement) bool { return !p.equal(placement{}) })
}

// unsuspendedByHand reports whether a job that runs under an admitted Workload shows no sign that a
// controller started it. Only then may it be judged by its flavors, which can have changed since.
func (j *job) unsuspendedByHand(w *workload) bool {
	fromKueue := j.unrecorded() && w.Name != j.workloadRef().Name
	return !j.placed() && !fromKueue && w.addedTo(j).empty()
}

// suspendUnlessOnFlavors stops a job that was unsuspended by hand, and so is free to use any node.
func (h *handler) suspendUnlessOnFlavors(j *job, w *workload, next *step) *step {
	return &step{"Check", func(ctx context.Context) error {
		offers, err := h.offers(ctx, j.podSets, w)
		if err != nil {
			return err
		}
		if from := j.missedOffer(offers); from != "" {
			return h.suspend(j, w, "it was started without the node selector of "+from).run(ctx)
		}
		return next.runIfAny(ctx)
	}}
}

// missedOffer names an offer whose node selector the job lacks, if there is one.
func (j *job) missedOffer(offers map[string][]offer) string {
	for _, ps := range j.podSets {
		for _, o := range offers[ps.name] {
			if len(o.minus(placementOf(ps.pod)).NodeSelector) > 0 || o.gated && !ps.gated() {
				return o.from
			}
		}
	}
	return ""
}

// recordBefore keeps a step, which may be nil, from discarding or releasing a Workload that has the only
// copy of a suspended job's own templates. Once what was added is on the job, a restore follows.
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
			e := j.edit()
			e.writeAdded(added)
			return h.apply(ctx, e, "")
		}
		return next.runIfAny(ctx)
	}}
}

// wasStarted tells what an admission added from what the user added to a job that was still waiting.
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
	offers, err := h.offers(ctx, admitted, w)
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	for name, extra := range added {
		for _, o := range offers[name] {
			// minus leaves the count out, so both sides go through it.
			if !extra.minus(o.placement).equal(extra.minus(placement{})) {
				return j.missedOffer(offers) == "", nil
			}
		}
	}
	return false, nil
}
