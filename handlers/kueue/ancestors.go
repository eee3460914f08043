package kueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine"
)

// This file handles a job that is part of a larger one, whose Workload already counts its pods.

// maxAncestors is Kueue's limit too. It also ends a cycle of owners.
const maxAncestors = 10

// intermediateKinds make jobs, and can themselves be part of something that Kueue queues. The search for ancestors
// passes through them, and through the kinds that the handler queues.
var intermediateKinds = []schema.GroupVersionKind{
	{Group: "jobset.x-k8s.io", Version: "v1alpha2", Kind: "JobSet"},
	{Group: "ray.io", Version: "v1", Kind: "RayJob"},
	mpiJobKind,
}

// ancestor is the topmost queued object among a job's controller, that object's controller, and so on.
type ancestor struct {
	ref engine.Ref
	// An evicted ancestor is still admitted until its pods are gone.
	admitted, evicted bool
}

// findAncestor returns nil if no ancestor is queued. An object of another kind than the handler's counts only if it has
// a Workload: its queue label does not say whether Kueue's integration for the kind is on.
func (h *handler) findAncestor(ctx context.Context, namespace string, child metav1.Object, opts ...engine.ReadOption) (top *ancestor, _ error) {
	for range maxAncestors {
		owner := metav1.GetControllerOfNoCopy(child)
		if owner == nil || owner.Kind == "CronJob" {
			return top, nil
		}
		ref := engine.Ref{Kind: schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind), Namespace: namespace, Name: owner.Name}
		w, err := h.workloadOf(ctx, ref, owner.UID, opts...)
		if err != nil {
			return nil, fmt.Errorf("looking for the Workload of %s: %w", ref, err)
		}
		parent, err := h.getOwner(ctx, ref, owner.UID, opts...)
		if err != nil {
			return nil, err
		}
		if w != nil || parent != nil && parent.Labels[queueLabel] != "" && h.kind(ref.Kind.Group, ref.Kind.Kind) != nil {
			top = &ancestor{ref: ref, admitted: w != nil && w.is(conditionAdmitted) && !w.is(conditionFinished), evicted: w != nil && w.is(conditionEvicted)}
		}
		if parent == nil {
			return top, nil
		}
		child = parent
	}
	return top, nil
}

func (h *handler) makesJobs(kind schema.GroupVersionKind) bool {
	return h.kind(kind.Group, kind.Kind) != nil ||
		slices.ContainsFunc(intermediateKinds, func(other schema.GroupVersionKind) bool { return other.GroupKind() == kind.GroupKind() })
}

// getOwner returns nil if the search for ancestors ends at this owner.
func (h *handler) getOwner(ctx context.Context, ref engine.Ref, uid types.UID, opts ...engine.ReadOption) (*metav1.ObjectMeta, error) {
	if !h.makesJobs(ref.Kind) || validation.IsDNS1123Subdomain(ref.Name) != nil {
		return nil, nil
	}
	owner, err := h.client.GetMetadata(ctx, ref, opts...)
	if isOutOfReach(err) || err == nil && owner.UID != uid {
		return nil, nil
	}
	return owner, err
}

// isOutOfReach reports whether a read that needs an optional permission found nothing.
func isOutOfReach(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || errors.Is(err, engine.ErrKindNotServed)
}

// workloadOf looks under the names that this handler and Kueue give a Workload, because a list would cost the server
// every Workload in the namespace. It returns nil if the object has none.
func (h *handler) workloadOf(ctx context.Context, owner engine.Ref, uid types.UID, opts ...engine.ReadOption) (*workload, error) {
	names := append(kueueWorkloadNames(owner, uid), workloadName(owner, uid))
	if h.kind(owner.Kind.Group, owner.Kind.Kind) != nil {
		slices.Reverse(names)
	}
	for _, name := range names {
		if validation.IsDNS1123Subdomain(name) != nil {
			continue // An owner reference can hold any text.
		}
		w, err := engine.Get[workload](ctx, h.client, engine.Ref{Kind: workloadKind, Namespace: owner.Namespace, Name: name}, opts...)
		if engine.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if err == nil && metav1.IsControlledBy(w, &metav1.ObjectMeta{UID: uid}) {
			return w, nil
		}
	}
	return nil, nil
}

// ancestorPoll returns how often a running job looks at its ancestor, whose eviction is no event of the job's. That takes
// requests unless the ancestor is of the handler's own kinds, and is the job's controller.
func (h *handler) ancestorPoll(j *job) time.Duration {
	if top := j.ancestor.ref; h.kind(top.Kind.Group, top.Kind.Kind) != nil && metav1.GetControllerOfNoCopy(j).Name == top.Name {
		return pollPeriod
	}
	return neglectedAfter
}

// nextWithAncestor leaves the job to its owner, and only keeps it from running while the ancestor is not admitted. The
// job has a Workload of its own if it was queued before its ancestor was.
func (h *handler) nextWithAncestor(j *job, w *workload) *step {
	switch a := j.ancestor; {
	case !j.suspended && !a.admitted:
		return h.suspend(j, w, fmt.Sprintf("it is part of %s, which is not admitted", a.ref))
	case w == nil:
		return nil
	case j.suspended && a.admitted && !a.evicted && !w.deactivated():
		// The job was waiting for its own admission, so its owner may never resume it.
		return &step{"Start", func(ctx context.Context) error {
			p := j.newPatch()
			p.set(j.kind.suspend, false)
			return h.apply(ctx, p)
		}}
	case j.suspended && (w.deactivated() || j.active && w.holdsQuota()):
		return h.releaseIfEvicted(j, w)
	}
	return h.deleteWorkload(j, w, fmt.Sprintf("the Workload of %s covers the job", j.ancestor.ref))
}
