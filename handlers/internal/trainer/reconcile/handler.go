package reconcile

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// config is the handler's entry in the spec.
type config struct {
	api.Options

	// TTLSecondsAfterFinished deletes a job this long after it ends. Default: never.
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished"`
}

func (c config) validate() error {
	if ttl := c.TTLSecondsAfterFinished; ttl != nil && *ttl < 0 {
		return fmt.Errorf("ttlSecondsAfterFinished: must not be negative, but is %d", *ttl)
	}
	return c.Options.Validate().ToAggregate()
}

type handler struct {
	metrics

	client    *engine.Client
	config    config
	snapshots *Snapshots
	notes     Notes[note]
	mpiPace   *Pace
	// terms is above zero while the process leads. One term may begin before the last has been counted out.
	terms atomic.Int32
}

// NewJobHandler builds the handler.
func NewJobHandler(setup engine.Setup) (engine.Handler, error) {
	h := &handler{client: setup.Client, snapshots: NewSnapshots(), mpiPace: NewPace(), metrics: newMetrics()}
	if err := setup.DecodeConfig(&h.config); err != nil {
		return nil, err
	}
	if err := h.config.validate(); err != nil {
		return nil, err
	}
	return h, nil
}

func (*handler) Permissions() []engine.Permission {
	write := []string{"get", "create", "patch"}
	return []engine.Permission{
		{Kind: api.TrainJobKind, Verbs: []string{"get", "delete"}},
		{Kind: api.TrainJobKind, Subresource: "status", Verbs: []string{"patch"}},
		// Where the server enforces it, blockOwnerDeletion takes this right.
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
	}
}

// Run implements [engine.Runner].
func (h *handler) Run(ctx context.Context) error {
	h.terms.Add(1)
	defer h.terms.Add(-1)
	h.notes.QueueGone(ctx, h.client)
	<-ctx.Done()
	return nil
}

func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	switch (schema.GroupKind{Group: key.Group, Kind: key.Kind}) {
	case api.TrainJobKind.GroupKind():
		return h.handleJob(ctx, key)
	case api.RuntimeKind.GroupKind(), api.ClusterRuntimeKind.GroupKind():
		return engine.Result{}, h.handleRuntime(ctx, key)
	}
	return engine.Result{}, nil
}

func (h *handler) handleJob(ctx context.Context, key engine.Key) (engine.Result, error) {
	job, err := ReadJob(ctx, h.client, key)
	if err != nil {
		return engine.Result{}, err
	}
	if job == nil {
		h.notes.Forget(key)
		return engine.Result{}, nil
	}
	r := newRun(h, job, time.Now())
	err = r.reconcile(ctx)
	h.notes.Set(job, r.note)
	return r.result(err), err
}

// inUseFinalizer is one that earlier releases of Trainer put on runtimes. Snapshots made it needless.
const inUseFinalizer = api.Group + "/resource-in-use"

// handleRuntime wakes the jobs that were waiting for a runtime, and lets it be deleted.
func (h *handler) handleRuntime(ctx context.Context, key engine.Key) error {
	ref := engine.Ref{Kind: api.RuntimeKind.GroupVersion().WithKind(key.Kind), Namespace: key.Namespace, Name: key.Name}
	meta, err := h.client.GetMetadata(ctx, ref, engine.TrustMiss())
	if err != nil {
		return IgnoreNotFound(err)
	}
	h.notes.Each(func(job types.NamespacedName, n note) {
		if n.missingRuntime == key.Name {
			h.client.Enqueue(engine.Key{Group: api.Group, Kind: api.TrainJobKind.Kind, Namespace: job.Namespace, Name: job.Name})
		}
	})
	i := slices.Index(meta.Finalizers, inUseFinalizer)
	if i < 0 {
		return nil
	}
	path := fmt.Sprintf("/metadata/finalizers/%d", i)
	patch := []jsonOp{{Op: "test", Path: path, Value: inUseFinalizer}, {Op: "remove", Path: path}}
	return IgnoreNotFound(h.client.Patch(ctx, ref, types.JSONPatchType, patch, engine.WriteOptions{}))
}

// jsonOp is one step of a JSON patch.
type jsonOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}

func timestamp(t metav1.Time) string { return t.UTC().Format(time.RFC3339) }
