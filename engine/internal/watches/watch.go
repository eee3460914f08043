package watches

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchwright/watchwright/engine/internal/backfill"
	"github.com/watchwright/watchwright/engine/internal/history"
	"github.com/watchwright/watchwright/engine/internal/informer"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/route"
	"github.com/watchwright/watchwright/engine/internal/store"
	"github.com/watchwright/watchwright/internal/celrule"
	"github.com/watchwright/watchwright/internal/report"
	"github.com/watchwright/watchwright/watchconfig"
)

// ownerLookup bounds the wait to learn the owner's scope. Until it is known, owners count as namespaced.
const ownerLookup = 3 * time.Second

// Definition is a watch that is ready to start.
type Definition struct {
	watchconfig.Watch
	// OnDemand marks a watch that a handler asked for. It never holds that handler back.
	OnDemand bool

	scope informer.Scope
	when  *celrule.Rule
}

// Define does all the work on a watch that can fail.
func Define(w watchconfig.Watch) (d Definition, err error) {
	d.Watch = w
	if d.scope, err = informer.ScopeOf(w); err == nil && w.When != "" {
		d.when, err = celrule.Compile(w.When, "object", "oldObject")
	}
	if err != nil {
		return d, fmt.Errorf("watch %q: %w", w.Name, err)
	}
	return d, nil
}

// watch is one running version of a definition: a share in an informer and, while the process leads, a
// router and a backfill. A standby has neither, so its queues cannot grow.
type watch struct {
	Definition
	set  *Set
	stop context.CancelFunc
	// superseded says that a newer version has taken over the name, and with it the metrics.
	superseded atomic.Bool

	// Each of these is nil while there is none.
	informer atomic.Pointer[informer.Informer]
	router   atomic.Pointer[route.Router]
	backfill atomic.Pointer[backfill.Backfill]
}

func (w *watch) run(ctx context.Context) {
	cache, release := w.set.Reader.Caches.Acquire(w.shardedScope(ctx))
	defer release()
	defer cache.Subscribe(&informer.Listener{Status: w.set.Changed, Event: func(e informer.Event) {
		if e.Type != object.Resync && !w.superseded.Load() {
			w.set.Metrics.Event(w.Name, e.Type)
		}
	}})()
	w.informer.Store(cache)
	w.set.Changed()

	for {
		term, ok := w.set.awaitTerm(ctx)
		if !ok {
			return
		}
		leading, cancel := context.WithCancel(term)
		unlink := context.AfterFunc(ctx, cancel)
		w.lead(leading, cache)
		unlink()
		cancel()
	}
}

// shardedScope leaves a cache whole if objects in other shards' namespaces can bear on this shard's keys.
func (w *watch) shardedScope(ctx context.Context) informer.Scope {
	scope, kinds := w.scope, w.set.Reader.Clients.Kinds
	crosses := w.OnDemand
	if w.Owner != nil {
		ctx, cancel := context.WithTimeout(ctx, ownerLookup)
		defer cancel()
		_, _ = kinds.Resolve(ctx, w.Subject()) // This teaches Namespaced. The owner's own watch reports trouble.
		crosses = w.Owner.Annotation != "" || !kinds.Namespaced(w.Subject().GroupKind()) && w.set.Shard.Has("")
	}
	if !crosses {
		scope.Shard = w.set.Shard
	}
	return scope
}

// lead routes and backfills until ctx ends.
func (w *watch) lead(ctx context.Context, cache *informer.Informer) {
	var helpers sync.WaitGroup
	defer helpers.Wait()

	if w.Backfill != nil {
		b := backfill.New(backfill.Config{
			Scanner:  backfill.Scanner{Watch: w.Watch, Reader: w.set.Reader, Shard: w.set.Shard},
			Log:      w.set.Log.With("watch", w.Name),
			Count:    func(r backfill.Result) { w.set.Metrics.Backfill(w.Name, r) },
			MayWrite: w.set.MayWrite,
		})
		defer cache.Subscribe(b.Listener())()
		w.backfill.Store(b)
		defer w.backfill.Store(nil)
		helpers.Go(func() {
			b.Run(ctx, func(namespace string) bool {
				covers, _ := cache.Covers(namespace)
				return covers
			})
		})
	}

	var resync <-chan time.Time
	if len(w.Handlers) > 0 {
		router := route.New(route.Config{
			Watch: w.Watch, When: w.when, Degraded: cache.Degraded,
			Reader: w.set.Reader, History: w.set.History, Deliver: w.deliver,
		})
		helpers.Go(func() { router.Run(ctx) })
		w.router.Store(router)
		defer w.router.Store(nil)
		defer cache.Subscribe(&informer.Listener{Event: router.Event})()
		resync = time.Tick(w.Resync) // nil for no period
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-resync:
			w.requeue(object.Resync, "")
		}
	}
}

// requeue routes all that the cache holds, to one handler or with no name to all.
func (w *watch) requeue(as object.EventType, handler string) {
	if router := w.router.Load(); router != nil {
		w.informer.Load().Visit(func(entry *store.Entry) {
			router.Requeue(informer.Event{Type: as, New: entry, Listed: true}, handler)
		})
	}
}

func (w *watch) deliver(key object.Key, cause object.Cause) {
	// A handler that asks for a watch with no owner maps its keys to its own, in whatever shard they are.
	if asked := w.OnDemand && w.Owner == nil; !asked && !w.set.Shard.Has(key.Namespace) {
		w.set.History.Add(history.Step{Outcome: report.Dropped, Cause: cause, Key: key, Detail: "the key is another shard's"})
		return
	}
	for _, handler := range w.Handlers {
		if cause.Only == "" || cause.Only == handler {
			w.set.Deliver(handler, key, cause)
		}
	}
}

func (w *watch) status() informer.Status {
	if cache := w.informer.Load(); cache != nil {
		return cache.Status()
	}
	return informer.Status{State: informer.Syncing}
}

// ready reports whether the watch lets its handlers run.
func (w *watch) ready() bool {
	status := w.status()
	return status.Current() || w.Optional && status.Absent
}
