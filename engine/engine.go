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

	"github.com/watchwright/watchwright/engine/internal/leader"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/engine/internal/specs"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/engine/internal/webhook"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/specfile"
)

// drainTimeout bounds the wait for cancelled reconciles and Run calls. Their writes are refused anyway.
const drainTimeout = 5 * time.Second

// Engine runs specs. Its methods are safe for concurrent use.
type Engine struct {
	options Options
	clientDeps
	metrics  *observe.Metrics
	history  observe.History
	leader   *leader.Elector
	webhooks *webhook.Server // nil unless they are served
	// changed asks for a call to pauseOrResume.
	changed    async.Signal
	started    atomic.Bool
	runners    handlerRunners
	background backgroundRuns

	specs *specs.Set[*build]
	files *specfile.Follower // nil unless specs come from files
	// configMapsRead says that the first list of the ConfigMaps that hold specs has been loaded, or has failed.
	configMapsRead atomic.Bool
	sourcesChanged async.Signal

	// mu is taken after the lock of specs. Slow work is never done under it, because Status needs it.
	mu sync.Mutex
	// loaded holds the last good version of every source. It is in effect while running is true.
	loaded *build
	// replaying names the handlers that have a new instance, until a load has queued their objects again.
	replaying []string
	// sources and running are written under mu, and are atomic so that Ready never waits.
	sources atomic.Pointer[[]specs.Status]
	running atomic.Bool
}

// New checks the options and loads the spec files, if there are any. It sends no request.
func New(options Options) (*Engine, error) {
	options.Log = cmp.Or(options.Log, slog.Default())
	options.Registry = cmp.Or(options.Registry, &Registry{})
	if options.Metrics == nil {
		options.Metrics = prometheus.NewRegistry()
	}
	if err := errors.Join(object.Shard(options.Shard).Validate(), options.SpecConfigMaps.Validate()); err != nil {
		return nil, err
	}
	e := &Engine{options: options, metrics: observe.NewMetrics(), changed: async.NewSignal(), sourcesChanged: async.NewSignal(), loaded: &build{}}
	e.specs = specs.NewSet(specRuntime{e}, options.Log)
	e.sources.Store(&[]specs.Status{})
	e.runners.Store(&map[string]*handlerRunner{})

	var err error
	if e.conn, err = options.connect(e.metrics.Request); err != nil {
		return nil, err
	}
	if e.leader, err = options.elector(); err != nil {
		return nil, err
	}
	e.tls, e.conn.Leader = options.TLS, e.leader
	e.watches = watches.NewSet(watches.Config{
		Leader: e.leader, Shard: object.Shard(options.Shard),
		Log: options.Log, History: &e.history, Metrics: e.metrics, Queues: &e.runners, Changed: e.changed,
	})
	if o := options.Webhooks; o.BindAddress != "" {
		e.webhooks, err = webhook.New(webhook.Options{
			BindAddress: o.BindAddress, CertDir: o.CertDir, Secret: o.Secret, Hosts: o.Hosts,
			TLS: options.TLS, Cluster: e.conn, Log: options.Log, Metrics: options.Metrics,
		})
		if err != nil {
			return nil, err
		}
	} else if o.CertDir != "" || o.Secret != "" {
		options.Log.Warn("webhooks are not served: they have a certificate but no bind address")
	}
	if err := e.loadFiles(); err != nil {
		return nil, err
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
	e.followSources(ctx, group)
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

// Ready returns nil once a spec is in effect and the webhooks, if any, are being served. An empty directory, or a
// selector that matches no ConfigMap, counts as a spec. Ready depends on no spec's watch and on no one source, because
// one failure must not make admission unavailable for all.
func (e *Engine) Ready() error {
	if !e.running.Load() {
		return errors.New("the engine is not running")
	}
	if err := e.specsReady(); err != nil || e.webhooks == nil {
		return err
	}
	return e.webhooks.Ready()
}

func (e *Engine) start() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running.Store(true)
	e.apply(e.loaded)
}

func (e *Engine) stop() {
	e.mu.Lock()
	e.apply(&build{})
	e.running.Store(false)
	e.mu.Unlock()
	e.watches.Stop()
	e.conn.Wait()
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
			r.pause()
		} else {
			r.resume(term, held[name].Namespaces, &e.background)
		}
	}
}
