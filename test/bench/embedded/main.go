// Command embedded is the engine with one watch and a handler that does nothing, for the benchmark.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/bench/probe"
	"github.com/watchwright/watchwright/watchconfig"
)

func main() { probe.Main(map[string]probe.Start{"watchwright": start}) }

type handler struct {
	task   probe.Task
	client *engine.Client
	synced chan struct{}
}

func (h *handler) Handle(_ context.Context, key engine.Key) (engine.Result, error) {
	h.task.Handle(types.NamespacedName{Namespace: key.Namespace, Name: key.Name})
	return engine.Result{}, nil
}

func (h *handler) Run(ctx context.Context) error {
	close(h.synced)
	<-ctx.Done()
	return nil
}

func (h *handler) get(ctx context.Context, key types.NamespacedName, into any) error {
	return h.client.Get(ctx, engine.Ref{Kind: h.task.Kind, Namespace: key.Namespace, Name: key.Name}, into)
}

func (h *handler) read(ctx context.Context, key types.NamespacedName) error {
	if h.task.Kind.Kind == "Pod" {
		return h.get(ctx, key, &corev1.Pod{})
	}
	return h.get(ctx, key, &unstructured.Unstructured{})
}

func (h *handler) readPart(ctx context.Context, key types.NamespacedName) error {
	var part struct {
		Spec struct {
			NodeName string `json:"nodeName"`
		} `json:"spec"`
		Status struct {
			Phase string `json:"phase"`
		} `json:"status"`
	}
	return h.get(ctx, key, &part)
}

func start(ctx context.Context, task probe.Task) (probe.Cache, error) {
	h := &handler{task: task, synced: make(chan struct{})}
	registry := &engine.Registry{}
	registry.Register("probe", func(setup engine.Setup) (engine.Handler, error) {
		h.client = setup.Client
		return h, nil
	})
	e, err := engine.New(engine.Options{Config: task.Config, Registry: registry})
	if err != nil {
		return probe.Cache{}, err
	}
	apiVersion, kind := task.Kind.ToAPIVersionAndKind()
	watch := watchconfig.Watch{Name: "objects", APIVersion: apiVersion, Kind: kind, Handlers: []string{"probe"}}
	if err := e.Load(&watchconfig.Spec{Watches: []watchconfig.Watch{watch}}); err != nil {
		return probe.Cache{}, err
	}
	stopped := make(chan error, 1)
	go func() { stopped <- e.Run(ctx) }()
	select {
	case err := <-stopped:
		return probe.Cache{}, err
	case <-h.synced:
		counted := func() int64 { return e.Status().Watches[0].Bytes }
		return probe.Cache{Read: h.read, ReadPart: h.readPart, Counted: counted}, nil
	}
}
