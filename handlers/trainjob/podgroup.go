package trainjob

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/owned"
)

// providePodGroup changes an existing group only as pods are about to start.
func (r *run) providePodGroup(ctx context.Context) error {
	kind := api.CoschedulingGroupKind
	switch needs := r.note.needs; {
	case needs.volcano && r.Job.Spec.Suspend:
		return r.removeVolcanoGroup(ctx)
	case needs.volcano:
		kind = api.VolcanoGroupKind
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

// removeVolcanoGroup gives back the queue's capacity, which Volcano holds for as long as the group exists.
func (r *run) removeVolcanoGroup(ctx context.Context) error {
	ref := r.Ref(api.VolcanoGroupKind, r.Job.Name)
	// A running job's group has been given its label, and backfill finds any other.
	found, err := r.Peek(ctx, ref, engine.TrustMiss())
	if errors.Is(err, engine.ErrKindNotServed) || errors.Is(err, owned.ErrNameTaken) {
		return nil
	}
	if found == nil || found.DeletionTimestamp != nil {
		return err
	}
	return owned.IgnoreNotFound(r.Client.Delete(ctx, ref, found.UID, engine.DeleteOptions{}))
}
