// Package kueue queues jobs of any kind with Kueue, given the paths of the kind's suspend field and pod templates.
//
// A job with a queue label gets one Workload. When Kueue admits the Workload, one patch unsuspends the job, adds the
// flavors' node selectors and records in annotations how to undo that. Stopping a job takes several writes, so the
// handler keeps no state about jobs: each reconcile reads the job and its Workload and makes only the next write.
// Start reading at [handler.next], which chooses that write.
package kueue

import (
	"log/slog"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
)

const (
	queueLabel    = "kueue.x-k8s.io/queue-name"
	priorityLabel = "kueue.x-k8s.io/priority-class"
	jobUIDLabel   = "kueue.x-k8s.io/job-uid"
	podSetLabel   = "kueue.x-k8s.io/podset"
	// defaultQueue is the name of the LocalQueue for jobs that name none.
	defaultQueue = "default"
	// jobLabel holds the job's name on the Workloads that this handler manages. It keeps other integrations' Workloads
	// out of the cache, and lets the handler find those of a deleted job.
	jobLabel = "watchwright.dev/kueue-job"
)

var (
	kueueVersion         = schema.GroupVersion{Group: "kueue.x-k8s.io", Version: "v1beta2"}
	workloadKind         = kueueVersion.WithKind("Workload")
	localQueueKind       = kueueVersion.WithKind("LocalQueue")
	flavorKind           = kueueVersion.WithKind("ResourceFlavor")
	workloadPriorityKind = kueueVersion.WithKind("WorkloadPriorityClass")
	batchJobKind         = schema.GroupVersionKind{Group: "batch", Version: "v1", Kind: "Job"}
	mpiJobKind           = schema.GroupVersionKind{Group: "kubeflow.org", Version: "v2beta1", Kind: "MPIJob"}
	podPriorityKind      = schema.GroupVersionKind{Group: "scheduling.k8s.io", Version: "v1", Kind: "PriorityClass"}
)

type handler struct {
	name   string
	client *engine.Client
	kinds  []*kind
	// namespaces lists where Workloads are watched. The empty string means everywhere.
	namespaces []string
	log        *slog.Logger
	// nextWatchCheck is the Unix time before which watchPriorityClasses does nothing.
	nextWatchCheck atomic.Int64
}

// New builds the handler for the job kinds that its watches name.
func New(setup engine.Setup) (engine.Handler, error) {
	var cfg config
	if err := setup.DecodeConfig(&cfg); err != nil {
		return nil, err
	}
	kinds, err := cfg.resolve(setup.Watches())
	if err != nil {
		return nil, err
	}
	return &handler{name: setup.Name, client: setup.Client, log: setup.Log, kinds: kinds, namespaces: watchedNamespaces(setup.Watches(), workloadKind)}, nil
}

// kind returns nil for a kind that the handler does not queue.
func (h *handler) kind(group, name string) *kind {
	for _, k := range h.kinds {
		if k.gvk.Group == group && k.gvk.Kind == name {
			return k
		}
	}
	return nil
}

// Permissions implements [engine.Requirer].
func (h *handler) Permissions() []engine.Permission {
	permissions := []engine.Permission{
		{Kind: workloadKind, Verbs: []string{"get", "list", "create", "patch", "delete"}},
		{Kind: workloadKind, Subresource: "status", Verbs: []string{"patch"}},
		{Kind: localQueueKind, Verbs: []string{"get"}, OptionalFor: "default LocalQueues"},
		{Kind: flavorKind, Verbs: []string{"get"}, ClusterWide: true},
		{Kind: workloadPriorityKind, Verbs: []string{"get"}, ClusterWide: true},
		{Kind: podPriorityKind, Verbs: []string{"get", "list"}, ClusterWide: true},
		{Kind: podPriorityKind, Verbs: []string{"watch"}, ClusterWide: true, OptionalFor: "caching PriorityClasses"},
		{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Event"}, Verbs: []string{"create", "patch"}},
	}
	for _, kind := range intermediateKinds {
		permissions = append(permissions, engine.Permission{Kind: kind, Verbs: []string{"get"}, OptionalFor: "finding a job's queued ancestor above its direct owner"})
	}
	for _, k := range h.kinds {
		permissions = append(permissions, engine.Permission{Kind: k.gvk, Verbs: []string{"get", "patch"}})
		if k.startTime != nil {
			permissions = append(permissions, engine.Permission{Kind: k.gvk, Subresource: "status", Verbs: []string{"patch"}})
		}
	}
	return permissions
}
