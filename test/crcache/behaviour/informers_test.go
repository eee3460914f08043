package behaviour

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	clientinformers "k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/watchwright/watchwright/crcache/informers"
	"github.com/watchwright/watchwright/crcache/informers/dynamicinformers"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestFactoriesListWhatStockOnesDo(t *testing.T) {
	for name, change := range map[string]func(*rig){"streamed": func(*rig) {}, "paged": refuseStreamedLists} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			change(r)
			r.create(r.large("a"), r.configMap("b"), r.configMap("hidden", "hide", "yes"))
			packed, err := informers.New(informers.Options{SpillDir: t.TempDir()})
			cluster.Must(t, err)
			defer packed.Close()
			tweak := func(opts *metav1.ListOptions) { opts.LabelSelector = "!hide" }
			client, dynamicClient, stop := kubernetes.NewForConfigOrDie(r.proxy.Config), dynamic.NewForConfigOrDie(r.proxy.Config), t.Context().Done()

			generated := func() clientinformers.SharedInformerFactory {
				return clientinformers.NewSharedInformerFactoryWithOptions(client, 0, clientinformers.WithNamespace(r.ns),
					clientinformers.WithTweakListOptions(tweak), clientinformers.WithTransform(cache.TransformStripManagedFields()))
			}
			read := func(factory clientinformers.SharedInformerFactory, untyped dynamicinformer.DynamicSharedInformerFactory) string {
				lister := factory.Core().V1().ConfigMaps().Lister().ConfigMaps(r.ns)
				generic := untyped.ForResource(corev1.SchemeGroupVersion.WithResource("configmaps")).Lister().ByNamespace(r.ns)
				factory.Start(stop)
				untyped.Start(stop)
				t.Cleanup(factory.Shutdown)
				t.Cleanup(untyped.Shutdown)
				factory.WaitForCacheSync(stop)
				untyped.WaitForCacheSync(stop)
				all, err := lister.List(labels.Everything())
				cluster.Must(t, err)
				a, err := lister.Get("a")
				cluster.Must(t, err)
				u, err := generic.Get("a")
				cluster.Must(t, err)
				_, err = generic.Get("hidden")
				return fmt.Sprint(len(all), a, u, apierrors.IsNotFound(err))
			}
			ours := generated()
			cluster.Must(t, informers.Use(packed, ours, &corev1.ConfigMap{}, client.CoreV1().ConfigMaps(r.ns), tweak))
			got := read(ours, dynamicinformers.NewFactory(packed, dynamicClient, 0, r.ns, tweak))
			equal(t, "the same as stock", got == read(generated(), dynamicinformer.NewFilteredDynamicSharedInformerFactory(dynamicClient, 0, r.ns, tweak)), true)

			err = informers.Use(packed, ours, &corev1.ConfigMap{}, client.CoreV1().ConfigMaps(r.ns))
			equal(t, "too late", err != nil && strings.Contains(err.Error(), "already has"), true)
		})
	}
}

func TestTheStockCacheOnPackedInformers(t *testing.T) {
	r := newRig(t)
	packed, err := informers.New(informers.Options{SpillDir: t.TempDir()})
	cluster.Must(t, err)
	r.options.NewInformer = packed.NewInformer
	r.create(r.large("a"))
	r.Cache = r.run(cache.New)
	events := r.record()
	r.patch("a", `{"data": {"v": "2"}}`)
	events.expect("listed a:1", "updated a:1>2")
	equal(t, "the list", r.names(r), "a:2")
}
