package kueue

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// start records, places and unsuspends in one write.
func (h *handler) start(j *job, w *workload) *step {
	return &step{"Start", func(ctx context.Context) error {
		offers, err := h.offers(ctx, j.podSets, w)
		if err != nil {
			return err
		}
		e := j.edit()
		own, added := record{}, record{}
		for i, ps := range j.podSets {
			own[ps.name] = placementOf(ps.pod)
			placed, gated := own[ps.name], false
			for _, o := range offers[ps.name] {
				gated = gated || o.gated
				if placed, err = placed.plus(o.placement); err != nil {
					return fmt.Errorf("pod set %q cannot take %s: %w", ps.name, o.from, err)
				}
			}
			extra := placed.minus(own[ps.name])
			if n := w.admittedCount(w.Spec.PodSets[i]); n < ps.pods {
				from, _ := j.count(ps.count, ps.pods) // readSpec has checked it.
				extra.ReducedCount = &reduction{From: from, To: n}
				e.setCount(ps, n)
			}
			added[ps.name] = extra
			e.place(ps, placed)
			e.setGate(ps, gated)
		}
		e.writeRecord(own, added)
		e.set(j.kind.suspend, false)
		if err := h.changeTemplates(ctx, e); err != nil {
			return err
		}
		h.note(ctx, j, "Started", "Admitted by ClusterQueue "+w.Status.Admission.ClusterQueue)
		return nil
	}}
}

// offer is what one flavor or admission check adds to a pod set.
type offer struct {
	from string
	placement
	// gated says that the pods also need the topology gate.
	gated bool
}

// offers returns, by pod set, all that an admitted Workload adds.
func (h *handler) offers(ctx context.Context, podSets []podSet, w *workload) (map[string][]offer, error) {
	offers := map[string][]offer{}
	for _, ps := range podSets {
		assigned := w.assignment(ps.name)
		if assigned == nil {
			return nil, fmt.Errorf("the admission of Workload %s leaves out pod set %q", w.Name, ps.name)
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
			offers[ps.name] = append(offers[ps.name],
				offer{from: "ResourceFlavor " + name, placement: placement{NodeSelector: flavor.Spec.NodeLabels, Tolerations: flavor.Spec.Tolerations}})
		}
		for _, update := range w.updatesFor(ps.name) {
			offers[ps.name] = append(offers[ps.name], offer{from: "the update of AdmissionCheck " + update.Name, placement: update.placement})
		}
		if assigned.Topology != nil {
			offers[ps.name] = append(offers[ps.name], w.topologyOffer(ps))
		}
	}
	return offers, nil
}

// suspend is the first write of a stop, and the last in which the original selectors may change. If only
// the Workload knows what was added, that is written down now, because the Workload may go at any time.
func (h *handler) suspend(j *job, w *workload, why string) *step {
	return &step{"Stop", func(ctx context.Context) error {
		e := j.edit()
		e.set(j.kind.suspend, true)
		var damage error
		if _, err := j.added(); err != nil {
			if added := w.addedTo(j); added != nil {
				r := j.restoration(w)
				e.writeRecord(r.own, added)
				damage = r.damage
			}
		}
		if err := h.apply(ctx, e, ""); err != nil {
			return err
		}
		h.note(ctx, j, "Stopped", "Suspended because "+why)
		if damage != nil && j.placed() {
			h.warn(ctx, j, reasonDamaged, fmt.Sprintf("%v. Rebuilt from Workload %s", damage, w.Name))
		}
		return nil
	}}
}

// beforeTemplateChange puts clearing the start time before a step, for a kind whose templates are
// frozen while it has one.
func (h *handler) beforeTemplateChange(j *job, change *step) *step {
	if j.field(j.kind.startTime) == nil {
		return change
	}
	return &step{"ClearStartTime", func(ctx context.Context) error {
		resource, err := h.client.Describe(ctx, j.kind.gvk.GroupVersion(), j.kind.gvk.Kind)
		if err != nil {
			return err
		}
		e := j.edit()
		e.set(j.kind.startTime, nil)
		if resource.HasStatus {
			return h.apply(ctx, e, "status")
		}
		return h.apply(ctx, e, "")
	}}
}

const reasonDamaged = "RecordDamaged"

// restore gives the templates back and says so, in one write.
func (h *handler) restore(j *job, w *workload) *step {
	return &step{"Restore", func(ctx context.Context) error {
		r := j.restoration(w)
		e := j.edit()
		for _, ps := range j.podSets {
			e.place(ps, r.own[ps.name])
			e.setGate(ps, false)
			// A count that the user has changed since the start stays as it is.
			if reduced := r.added[ps.name].ReducedCount; reduced != nil && reduced.To == ps.pods {
				e.setCount(ps, reduced.From)
			}
		}
		if !r.certain {
			return h.hold(ctx, e, w, r.damage)
		}
		if r.damage != nil {
			h.warn(ctx, j, reasonDamaged, fmt.Sprintf("%v. Restoring from the rest of the record", r.damage))
		}
		e.annotate(addedKey, []podSetUpdate{})
		return h.changeTemplates(ctx, e)
	}}
}

// hold restores what it can, and keeps the job out of the queue until its user vouches for the rest.
func (h *handler) hold(ctx context.Context, partial *edit, w *workload, damage error) error {
	j := partial.job
	h.warn(ctx, j, reasonDamaged, fmt.Sprintf(
		"The job stays suspended until you remove what Kueue added to its pod templates and set annotation %s to %s: %v",
		addedKey, nothingAdded, damage))
	switch {
	case partial.changed:
		return h.changeTemplates(ctx, partial)
	case w != nil && (!w.holdsQuota() || !j.active):
		return h.discard(j, w, "the job's record is damaged").runIfAny(ctx)
	}
	return errWait
}

// changeTemplates waits out a refusal while the job has pods: a Job's template is frozen until they are gone.
func (h *handler) changeTemplates(ctx context.Context, e *edit) error {
	err := h.apply(ctx, e, "")
	if apierrors.IsInvalid(err) && e.job.active {
		return errWait
	}
	return err
}

func (h *handler) apply(ctx context.Context, e *edit, subresource string) error {
	if e.err != nil {
		return e.err
	}
	return h.client.Patch(ctx, e.job.ref(), types.MergePatchType, e.patch, engine.WriteOptions{Subresource: subresource})
}
