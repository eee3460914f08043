// Package crcache is a cache for controller-runtime that holds objects packed, and on disk, so that an operator's memory
// hardly grows with the cluster:
//
//	mgr, err := ctrl.NewManager(config, ctrl.Options{
//		NewCache: crcache.New(crcache.Options{SpillDir: "/var/cache/operator"}),
//	})
//
// It behaves as controller-runtime's own cache does, and honours the manager's cache options. An optional spec changes
// what is cached, and with it which objects cause events. It does not change what a read returns: whatever the cache
// cannot answer is read from the API server. docs/crcache.md describes the spec, and lists what differs. For an operator
// on plain client-go, see the package informers.
//
// Every method is safe for concurrent use. Each event handler is called for one event at a time, on a goroutine of its
// own, and is given whole objects that no one else holds.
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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	packed "github.com/watchwright/watchwright/crcache/internal/pinned/cache"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/kinds"
)

// Options configures a cache. The zero value caches every kind whole.
type Options struct {
	// SpecFile is the path of a watch spec, which is read again whenever it changes. Default: no spec.
	SpecFile string
	// SpillDir is a directory for a file that holds objects, encrypted, beyond the first MiB of each informer. Default:
	// every object stays in memory.
	SpillDir string
	// SpillLimit is the most bytes that the file takes. Further objects stay in memory. Default: 4 GiB.
	SpillLimit int64
}

// New returns a constructor for the NewCache field of a manager's options. The constructor fails if the spec cannot be
// read or is invalid, or if it cannot make a file in SpillDir.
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
	// cluster serves discovery and namespace selectors, and has the spill file.
	cluster *packed.Pool
	log     logr.Logger
	spec    atomic.Pointer[spec]
	started chan struct{}
	// specInvalid says that the file no longer holds the spec that is in effect.
	specInvalid atomic.Bool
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
		started: make(chan struct{}), informers: map[informerKey]*informer{},
	}
	if err := c.loadSpec(); err != nil {
		return nil, err
	}
	c.cluster, err = newClusterPool(settings, options, slog.New(logr.ToSlogHandler(c.log)))
	return c, err
}

func newClusterPool(s *settings, options Options, log *slog.Logger) (*packed.Pool, error) {
	client, err := metadata.NewForConfigAndClient(s.connection, s.HTTPClient)
	if err != nil {
		return nil, err
	}
	pool := &packed.Pool{Source: packed.Clients{Metadata: client}, Log: log}
	if pool.Kinds, err = kinds.ConnectOver(s.connection, s.HTTPClient); err == nil && options.SpillDir != "" {
		pool.Spill, err = store.OpenSpill(options.SpillDir, options.SpillLimit, log)
	}
	return pool, err
}

// SetCatchUpLimit is for tests, which call it before the cache has an informer.
func (c *packedCache) SetCatchUpLimit(limit time.Duration) { c.catchUpLimit = limit }

// NeedLeaderElection tells the manager that standbys run their caches too.
func (c *packedCache) NeedLeaderElection() bool { return false }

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
	defer c.cluster.Spill.Remove()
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
		if i.awaitSync(ctx) != nil && !closed(i.removed) {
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
		err = i.awaitSync(ctx)
	}
	if err != nil {
		return nil, err
	}
	return i, nil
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
