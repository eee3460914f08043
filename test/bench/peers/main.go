// Command peers holds the caches that the benchmark compares Watchwright with.
// It is a module of its own so that the product does not depend on controller-runtime.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/watchwright/watchwright/test/bench/probe"
)

func main() {
	probe.Main(map[string]probe.Start{
		"typed":    typed(cache.Options{}),
		"stripped": typed(cache.Options{DefaultTransform: cache.TransformStripManagedFields()}),
		"dynamic":  startDynamic,
	})
}

var errStopped = errors.New("stopped before the cache synced")

func typed(options cache.Options) probe.Start {
	return func(ctx context.Context, task probe.Task) (probe.Cache, error) { return startTyped(ctx, task, options) }
}

func startTyped(ctx context.Context, task probe.Task, options cache.Options) (probe.Cache, error) {
	c, err := cache.New(task.Config, options)
	if err != nil {
		return probe.Cache{}, err
	}
	informer, err := c.GetInformerForKind(ctx, task.Kind)
	if err != nil {
		return probe.Cache{}, err
	}
	if _, err := informer.AddEventHandler(queueTo(task.Handle)); err != nil {
		return probe.Cache{}, err
	}
	go func() { log.Fatal(c.Start(ctx)) }()
	if !c.WaitForCacheSync(ctx) {
		return probe.Cache{}, errStopped
	}
	return probe.Cache{
		Read: func(ctx context.Context, key types.NamespacedName) error { return c.Get(ctx, key, &corev1.Pod{}) },
		// Get copies the whole Pod, however little of it is wanted.
		ReadPart: func(ctx context.Context, key types.NamespacedName) error {
			var pod corev1.Pod
			if err := c.Get(ctx, key, &pod); err != nil {
				return err
			}
			return probe.CheckPart(pod.Spec.NodeName, string(pod.Status.Phase))
		},
	}, nil
}

func startDynamic(ctx context.Context, task probe.Task) (probe.Cache, error) {
	client, err := dynamic.NewForConfig(task.Config)
	if err != nil {
		return probe.Cache{}, err
	}
	resource, _ := meta.UnsafeGuessKindToResource(task.Kind)
	informer := dynamicinformer.NewDynamicSharedInformerFactory(client, 0).ForResource(resource).Informer()
	if _, err := informer.AddEventHandler(queueTo(task.Handle)); err != nil {
		return probe.Cache{}, err
	}
	go informer.RunWithContext(ctx)
	if !toolscache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return probe.Cache{}, errStopped
	}
	return probe.Cache{Read: func(_ context.Context, key types.NamespacedName) error {
		item, _, err := informer.GetStore().GetByKey(key.String())
		obj, ok := item.(*unstructured.Unstructured)
		if !ok || obj.DeepCopy().GetName() != key.Name {
			return errors.Join(fmt.Errorf("%s is not cached", key), err)
		}
		return nil
	}}, nil
}

// queueTo passes changes through a work queue, as a controller does.
func queueTo(handle func(types.NamespacedName)) toolscache.ResourceEventHandler {
	queue := workqueue.NewTyped[types.NamespacedName]()
	go func() {
		for {
			key, _ := queue.Get()
			handle(key)
			queue.Done(key)
		}
	}()
	add := func(item any) {
		if obj, ok := item.(metav1.Object); ok {
			queue.Add(types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()})
		}
	}
	return toolscache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: func(_, item any) { add(item) }}
}
