// Command embedded is the engine with one watch and a handler that does nothing, for the benchmark.
package main

import (
	"context"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/bench/probe"
	"github.com/watchwright/watchwright/watchconfig"
)

func main() { probe.Main(map[string]probe.Start{"watchwright": start, "watch": startWatch}) }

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
	if err := h.get(ctx, key, &part); err != nil {
		return err
	}
	return probe.CheckPart(part.Spec.NodeName, part.Status.Phase)
}

func start(ctx context.Context, task probe.Task) (probe.Cache, error) {
	h := &handler{task: task, synced: make(chan struct{})}
	registry := &engine.Registry{}
	registry.Register("probe", func(setup engine.Setup) (engine.Handler, error) {
		h.client = setup.Client
		return h, nil
	})
	if _, err := run(ctx, task, registry, "probe"); err != nil {
		return probe.Cache{}, err
	}
	<-h.synced
	if task.Kind.Kind != "Pod" {
		return probe.Cache{Read: h.read}, nil
	}
	return probe.Cache{Read: h.read, ReadPart: h.readPart}, nil
}

// startWatch feeds no handler, so that the heap holds the watch and no queue.
func startWatch(ctx context.Context, task probe.Task) (probe.Cache, error) {
	e, err := run(ctx, task, &engine.Registry{})
	if err != nil {
		return probe.Cache{}, err
	}
	for watches := e.Status().Watches; len(watches) == 0 || watches[0].State != engine.Synced; watches = e.Status().Watches {
		time.Sleep(10 * time.Millisecond)
	}
	return probe.Cache{Unhandled: true, Counted: func() int64 { return e.Status().Watches[0].Bytes }}, nil
}

func run(ctx context.Context, task probe.Task, registry *engine.Registry, handlers ...string) (*engine.Engine, error) {
	e, err := engine.New(engine.Options{Config: task.Config, Registry: registry})
	if err != nil {
		return nil, err
	}
	apiVersion, kind := task.Kind.ToAPIVersionAndKind()
	watch := watchconfig.Watch{Name: "objects", APIVersion: apiVersion, Kind: kind, Handlers: handlers}
	if err := e.Load(&watchconfig.Spec{Watches: []watchconfig.Watch{watch}}); err != nil {
		return nil, err
	}
	go func() { log.Fatal(e.Run(ctx)) }()
	return e, nil
}
