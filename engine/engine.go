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
	"k8s.io/client-go/dynamic"

	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/leader"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/engine/internal/webhook"
	"github.com/watchwright/watchwright/watchconfig"
)

// drainTimeout bounds the wait for cancelled runs at the end of a term. Their writes are refused anyway.
const drainTimeout = 5 * time.Second

// Engine runs a spec. Its methods are safe for concurrent use.
type Engine struct {
	options  Options
	reader   cache.Reader
	watches  *watches.Set
	metrics  *observe.Metrics
	history  observe.History
	elector  *leader.Elector // nil without leader election
	webhooks *webhook.Server // nil unless they are served
	// fromFile is what New read, until the file is followed.
	fromFile *watchconfig.Spec
	// changed asks for a call to settle.
	changed chan struct{}
	started atomic.Bool
	// term is the latest term of leadership, which may be over, or nil.
	term atomic.Pointer[context.Context]
	// slots is replaced, never edited, under mu.
	slots atomic.Pointer[map[string]*slot]

	mu sync.Mutex
	// loaded is the last good spec; while running, it is in effect.
	loaded    *build
	running   bool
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
	e := &Engine{options: options, metrics: observe.NewMetrics(), changed: make(chan struct{}, 1)}
	e.slots.Store(&map[string]*slot{})

	clients, err := options.connect(e.metrics.Request)
	if err != nil {
		return nil, err
	}
	e.reader = cache.Reader{Clients: clients, Caches: cache.NewPool(clients)}
	e.watches = watches.NewSet(watches.Config{
		Reader: e.reader, Shard: object.Shard(options.Shard),
		Log: options.Log, History: &e.history, Metrics: e.metrics,
		Deliver: e.deliver, Changed: e.signal,
		MayWrite: func() error { _, err := e.writeTerm(); return err },
	})
	if options.LeaderElection != nil {
		if e.elector, err = options.elector(); err != nil {
			return nil, err
		}
	}
	if o := options.Webhooks; o.BindAddress != "" {
		if e.webhooks, err = e.newWebhookServer(); err != nil {
			return nil, err
		}
	} else if o.CertDir != "" || o.Secret != "" {
		options.Log.Warn("webhooks are not served: they have a certificate but no bind address")
	}
	if options.SpecFile != "" {
		if e.fromFile, err = watchconfig.Load(options.SpecFile); err != nil {
			return nil, err
		}
		if err := e.Load(e.fromFile); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(options.Metrics.Register(e.metrics), options.Metrics.Register(gauges{e})); err != nil {
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	return e, nil
}

func (e *Engine) newWebhookServer() (server *webhook.Server, err error) {
	o, client := e.options.Webhooks, e.reader.Clients.Dynamic
	if config := e.reader.Clients.Config; config != nil {
		// Certificates are a few objects that are edited as maps, which the packing client does not give.
		if client, err = dynamic.NewForConfig(config); err != nil {
			return nil, err
		}
	}
	return webhook.New(webhook.Options{
		BindAddress: o.BindAddress, CertDir: o.CertDir, Secret: o.Secret, Hosts: o.Hosts,
		MinTLSVersion: o.MinTLSVersion, CipherSuites: o.CipherSuites,
		Dynamic: client, Log: e.options.Log, Metrics: e.options.Metrics,
	})
}

// Run works until ctx ends, then stops the handlers, gives up the Lease and returns nil. It returns an
// error only for what no retry would mend, such as an address in use. An engine runs once.
func (e *Engine) Run(ctx context.Context) error {
	if e.started.Swap(true) {
		return errors.New("the engine has already been run")
	}
	e.start()
	defer e.stop()

	group, ctx := errgroup.WithContext(ctx)
	if e.options.SpecFile != "" {
		group.Go(func() error { return watchconfig.Follow(ctx, e.options.SpecFile, e.reload) })
	}
	if e.webhooks != nil {
		group.Go(func() error { return e.webhooks.Run(ctx) })
	}
	group.Go(func() error {
		if e.elector != nil {
			return e.elector.Run(ctx, e.lead)
		}
		e.lead(ctx)
		return nil
	})
	group.Go(func() error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-e.changed:
				e.mu.Lock()
				e.settle()
				e.mu.Unlock()
			}
		}
	})
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Ready returns nil once a spec is in effect and the webhooks, if any, serve. It depends on no watch:
// one kind's trouble must not take admission away from all.
func (e *Engine) Ready() error {
	e.mu.Lock()
	running, loaded := e.running, e.loaded != nil
	e.mu.Unlock()
	switch {
	case !running:
		return errors.New("the engine is not running")
	case !loaded:
		return errors.New("no spec is loaded")
	case e.webhooks != nil:
		return e.webhooks.Ready()
	}
	return nil
}

func (e *Engine) start() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running = true
	if e.loaded != nil {
		e.apply(e.loaded)
	}
}

func (e *Engine) stop() {
	e.mu.Lock()
	e.apply(&build{})
	e.running = false
	e.mu.Unlock()
	e.watches.Stop()
	e.reader.Caches.Wait()
}

// lead lets the handlers work until term ends.
func (e *Engine) lead(term context.Context) {
	if e.elector != nil {
		e.options.Log.Info("leading")
		defer e.options.Log.Info("no longer leading")
	}
	e.term.Store(&term)
	e.watches.Lead(term)
	e.signal()
	<-term.Done()

	drain, cancel := context.WithTimeout(context.WithoutCancel(term), drainTimeout)
	defer cancel()
	for _, s := range *e.slots.Load() {
		s.queue.Drain(drain)
	}
}

// leading returns the present term, or nil.
func (e *Engine) leading() context.Context {
	if term := e.term.Load(); term != nil && (*term).Err() == nil {
		return *term
	}
	return nil
}

// writeTerm returns the term that a write belongs to, or why there may be no write.
func (e *Engine) writeTerm() (context.Context, error) {
	term := e.leading()
	if term == nil {
		return nil, leader.ErrNotLeading
	}
	if e.elector != nil {
		return term, e.elector.Check()
	}
	return term, nil
}

func (e *Engine) signal() {
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// settle lets each handler run or holds it back, as its watches and the leadership stand. It needs e.mu.
func (e *Engine) settle() {
	e.watches.Settle()
	term, held := e.leading(), e.watches.Holding()
	for name, s := range *e.slots.Load() {
		if term == nil || len(held[name]) > 0 {
			s.queue.Pause()
		} else {
			s.resume(term)
		}
	}
}

func (e *Engine) deliver(handler string, key object.Key, cause object.Cause) {
	if s := (*e.slots.Load())[handler]; s != nil {
		s.queue.Deliver(key, cause)
	}
}
