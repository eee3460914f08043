package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

func (r *run) jobSetRef() engine.Ref { return r.Ref(api.JobSetKind, r.Job.Name) }

func (r *run) readJobSet(ctx context.Context, opts ...engine.ReadOption) error {
	if r.Job.Status.Outcome() != nil {
		opts = append(opts, engine.TrustMiss()) // Nothing will be made.
	}
	var state api.JobSetState
	raw, err := r.Read(ctx, r.jobSetRef(), &state, opts...)
	if raw == nil {
		return err
	}
	r.jobSet, r.jobSetJSON, r.note.built, r.New = &state, raw, true, false
	return nil
}

func (r *run) labelJobSet(ctx context.Context) error {
	if r.jobSet == nil || r.Job.Status.Outcome() != nil {
		return nil
	}
	return r.Label(ctx, r.jobSetRef(), &r.jobSet.ObjectMeta)
}

var errJobSetGone = errors.New("is gone, and may have finished: its template has ttlSecondsAfterFinished. To run the job again, suspend it and then resume it")

// refuseRerun keeps a job from running twice because its JobSet ended and deleted itself unseen.
func (r *run) refuseRerun(ctx context.Context) error {
	if r.Job.Spec.Suspend || r.Job.Fresh() && !r.note.built {
		return nil
	}
	plan, err := r.render(ctx)
	if err != nil {
		return err
	}
	var spec struct {
		TTL *int64 `json:"ttlSecondsAfterFinished"`
	}
	if err := api.Convert(plan.JobSet.Spec, &spec); err != nil || spec.TTL == nil {
		return err
	}
	return fmt.Errorf("%s %w", r.jobSetRef(), errJobSetGone)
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
	made, err := r.Create(ctx, r.jobSetRef(), plan.JobSet)
	if err != nil {
		return err
	}
	if made == nil {
		return r.startOver()
	}
	if r.New {
		r.h.timeToJobSet.Observe(max(time.Since(r.Job.CreationTimestamp.Time).Seconds(), 0))
	}
	r.jobSet = &api.JobSetState{ObjectMeta: *made}
	r.jobSet.Spec.Suspend = r.Job.Spec.Suspend
	r.note.built = true
	r.notePlaced()
	return nil
}

func (r *run) generations() generations { return generations{r.Job.Generation, r.jobSet.Generation} }

func (r *run) notePlaced() {
	r.note.placed, r.note.patches, r.note.replacing = r.generations(), r.patchDigest(), false
}

func (r *run) patchDigest() uint64 {
	digest := fnv.New64a()
	_ = json.NewEncoder(digest).Encode(r.Job.Spec.RuntimePatches) // They were decoded from JSON.
	return digest.Sum64()
}

// suspendUnconfirmedAfter is how long a failing read of the TrainJob can put off its suspension.
const suspendUnconfirmedAfter = 5 * time.Second

// confirm keeps a lagging cache from starting or stopping pods. A suspension does not wait for ever.
func (r *run) confirm(ctx context.Context) error {
	if !r.Job.Spec.Suspend {
		return r.Confirm(ctx)
	}
	if r.believed {
		return nil
	}
	// A read that hangs must leave the run time to act.
	ctx, cancel := context.WithTimeout(ctx, suspendUnconfirmedAfter)
	defer cancel()
	err := r.Confirm(ctx)
	if err == nil || errors.Is(err, ErrStale) {
		r.note.doubtedSince = 0
		return err
	}
	if r.note.doubtedSince == 0 {
		r.note.doubtedSince = r.now.UnixNano()
	}
	if until := time.Unix(0, r.note.doubtedSince).Add(suspendUnconfirmedAfter); r.now.Before(until) {
		r.wakeAt(until)
		return fmt.Errorf("confirming the suspension: %w", err)
	}
	r.believed = true
	return nil
}

// suspendJobSet lets no other problem keep a job running.
func (r *run) suspendJobSet(ctx context.Context, problem error) error {
	if !r.jobSet.Spec.Suspend {
		if err := r.confirm(ctx); err != nil {
			return errors.Join(problem, err)
		}
	}
	if problem == nil {
		problem = r.updateJobSet(ctx)
	}
	if problem == nil || r.jobSet.Spec.Suspend || errors.Is(problem, ErrStale) {
		return problem
	}
	return errors.Join(problem, r.suspendOnly(ctx))
}

// updateJobSet suspends, resumes, and carries patches to a suspended JobSet.
// Placement and suspension change in one write, so no pod starts with an earlier patch.
func (r *run) updateJobSet(ctx context.Context) error {
	suspend, suspended := r.Job.Spec.Suspend, r.jobSet.Spec.Suspend
	switch {
	case r.jobSet.DeletionTimestamp != nil, suspend == suspended && r.note.placed == r.generations():
		return nil
	case !suspend && !suspended:
		return r.stopIfMisplaced(ctx)
	case !suspend && r.note.replacing && !r.stopped():
		return nil // JobSet gives a new placement only to Jobs that it has suspended.
	}
	plan, live, err := r.subject(ctx)
	if err != nil {
		return err
	}
	// A label that a patch no longer sets looks like anyone else's, so only an apply can remove it.
	edited := r.note.placed.job != 0 && r.note.placed.job != r.Job.Generation
	if suspend != suspended || edited || !plan.Placed(live) || !plan.Labelled(live) {
		if err := r.confirm(ctx); err != nil {
			return err
		}
		if err := r.applyJobSet(ctx, plan, live); err != nil {
			r.note.patches = 0
			return err
		}
	}
	r.notePlaced()
	return nil
}

// stopIfMisplaced suspends a JobSet that this process started with patches that have been replaced since: an
// eviction and the next admission can both overtake one slow write. Any other running JobSet is left alone.
func (r *run) stopIfMisplaced(ctx context.Context) error {
	if placed := r.note.placed.job; placed == 0 || placed >= r.Job.Generation || r.note.patches == r.patchDigest() {
		return nil
	}
	uid := r.jobSet.UID
	if err := r.readJobSet(ctx, engine.Live()); err != nil {
		return err
	}
	if r.jobSet.UID != uid || r.jobSet.Spec.Suspend {
		return nil // Its event is on its way.
	}
	plan, live, err := r.subject(ctx)
	if err != nil {
		return err
	}
	if plan.Placed(live) {
		r.notePlaced()
		return nil
	}
	if err := r.confirm(ctx); err != nil {
		return err
	}
	r.note.replacing = true
	return r.suspendOnly(ctx)
}

func (r *run) stopped() bool {
	status := r.jobSet.Status
	return meta.IsStatusConditionTrue(status.Conditions, api.Suspended) &&
		!slices.ContainsFunc(status.Jobs, func(j api.JobStatus) bool { return j.Active > 0 })
}

// applyJobSet tries the form that leaves Trainer the best way back first. JobSet refuses one in which a
// frozen field differs, as it may if another release or an earlier runtime rendered the JobSet.
func (r *run) applyJobSet(ctx context.Context, plan *render.Plan, live *api.JobSet) (err error) {
	forms := []func(*api.JobSet) (*api.JobSet, error){plan.Reapply, plan.Conform, plan.Repeat}
	whole := plan.Alike(live)
	if !whole {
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
		whole = false
	}
	if err == nil && !whole && !r.Job.Spec.Suspend {
		r.warnOfFrozenPatch(ctx, plan, live)
	}
	return err
}

// warnOfFrozenPatch names a field that a patch sets and the JobSet lacks. Admission refuses such a patch, but
// only if it sees it, and the JobSet exists by then.
func (r *run) warnOfFrozenPatch(ctx context.Context, plan *render.Plan, live *api.JobSet) {
	bare := *r.Job
	bare.Spec.RuntimePatches = nil
	unpatched, err := render.Build(&bare, r.snapshot.Runtime, r.snapshot.Options)
	if err != nil {
		return
	}
	if path, _ := render.FrozenChange(unpatched, plan, live); path != "" {
		r.warn(ctx, "RuntimePatchIgnored", "The job was resumed without what spec.runtimePatches set in the JobSet's "+path+", which cannot change once the JobSet exists")
	}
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

// suspendOnly stops the pods and changes nothing else. It needs no rendering.
func (r *run) suspendOnly(ctx context.Context) error {
	return r.Patch(ctx, r.jobSetRef(), r.jobSet.UID, Patch{Spec: struct {
		Suspend *bool `json:"suspend"`
	}{ptr.To(true)}})
}
