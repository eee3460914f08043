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
	// executor runs the specs that the operator has given: those in files and ConfigMaps, and that of Load.
	*executor
	started atomic.Bool

	// tenants is nil unless WatchSpec objects are run.
	tenants *tenants

	specs *specs.Set[*build]
	files *specfile.Follower // nil unless specs come from files
	// configMapsRead says that the first list of the ConfigMaps that hold specs has been loaded, or has failed.
	configMapsRead atomic.Bool
	sourcesChanged async.Signal
	// sources is written under mu, and is atomic so that Ready never waits.
	sources atomic.Pointer[[]specs.Status]
}

// process holds what all the executors of an engine share.
type process struct {
	options Options
	metrics *observe.Metrics
	history observe.History
	leader  *leader.Elector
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
	p := &process{options: options, metrics: observe.NewMetrics()}
	conn, err := options.connect(p.metrics.Request)
	if err != nil {
		return nil, err
	}
	if conn.Spill, err = options.openSpill(); err != nil {
		return nil, err
	}
	if p.leader, err = options.elector(); err != nil {
		return nil, err
	}
	conn.Leader = p.leader
	e := &Engine{executor: p.newExecutor(conn, watches.Config{Shard: object.Shard(options.Shard)}), sourcesChanged: async.NewSignal()}
	e.specs = specs.NewSet(specRuntime{e}, options.Log)
	e.sources.Store(&[]specs.Status{})
	if o := options.WatchSpecs; o != nil {
		if e.tenants, err = newTenants(e.executor, *o); err != nil {
			return nil, err
		}
	}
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
	for _, collector := range append(e.metrics.Collectors(), gauges{e}, exports{e}, streamedExports{exports{e}}) {
		if err := options.Metrics.Register(collector); err != nil {
			return nil, fmt.Errorf("registering metrics: %w", err)
		}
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
	defer e.conn.Spill.Remove()
	defer e.stop()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var group sync.WaitGroup
	e.followSources(ctx, &group)
	if e.tenants != nil {
		group.Go(func() { e.tenants.run(ctx) })
	}
	group.Go(func() { e.leader.Run(ctx, e.lead) })
	group.Go(func() { e.followChanges(ctx) })
	var err error
	if e.webhooks != nil {
		err = e.webhooks.Run(ctx)
		cancel(err) // If they have failed, the rest stops too.
	}
	group.Wait()
	if !errors.Is(err, context.Canceled) {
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

// lead lets the handlers work until term ends, and reports whether all their Run calls have then returned.
func (e *Engine) lead(term context.Context) bool {
	for _, x := range e.executors() {
		x.changed.Notify()
	}
	for _, t := range e.tenants.all() {
		t.wake.Notify()
	}
	<-term.Done()

	deadline, cancel := context.WithTimeout(context.WithoutCancel(term), drainTimeout)
	defer cancel()
	drained := true
	for _, x := range e.executors() {
		drained = x.drain(deadline) && drained
	}
	return drained
}
