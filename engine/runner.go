package engine

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
)

// handlerRunners holds the runners by handler name. The map is replaced, never edited, under the executor's mu.
type handlerRunners struct {
	atomic.Pointer[map[string]*handlerRunner]
}

// Deliver queues a key from a watch.
func (r *handlerRunners) Deliver(handler string, key object.Key, cause object.Cause) {
	switch runner := (*r.Load())[handler]; {
	case runner == nil:
	case cause.Mapped:
		runner.mapQueue.Deliver(key, cause)
	default:
		runner.queue.Deliver(key, cause)
	}
}

// handlerRunner runs the handler that has one name in the spec. Its queue outlives the instances that reloads build,
// so that an old and a new instance never reconcile the same key at once.
type handlerRunner struct {
	log *slog.Logger
	// mapQueue holds the keys of mapped watches until the handler's map functions have turned them into its own.
	queue, mapQueue *queue.Queue
	registerer      prometheus.Registerer

	// The rest is guarded by the executor's mu.

	instance *instance
	// formerKinds are the kinds that the handler's watches once queued and no longer do. Their keys may still wait.
	formerKinds sets.Set[schema.GroupKind]
	// background is the context of the instance's [Runner]. It is nil or done unless that has started in this term.
	background     context.Context
	stopBackground context.CancelFunc
	// stopServer is nil until an instance has been a [Server].
	stopServer context.CancelFunc
}

func (e *executor) newRunner(name string) *handlerRunner {
	e.metrics.AddHandler(name)
	log := e.options.Log.With("handler", name)
	count := func(outcome report.Outcome, took time.Duration) { e.metrics.Reconciled(name, outcome, took) }
	// A failed call of a map function counts as a failed reconcile of its handler.
	countFailure := func(outcome report.Outcome, took time.Duration) {
		if outcome != report.Succeeded {
			count(outcome, took)
		}
	}
	return &handlerRunner{
		log:        log,
		queue:      queue.New(queue.Config{Name: name, Log: log, History: &e.history, Reconciled: count}),
		mapQueue:   queue.New(queue.Config{Name: name + " (map)", Log: log, History: &e.history, Reconciled: countFailure}),
		registerer: prometheus.WrapRegistererWith(prometheus.Labels{"handler": name}, e.options.Metrics),
	}
}

func (r *handlerRunner) queues() [2]*queue.Queue { return [2]*queue.Queue{r.queue, r.mapQueue} }

// setInstance replaces the running instance, unless that was built from the same inputs. It reports whether it did.
// A new instance is left paused, because the watches that belong to it have not been started yet.
func (r *handlerRunner) setInstance(in *instance) (replaced bool) {
	old := r.instance
	if old != nil {
		r.formerKinds = r.formerKinds.Union(old.queuedKinds()).Difference(in.queuedKinds())
	}
	if replaced = old == nil || !old.sameAs(in); replaced {
		r.pause()
		r.stopInstance()
		r.instance = in
		in.client.attach(r.queue)
		if collector, ok := in.handler.(prometheus.Collector); ok {
			if err := r.registerer.Register(collector); err != nil {
				r.log.Error("the handler's metrics are not exported", "error", err)
			}
		}
	} else {
		old.inputs.watches.Store(in.inputs.watches.Load())
	}

	current, formerKinds, queued := r.instance, r.formerKinds, in.queuedKinds()
	callContext := func(ctx context.Context, key object.Key) context.Context {
		current.client.watches.Active.Notify()
		return withLogger(expression.WithMeter(ctx, current.client.watches.Meter), r.log, Key(key))
	}
	r.queue.SetWork(queue.Work{
		Workers: in.inputs.entry.Workers, Timeout: in.inputs.entry.Timeout,
		Handle: func(ctx context.Context, key object.Key) (time.Duration, error) {
			kind, group := key.GroupKind(), schema.GroupKind{Group: key.Group, Kind: kinds.Wildcard}
			if formerKinds.HasAny(kind, group) && !queued.HasAny(kind, group) && !current.client.watchesKind(kind) {
				return 0, nil
			}
			result, err := current.handler.Handle(callContext(ctx, key), Key(key))
			if errors.Is(err, ErrKindNotServed) && queued.Has(group) && !queued.Has(kind) && current.client.watches.Version(current.client.handler, kind) == "" {
				return 0, nil // The kind has left its group. If it comes back, a new watch queues its objects.
			}
			return result.RequeueAfter, err
		},
	})
	r.mapQueue.SetWork(queue.Work{
		Workers: in.inputs.entry.Workers, Timeout: in.inputs.entry.Timeout,
		Handle: func(ctx context.Context, key object.Key) (time.Duration, error) {
			return 0, current.client.enqueueMapped(callContext(ctx, key), Key(key))
		},
	})
	return replaced
}

func (in *instance) sameAs(other *instance) bool {
	return in.sameConfig(other) && (!in.sawWatches || reflect.DeepEqual(in.inputs.watches.Load(), other.inputs.watches.Load()))
}

func (in *instance) sameConfig(other *instance) bool {
	a, b := in.inputs.entry, other.inputs.entry
	if in.inputs.readDigest.Load() && (a.Confirm != b.Confirm || in.inputs.digest() != other.inputs.digest()) {
		return false
	}
	return a.Type == b.Type && a.ReportsReady() == b.ReportsReady() && bytes.Equal(a.Config, b.Config) &&
		in.client.conn == other.client.conn && reflect.DeepEqual(in.client.confinement, other.client.confinement)
}

func (in *instance) queuedKinds() sets.Set[schema.GroupKind] {
	queued := sets.New[schema.GroupKind]()
	for _, w := range *in.inputs.watches.Load() {
		queued.Insert(w.Subject().GroupKind())
	}
	return queued
}

// stopInstance stops the running instance's background work, server and watches, and unregisters its metrics.
func (r *handlerRunner) stopInstance() {
	if r.instance == nil {
		return
	}
	if r.stopBackground != nil {
		r.stopBackground()
	}
	if r.stopServer != nil {
		r.stopServer()
	}
	r.instance.client.detach()
	if collector, ok := r.instance.handler.(prometheus.Collector); ok {
		r.registerer.Unregister(collector)
	}
}

// serve starts a new instance's server, if it is one.
func (r *handlerRunner) serve(runs *backgroundRuns) {
	if server, ok := r.instance.handler.(Server); ok {
		var ctx context.Context
		ctx, r.stopServer = context.WithCancel(connection.WithoutLeadership(context.Background()))
		runs.start(ctx, r.instance.client.handler, server.Serve, r.instance.client.log)
	}
}

func (r *handlerRunner) pause() {
	r.queue.Pause()
	r.mapQueue.Pause()
}

func (r *handlerRunner) resume(term context.Context, heldNamespaces []string, runs *backgroundRuns) {
	r.queue.Resume(term, heldNamespaces...)
	r.mapQueue.Resume(term)
	if runner, ok := r.instance.handler.(Runner); ok && (r.background == nil || r.background.Err() != nil) {
		r.background, r.stopBackground = context.WithCancel(term)
		runs.start(r.background, r.instance.client.handler, runner.Run, r.log)
	}
}
