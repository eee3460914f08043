package crcache

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/crcache/internal/objects"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/kinds"
)

// These are controller-runtime's conventions for an index that List can use, which callers of AddIndexers follow: its
// name has the first prefix, and its values for a lookup across namespaces have the second.
const fieldIndexPrefix, allNamespacesPrefix = "field:", "__all_namespaces/"

// informer implements cache.Informer for one form of one kind.
type informer struct {
	codec
	syncState
	// shared serves the readers that ask for no copy.
	shared   objects.Shared
	cache    *packedCache
	log      logr.Logger
	client   rest.Interface
	resource kinds.Resource
	// partitions never changes. It has one for each namespace that the manager's options name, with "" for the rest.
	partitions map[string]*partition

	removed, stopped chan struct{}

	mu       sync.RWMutex
	indexes  map[string]func(*store.Entry) []string
	handlers map[*handler]bool
}

func newInformer(c *packedCache, key informerKey) (*informer, error) {
	mapping, err := c.settings.Mapper.RESTMapping(key.kind.GroupKind(), key.kind.Version)
	if err != nil {
		return nil, err
	}
	i := &informer{
		cache: c, log: c.log.WithValues("kind", key.kind.GroupKind().String()),
		resource:   kinds.Resource{Kind: key.kind, Plural: mapping.Resource.Resource, Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace},
		partitions: map[string]*partition{},
		syncState:  newSyncState(), removed: make(chan struct{}), stopped: make(chan struct{}),
		indexes: map[string]func(*store.Entry) []string{}, handlers: map[*handler]bool{},
	}
	if i.codec, err = newCodec(key, c.settings.Scheme); err != nil {
		return nil, err
	}
	i.shared.Type = i.goType
	if i.client, err = newRESTClient(c.settings, key.kind); err != nil {
		return nil, err
	}
	for namespace, config := range c.settings.partitions(key.kind, i.resource.Namespaced) {
		i.partitions[namespace] = newPartition(newSource(i, namespace, config))
	}
	return i, nil
}

// run returns once ctx has ended or the informer has been removed, and its handlers have returned.
func (i *informer) run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, p := range i.partitions {
		running.Go(func() { p.run(ctx) })
	}
	running.Go(func() {
		for _, p := range i.partitions {
			select {
			case <-p.synced:
			case <-ctx.Done():
				return
			}
		}
		i.markSynced()
	})
	select {
	case <-ctx.Done():
	case <-i.removed:
	}
	stop()
	running.Wait()

	i.mu.Lock()
	close(i.stopped)
	handlers := i.handlers
	i.handlers = nil
	i.mu.Unlock()
	for h := range handlers {
		h.stop()
		h.running.Wait()
	}
}

// partitionFor returns nil for a namespace that the manager's options leave out.
func (i *informer) partitionFor(namespace string) *partition {
	if p := i.partitions[namespace]; p != nil {
		return p
	}
	return i.partitions[cache.AllNamespaces]
}

// awaitSync fails if ctx ends, or the informer stops, before it has synced.
func (i *informer) awaitSync(ctx context.Context) error {
	if closed(i.synced) {
		return nil
	}
	select {
	case <-i.synced:
	case <-i.stopped:
	case <-ctx.Done():
	}
	if i.HasSynced() {
		return nil
	}
	return apierrors.NewTimeoutError(fmt.Sprintf("failed waiting for the informer of %s to sync", i.kind.GroupKind()), 0)
}

func (i *informer) Name() string    { return "crcache informer of " + i.kind.String() }
func (i *informer) IsStopped() bool { return closed(i.stopped) }

func (i *informer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(to toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	h := newHandler(i, to, options)
	i.mu.Lock()
	if i.IsStopped() {
		i.mu.Unlock()
		return nil, fmt.Errorf("cannot add a handler: the %s has stopped", i.Name())
	}
	i.handlers[h] = true
	i.mu.Unlock()
	for _, p := range i.partitions {
		p.attach(h)
	}
	return h, nil
}

// RemoveEventHandler drops the handler's backlog. It does not wait for a call in progress.
func (i *informer) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	h, ok := registration.(*handler)
	if !ok || h.informer != i {
		return errors.New("the registration is not one of this informer's")
	}
	h.stop()
	for _, p := range i.partitions {
		p.detach(h)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.handlers, h)
	return nil
}

func (i *informer) AddIndexers(indexers toolscache.Indexers) error {
	indexes := map[string]client.IndexerFunc{}
	for name, index := range indexers {
		indexes[name] = func(obj client.Object) (values []string) {
			keys, err := index(obj)
			if err != nil {
				i.log.Error(err, "An index function failed", "index", name, "object", client.ObjectKeyFromObject(obj))
			}
			for _, key := range keys {
				if value, ok := strings.CutPrefix(key, allNamespacesPrefix); ok {
					values = append(values, value)
				}
			}
			return values
		}
	}
	return i.addIndexes(indexes)
}

func (i *informer) addIndexes(indexes map[string]client.IndexerFunc) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.IsStopped() {
		return fmt.Errorf("cannot add an index: the %s has stopped", i.Name())
	}
	for name := range indexes {
		if i.indexes[name] != nil {
			return fmt.Errorf("indexer conflict: %s already has the index %s", i.kind.GroupKind(), name)
		}
	}
	for name, extract := range indexes {
		i.indexes[name] = func(body *store.Entry) []string {
			obj, err := i.decode(body)
			if err != nil {
				i.log.Error(err, "Leaving an object out of an index", "index", name)
				return nil
			}
			return extract(obj)
		}
	}
	return nil
}
