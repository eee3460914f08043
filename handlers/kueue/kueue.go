// Package kueue puts any job kind under Kueue, from a description of where the kind keeps its suspend
// field and its pod templates.
//
// A labelled job gets one Workload. When Kueue admits it, one write starts the job on the assigned
// flavors and records, on the job, how to undo that. A stop takes several writes, so the handler keeps
// nothing in memory: each run reads the job and its Workload and makes the one write that comes next.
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
	// jobLabel marks our Workloads with their job's name. It keeps other integrations' Workloads out of
	// the cache, and finds those of a job that is gone.
	jobLabel = "watchwright.dev/kueue-job"
)

var (
	kueueVersion         = schema.GroupVersion{Group: "kueue.x-k8s.io", Version: "v1beta2"}
	workloadKind         = kueueVersion.WithKind("Workload")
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
	// namespaces are those in which Workloads are watched.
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
	return &handler{name: setup.Name, client: setup.Client, log: setup.Log, kinds: kinds, namespaces: workloadNamespaces(setup.Watches())}, nil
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
	rights := []engine.Permission{
		{Kind: workloadKind, Verbs: []string{"get", "list", "create", "patch", "delete"}},
		{Kind: workloadKind, Subresource: "status", Verbs: []string{"patch"}},
		{Kind: flavorKind, Verbs: []string{"get"}, ClusterWide: true},
		{Kind: workloadPriorityKind, Verbs: []string{"get"}, ClusterWide: true},
		{Kind: podPriorityKind, Verbs: []string{"get", "list", "watch"}, ClusterWide: true},
		{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Event"}, Verbs: []string{"create", "patch"}},
	}
	for _, k := range h.kinds {
		rights = append(rights, engine.Permission{Kind: k.gvk, Verbs: []string{"get", "patch"}})
		if k.startTime != nil {
			rights = append(rights, engine.Permission{Kind: k.gvk, Subresource: "status", Verbs: []string{"patch"}})
		}
	}
	return rights
}
