// Package crcache is a cache for controller-runtime that holds objects packed, and that whoever runs the operator can
// scope from a file:
//
//	mgr, err := ctrl.NewManager(config, ctrl.Options{
//		NewCache: crcache.New(crcache.Options{SpecFile: "/etc/cache/spec.yaml"}),
//	})
//
// With no spec it behaves as controller-runtime's own cache does, and honours the manager's cache options. A spec
// changes what is cached, and with it which objects cause events. It does not change what a read returns: whatever the
// cache cannot answer is read from the API server. docs/crcache.md describes the spec, and lists what differs.
//
// Every method is safe for concurrent use. Each event handler is called for one event at a time, on a goroutine of its
// own, and is given objects that no one else holds.
package crcache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/watchwright/watchwright/internal/connection"
)

// Options configures a cache. The zero value caches every kind whole.
type Options struct {
	// SpecFile is the path of a watch spec, which is read again whenever it changes. Default: no spec.
	SpecFile string

	// Elected returns a channel that is closed once this replica leads, as Manager.Elected does. Backfill, the only
	// part of the cache that writes, waits for it. It is called after the cache has started.
	//
	// Default: the replica leads once it has added an event handler, because a manager starts its controllers only
	// after it has won the election. Set Elected if a controller warms up or needs no leader election.
	Elected func() <-chan struct{}
}

// New returns a constructor for the NewCache field of a manager's options. The constructor fails if the spec cannot be
// read or is invalid.
func New(options Options) cache.NewCacheFunc {
	return func(config *rest.Config, managerOptions cache.Options) (cache.Cache, error) {
		c, err := newPackedCache(config, managerOptions, options)
		if err != nil {
			return nil, fmt.Errorf("crcache: %w", err)
		}
		return c, nil
	}
}

// packedCache implements cache.Cache. This file has its informers' life cycle, and reader.go has Get and List.
type packedCache struct {
	options  Options
	settings *settings
	// cluster serves discovery, namespace selectors and backfill.
	cluster *connection.Connection
	log     logr.Logger
	spec    atomic.Pointer[spec]
	started chan struct{}
	// handling is closed once any event handler has been added.
	handling    chan struct{}
	noteHandler func()
	running     sync.WaitGroup
	// catchUpLimit is defaultCatchUpLimit, except in a test.
	catchUpLimit time.Duration

	mu        sync.RWMutex
	informers map[informerKey]*informer
	// ctx is nil until Start is called.
	ctx context.Context
}

// informerKey names an informer. As in controller-runtime, each form of a kind has its own, because a Go type drops the
// fields that it does not know and a transform may treat each form differently.
type informerKey struct {
	kind schema.GroupVersionKind
	form form
}

func newPackedCache(config *rest.Config, managerOptions cache.Options, options Options) (*packedCache, error) {
	settings, err := newSettings(config, managerOptions)
	if err != nil {
		return nil, err
	}
	c := &packedCache{
		options: options, settings: settings, log: logf.Log.WithName("crcache"), catchUpLimit: defaultCatchUpLimit,
		started: make(chan struct{}), handling: make(chan struct{}), informers: map[informerKey]*informer{},
	}
	c.noteHandler = sync.OnceFunc(func() { close(c.handling) })
	if err := c.loadSpec(); err != nil {
		return nil, err
	}
	c.cluster, err = connection.Connect(settings.connection, slog.New(logr.ToSlogHandler(c.log)), nil)
	return c, err
}

// NeedLeaderElection tells the manager that standbys run their caches too.
func (c *packedCache) NeedLeaderElection() bool { return false }

func (c *packedCache) elected() <-chan struct{} {
	if c.options.Elected != nil {
		return c.options.Elected()
	}
	return c.handling
}

// Start runs the informers until ctx ends.
func (c *packedCache) Start(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	c.mu.Lock()
	if c.ctx != nil {
		c.mu.Unlock()
		return errors.New("informer already started")
	}
	c.ctx = ctx
	for _, i := range c.informers {
		c.run(i)
	}
	c.mu.Unlock()
	defer sizes.add(c)()
	close(c.started)

	err := c.followSpec(ctx)
	c.mu.Lock() // No informer starts after this.
	stop()
	c.mu.Unlock()
	c.running.Wait()
	c.cluster.Wait()
	return err
}

// run starts an informer if the cache is running. The caller must hold c.mu.
func (c *packedCache) run(i *informer) {
	if ctx := c.ctx; ctx != nil && ctx.Err() == nil {
		c.running.Go(func() { i.run(ctx) })
	}
}

func (c *packedCache) hasStarted() bool { return closed(c.started) }

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (c *packedCache) all() []*informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.informers))
}

// WaitForCacheSync waits until the cache has started and its informers have synced.
func (c *packedCache) WaitForCacheSync(ctx context.Context) bool {
	select {
	case <-c.started:
	case <-ctx.Done():
		return false
	}
	for _, i := range c.all() {
		if !i.awaitSync(ctx) && !closed(i.removed) {
			return false
		}
	}
	return true
}

// GetInformer returns the informer for an object's kind and form, and starts it if need be.
func (c *packedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	key, err := c.keyOf(obj)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, key, opts)
}

// GetInformerForKind returns the informer for a kind's Go type.
func (c *packedCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	obj, err := c.settings.Scheme.New(kind)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, informerKey{kind, formOf(obj)}, opts)
}

func (c *packedCache) getInformer(ctx context.Context, key informerKey, opts []cache.InformerGetOption) (cache.Informer, error) {
	var options cache.InformerGetOptions
	for _, opt := range opts {
		opt(&options)
	}
	i, err := c.informerFor(key, true)
	if err == nil && c.hasStarted() && (options.BlockUntilSynced == nil || *options.BlockUntilSynced) {
		err = i.syncError(ctx)
	}
	if err != nil {
		return nil, err
	}
	return i, nil
}

func (i *informer) syncError(ctx context.Context) error {
	if i.awaitSync(ctx) {
		return nil
	}
	return apierrors.NewTimeoutError(fmt.Sprintf("failed waiting for the informer of %s to sync", i.kind.GroupKind()), 0)
}

func (c *packedCache) keyOf(obj runtime.Object) (informerKey, error) {
	kind, err := apiutil.GVKForObject(obj, c.settings.Scheme)
	return informerKey{kind, formOf(obj)}, err
}

func (c *packedCache) informerFor(key informerKey, create bool) (*informer, error) {
	c.mu.RLock()
	i := c.informers[key]
	c.mu.RUnlock()
	switch {
	case i != nil:
		return i, nil
	case !create:
		return nil, &cache.ErrResourceNotCached{GVK: key.kind}
	}
	// This may ask discovery, so it must not hold up the reads of other kinds.
	i, err := newInformer(c, key)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if first := c.informers[key]; first != nil {
		return first, nil
	}
	c.informers[key] = i
	c.run(i)
	return i, nil
}

// RemoveInformer stops the informer for an object's kind and form, if there is one.
func (c *packedCache) RemoveInformer(_ context.Context, obj client.Object) error {
	key, err := c.keyOf(obj)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.informers[key]; i != nil {
		close(i.removed)
		delete(c.informers, key)
	}
	return nil
}

// IndexField lets List select by the values that a function extracts. The first such List builds the index.
func (c *packedCache) IndexField(_ context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	key, err := c.keyOf(obj)
	if err != nil {
		return err
	}
	i, err := c.informerFor(key, true)
	if err != nil {
		return err
	}
	return i.addIndexes(map[string]client.IndexerFunc{fieldIndexPrefix + field: extract})
}

// cachedUID returns an object's UID from any informer of its kind, or "".
func (c *packedCache) cachedUID(kind schema.GroupKind, namespace, name string) types.UID {
	for _, i := range c.all() {
		if i.kind.GroupKind() != kind {
			continue
		}
		namespace := i.resource.Scope(namespace)
		if p := i.partitionFor(namespace); p != nil && closed(p.synced) {
			return p.current.Load().CachedUID(namespace, name)
		}
	}
	return ""
}
