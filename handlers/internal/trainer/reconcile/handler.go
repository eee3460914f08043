package reconcile

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/progress"
)

type jobHandler struct {
	metrics

	client      *engine.Client
	log         *slog.Logger
	config      config
	snapshots   *snapshotCache
	states      keystate.Map[jobState]
	diagnoser   *diagnoser
	trainer     trainerLease
	certificate *progress.Certificate
	tls         *tls.Config
	// terms is above zero while the process leads. It is a count because one term can begin before Run has returned from the last.
	terms atomic.Int32
}

// NewJobHandler builds the handler.
func NewJobHandler(setup engine.Setup) (engine.Handler, error) {
	h := &jobHandler{client: setup.Client, log: setup.Log, snapshots: newSnapshotCache(), diagnoser: newDiagnoser(), metrics: newMetrics()}
	if err := setup.DecodeConfig(&h.config); err != nil {
		return nil, err
	}
	if err := h.config.validate(); err != nil {
		return nil, err
	}
	if h.config.FeatureGates.Workloads {
		if err := checkWorkloadWatches(setup.Watches()); err != nil {
			return nil, setup.ConfigError(err, "featureGates", "TrainJobWorkloadAwareScheduling")
		}
	}
	h.trainer = trainerLease{leaseConfig: h.config.leaseConfig, client: setup.Client, log: setup.Log}
	h.tls = setup.TLSConfig()
	h.certificate = &progress.Certificate{Client: setup.Client, Secret: h.config.statusServerSecret()}
	return h, nil
}

func (h *jobHandler) Permissions() []engine.Permission {
	write := []string{"get", "create", "patch"}
	permissions := []engine.Permission{
		{Kind: api.TrainJobKind, Verbs: []string{"get", "delete"}},
		{Kind: api.TrainJobKind, Subresource: "status", Verbs: []string{"patch"}},
		// The OwnerReferencesPermissionEnforcement admission plugin requires this for blockOwnerDeletion.
		{Kind: api.TrainJobKind, Subresource: "finalizers", Verbs: []string{"update"}},
		{Kind: api.RuntimeKind, Verbs: []string{"get", "patch"}},
		{Kind: api.ClusterRuntimeKind, Verbs: []string{"get", "patch"}, ClusterWide: true},
		{Kind: api.PriorityClassKind, Verbs: []string{"get"}, ClusterWide: true},
		{Kind: api.JobSetKind, Verbs: []string{"get", "create", "patch", "delete"}},
		{Kind: api.VolcanoGroupKind, Verbs: []string{"get", "create", "patch", "delete"}},
		{Kind: api.CoschedulingGroupKind, Verbs: write},
		{Kind: api.ConfigMapKind, Verbs: write},
		{Kind: api.SecretKind, Verbs: write},
		{Kind: api.EventKind, Verbs: []string{"create", "patch"}},
		trainerLeasePermission,
	}
	if h.config.diagnoseAfter() > 0 {
		for _, kind := range []schema.GroupVersionKind{api.JobKind, api.PodKind, api.EventKind} {
			permissions = append(permissions, engine.Permission{Kind: kind, Verbs: []string{"list"}, OptionalFor: "Events that say why a TrainJob's Pods are not ready"})
		}
	}
	if h.config.FeatureGates.Status {
		permissions = append(permissions, progress.Permissions(h.certificate.Secret)...)
	}
	if h.config.FeatureGates.Workloads {
		for _, kind := range workloadKinds {
			permissions = append(permissions, engine.Permission{Kind: kind, Verbs: []string{"get", "create", "patch", "delete"}})
		}
	}
	return permissions
}

// Run implements [engine.Runner].
func (h *jobHandler) Run(ctx context.Context) error {
	h.terms.Add(1)
	defer h.terms.Add(-1)
	h.states.EnqueueDeleted(ctx, h.client, jobRef)
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { h.trainer.run(ctx) })
	if delay := h.config.diagnoseAfter(); delay > 0 {
		background.Go(func() { h.diagnoser.run(ctx, delay, h.states.All(), h.client.Enqueue) })
	}
	if h.config.FeatureGates.Status {
		h.spreadCA(ctx)
	}
	<-ctx.Done()
	return nil
}

func (h *jobHandler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	switch (schema.GroupKind{Group: key.Group, Kind: key.Kind}) {
	case api.TrainJobKind.GroupKind():
		return h.handleJob(ctx, key)
	case api.RuntimeKind.GroupKind(), api.ClusterRuntimeKind.GroupKind():
		if err := h.trainer.admit(ctx, key); err != nil {
			return engine.Result{}, err
		}
		return engine.Result{}, h.handleRuntime(ctx, key)
	}
	return engine.Result{}, nil
}

func (h *jobHandler) handleJob(ctx context.Context, key engine.Key) (engine.Result, error) {
	mayDiagnose := h.diagnoser.hasTurn(key)
	if mayDiagnose {
		defer h.diagnoser.endTurn(key)
	}
	job, err := readCachedJob(ctx, h.client, key)
	if err != nil {
		return engine.Result{}, err
	}
	if job == nil {
		h.states.Delete(key)
		return engine.Result{}, nil
	}
	if err := h.trainer.admit(ctx, key); err != nil {
		h.states.Delete(key) // Trainer may change the job and its children, and the diagnoser must not give it turns.
		return engine.Result{}, err
	}
	state, _ := h.states.Get(key, job.UID)
	r := newJobReconcile(h, job, state)
	r.mayDiagnose = mayDiagnose
	err = r.reconcile(ctx)
	r.postponeMissedDiagnosis()
	r.recordProgress()
	h.states.Set(key, job.UID, r.state)
	return r.result(err), err
}

// inUseFinalizer was put on runtimes by earlier releases of Trainer. Snapshots made it unnecessary.
const inUseFinalizer = api.Group + "/resource-in-use"

// handleRuntime enqueues the jobs that wait for a runtime, and removes inUseFinalizer from it.
func (h *jobHandler) handleRuntime(ctx context.Context, key engine.Key) error {
	ref := engine.Ref{Kind: api.RuntimeKind.GroupVersion().WithKind(key.Kind), Namespace: key.Namespace, Name: key.Name}
	meta, err := h.client.GetMetadata(ctx, ref, engine.TrustMiss())
	if err != nil {
		return engine.IgnoreNotFound(err)
	}
	for job, state := range h.states.Snapshot() {
		if state.missingRuntime == key.Name {
			h.client.Enqueue(job)
		}
	}
	return h.client.RemoveFinalizer(ctx, ref.Kind, meta, inUseFinalizer)
}
