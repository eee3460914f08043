package engine_test

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/engine/enginetest"
	"github.com/watchwright/watchwright/watchconfig"
)

// reconcileOnce calls reconcile for the ConfigMap shop/prices of a cluster in memory.
func reconcileOnce(reconcile func(context.Context, *engine.Client, engine.Ref) error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	clients := enginetest.Fake(engine.Resource{Kind: configMaps, Plural: "configmaps", Namespaced: true})
	prices := &unstructured.Unstructured{}
	prices.SetGroupVersionKind(configMaps)
	prices.SetName("prices")
	_, createErr := clients.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("shop").Create(ctx, prices, metav1.CreateOptions{})

	var registry engine.Registry
	registry.Register("example", func(s engine.Setup) (engine.Handler, error) {
		return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (engine.Result, error) {
			defer stop()
			if err := reconcile(ctx, s.Client, s.Ref(key)); err != nil {
				fmt.Println(err)
			}
			return engine.Result{}, nil
		}), nil
	})
	e, err := engine.New(engine.Options{Clients: clients, Registry: &registry})
	if err == nil {
		watch := watchconfig.Watch{Name: "maps", APIVersion: "v1", Kind: "ConfigMap", Handlers: []string{"example"}}
		err = errors.Join(createErr, e.Load(&watchconfig.Spec{Watches: []watchconfig.Watch{watch}}), e.Run(ctx))
	}
	if err != nil {
		panic(err)
	}
}

// A finalizer keeps an object until the handler has cleaned up after it.
func ExampleClient_AddFinalizer() {
	const finalizer = "example.com/cleanup"
	reconcileOnce(func(ctx context.Context, client *engine.Client, ref engine.Ref) error {
		obj, err := engine.Get[corev1.ConfigMap](ctx, client, ref)
		if err != nil {
			return err
		}
		if obj.DeletionTimestamp != nil {
			// Clean up here.
			return client.RemoveFinalizer(ctx, ref.Kind, obj, finalizer)
		}
		err = client.AddFinalizer(ctx, ref.Kind, obj, finalizer)
		fmt.Println(obj.Finalizers)
		return err
	})
	// Output: [example.com/cleanup]
}

func ExampleSetControllerReference() {
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "prices", UID: "6f1c"}}
	child := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "prices-token"}}
	if err := engine.SetControllerReference(corev1.SchemeGroupVersion.WithKind("ConfigMap"), owner, child); err != nil {
		panic(err)
	}
	fmt.Println(metav1.IsControlledBy(child, owner))
	// Output: true
}
