package reconcile

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// ensurePodGroup creates the PodGroup, and updates an existing one only when pods are about to start.
func (r *jobReconcile) ensurePodGroup(ctx context.Context) error {
	kind := api.CoschedulingGroupKind
	switch needs := r.state.needs; {
	case needs.volcano && r.job.Spec.Suspend:
		return nil
	case needs.volcano:
		kind, r.state.hasVolcanoGroup, r.state.noVolcano = api.VolcanoGroupKind, true, false
	case !needs.coscheduling:
		return nil
	}
	ref := r.ref(kind, r.job.Name)
	found, err := r.findAndLabel(ctx, ref)
	starting := !r.job.Spec.Suspend && (r.jobSet == nil || r.jobSet.Spec.Suspend)
	if err != nil || found != nil && !starting {
		return err
	}
	plan, set, err := r.planAndJobSet(ctx)
	if err != nil {
		return err
	}
	want, err := plan.PodGroup(set)
	if err != nil || want == nil {
		return err
	}
	if found == nil {
		_, err := r.create(ctx, ref, want)
		return err
	}
	var have api.PodGroup
	if raw, err := r.read(ctx, ref, &have); raw == nil {
		return err
	}
	if have.Spec.MinMember == want.Spec.MinMember && equality.Semantic.DeepEqual(have.Spec.MinResources, want.Spec.MinResources) &&
		(want.Spec.Queue == "" || want.Spec.Queue == have.Spec.Queue) {
		return nil
	}
	if err := r.ruleOutUncachedJobSet(ctx); err != nil {
		return err
	}
	return r.apply(ctx, ref, have.UID, want, engine.WriteOptions{})
}

// deleteVolcanoGroup frees the capacity of a suspended or finished job, which Volcano holds for as long
// as the group exists. It needs no snapshot.
func (r *jobReconcile) deleteVolcanoGroup(ctx context.Context) error {
	finished := r.status.Outcome() != nil
	possible := r.state.hasVolcanoGroup || !r.state.noVolcano && (r.state.needs.volcano || r.state.snapshot == "")
	if !possible || !finished && !r.job.Spec.Suspend {
		return nil
	}
	// A running job's group has been given its label, and backfill finds any other.
	ref, opt := r.ref(api.VolcanoGroupKind, r.job.Name), engine.TrustMiss()
	if r.state.hasVolcanoGroup {
		opt = engine.Live()
	}
	found, err := r.metadata(ctx, ref, opt)
	switch {
	case errors.Is(err, engine.ErrKindNotServed):
		r.state.noVolcano = true // Each read would cost a discovery request.
	case err != nil && !errors.Is(err, errNameTaken):
		return err
	case found != nil:
		if err := r.release(ctx, ref, found); err != nil {
			return err
		}
	}
	r.state.hasVolcanoGroup = false
	return nil
}

// releaseGroups deletes the groups that a suspended or finished job must not keep.
func (r *jobReconcile) releaseGroups(ctx context.Context) error {
	return errors.Join(r.deleteVolcanoGroup(ctx), r.deleteWorkload(ctx))
}

// release deletes a child of a job that has finished, or whose suspension the API server confirms.
func (r *jobReconcile) release(ctx context.Context, ref engine.Ref, child *metav1.ObjectMeta) error {
	if child.DeletionTimestamp != nil {
		return nil
	}
	if r.status.Outcome() == nil {
		if err := r.confirmChange(ctx); err != nil {
			return err
		}
	}
	if err := engine.IgnoreNotFound(r.client.Delete(ctx, ref, child.UID, engine.DeleteOptions{})); err != nil {
		return fmt.Errorf("deleting %s: %w", ref, err)
	}
	return nil
}
