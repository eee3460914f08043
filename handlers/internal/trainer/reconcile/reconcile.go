package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

// jobState is what the handler remembers about a job, so that most reconciles decode and render nothing.
type jobState struct {
	// phase is the job's label in the watchwright_trainjobs metric.
	phase string
	// hadJobSet records that the job has had a JobSet, and distrustCache that a cache miss has turned out to be wrong.
	hadJobSet, distrustCache bool
	// ended holds the JobSet's outcome until it is written to the TrainJob's status.
	ended *jobSetOutcome
	// snapshot is the resourceVersion of the snapshot that needs was read from.
	snapshot string
	needs    needs
	// hasVolcanoGroup records that the job has a Volcano PodGroup, and noVolcano that the kind was not served.
	hasVolcanoGroup, noVolcano bool
	// inSync holds the last generations at which the JobSet matched the TrainJob. patches is a digest of that
	// TrainJob's runtimePatches, or zero after a failed write that may still have been stored.
	inSync  generations
	patches uint64
	// suspendedForPatches records that the JobSet was suspended only to receive newer patches.
	suspendedForPatches bool
	// confirmFailingSince is when the live read that confirms a suspension first failed, in Unix nanoseconds.
	confirmFailingSince int64
	missingRuntime      string
	// validPods is the JobSet's generation at which its pod templates last passed checkPods.
	validPods int64
	late      lateState
	// statusCA is set for a job that uses the status server. It is a checksum of the CA and of the resourceVersion of
	// the job's copy, from the last time that they matched.
	statusCA *uint32
	// progress is what the job last reported, without its metrics. It is replaced, never changed.
	progress *api.TrainerStatus
}

// needs is what a job's runtime asks for.
type needs struct {
	mpi, flux, coscheduling, volcano, statusServer bool
	// workload holds the names of the Workload and of its PodGroups.
	workload []string
	// ttl is the value of the runtime's TTL annotation.
	ttl string
}

type generations struct{ job, jobSet int64 }

// jobReconcile is one call of Handle for a TrainJob.
type jobReconcile struct {
	childClient

	h     *jobHandler
	state jobState
	now   time.Time
	// status is the status that the job should have.
	status api.TrainJobStatus
	// resumedAt is zero unless the job has a deadline and has been resumed.
	resumedAt time.Time
	// jobSet is nil while the job has none.
	jobSet     *api.JobSetState
	jobSetJSON []byte
	// plan is filled in when first needed.
	plan *render.Plan
	// skipConfirm is set once this reconcile has given up on confirming a suspension.
	skipConfirm bool
	// mayDiagnose is set if it is this job's turn to be diagnosed.
	mayDiagnose bool
	// nextRequeue is the earliest time at which the job needs a reconcile without a watch event.
	nextRequeue time.Time
}

func newJobReconcile(h *jobHandler, job *api.TrainJob, state jobState) *jobReconcile {
	return &jobReconcile{
		childClient: childClient{client: h.client, snapshots: h.snapshots, job: job, expectMissing: job.NeverStarted() && !state.hadJobSet && !state.distrustCache},
		status:      api.TrainJobStatus{Conditions: slices.Clone(job.Status.Conditions), JobsStatus: slices.Clone(job.Status.JobsStatus)},
		h:           h, state: state, now: time.Now(),
	}
}

func (r *jobReconcile) reconcile(ctx context.Context) error {
	r.state.missingRuntime = ""
	if !r.job.Spec.Suspend {
		r.state.confirmFailingSince = 0
	}
	// A JobSet with another owner only stalls the job. After any other error it is unknown whether the job has
	// finished, so nothing is created and no outcome is decided.
	failure := r.readJobSet(ctx)
	if err := r.readResumption(ctx); err != nil {
		failure = err
	}
	if failure != nil && !errors.Is(failure, errNameTaken) {
		return errors.Join(failure, r.writeStatus(ctx, failure), r.releaseGroups(ctx))
	}
	// If the label cannot be restored the JobSet sends no events, but the copy that was just read is still valid.
	unlabelled := r.labelJobSet(ctx)
	return errors.Join(r.syncJob(ctx, failure), unlabelled)
}

// syncJob updates the children and the status, once the JobSet has been read or is known to be missing.
func (r *jobReconcile) syncJob(ctx context.Context, failure error) error {
	r.updateOutcome(ctx)
	if r.status.Outcome() != nil {
		failure = nil
	} else {
		if failure == nil {
			failure = r.syncChildren(ctx)
		}
		failure = errors.Join(failure, r.releaseGroups(ctx))
	}
	if errors.Is(failure, errStale) {
		return nil
	}
	r.updateSuspended(ctx)
	r.requeueAtDeadline()

	// Retrying cannot repair a pod template, so that error sets Stalled without failing the reconcile.
	stalled := failure
	if failure == nil && r.status.Outcome() == nil {
		stalled = r.checkPods()
	}
	switch err := r.writeStatus(ctx, stalled); {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return failure // The TrainJob has changed, and its watch event will start another reconcile.
	case err != nil:
		return errors.Join(failure, err)
	case r.status.Outcome() == nil:
		r.diagnoseIfLate(ctx)
		return failure
	}
	r.diagnoseFailure(ctx)
	r.state.late = lateState{}
	// The outcome is stored, so the JobSet can be deleted without being created again.
	return r.cleanUp(ctx)
}

func (r *jobReconcile) requeueAt(t time.Time) {
	if r.nextRequeue.IsZero() || t.Before(r.nextRequeue) {
		r.nextRequeue = t
	}
}

// maxBackoffBeforeDeadline replaces the backoff after an error, which could otherwise outlast a deadline.
const maxBackoffBeforeDeadline = 10 * time.Second

func (r *jobReconcile) result(err error) engine.Result {
	if r.nextRequeue.IsZero() {
		return engine.Result{}
	}
	after := max(time.Until(r.nextRequeue), time.Millisecond)
	if err != nil {
		after = min(max(after, time.Second), maxBackoffBeforeDeadline)
	}
	return engine.Result{RequeueAfter: after}
}

// syncChildren creates and updates the children of an unfinished job.
func (r *jobReconcile) syncChildren(ctx context.Context) error {
	err := r.ensureSnapshot(ctx)
	switch {
	case r.jobSet != nil && r.job.Spec.Suspend:
		err = r.suspendJobSet(ctx, err)
	case r.jobSet == nil && err == nil:
		if err = r.preventRerun(ctx); err == nil {
			err = r.checkSupported(ctx)
		}
	}
	if err != nil {
		return err
	}
	if err := r.ensureMPI(ctx); err != nil {
		return err
	}
	if err := errors.Join(r.ensureFlux(ctx), r.ensureStatusCA(ctx), r.ensurePodGroup(ctx), r.ensureWorkload(ctx)); err != nil {
		return err
	}
	switch {
	case r.jobSet == nil:
		return r.createJobSet(ctx)
	case !r.job.Spec.Suspend:
		return r.updateJobSet(ctx)
	}
	return nil
}

// ensureSnapshot takes the snapshot if there is none, and loads what its runtime needs.
func (r *jobReconcile) ensureSnapshot(ctx context.Context) error {
	ref := r.ref(api.ConfigMapKind, r.job.SnapshotName())
	meta, err := r.findAndLabel(ctx, ref)
	if err != nil {
		return err
	}
	if meta != nil {
		return r.loadNeeds(ctx, meta.ResourceVersion)
	}

	snapshot, err := r.takeSnapshot(ctx, r.h.config.renderOptions())
	if errors.Is(err, errNoRuntime) {
		// The snapshot may have outlived its runtime, and only lack its label.
		if meta, _ := r.findAndLabel(ctx, ref, engine.Live()); meta != nil {
			return r.loadNeeds(ctx, meta.ResourceVersion)
		}
		r.state.missingRuntime = r.job.Spec.RuntimeRef.Name
	}
	if err != nil {
		return err
	}
	cm, err := snapshot.configMap(r.job)
	if err != nil {
		return err
	}
	if meta, err = r.create(ctx, ref, cm); err != nil {
		return err
	}
	if meta == nil {
		return r.retryWithLiveReads()
	}
	r.snapshot = snapshot
	return r.loadNeeds(ctx, meta.ResourceVersion)
}

// ensureConfigMap creates a ConfigMap that the JobSet mounts, and corrects its data if revertEdits is set.
func (r *jobReconcile) ensureConfigMap(ctx context.Context, want *corev1.ConfigMap, revertEdits bool) error {
	ref := r.ref(api.ConfigMapKind, want.Name)
	var have corev1.ConfigMap
	switch raw, err := r.read(ctx, ref, &have); {
	case err != nil:
		return err
	case raw == nil:
		created, err := r.create(ctx, ref, want)
		if created == nil && err == nil && r.jobSet == nil {
			return r.retryWithLiveReads() // The JobSet must not start with data that has not been checked.
		}
		return err
	}
	if err := r.label(ctx, ref, &have.ObjectMeta); err != nil || hasData(&have, want) || !revertEdits {
		return err
	}
	if err := r.ruleOutUncachedJobSet(ctx); err != nil {
		return err
	}
	return r.patch(ctx, ref, have.UID, mergePatch{Data: want.Data})
}

// ruleOutUncachedJobSet must succeed before an existing child is changed, because a JobSet that is not cached yet may be
// running with the child as it is.
func (r *jobReconcile) ruleOutUncachedJobSet(ctx context.Context) error {
	if r.jobSet != nil {
		return nil
	}
	found, err := r.metadata(ctx, r.jobSetRef(), engine.Live())
	if err == nil && found != nil {
		return r.retryWithLiveReads()
	}
	return err
}

// retryWithLiveReads ends a reconcile that was wrong about which children exist. The next one checks each cache miss.
func (r *jobReconcile) retryWithLiveReads() error {
	r.state.distrustCache = true
	r.requeueAt(r.now)
	return errStale
}

func (r *jobReconcile) loadNeeds(ctx context.Context, version string) error {
	if version == r.state.snapshot {
		return nil
	}
	snapshot, err := r.requireSnapshot(ctx)
	if err != nil {
		return err
	}
	policy, gang := snapshot.Runtime.Policy(), snapshot.Runtime.Spec.PodGroupPolicy
	r.state.snapshot, r.state.inSync.jobSet = strings.Clone(version), 0 // A decoded string shares its memory with others.
	r.state.needs = needs{
		mpi: policy.MPI != nil, flux: policy.Flux != nil,
		coscheduling: gang.Coscheduling != nil, volcano: gang.Volcano != nil,
		workload:     render.WorkloadNames(r.job, snapshot.Runtime),
		statusServer: snapshot.Options.StatusServerURL != "",
		ttl:          snapshot.Runtime.Annotations[api.TTLAnnotation],
	}
	return nil
}

func (r *jobReconcile) requireSnapshot(ctx context.Context) (*runtimeSnapshot, error) {
	snapshot, err := r.readSnapshot(ctx)
	if snapshot == nil && err == nil {
		err = r.retryWithLiveReads()
	}
	return snapshot, err
}

// invalidError is a TrainJob that cannot run on its runtime.
type invalidError struct{ error }

func (r *jobReconcile) render(ctx context.Context) (*render.Plan, error) {
	if r.plan != nil {
		return r.plan, nil
	}
	snapshot, err := r.requireSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	if r.plan, err = render.Build(r.job, snapshot.Runtime, snapshot.Options); err != nil {
		return nil, invalidError{err}
	}
	return r.plan, nil
}

// checkSupported keeps a job from starting without a feature that it asks for. The webhook may not have seen the job.
func (r *jobReconcile) checkSupported(ctx context.Context) error {
	snapshot, err := r.requireSnapshot(ctx)
	if err != nil {
		return err
	}
	if errs := slices.Concat(render.UnsupportedInJob(r.job, snapshot.Runtime, r.h.config.FeatureGates), snapshot.unsupported()); len(errs) > 0 {
		return invalidError{errs.ToAggregate()}
	}
	return nil
}
