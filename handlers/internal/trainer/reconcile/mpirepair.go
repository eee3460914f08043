package reconcile

import (
	"cmp"
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

// mpiHandler repairs the SSH Secret and the hostfile of a job that has a JobSet. Until then they are the trainjob
// handler's alone, so the two never race to create them for a new job.
type mpiHandler struct {
	client    *engine.Client
	snapshots *snapshotCache
	states    keystate.Map[mpiState]
	trainer   trainerLease
}

// mpiState lets a reconcile skip decoding and rendering when no input has changed. Its strings are cloned, because a decoded one
// shares its memory with others.
type mpiState struct {
	// snapshot is the resourceVersion of the snapshot that mpi was read from.
	snapshot string
	mpi      bool
	// checked holds the inputs from the last time that the hostfile was up to date.
	checked hostfileInputs
}

type hostfileInputs struct {
	version        string
	generation     int64
	implementation string
	jobSet         types.UID
}

// NewMPIHandler builds the handler.
func NewMPIHandler(setup engine.Setup) (engine.Handler, error) {
	h := &mpiHandler{client: setup.Client, snapshots: newSnapshotCache(), trainer: trainerLease{client: setup.Client, log: setup.Log}}
	return h, setup.DecodeConfig(&h.trainer.leaseConfig)
}

func (*mpiHandler) Permissions() []engine.Permission {
	return []engine.Permission{
		{Kind: api.TrainJobKind, Verbs: []string{"get"}},
		// The OwnerReferencesPermissionEnforcement admission plugin requires this for blockOwnerDeletion.
		{Kind: api.TrainJobKind, Subresource: "finalizers", Verbs: []string{"update"}},
		{Kind: api.JobSetKind, Verbs: []string{"get"}},
		{Kind: api.ConfigMapKind, Verbs: []string{"get", "create", "patch"}},
		{Kind: api.SecretKind, Verbs: []string{"get", "create", "patch"}},
		trainerLeasePermission,
	}
}

// Run implements [engine.Runner].
func (h *mpiHandler) Run(ctx context.Context) error {
	h.states.EnqueueDeleted(ctx, h.client, jobRef)
	h.trainer.run(ctx)
	return nil
}

func (h *mpiHandler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	if key.Group != api.Group || key.Kind != api.TrainJobKind.Kind {
		return engine.Result{}, nil
	}
	// Most events of a new job come before its JobSet, so that is looked for first. If it only lacks its label, the
	// trainjob handler restores that.
	var job *api.TrainJob
	set, err := h.client.GetMetadata(ctx, engine.Ref{Kind: api.JobSetKind, Namespace: key.Namespace, Name: key.Name}, engine.TrustMiss())
	if err == nil {
		job, err = readCachedJob(ctx, h.client, key)
	}
	if engine.IgnoreNotFound(err) != nil && !errors.Is(err, engine.ErrKindNotServed) {
		return engine.Result{}, err
	}
	if job == nil || job.Status.Outcome() != nil || !job.Spec.RuntimeRef.Supported() || !metav1.IsControlledBy(set, job) {
		h.states.Delete(key)
		return engine.Result{}, nil
	}
	if err := h.trainer.admit(ctx, key); err != nil {
		return engine.Result{}, err
	}
	r := mpiReconcile{childClient: childClient{client: h.client, snapshots: h.snapshots, job: job}}
	r.state, _ = h.states.Get(key, job.UID)
	err = r.sync(ctx, set.UID)
	h.states.Set(key, job.UID, r.state)
	if errors.Is(err, errStale) {
		err = nil
	}
	return engine.Result{}, err
}

// mpiReconcile is one call of Handle.
type mpiReconcile struct {
	childClient

	state mpiState
}

func (r *mpiReconcile) sync(ctx context.Context, jobSet types.UID) error {
	// The trainjob handler reports a snapshot that is missing or unusable.
	meta, err := r.metadata(ctx, r.ref(api.ConfigMapKind, r.job.SnapshotName()))
	if meta == nil {
		return ignoreUnusable(err)
	}
	if meta.ResourceVersion != r.state.snapshot {
		if snapshot, err := r.readSnapshot(ctx); snapshot == nil {
			return ignoreUnusable(err)
		}
		r.state = mpiState{snapshot: strings.Clone(meta.ResourceVersion), mpi: r.snapshot.Runtime.Policy().MPI != nil}
	}
	if !r.state.mpi {
		return nil
	}
	err = r.ensureSecret(ctx, r.job.SSHSecretName(), newSSHSecret)
	if errors.Is(err, errNameTaken) {
		err = nil // Trainer lets a user supply the keys.
	}
	return errors.Join(err, r.ensureHostfile(ctx, jobSet))
}

func ignoreUnusable(err error) error {
	if unusableSnapshot(err) {
		return nil
	}
	return err
}

func (r *mpiReconcile) ensureHostfile(ctx context.Context, jobSet types.UID) error {
	ref := r.ref(api.ConfigMapKind, r.job.HostfileName())
	meta, err := r.findAndLabel(ctx, ref)
	if err != nil {
		return err
	}
	inputs := hostfileInputs{generation: r.job.Generation, implementation: r.job.Annotations[api.MPIImplementationAnnotation], jobSet: jobSet}
	if meta != nil {
		if inputs.version = meta.ResourceVersion; inputs == r.state.checked {
			return nil
		}
	}
	if meta, err = r.writeHostfile(ctx, ref, meta != nil); meta != nil {
		inputs.version, inputs.jobSet = strings.Clone(meta.ResourceVersion), types.UID(strings.Clone(string(jobSet)))
		r.state.checked = inputs
	}
	return err
}

// writeHostfile returns the hostfile's metadata if that version is known to be up to date.
func (r *mpiReconcile) writeHostfile(ctx context.Context, ref engine.Ref, exists bool) (*metav1.ObjectMeta, error) {
	want, err := r.hostfile(ctx)
	if err != nil {
		return nil, err
	} else if !exists {
		return r.create(ctx, ref, want)
	}
	var have corev1.ConfigMap
	if raw, err := r.read(ctx, ref, &have); raw == nil {
		return nil, err
	}
	if !hasData(&have, want) {
		// A newer JobSet, which is not cached yet, may be running with this hostfile.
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

// hostfile renders the hostfile for the job's JobSet, which it reads with opts.
func (r *mpiReconcile) hostfile(ctx context.Context, opts ...engine.ReadOption) (*corev1.ConfigMap, error) {
	snapshot, err := r.readSnapshot(ctx)
	if snapshot == nil || snapshot.Runtime.Policy().MPI == nil {
		return nil, cmp.Or(err, errStale)
	}
	plan, err := render.Build(r.job, snapshot.Runtime, snapshot.Options)
	if err != nil {
		return nil, err
	}
	set := &api.JobSet{}
	if raw, err := r.read(ctx, r.jobSetRef(), set, opts...); raw == nil {
		return nil, cmp.Or(err, errStale)
	}
	return plan.Hostfile(set), nil
}
