package enginetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/engine/enginetest"
	"github.com/watchwright/watchwright/watchconfig"
)

var (
	configMaps = engine.Resource{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Plural: "configmaps", Namespaced: true}
	resource   = corev1.SchemeGroupVersion.WithResource("configmaps")
)

func newConfigMap(name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(configMaps.Kind)
	obj.SetName(name)
	return obj
}

// A handler runs against a cluster in memory. In a test, [enginetest.Start] does what follows the registry.
func ExampleFake() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	clients := enginetest.Fake(configMaps)
	if _, err := clients.Dynamic.Resource(resource).Namespace("shop").Create(ctx, newConfigMap("prices"), metav1.CreateOptions{}); err != nil {
		panic(err)
	}

	var registry engine.Registry
	registry.Register("greeter", func(engine.Setup) (engine.Handler, error) {
		return engine.HandlerFunc(func(_ context.Context, key engine.Key) (engine.Result, error) {
			fmt.Println("reconciling", key)
			stop()
			return engine.Result{}, nil
		}), nil
	})

	e, err := engine.New(engine.Options{Clients: clients, Registry: &registry})
	if err != nil {
		panic(err)
	}
	watch := watchconfig.Watch{Name: "maps", APIVersion: "v1", Kind: "ConfigMap", MetadataOnly: true, Handlers: []string{"greeter"}}
	if err := errors.Join(e.Load(&watchconfig.Spec{Watches: []watchconfig.Watch{watch}}), e.Run(ctx)); err != nil {
		panic(err)
	}
	// Output: reconciling ConfigMap shop/prices
}

func TestAMetadataWatchSeesWhatTheDynamicClientWrites(t *testing.T) {
	clients, registry := enginetest.Fake(configMaps), &engine.Registry{}
	registry.Register("stamp", func(s engine.Setup) (engine.Handler, error) {
		return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (engine.Result, error) {
			meta, err := s.Client.GetMetadata(ctx, s.Ref(key), engine.Live())
			if err != nil || meta.Labels["stamped"] != "" {
				return engine.Result{}, err
			}
			return engine.Result{}, s.Client.Patch(ctx, s.Ref(key), types.MergePatchType, []byte(`{"metadata":{"labels":{"stamped":"yes"}}}`), engine.WriteOptions{})
		}), nil
	})
	e := enginetest.Start(t, "watches: [{name: maps, apiVersion: v1, kind: ConfigMap, metadataOnly: true, handlers: [stamp]}]",
		engine.Options{Clients: clients, Registry: registry})
	e.WaitIdle()

	maps := clients.Dynamic.Resource(resource).Namespace("shop")
	if _, err := maps.Create(t.Context(), newConfigMap("prices"), metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	e.Wait(func() error {
		obj, err := maps.Get(t.Context(), "prices", metav1.GetOptions{})
		if err == nil && obj.GetLabels()["stamped"] != "yes" {
			err = errors.New("the object is not stamped")
		}
		return err
	})
}
