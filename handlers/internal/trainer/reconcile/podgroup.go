package reconcile

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// providePodGroup changes an existing group only as pods are about to start.
func (r *run) providePodGroup(ctx context.Context) error {
	kind := api.CoschedulingGroupKind
	switch needs := r.note.needs; {
	case needs.volcano && r.Job.Spec.Suspend:
		return nil
	case needs.volcano:
		kind, r.note.hasGroup, r.note.noVolcano = api.VolcanoGroupKind, true, false
	case !needs.coscheduling:
		return nil
	}
	ref := r.Ref(kind, r.Job.Name)
	found, err := r.Find(ctx, ref)
	starting := !r.Job.Spec.Suspend && (r.jobSet == nil || r.jobSet.Spec.Suspend)
	if err != nil || found != nil && !starting {
		return err
	}
	plan, set, err := r.subject(ctx)
	if err != nil {
		return err
	}
	want, err := plan.PodGroup(set)
	if err != nil || want == nil {
		return err
	}
	if found == nil {
		_, err := r.Create(ctx, ref, want)
		return err
	}
	var have api.PodGroup
	if raw, err := r.Read(ctx, ref, &have); raw == nil {
		return err
	}
	if have.Spec.MinMember == want.Spec.MinMember && equality.Semantic.DeepEqual(have.Spec.MinResources, want.Spec.MinResources) &&
		(want.Spec.Queue == "" || want.Spec.Queue == have.Spec.Queue) {
		return nil
	}
	return r.Apply(ctx, ref, have.UID, want, engine.WriteOptions{})
}

// releaseVolcanoGroup gives back the capacity of a suspended or finished job, which Volcano holds for as long
// as the group exists. It needs no snapshot.
func (r *run) releaseVolcanoGroup(ctx context.Context) error {
	finished := r.status.Outcome() != nil
	possible := r.note.hasGroup || !r.note.noVolcano && (r.note.needs.volcano || r.note.snapshot == "")
	if !possible || !finished && !r.Job.Spec.Suspend {
		return nil
	}
	// A running job's group has been given its label, and backfill finds any other.
	ref, opt := r.Ref(api.VolcanoGroupKind, r.Job.Name), engine.TrustMiss()
	if r.note.hasGroup {
		opt = engine.Live()
	}
	found, err := r.Peek(ctx, ref, opt)
	switch {
	case errors.Is(err, engine.ErrKindNotServed):
		r.note.noVolcano = true // Each look would cost a discovery request.
	case err != nil && !errors.Is(err, ErrNameTaken):
		return err
	case found != nil && found.DeletionTimestamp == nil:
		if !finished {
			if err := r.confirm(ctx); err != nil {
				return err
			}
		}
		if err := IgnoreNotFound(r.Client.Delete(ctx, ref, found.UID, engine.DeleteOptions{})); err != nil {
			return fmt.Errorf("deleting %s: %w", ref, err)
		}
	}
	r.note.hasGroup = false
	return nil
}
