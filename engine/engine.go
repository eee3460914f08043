package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/leader"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/engine/internal/webhook"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/watchdog"
	"github.com/watchwright/watchwright/watchconfig"
)

// drainTimeout bounds the wait for cancelled reconciles and Run calls. Their writes are refused anyway.
const drainTimeout = 5 * time.Second

// Engine runs a spec. Its methods are safe for concurrent use.
type Engine struct {
	options Options
	clientDeps
	metrics  *observe.Metrics
	history  observe.History
	leader   *leader.Elector
	webhooks *webhook.Server // nil unless they are served
	// fromFile is the spec that New read. It is cleared once the file is being followed.
	fromFile *watchconfig.Spec
	// changed asks for a call to pauseOrResume.
	changed    async.Signal
	started    atomic.Bool
	runners    handlerRunners
	background backgroundRuns
	// loading is held throughout a load, and taken before mu. Slow work is never done under mu, which probes need.
	loading sync.Mutex

	mu sync.Mutex
	// loaded is the last good spec. It is in effect while running is true. Both are written under mu, and are atomic
	// so that Ready never waits.
	loaded    atomic.Pointer[build]
	running   atomic.Bool
	reloadErr error
}

// New checks the options and loads the spec file, if there is one. It sends no request.
func New(options Options) (*Engine, error) {
	options.Log = cmp.Or(options.Log, slog.Default())
	options.Registry = cmp.Or(options.Registry, &Registry{})
	if options.Metrics == nil {
		options.Metrics = prometheus.NewRegistry()
	}
	if err := object.Shard(options.Shard).Validate(); err != nil {
		return nil, err
	}
	e := &Engine{options: options, metrics: observe.NewMetrics(), changed: async.NewSignal()}
	e.runners.Store(&map[string]*handlerRunner{})

	clients, err := options.connect(e.metrics.Request)
	if err != nil {
		return nil, err
	}
	if e.leader, err = options.elector(); err != nil {
		return nil, err
	}
	e.reader = cache.Reader{Clients: clients, Caches: cache.NewPool(clients, options.Log)}
	e.writer = apiclient.Writer{Clients: clients, Leader: e.leader, Caches: e.reader.Caches}
	e.watches = watches.NewSet(watches.Config{
		Reader: e.reader, Writer: e.writer, Leader: e.leader, Shard: object.Shard(options.Shard),
		Log: options.Log, History: &e.history, Metrics: e.metrics, Queues: &e.runners, Changed: e.changed,
	})
	if o := options.Webhooks; o.BindAddress != "" {
		e.webhooks, err = webhook.New(webhook.Options{
			BindAddress: o.BindAddress, CertDir: o.CertDir, Secret: o.Secret, Hosts: o.Hosts,
			MinTLSVersion: o.MinTLSVersion, CipherSuites: o.CipherSuites,
			Cluster: e.reader, Log: options.Log, Metrics: options.Metrics,
		})
		if err != nil {
			return nil, err
		}
	} else if o.CertDir != "" || o.Secret != "" {
		options.Log.Warn("webhooks are not served: they have a certificate but no bind address")
	}
	if options.SpecFile != "" {
		e.fromFile, err = watchdog.Run(context.Background(), watchdog.LoadTimeout, func() (*watchconfig.Spec, error) {
			return watchconfig.Load(options.SpecFile)
		})
		if err != nil {
			return nil, e.explainStall(err)
		}
		if err := e.Load(e.fromFile); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(options.Metrics.Register(e.metrics), options.Metrics.Register(gauges{e}), options.Metrics.Register(exports{e})); err != nil {
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	return e, nil
}

// Run works until ctx ends. It then stops the handlers, releases the Lease and returns nil. It returns an error only
// for what a retry cannot fix, such as an address in use. An engine can be run only once.
func (e *Engine) Run(ctx context.Context) error {
	if e.started.Swap(true) {
		return errors.New("the engine has already been run")
	}
	e.start()
	defer e.stop()

	group, ctx := errgroup.WithContext(ctx)
	if e.options.SpecFile != "" {
		group.Go(func() error {
			return watchconfig.Follow(ctx, e.options.SpecFile, func(spec *watchconfig.Spec, err error) { e.reload(ctx, spec, err) })
		})
	}
	if e.webhooks != nil {
		group.Go(func() error { return e.webhooks.Run(ctx) })
	}
	group.Go(func() error {
		e.leader.Run(ctx, e.lead)
		return nil
	})
	group.Go(func() error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-e.changed:
				e.mu.Lock()
				e.pauseOrResume()
				e.mu.Unlock()
			}
		}
	})
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Ready returns nil once a spec is in effect and the webhooks, if any, are being served. It depends on no watch,
// because a failure with one kind must not make admission unavailable for all.
func (e *Engine) Ready() error {
	switch {
	case !e.running.Load():
		return errors.New("the engine is not running")
	case e.loaded.Load() == nil:
		return errors.New("no spec is loaded")
	case e.webhooks != nil:
		return e.webhooks.Ready()
	}
	return nil
}

func (e *Engine) start() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running.Store(true)
	if b := e.loaded.Load(); b != nil {
		e.apply(b)
	}
}

func (e *Engine) stop() {
	e.mu.Lock()
	e.apply(&build{})
	e.running.Store(false)
	e.mu.Unlock()
	e.watches.Stop()
	e.reader.Caches.Wait()
}

// lead lets the handlers work until term ends, and reports whether all their Run calls have then returned.
func (e *Engine) lead(term context.Context) bool {
	e.changed.Notify()
	<-term.Done()

	drain, cancel := context.WithTimeout(context.WithoutCancel(term), drainTimeout)
	defer cancel()
	for _, r := range *e.runners.Load() {
		for _, q := range r.queues() {
			q.Drain(drain)
			// A standby gets no events, so keys left here would outlive their objects. The next term queues every object.
			q.Clear()
		}
	}
	return e.background.wait(drain)
}

// pauseOrResume runs each handler whose watches have synced, if the process leads, and pauses the others. The caller
// must hold e.mu.
func (e *Engine) pauseOrResume() {
	e.watches.Advance()
	term, held := e.leader.Term(), e.watches.Holding()
	for name, r := range *e.runners.Load() {
		if term == nil || len(held[name].Watches) > 0 {
			r.queue.Pause()
			r.mapQueue.Pause()
		} else {
			r.resume(term, held[name].Namespaces, &e.background)
		}
	}
}
