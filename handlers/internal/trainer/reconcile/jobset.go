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

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

func (r *jobReconcile) readJobSet(ctx context.Context, opts ...engine.ReadOption) error {
	if r.job.Status.Outcome() != nil {
		opts = append(opts, engine.TrustMiss()) // A finished job gets no new JobSet.
	}
	var state api.JobSetState
	raw, err := r.read(ctx, r.jobSetRef(), &state, opts...)
	if raw == nil {
		return err
	}
	r.jobSet, r.jobSetJSON, r.state.hadJobSet, r.expectMissing = &state, raw, true, false
	return nil
}

func (r *jobReconcile) labelJobSet(ctx context.Context) error {
	if r.jobSet == nil || r.job.Status.Outcome() != nil {
		return nil
	}
	return r.label(ctx, r.jobSetRef(), &r.jobSet.ObjectMeta)
}

var errJobSetGone = errors.New("is gone, and may have finished: its template has ttlSecondsAfterFinished. To run the job again, suspend it and then resume it")

// preventRerun keeps a job from running twice when its JobSet finished and was deleted by its TTL between two reconciles.
func (r *jobReconcile) preventRerun(ctx context.Context) error {
	if r.job.Spec.Suspend || r.job.NeverStarted() && !r.state.hadJobSet {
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

// planAndJobSet returns the plan, and the JobSet that the other children must match: the existing one, or else the plan's.
func (r *jobReconcile) planAndJobSet(ctx context.Context) (*render.Plan, *api.JobSet, error) {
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

func (r *jobReconcile) createJobSet(ctx context.Context) error {
	plan, err := r.render(ctx)
	if err != nil {
		return err
	}
	if r.job.Generation > 1 && !r.job.Spec.Suspend {
		// The pods will start at once and the job has been edited, so the cached copy may be out of date.
		if err := r.confirmJob(ctx); err != nil {
			return err
		}
	}
	created, err := r.create(ctx, r.jobSetRef(), plan.JobSet)
	if err != nil {
		return err
	}
	if created == nil {
		return r.retryWithLiveReads()
	}
	if r.expectMissing {
		r.h.timeToJobSet.Observe(max(time.Since(r.job.CreationTimestamp.Time).Seconds(), 0))
	}
	r.jobSet = &api.JobSetState{ObjectMeta: *created}
	r.jobSet.Spec.Suspend = r.job.Spec.Suspend
	r.state.hadJobSet, r.state.validPods = true, 0
	r.recordInSync()
	return nil
}

func (r *jobReconcile) generations() generations {
	return generations{r.job.Generation, r.jobSet.Generation}
}

func (r *jobReconcile) recordInSync() {
	r.state.inSync, r.state.patches, r.state.suspendedForPatches = r.generations(), r.patchDigest(), false
}

func (r *jobReconcile) patchDigest() uint64 {
	digest := fnv.New64a()
	patches, _ := api.Encode(r.job.Spec.RuntimePatches) // They were decoded from JSON.
	digest.Write(patches)
	return digest.Sum64()
}

// suspendUnconfirmedAfter is how long failing reads of the TrainJob can delay its suspension.
const suspendUnconfirmedAfter = 5 * time.Second

// confirmChange keeps a stale cache from starting or stopping pods. A suspension goes ahead if the live read keeps failing.
func (r *jobReconcile) confirmChange(ctx context.Context) error {
	if !r.job.Spec.Suspend {
		return r.confirmJob(ctx)
	}
	if r.skipConfirm {
		return nil
	}
	// A read that hangs must leave this reconcile enough time to suspend the JobSet.
	ctx, cancel := context.WithTimeout(ctx, suspendUnconfirmedAfter)
	defer cancel()
	err := r.confirmJob(ctx)
	if err == nil || errors.Is(err, errStale) {
		r.state.confirmFailingSince = 0
		return err
	}
	if r.state.confirmFailingSince == 0 {
		r.state.confirmFailingSince = r.now.UnixNano()
	}
	if until := time.Unix(0, r.state.confirmFailingSince).Add(suspendUnconfirmedAfter); r.now.Before(until) {
		r.requeueAt(until)
		return fmt.Errorf("confirming the suspension: %w", err)
	}
	r.skipConfirm = true
	return nil
}

// suspendJobSet suspends the JobSet even if an earlier step of the reconcile failed.
func (r *jobReconcile) suspendJobSet(ctx context.Context, failure error) error {
	if !r.jobSet.Spec.Suspend {
		if err := r.confirmChange(ctx); err != nil {
			return errors.Join(failure, err)
		}
	}
	if failure == nil {
		failure = r.updateJobSet(ctx)
	}
	if failure == nil || r.jobSet.Spec.Suspend || errors.Is(failure, errStale) {
		return failure
	}
	return errors.Join(failure, r.suspendOnly(ctx))
}

// updateJobSet suspends, resumes, and applies patches to a suspended JobSet.
// Placement and suspension change in one write, so no pod starts with an earlier patch.
func (r *jobReconcile) updateJobSet(ctx context.Context) error {
	suspend, suspended := r.job.Spec.Suspend, r.jobSet.Spec.Suspend
	switch {
	case r.jobSet.DeletionTimestamp != nil, suspend == suspended && r.state.inSync == r.generations():
		return nil
	case !suspend && !suspended:
		return r.suspendIfPatchesChanged(ctx)
	case !suspend && r.state.suspendedForPatches && !r.stopped():
		return nil // JobSet gives a new placement only to Jobs that it has suspended.
	}
	plan, live, err := r.planAndJobSet(ctx)
	if err != nil {
		return err
	}
	// A label that a patch no longer sets cannot be told from another manager's, so only an apply can remove it.
	edited := r.state.inSync.job != 0 && r.state.inSync.job != r.job.Generation
	if suspend != suspended || edited || !plan.HasPlacement(live) || !plan.HasMetadata(live) {
		if err := r.confirmChange(ctx); err != nil {
			return err
		}
		if err := r.applyJobSet(ctx, plan, live); err != nil {
			r.state.patches = 0
			return err
		}
	}
	r.recordInSync()
	return nil
}

// suspendIfPatchesChanged suspends a JobSet that this process started with patches that have been replaced
// since. That happens when Kueue evicts and admits the job again during one slow write. Any other running JobSet is left alone.
func (r *jobReconcile) suspendIfPatchesChanged(ctx context.Context) error {
	if placed := r.state.inSync.job; placed == 0 || placed >= r.job.Generation || r.state.patches == r.patchDigest() {
		return nil
	}
	uid := r.jobSet.UID
	if err := r.readJobSet(ctx, engine.Live()); err != nil {
		return err
	}
	if r.jobSet.UID != uid || r.jobSet.Spec.Suspend {
		return nil // Its watch event will start another reconcile.
	}
	plan, live, err := r.planAndJobSet(ctx)
	if err != nil {
		return err
	}
	if plan.HasPlacement(live) {
		r.recordInSync()
		return nil
	}
	if err := r.confirmChange(ctx); err != nil {
		return err
	}
	r.state.suspendedForPatches = true
	return r.suspendOnly(ctx)
}

func (r *jobReconcile) stopped() bool {
	status := r.jobSet.Status
	return meta.IsStatusConditionTrue(status.Conditions, api.Suspended) &&
		!slices.ContainsFunc(status.Jobs, func(j api.JobStatus) bool { return j.Active > 0 })
}

// applyJobSet tries up to three bodies, starting with the one that Trainer could best take over again. JobSet's webhook
// refuses a body in which an immutable field differs, which happens if another release or runtime rendered the JobSet.
func (r *jobReconcile) applyJobSet(ctx context.Context, plan *render.Plan, live *api.JobSet) (err error) {
	forms := []func(*api.JobSet) (*api.JobSet, error){plan.Reapply, plan.KeepJobs, plan.KeepSpec}
	whole := plan.SameDifferences(live)
	if !whole {
		forms = forms[1:]
	}
	for _, form := range forms {
		var set *api.JobSet
		if set, err = form(live); err == nil {
			err = r.applyBody(ctx, set)
		}
		if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) {
			break
		}
		whole = false
	}
	if err == nil && !whole && !r.job.Spec.Suspend {
		r.warnOfIgnoredPatch(ctx, plan, live)
	}
	return err
}

// warnOfIgnoredPatch names a field that a patch sets and the JobSet lacks. The webhook refuses such a patch,
// but only if it is installed and the JobSet already existed.
func (r *jobReconcile) warnOfIgnoredPatch(ctx context.Context, plan *render.Plan, live *api.JobSet) {
	bare := *r.job
	bare.Spec.RuntimePatches = nil
	unpatched, err := render.Build(&bare, r.snapshot.Runtime, r.snapshot.Options)
	if err != nil {
		return
	}
	if path, _ := render.ImmutableChange(unpatched, plan, live); path != "" {
		r.warn(ctx, "RuntimePatchIgnored", "The job was resumed without what spec.runtimePatches set in the JobSet's "+path+", which cannot change once the JobSet exists")
	}
}

func (r *jobReconcile) applyBody(ctx context.Context, set *api.JobSet) error {
	var reply json.RawMessage
	if err := r.apply(ctx, r.jobSetRef(), r.jobSet.UID, set, engine.WriteOptions{Into: &reply}); err != nil {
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
func (r *jobReconcile) suspendOnly(ctx context.Context) error {
	return r.patch(ctx, r.jobSetRef(), r.jobSet.UID, mergePatch{Spec: map[string]bool{"suspend": true}})
}
