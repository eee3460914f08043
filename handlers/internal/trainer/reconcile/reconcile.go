package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

// note is what is remembered of a job between runs, so that most runs decode and render nothing.
type note struct {
	state string
	// built says that the job has had a JobSet, and wary that a miss in a cache has been wrong.
	built, wary bool
	// ended is the JobSet's last word, until the status has it.
	ended *ending
	// snapshot is the version from which needs was learnt.
	snapshot string
	needs    needs
	// hasGroup says that the job has a Volcano PodGroup, and noVolcano that the kind was not served.
	hasGroup, noVolcano bool
	// placed is the last pair of a TrainJob and its JobSet that agreed, and patches a digest of that
	// TrainJob's patches, or zero after a write that may have landed.
	placed  generations
	patches uint64
	// replacing says that the JobSet was suspended only to be placed again.
	replacing bool
	// doubtedSince is when a suspension first could not be confirmed, in Unix nanoseconds.
	doubtedSince   int64
	mpiWait        Wait
	missingRuntime string
}

// needs is what a job's runtime asks for.
type needs struct {
	mpi, flux, coscheduling, volcano bool
	// ttl is the runtime's annotation.
	ttl string
}

type generations struct{ job, jobSet int64 }

// run is one call of Handle for a TrainJob.
type run struct {
	Children

	h    *handler
	note note
	now  time.Time
	// status is what the job's should be.
	status api.TrainJobStatus
	// jobSet is nil while the job has none.
	jobSet     *api.JobSetState
	jobSetJSON []byte
	// snapshot and plan are filled when first needed.
	snapshot *Snapshot
	plan     *render.Plan
	// believed says that the run has given up confirming a suspension.
	believed bool
	// wake is the earliest time that something is due with no event to say so.
	wake time.Time
}

func newRun(h *handler, job *api.TrainJob, now time.Time) *run {
	r := &run{h: h, note: h.notes.Get(job), now: now}
	r.Children = Children{Client: h.client, Job: job, New: job.Fresh() && !r.note.built && !r.note.wary}
	r.status = api.TrainJobStatus{Conditions: slices.Clone(job.Status.Conditions), JobsStatus: slices.Clone(job.Status.JobsStatus)}
	return r
}

func (r *run) reconcile(ctx context.Context) error {
	r.note.missingRuntime = ""
	if !r.Job.Spec.Suspend {
		r.note.doubtedSince = 0
	}
	// A namesake is only a problem for the job. Not knowing whether the JobSet has ended decides nothing.
	problem := r.readJobSet(ctx)
	if problem != nil && !errors.Is(problem, ErrNameTaken) {
		return errors.Join(problem, r.writeStatus(ctx, problem), r.releaseVolcanoGroup(ctx))
	}
	// Without its label the JobSet sends no events, but what was read of it holds.
	unlabelled := r.labelJobSet(ctx)
	return errors.Join(r.advance(ctx, problem), unlabelled)
}

// advance acts on a job whose JobSet is known, or known to be missing.
func (r *run) advance(ctx context.Context, problem error) error {
	r.settleOutcome()
	if r.status.Outcome() != nil {
		problem = nil
	} else {
		if problem == nil {
			problem = r.converge(ctx)
		}
		problem = errors.Join(problem, r.releaseVolcanoGroup(ctx))
	}
	if errors.Is(problem, ErrStale) {
		return nil
	}
	r.settleSuspension()
	r.watchDeadline()

	switch err := r.writeStatus(ctx, problem); {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return problem // The TrainJob has changed, and its event is on its way.
	case err != nil || r.status.Outcome() == nil:
		return errors.Join(problem, err)
	}
	// Only now that the outcome is stored can the JobSet go without being made again.
	return r.cleanUp(ctx)
}

func (r *run) wakeAt(t time.Time) {
	if r.wake.IsZero() || t.Before(r.wake) {
		r.wake = t
	}
}

// retryBeforeWake stands in for the back-off after an error, which would sleep through a deadline.
const retryBeforeWake = 10 * time.Second

func (r *run) result(err error) engine.Result {
	if r.wake.IsZero() {
		return engine.Result{}
	}
	after := max(time.Until(r.wake), time.Millisecond)
	if err != nil {
		after = min(max(after, time.Second), retryBeforeWake)
	}
	return engine.Result{RequeueAfter: after}
}

// converge makes and updates the children of an unfinished job.
func (r *run) converge(ctx context.Context) error {
	err := r.provideSnapshot(ctx)
	switch {
	case r.jobSet != nil && r.Job.Spec.Suspend:
		err = r.suspendJobSet(ctx, err)
	case r.jobSet == nil && err == nil:
		err = r.refuseRerun(ctx)
	}
	if err != nil {
		return err
	}
	if ready, err := r.awaitMPI(ctx); !ready {
		return err
	}
	if r.jobSet == nil {
		if errs := r.refusals(ctx); errs != nil {
			return errs
		}
	}
	if err := errors.Join(r.provideFlux(ctx), r.providePodGroup(ctx)); err != nil {
		return err
	}
	switch {
	case r.jobSet == nil:
		return r.createJobSet(ctx)
	case !r.Job.Spec.Suspend:
		return r.updateJobSet(ctx)
	}
	return nil
}

// provideSnapshot takes the snapshot if there is none, and learns what its runtime needs.
func (r *run) provideSnapshot(ctx context.Context) error {
	ref := r.Ref(api.ConfigMapKind, r.Job.SnapshotName())
	meta, err := r.Find(ctx, ref)
	if err != nil {
		return err
	}
	if meta != nil {
		return r.learn(ctx, meta.ResourceVersion)
	}

	snapshot, err := r.h.snapshots.Take(ctx, &r.Children, r.h.config.Options)
	if errors.Is(err, ErrNoRuntime) {
		// The snapshot may have outlived its runtime, and only lack its label.
		if meta, _ := r.Find(ctx, ref, engine.Live()); meta != nil {
			return r.learn(ctx, meta.ResourceVersion)
		}
		r.note.missingRuntime = r.Job.Spec.RuntimeRef.Name
	}
	if err != nil {
		return err
	}
	cm, err := snapshot.ConfigMap(r.Job)
	if err != nil {
		return err
	}
	if meta, err = r.Create(ctx, ref, cm); err != nil {
		return err
	}
	if meta == nil {
		return r.startOver()
	}
	r.snapshot = snapshot
	return r.learn(ctx, meta.ResourceVersion)
}

// startOver ends a run that was wrong about which children exist. The next one trusts no miss.
func (r *run) startOver() error {
	r.note.wary = true
	r.wakeAt(r.now)
	return ErrStale
}

func (r *run) learn(ctx context.Context, version string) error {
	if version == r.note.snapshot {
		return nil
	}
	snapshot, err := r.readSnapshot(ctx)
	if err != nil {
		return err
	}
	policy, gang := snapshot.Runtime.Policy(), snapshot.Runtime.Spec.PodGroupPolicy
	r.note.snapshot, r.note.placed.jobSet = version, 0
	r.note.needs = needs{
		mpi: policy.MPI != nil, flux: policy.Flux != nil,
		coscheduling: gang.Coscheduling != nil, volcano: gang.Volcano != nil,
		ttl: snapshot.Runtime.Annotations[api.TTLAnnotation],
	}
	return nil
}

func (r *run) readSnapshot(ctx context.Context) (*Snapshot, error) {
	var err error
	if r.snapshot == nil {
		if r.snapshot, err = r.h.snapshots.Read(ctx, &r.Children); r.snapshot == nil && err == nil {
			err = r.startOver()
		}
	}
	return r.snapshot, err
}

// invalidError is a TrainJob that cannot run on its runtime.
type invalidError struct{ error }

func (r *run) render(ctx context.Context) (*render.Plan, error) {
	if r.plan != nil {
		return r.plan, nil
	}
	snapshot, err := r.readSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	if r.plan, err = render.Build(r.Job, snapshot.Runtime, snapshot.Options); err != nil {
		return nil, invalidError{err}
	}
	return r.plan, nil
}

// refusals keeps a job from starting without a feature that it asked for. Admission may not have seen it.
func (r *run) refusals(ctx context.Context) error {
	snapshot, err := r.readSnapshot(ctx)
	if err != nil {
		return err
	}
	if errs := render.Unsupported(r.Job, snapshot.Runtime); len(errs) > 0 {
		return invalidError{errs.ToAggregate()}
	}
	return nil
}
