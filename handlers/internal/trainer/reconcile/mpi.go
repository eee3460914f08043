package reconcile

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

type mpiHandler struct {
	client    *engine.Client
	snapshots *Snapshots
	notes     Notes[mpiNote]
	pace      *Pace
}

// note lets a run end without decoding or rendering when nothing that matters has changed.
type mpiNote struct {
	// snapshot is the version from which mpi was learnt.
	snapshot string
	mpi      bool
	// built says that both children have existed.
	built bool
	// checked is the hostfile that was last found right.
	checked hostfileInputs
	// wait is for the snapshot.
	wait Wait
}

type hostfileInputs struct {
	version        string
	generation     int64
	implementation string
	jobSet         types.UID
}

// NewMPIHandler builds the handler.
func NewMPIHandler(setup engine.Setup) engine.Handler {
	return &mpiHandler{client: setup.Client, snapshots: NewSnapshots(), pace: NewPace()}
}

func (*mpiHandler) Permissions() []engine.Permission {
	return []engine.Permission{
		{Kind: api.TrainJobKind, Verbs: []string{"get"}},
		// Where the server enforces it, blockOwnerDeletion takes this right.
		{Kind: api.TrainJobKind, Subresource: "finalizers", Verbs: []string{"update"}},
		{Kind: api.JobSetKind, Verbs: []string{"get"}},
		{Kind: api.ConfigMapKind, Verbs: []string{"get", "create", "patch"}},
		{Kind: api.SecretKind, Verbs: []string{"get", "create", "patch"}},
	}
}

// Run implements [engine.Runner].
func (h *mpiHandler) Run(ctx context.Context) error {
	h.notes.QueueGone(ctx, h.client)
	return nil
}

func (h *mpiHandler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	if key.Group != api.Group || key.Kind != api.TrainJobKind.Kind {
		return engine.Result{}, nil
	}
	job, err := ReadJob(ctx, h.client, key)
	if err != nil {
		return engine.Result{}, err
	}
	if job == nil || job.Status.Outcome() != nil || !job.Spec.RuntimeRef.Supported() {
		h.notes.Forget(key)
		return engine.Result{}, nil
	}
	r := mpiRun{snapshots: h.snapshots, pace: h.pace, note: h.notes.Get(job)}
	r.Children = Children{Client: h.client, Job: job, New: job.Fresh() && !r.note.built}
	err = r.provide(ctx)
	h.notes.Set(job, r.note)
	if errors.Is(err, ErrStale) {
		err = nil
	}
	return engine.Result{RequeueAfter: r.again}, err
}

// run is one call of Handle.
type mpiRun struct {
	Children

	snapshots *Snapshots
	snapshot  *Snapshot
	note      mpiNote
	pace      *Pace
	// again is when to look for a snapshot whose event may never come.
	again time.Duration
}

func (r *mpiRun) findSnapshot(ctx context.Context) (*metav1.ObjectMeta, error) {
	ref, now := r.Ref(api.ConfigMapKind, r.Job.SnapshotName()), time.Now()
	meta, err := r.Peek(ctx, ref, engine.TrustMiss())
	if meta != nil || err != nil {
		r.pace.Arrived(&r.note.wait, now)
		return meta, err
	}
	_, ask, again := r.pace.Missed(&r.note.wait, now)
	if ask || !r.New {
		r.New = false
		meta, err = r.Peek(ctx, ref)
	}
	if meta == nil && err == nil {
		r.again = again
	}
	return meta, err
}

func (r *mpiRun) provide(ctx context.Context) error {
	// A snapshot that is missing or unusable is the trainjob handler's to report.
	meta, err := r.findSnapshot(ctx)
	if meta == nil {
		return ignoreUnusable(err)
	}
	if meta.ResourceVersion != r.note.snapshot {
		if r.snapshot, err = r.snapshots.Read(ctx, &r.Children); r.snapshot == nil {
			return ignoreUnusable(err)
		}
		r.note = mpiNote{snapshot: meta.ResourceVersion, mpi: r.snapshot.Runtime.Policy().MPI != nil, built: r.note.built}
	}
	if !r.note.mpi {
		return nil
	}
	err = errors.Join(r.provideKeys(ctx), r.provideHostfile(ctx))
	r.note.built = r.note.built || err == nil
	return err
}

func ignoreUnusable(err error) error {
	if errors.Is(err, ErrNameTaken) || errors.Is(err, ErrBadSnapshot) {
		return nil
	}
	return err
}

// provideKeys accepts anyone's Secret once there is a JobSet: Trainer starts a job with a user's own keys.
func (r *mpiRun) provideKeys(ctx context.Context) error {
	err := r.createKeys(ctx)
	if errors.Is(err, ErrNameTaken) {
		r.New = false
		if set, _ := r.Peek(ctx, r.Ref(api.JobSetKind, r.Job.Name)); set != nil {
			return nil
		}
	}
	return err
}

// createKeys never reads or replaces a key: running pods hold it.
func (r *mpiRun) createKeys(ctx context.Context) error {
	ref := r.Ref(api.SecretKind, r.Job.SSHSecretName())
	if found, err := r.Find(ctx, ref); found != nil || err != nil {
		return err
	}
	private, public, err := newKeyPair()
	if err != nil {
		return err
	}
	_, err = r.Create(ctx, ref, render.SSHSecret(r.Job, private, public))
	return err
}

func (r *mpiRun) provideHostfile(ctx context.Context) error {
	ref := r.Ref(api.ConfigMapKind, r.Job.HostfileName())
	meta, err := r.Find(ctx, ref)
	if err != nil {
		return err
	}
	inputs := hostfileInputs{generation: r.Job.Generation, implementation: r.Job.Annotations[api.MPIImplementationAnnotation]}
	if set, _ := r.Peek(ctx, r.Ref(api.JobSetKind, r.Job.Name), engine.TrustMiss()); set != nil {
		inputs.jobSet = set.UID
	}
	if meta != nil {
		if inputs.version = meta.ResourceVersion; inputs == r.note.checked {
			return nil
		}
	}
	if meta, err = r.writeHostfile(ctx, ref, meta != nil); meta != nil {
		inputs.version = meta.ResourceVersion
		r.note.checked = inputs
	}
	return err
}

// writeHostfile returns the hostfile's metadata if that version is known to be right.
func (r *mpiRun) writeHostfile(ctx context.Context, ref engine.Ref, exists bool) (*metav1.ObjectMeta, error) {
	if !exists {
		want, err := r.hostfile(ctx)
		if err != nil {
			return nil, err
		}
		return r.Create(ctx, ref, want)
	}
	var have corev1.ConfigMap
	if raw, err := r.Read(ctx, ref, &have); raw == nil {
		return nil, err
	}
	want, err := r.hostfile(ctx, engine.TrustMiss())
	if err == nil && !HasData(&have, want) {
		// A JobSet that no cache holds yet may be running with this hostfile.
		want, err = r.hostfile(ctx, engine.Live())
	}
	switch {
	case err != nil:
		return nil, err
	case HasData(&have, want):
		return &have.ObjectMeta, nil
	}
	return nil, r.Patch(ctx, ref, have.UID, Patch{Data: want.Data})
}

// hostfile describes the job's JobSet, or the one that it is about to get. opts are for reading it.
func (r *mpiRun) hostfile(ctx context.Context, opts ...engine.ReadOption) (*corev1.ConfigMap, error) {
	var err error
	if r.snapshot == nil {
		if r.snapshot, err = r.snapshots.Read(ctx, &r.Children); err != nil {
			return nil, err
		}
	}
	if r.snapshot == nil || r.snapshot.Runtime.Policy().MPI == nil {
		return nil, ErrStale
	}
	plan, err := render.Build(r.Job, r.snapshot.Runtime, r.snapshot.Options)
	if err != nil {
		return nil, err
	}
	set := &api.JobSet{}
	raw, err := r.Read(ctx, r.Ref(api.JobSetKind, r.Job.Name), set, opts...)
	if err != nil && !errors.Is(err, ErrNameTaken) {
		return nil, err
	}
	if raw == nil {
		set = plan.JobSet
	}
	return plan.Hostfile(set), nil
}
