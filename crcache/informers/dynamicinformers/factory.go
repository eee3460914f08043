// Package dynamicinformers is a dynamic informer factory whose informers are packed. client-go's own has no way to be
// given an informer. It is apart from package informers because the factory's interface links every built-in kind.
package dynamicinformers

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/dynamic/dynamiclister"
	clientinformers "k8s.io/client-go/informers"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/crcache/informers"
)

// NewFactory takes the place of dynamicinformer.NewFilteredDynamicSharedInformerFactory. tweak may be nil.
func NewFactory(
	c *informers.Cache, client dynamic.Interface, resync time.Duration, namespace string, tweak dynamicinformer.TweakListOptionsFunc,
) dynamicinformer.DynamicSharedInformerFactory {
	return &factory{
		all: map[schema.GroupVersionResource]generic{}, started: map[schema.GroupVersionResource]generic{},
		newInformer: func(resource schema.GroupVersionResource) toolscache.SharedIndexInformer {
			source := informers.ListWatch(client.Resource(resource).Namespace(namespace), tweak)
			return c.NewInformer(toolscache.ToListWatcherWithWatchListSemantics(source, client), &unstructured.Unstructured{}, resync,
				toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
		},
	}
}

type factory struct {
	newInformer func(schema.GroupVersionResource) toolscache.SharedIndexInformer
	running     sync.WaitGroup

	mu           sync.Mutex
	all, started map[schema.GroupVersionResource]generic
	shutDown     bool
}

type generic struct {
	informer toolscache.SharedIndexInformer
	resource schema.GroupVersionResource
}

func (g generic) Informer() toolscache.SharedIndexInformer { return g.informer }

func (g generic) Lister() toolscache.GenericLister {
	return dynamiclister.NewRuntimeObjectShim(dynamiclister.New(g.informer.GetIndexer(), g.resource))
}

func (f *factory) ForResource(resource schema.GroupVersionResource) clientinformers.GenericInformer {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, ok := f.all[resource]; !ok {
		f.all[resource] = generic{f.newInformer(resource), resource}
	}
	return f.all[resource]
}

func (f *factory) Start(stop <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for resource, g := range f.all {
		if _, started := f.started[resource]; !started && !f.shutDown {
			f.started[resource] = g
			f.running.Go(func() { g.informer.Run(stop) })
		}
	}
}

func (f *factory) WaitForCacheSync(stop <-chan struct{}) map[schema.GroupVersionResource]bool {
	f.mu.Lock()
	started := maps.Clone(f.started)
	f.mu.Unlock()
	synced := map[schema.GroupVersionResource]bool{}
	for resource, g := range started {
		synced[resource] = toolscache.WaitForCacheSync(stop, g.informer.HasSynced)
	}
	return synced
}

func (f *factory) Shutdown() {
	f.mu.Lock()
	f.shutDown = true
	f.mu.Unlock()
	f.running.Wait()
}
