// Package informers gives an operator on plain client-go informers that hold their objects packed, and on disk:
//
//	packed, err := informers.New(informers.Options{SpillDir: "/var/cache/operator"})
//	defer packed.Close()
//	err = informers.Use(packed, factory, &corev1.Secret{}, client.CoreV1().Secrets(""))
//
// Each is client-go's own SharedIndexInformer, with objects packed on the way in and decoded on the way out. So events,
// indexes, resyncs and tombstones are those of the operator's version of client-go. As there, readers share objects and
// must not change them. An object is decoded again only once nobody holds it.
//
// If the file fails a read, a method that can return an error does. Store.List, an index function and an event handler
// cannot, and leaving the object out would look like its deletion, so they panic.
package informers

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/spillmetrics"
)

// Options configures a [Cache]. The zero value holds every object in memory, packed.
type Options struct {
	// SpillDir is a directory for a file that holds objects, encrypted, beyond the first MiB of each informer.
	SpillDir string
	// SpillLimit is the most bytes that the file takes. Further objects stay in memory. Default: 4 GiB.
	SpillLimit int64
}

// Cache makes informers that share one file. It is safe for concurrent use.
type Cache struct{ spill *store.Spill }

// New fails if it cannot make a file in the directory.
func New(options Options) (*Cache, error) {
	if options.SpillDir == "" {
		return &Cache{}, nil
	}
	spill, err := store.OpenSpill(options.SpillDir, options.SpillLimit, slog.New(logr.ToSlogHandler(klog.Background())))
	if err != nil {
		return nil, err
	}
	return &Cache{spill}, nil
}

// Close removes the file from its directory. The informers go on working.
func (c *Cache) Close() { c.spill.Remove() }

// Metrics returns the file's metrics, for the operator's registry.
func (c *Cache) Metrics() prometheus.Collector {
	return &spillmetrics.Collector{Files: func(yield func(*store.Spill) bool) {
		if c.spill != nil {
			yield(c.spill)
		}
	}}
}

// Factory is any generated informer factory. Clientset is the type of its client.
type Factory[Clientset any, New ~func(Clientset, time.Duration) toolscache.SharedIndexInformer] interface {
	InformerFor(obj runtime.Object, newFunc New) toolscache.SharedIndexInformer
}

// Client is any generated or dynamic client for one resource.
type Client[List runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (List, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Use makes a factory's informer for one kind a packed one. It fails if the factory already has an informer for that kind.
//
// The factory's resync period and transform apply. It does not reveal its namespace or its list options, so give a client
// for the same namespace, and the same tweaks.
func Use[Clientset any, New ~func(Clientset, time.Duration) toolscache.SharedIndexInformer, List runtime.Object](
	c *Cache, factory Factory[Clientset, New], example runtime.Object, client Client[List], tweaks ...func(*metav1.ListOptions),
) error {
	var used bool
	factory.InformerFor(example, func(clientset Clientset, resync time.Duration) toolscache.SharedIndexInformer {
		used = true
		source := toolscache.ToListWatcherWithWatchListSemantics(ListWatch(client, tweaks...), clientset)
		return c.NewInformer(source, example, resync, toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
	})
	if !used {
		return fmt.Errorf("the factory already has an informer for %T: call Use before anything asks for that kind", example)
	}
	return nil
}

// ListWatch lists and watches through a client. Each tweak that is not nil edits the options of every request.
func ListWatch[List runtime.Object](client Client[List], tweaks ...func(*metav1.ListOptions)) *toolscache.ListWatch {
	tweaked := func(opts metav1.ListOptions) metav1.ListOptions {
		for _, tweak := range tweaks {
			if tweak != nil {
				tweak(&opts)
			}
		}
		return opts
	}
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, tweaked(opts))
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return client.Watch(ctx, tweaked(opts))
		},
	}
}
