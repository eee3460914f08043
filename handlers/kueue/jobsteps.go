package kueue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// start unsuspends the job, adds what the admission calls for and records how to undo that, all in one patch.
func (h *handler) start(j *job, w *workload) *step {
	return &step{"Start", func(ctx context.Context) error {
		additions, err := h.additions(ctx, j.podSets, w)
		if errors.Is(err, errIncompleteAdmission) {
			return h.failToStart(ctx, j, w, err)
		} else if err != nil {
			return err
		}
		p := j.newPatch()
		own, added := record{}, record{}
		for i, ps := range j.podSets {
			own[ps.name] = placementOf(ps.pod)
			placed, gated := own[ps.name], false
			for _, a := range additions[ps.name] {
				gated = gated || a.gated
				if placed, err = placed.plus(a.placement); err != nil {
					return h.failToStart(ctx, j, w, fmt.Errorf("pod set %q cannot take %s: %w", ps.name, a.from, err))
				}
			}
			extra := placed.minus(own[ps.name])
			if n := w.admittedCount(w.Spec.PodSets[i]); n < ps.pods {
				from, _ := j.count(ps.count, ps.pods) // readSpec has checked it.
				extra.ReducedCount = &reduction{From: from, To: n}
				p.setCount(ps, n)
			}
			added[ps.name] = extra
			p.setPlacement(ps, placed)
			p.setGate(ps, gated)
		}
		p.writeRecord(own, added)
		p.set(j.kind.suspend, false)
		plain := *p
		plain.body = runtime.DeepCopyJSON(p.body)
		for _, ps := range j.podSets {
			p.writeStart(ps, added[ps.name])
		}
		if err = h.changeTemplates(ctx, p); apierrors.IsInvalid(err) {
			err = h.changeTemplates(ctx, &plain) // The kind may allow no change to its templates' metadata.
		}
		if err != nil {
			return err
		}
		h.event(ctx, j, "Started", "Admitted by ClusterQueue "+w.Status.Admission.ClusterQueue)
		return nil
	}}
}

// failToStart finishes the Workload, as Kueue does, because no retry would succeed and other jobs wait for the quota.
func (h *handler) failToStart(ctx context.Context, j *job, w *workload, cause error) error {
	if j.active {
		return errWait
	}
	if err := h.finish(w, reasonFailedToStart, cause.Error()).run(ctx); err != nil {
		return err
	}
	h.warn(ctx, j, "StartFailed", fmt.Sprintf("%v. To queue the job again, change its pod templates or delete Workload %s", cause, w.Name))
	return nil
}

var errIncompleteAdmission = errors.New("the admission leaves out a pod set")

// addition is what one flavor, admission check or topology assignment adds to a pod template.
type addition struct {
	from string
	placement
	// gated says that the pods also need the topology gate.
	gated bool
}

// additions returns everything that an admitted Workload adds, by pod set.
func (h *handler) additions(ctx context.Context, podSets []podSet, w *workload) (map[string][]addition, error) {
	additions := map[string][]addition{}
	for _, ps := range podSets {
		assigned := w.assignment(ps.name)
		if assigned == nil {
			return nil, fmt.Errorf("%w: %q, in Workload %s", errIncompleteAdmission, ps.name, w.Name)
		}
		for _, name := range slices.Compact(slices.Sorted(maps.Values(assigned.Flavors))) {
			var flavor struct {
				Spec struct {
					NodeLabels  map[string]string   `json:"nodeLabels"`
					Tolerations []corev1.Toleration `json:"tolerations"`
				} `json:"spec"`
			}
			if err := h.client.Get(ctx, engine.Ref{Kind: flavorKind, Name: name}, &flavor); err != nil {
				return nil, err
			}
			additions[ps.name] = append(additions[ps.name],
				addition{from: "ResourceFlavor " + name, placement: placement{NodeSelector: flavor.Spec.NodeLabels, Tolerations: flavor.Spec.Tolerations}})
		}
		for _, update := range w.updatesFor(ps.name) {
			additions[ps.name] = append(additions[ps.name], addition{from: "the update of AdmissionCheck " + update.Name, placement: update.placement})
		}
		if assigned.Topology != nil {
			additions[ps.name] = append(additions[ps.name], w.topologyAddition(ps))
		}
	}
	return additions, nil
}

// suspend is the first write of a stop, and the last in which the webhook lets originalsKey change. If only the
// Workload shows what was added, the patch records that too, because the Workload may be deleted at any time.
func (h *handler) suspend(j *job, w *workload, why string) *step {
	return &step{"Stop", func(ctx context.Context) error {
		p := j.newPatch()
		p.set(j.kind.suspend, true)
		var damage error
		if _, err := j.readRecord(addedKey); err != nil || j.recordOutdated(w) {
			if added := w.addedTo(j); added != nil {
				r := j.restoration(w)
				p.writeRecord(r.own, added)
				damage = r.damage
			}
		}
		// However often someone resumes the job, it must not run without quota.
		p.opts.Urgent = true
		if err := h.apply(ctx, p); err != nil {
			return err
		}
		h.event(ctx, j, "Stopped", "Suspended because "+why)
		if damage != nil && j.needsRestore() {
			h.warn(ctx, j, reasonDamaged, fmt.Sprintf("%v. Rebuilt from Workload %s", damage, w.Name))
		}
		return nil
	}}
}

// beforeTemplateChange returns a step that clears the job's start time, or the given step once it is clear. The API
// server refuses to change a Job's template while the Job has a start time.
func (h *handler) beforeTemplateChange(j *job, change *step) *step {
	if j.field(j.kind.startTime) == nil {
		return change
	}
	return &step{"ClearStartTime", func(ctx context.Context) error {
		resource, err := h.client.Describe(ctx, j.kind.gvk.GroupVersion(), j.kind.gvk.Kind)
		if err != nil {
			return err
		}
		p := j.newPatch()
		p.set(j.kind.startTime, nil)
		if resource.HasStatus {
			p.opts.Subresource = "status"
		}
		return h.apply(ctx, p)
	}}
}

const reasonDamaged = "RecordDamaged"

// restore puts back the original templates and marks the record as undone, in one patch.
func (h *handler) restore(j *job, w *workload) *step {
	return &step{"Restore", func(ctx context.Context) error {
		r := j.restoration(w)
		p := j.newPatch()
		for _, ps := range j.podSets {
			p.setPlacement(ps, r.own[ps.name])
			p.setGate(ps, false)
			// A count that the user has changed since the start stays as it is.
			if reduced := r.added[ps.name].ReducedCount; reduced != nil && reduced.To == ps.pods {
				p.setCount(ps, reduced.From)
			}
		}
		if !r.complete {
			return h.awaitRepair(ctx, p, w, r.damage)
		}
		if r.damage != nil {
			h.warn(ctx, j, reasonDamaged, fmt.Sprintf("%v. Restoring from the rest of the record", r.damage))
		}
		p.annotate(addedKey, []podSetUpdate{})
		return h.changeTemplates(ctx, p)
	}}
}

// awaitRepair handles a record that is too damaged for a full restore. It restores what it can, and keeps the job out
// of the queue until the user confirms that the templates are right.
func (h *handler) awaitRepair(ctx context.Context, partial *jobPatch, w *workload, damage error) error {
	j := partial.job
	h.warn(ctx, j, reasonDamaged, fmt.Sprintf(
		"The job stays suspended until you remove what Kueue added to its pod templates and set annotation %s to %s: %v",
		addedKey, nothingAdded, damage))
	switch {
	case partial.changed:
		return h.changeTemplates(ctx, partial)
	case w != nil && (!w.holdsQuota() || !j.active):
		return h.deleteWorkload(j, w, "the job's record is damaged").runIfAny(ctx)
	}
	return errWait
}

// changeTemplates returns errWait if the patch is refused while the job has pods. A Job's template is immutable until
// they are gone.
func (h *handler) changeTemplates(ctx context.Context, p *jobPatch) error {
	err := h.apply(ctx, p)
	if apierrors.IsInvalid(err) && p.job.active {
		return errWait
	}
	return err
}

func (h *handler) apply(ctx context.Context, p *jobPatch) error {
	if p.err != nil {
		return p.err
	}
	return h.client.Patch(ctx, p.job.ref(), types.MergePatchType, p.body, p.opts)
}
