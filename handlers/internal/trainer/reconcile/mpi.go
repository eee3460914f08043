package reconcile

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

type mpiHandler struct {
	client    *engine.Client
	snapshots *snapshotCache
	states    keystate.Map[mpiState]
	waits     *waitTracker
}

// mpiState lets a reconcile skip decoding and rendering when no input has changed.
type mpiState struct {
	// snapshot is the resourceVersion of the snapshot that mpi was read from.
	snapshot string
	mpi      bool
	// created records that both children have existed.
	created bool
	// checked holds the inputs from the last time that the hostfile was up to date.
	checked hostfileInputs
	// wait is the wait for the trainjob handler to write the snapshot.
	wait waitStart
}

type hostfileInputs struct {
	version        string
	generation     int64
	implementation string
	jobSet         types.UID
}

// NewMPIHandler builds the handler.
func NewMPIHandler(setup engine.Setup) engine.Handler {
	return &mpiHandler{client: setup.Client, snapshots: newSnapshotCache(), waits: newWaitTracker()}
}

func (*mpiHandler) Permissions() []engine.Permission {
	return []engine.Permission{
		{Kind: api.TrainJobKind, Verbs: []string{"get"}},
		// The OwnerReferencesPermissionEnforcement admission plugin requires this for blockOwnerDeletion.
		{Kind: api.TrainJobKind, Subresource: "finalizers", Verbs: []string{"update"}},
		{Kind: api.JobSetKind, Verbs: []string{"get"}},
		{Kind: api.ConfigMapKind, Verbs: []string{"get", "create", "patch"}},
		{Kind: api.SecretKind, Verbs: []string{"get", "create", "patch"}},
	}
}

// Run implements [engine.Runner].
func (h *mpiHandler) Run(ctx context.Context) error {
	h.states.EnqueueDeleted(ctx, h.client, jobRef)
	return nil
}

func (h *mpiHandler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	if key.Group != api.Group || key.Kind != api.TrainJobKind.Kind {
		return engine.Result{}, nil
	}
	job, err := readCachedJob(ctx, h.client, key)
	if err != nil {
		return engine.Result{}, err
	}
	if job == nil || job.Status.Outcome() != nil || !job.Spec.RuntimeRef.Supported() {
		h.states.Delete(key)
		return engine.Result{}, nil
	}
	r := mpiReconcile{h: h}
	r.state, _ = h.states.Get(key, job.UID)
	r.childClient = childClient{client: h.client, job: job, expectMissing: job.NeverStarted() && !r.state.created}
	err = r.sync(ctx)
	h.states.Set(key, job.UID, r.state)
	if errors.Is(err, errStale) {
		err = nil
	}
	return engine.Result{RequeueAfter: r.requeueAfter}, err
}

// mpiReconcile is one call of Handle.
type mpiReconcile struct {
	childClient

	h        *mpiHandler
	state    mpiState
	snapshot *runtimeSnapshot
	// requeueAfter is set while the job waits for a snapshot whose watch event may never come.
	requeueAfter time.Duration
}

func (r *mpiReconcile) findSnapshot(ctx context.Context) (*metav1.ObjectMeta, error) {
	ref, now := r.ref(api.ConfigMapKind, r.job.SnapshotName()), time.Now()
	meta, err := r.metadata(ctx, ref, engine.TrustMiss())
	if meta != nil || err != nil {
		r.h.waits.arrived(&r.state.wait, now)
		return meta, err
	}
	_, readLive, requeueAfter := r.h.waits.missed(&r.state.wait, now)
	if readLive || !r.expectMissing {
		r.expectMissing = false
		meta, err = r.metadata(ctx, ref)
	}
	if meta == nil && err == nil {
		r.requeueAfter = requeueAfter
	}
	return meta, err
}

func (r *mpiReconcile) sync(ctx context.Context) error {
	// The trainjob handler reports a snapshot that is missing or unusable.
	meta, err := r.findSnapshot(ctx)
	if meta == nil {
		return ignoreUnusable(err)
	}
	if meta.ResourceVersion != r.state.snapshot {
		if r.snapshot, err = r.h.snapshots.read(ctx, &r.childClient); r.snapshot == nil {
			return ignoreUnusable(err)
		}
		r.state = mpiState{snapshot: meta.ResourceVersion, mpi: r.snapshot.Runtime.Policy().MPI != nil, created: r.state.created}
	}
	if !r.state.mpi {
		return nil
	}
	err = errors.Join(r.ensureKeys(ctx), r.ensureHostfile(ctx))
	r.state.created = r.state.created || err == nil
	return err
}

func ignoreUnusable(err error) error {
	if unusableSnapshot(err) {
		return nil
	}
	return err
}

// ensureKeys accepts a Secret with another owner once the JobSet exists, because Trainer lets a user supply the keys.
func (r *mpiReconcile) ensureKeys(ctx context.Context) error {
	err := r.ensureSecret(ctx, r.job.SSHSecretName(), newSSHSecret)
	if errors.Is(err, errNameTaken) {
		r.expectMissing = false
		if set, _ := r.metadata(ctx, r.jobSetRef()); set != nil {
			return nil
		}
	}
	return err
}

func (r *mpiReconcile) ensureHostfile(ctx context.Context) error {
	ref := r.ref(api.ConfigMapKind, r.job.HostfileName())
	meta, err := r.findAndLabel(ctx, ref)
	if err != nil {
		return err
	}
	inputs := hostfileInputs{generation: r.job.Generation, implementation: r.job.Annotations[api.MPIImplementationAnnotation]}
	if set, _ := r.metadata(ctx, r.jobSetRef(), engine.TrustMiss()); set != nil {
		inputs.jobSet = set.UID
	}
	if meta != nil {
		if inputs.version = meta.ResourceVersion; inputs == r.state.checked {
			return nil
		}
	}
	if meta, err = r.writeHostfile(ctx, ref, meta != nil); meta != nil {
		inputs.version = meta.ResourceVersion
		r.state.checked = inputs
	}
	return err
}

// writeHostfile returns the hostfile's metadata if that version is known to be up to date.
func (r *mpiReconcile) writeHostfile(ctx context.Context, ref engine.Ref, exists bool) (*metav1.ObjectMeta, error) {
	if !exists {
		want, err := r.hostfile(ctx)
		if err != nil {
			return nil, err
		}
		return r.create(ctx, ref, want)
	}
	var have corev1.ConfigMap
	if raw, err := r.read(ctx, ref, &have); raw == nil {
		return nil, err
	}
	want, err := r.hostfile(ctx, engine.TrustMiss())
	if err == nil && !hasData(&have, want) {
		// A JobSet that is not cached yet may be running with this hostfile.
		want, err = r.hostfile(ctx, engine.Live())
	}
	switch {
	case err != nil:
		return nil, err
	case hasData(&have, want):
		return &have.ObjectMeta, nil
	}
	return nil, r.patch(ctx, ref, have.UID, mergePatch{Data: want.Data})
}

// hostfile renders the hostfile for the job's JobSet, which it reads with opts, or else for the one about to be created.
func (r *mpiReconcile) hostfile(ctx context.Context, opts ...engine.ReadOption) (*corev1.ConfigMap, error) {
	var err error
	if r.snapshot == nil {
		if r.snapshot, err = r.h.snapshots.read(ctx, &r.childClient); err != nil {
			return nil, err
		}
	}
	if r.snapshot == nil || r.snapshot.Runtime.Policy().MPI == nil {
		return nil, errStale
	}
	plan, err := render.Build(r.job, r.snapshot.Runtime, r.snapshot.Options)
	if err != nil {
		return nil, err
	}
	set := &api.JobSet{}
	raw, err := r.read(ctx, r.jobSetRef(), set, opts...)
	if err != nil && !errors.Is(err, errNameTaken) {
		return nil, err
	}
	if raw == nil {
		set = plan.JobSet
	}
	return plan.Hostfile(set), nil
}
