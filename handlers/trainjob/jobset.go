package trainjob

import (
	"context"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/owned"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

func (r *run) jobSetRef() engine.Ref { return r.Ref(api.JobSetKind, r.Job.Name) }

func (r *run) readJobSet(ctx context.Context, opts ...engine.ReadOption) error {
	finished := r.Job.Status.Outcome() != nil
	if finished {
		opts = append(opts, engine.TrustMiss()) // Nothing will be made.
	}
	var state api.JobSetState
	raw, err := r.Read(ctx, r.jobSetRef(), &state, opts...)
	if raw == nil {
		return err
	}
	r.jobSet, r.jobSetJSON, r.note.built, r.New = &state, raw, true, false
	if finished {
		return nil
	}
	return r.Label(ctx, r.jobSetRef(), &state.ObjectMeta)
}

// subject returns the plan, and the JobSet that other children have to agree with: the one that exists,
// or else the plan's.
func (r *run) subject(ctx context.Context) (*render.Plan, *api.JobSet, error) {
	plan, err := r.render(ctx)
	if err != nil {
		return nil, nil, err
	}
	if r.jobSetJSON == nil {
		return plan, plan.JobSet, nil
	}
	var live api.JobSet
	return plan, &live, api.Decode(r.jobSetJSON, &live)
}

func (r *run) createJobSet(ctx context.Context) error {
	plan, err := r.render(ctx)
	if err != nil {
		return err
	}
	if r.Job.Generation > 1 && !r.Job.Spec.Suspend {
		// Its pods start at once, and someone has been editing the job.
		if err := r.Confirm(ctx); err != nil {
			return err
		}
	}
	meta, err := r.Create(ctx, r.jobSetRef(), plan.JobSet)
	if err != nil {
		return err
	}
	if meta == nil {
		return r.startOver()
	}
	if r.New {
		r.h.timeToJobSet.Observe(max(time.Since(r.Job.CreationTimestamp.Time).Seconds(), 0))
	}
	r.jobSet = &api.JobSetState{ObjectMeta: *meta}
	r.jobSet.Spec.Suspend = r.Job.Spec.Suspend
	r.note.built, r.note.placed = true, r.generations()
	return nil
}

func (r *run) generations() generations { return generations{r.Job.Generation, r.jobSet.Generation} }

// updateJobSet suspends, resumes, and carries patches to a suspended JobSet. A running one is left alone.
// Placement and suspension change in one write, so no pod starts with an earlier patch.
func (r *run) updateJobSet(ctx context.Context) error {
	suspend, suspended := r.Job.Spec.Suspend, r.jobSet.Spec.Suspend
	if !suspend && !suspended || r.jobSet.DeletionTimestamp != nil || suspend == suspended && r.note.placed == r.generations() {
		return nil
	}
	plan, live, err := r.subject(ctx)
	if err != nil {
		return err
	}
	// A label that a patch no longer sets looks like anyone else's, so only an apply can remove it.
	edited := r.note.placed.job != 0 && r.note.placed.job != r.Job.Generation
	if suspend != suspended || edited || !plan.Placed(live) || !plan.Labelled(live) {
		if !suspend {
			if err := r.Confirm(ctx); err != nil {
				return err
			}
		}
		if err := r.applyJobSet(ctx, plan, live); err != nil {
			return err
		}
	}
	r.note.placed = r.generations()
	return nil
}

// applyJobSet tries the form that leaves Trainer the best way back first. JobSet refuses one in which a
// frozen field differs, as it may if another release or an earlier runtime rendered the JobSet.
func (r *run) applyJobSet(ctx context.Context, plan *render.Plan, live *api.JobSet) (err error) {
	forms := []func(*api.JobSet) (*api.JobSet, error){plan.Reapply, plan.Conform, plan.Repeat}
	if !plan.Alike(live) {
		forms = forms[1:]
	}
	for _, form := range forms {
		var set *api.JobSet
		if set, err = form(live); err == nil {
			err = r.apply(ctx, set)
		}
		if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) {
			break
		}
	}
	return err
}

func (r *run) apply(ctx context.Context, set *api.JobSet) error {
	var reply json.RawMessage
	if err := r.Apply(ctx, r.jobSetRef(), r.jobSet.UID, set, engine.WriteOptions{Into: &reply}); err != nil {
		return err
	}
	var state api.JobSetState
	if err := api.Decode(reply, &state); err != nil {
		return err
	}
	r.jobSet, r.jobSetJSON = &state, reply
	return nil
}

// suspendOnly stops the pods of a job that cannot be rendered.
func (r *run) suspendOnly(ctx context.Context) error {
	return r.Patch(ctx, r.jobSetRef(), r.jobSet.UID, owned.Patch{Spec: struct {
		Suspend *bool `json:"suspend"`
	}{ptr.To(true)}})
}
