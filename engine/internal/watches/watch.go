package watches

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/observe"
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

	scope cache.Scope
	when  *celrule.Rule
}

// Define does all the work on a watch that can fail.
func Define(w watchconfig.Watch) (d Definition, err error) {
	d.Watch = w
	if d.scope, err = cache.ScopeOf(w); err == nil && w.When != "" {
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
	// routing says that the router hears of every event.
	routing atomic.Bool
	// guessed is signalled when a key was made without knowing the owner's scope.
	guessed chan struct{}

	// Each of these is nil while there is none.
	informer atomic.Pointer[cache.Informer]
	router   atomic.Pointer[Router]
	backfill atomic.Pointer[Backfill]
	// heir is the cache of the version that has replaced this one.
	heir atomic.Pointer[cache.Informer]
}

func (w *watch) run(ctx context.Context) {
	inf, release := w.set.Reader.Caches.Acquire(w.shardedScope(ctx))
	defer release()
	if w.ownerUnknown() && ctx.Err() == nil {
		w.set.Log.Warn("the owner's kind was not found", "watch", w.Name, "apiVersion", w.Owner.APIVersion, "kind", w.Owner.Kind)
	}
	defer inf.Subscribe(&cache.Listener{Status: w.set.Changed, Event: func(e cache.Event) {
		if e.Type != object.Resync && !w.superseded.Load() {
			w.set.Metrics.Event(w.Name, e.Type)
		}
	}})()
	w.informer.Store(inf)
	w.set.Changed()

	for {
		term, ok := w.set.awaitTerm(ctx)
		if !ok {
			return
		}
		leading, cancel := context.WithCancel(term)
		unlink := context.AfterFunc(ctx, cancel)
		w.lead(leading, inf)
		unlink()
		cancel()
	}
}

// shardedScope leaves a cache whole if objects in other shards' namespaces can bear on this shard's keys.
func (w *watch) shardedScope(ctx context.Context) cache.Scope {
	scope, crosses := w.scope, w.OnDemand
	if w.Owner != nil {
		known := w.learnOwner(ctx)
		// Cluster-scoped owners are shard 0's, which must be ready for an unknown kind to turn out so.
		crosses = w.Owner.Annotation != "" || w.set.Shard.Has("") && (!known || !w.ownerNamespaced())
	}
	if !crosses {
		scope.Shard = w.set.Shard
	}
	return scope
}

// learnOwner reports whether the owner's scope is known, after asking for it if need be.
func (w *watch) learnOwner(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, ownerLookup)
	defer cancel()
	kinds := w.set.Reader.Clients.Kinds
	_, _ = kinds.Resolve(ctx, w.Subject()) // The owner's own watch reports trouble.
	return kinds.Known(w.Subject().GroupKind())
}

// ownerUnknown may mean that the owner's kind is misspelt, and that no event will find its key.
func (w *watch) ownerUnknown() bool {
	return w.Owner != nil && !w.set.Reader.Clients.Kinds.Known(w.Subject().GroupKind())
}

func (w *watch) ownerNamespaced() bool {
	return w.set.Reader.Clients.Kinds.Namespaced(w.Subject().GroupKind())
}

// lead routes and backfills until ctx ends.
func (w *watch) lead(ctx context.Context, inf *cache.Informer) {
	var helpers sync.WaitGroup
	defer helpers.Wait()

	if w.Backfill != nil {
		b := NewBackfill(BackfillConfig{
			Scanner:  Scanner{Watch: w.Watch, Reader: w.set.Reader, Shard: w.set.Shard},
			Log:      w.set.Log.With("watch", w.Name),
			Count:    func(r observe.BackfillResult) { w.set.Metrics.Backfill(w.Name, r) },
			MayWrite: w.set.MayWrite,
		})
		defer inf.Subscribe(b.Listener())()
		w.backfill.Store(b)
		defer w.backfill.Store(nil)
		helpers.Go(func() {
			b.Run(ctx, func(namespace string) bool {
				covers, _ := inf.Covers(namespace)
				return covers
			})
		})
	}

	var resync <-chan time.Time
	if len(w.Handlers) > 0 {
		router := NewRouter(RouterConfig{
			Watch: w.Watch, When: w.when, Degraded: inf.Degraded,
			Reader: w.set.Reader, Log: w.set.Log.With("watch", w.Name), History: w.set.History, Deliver: w.deliver,
		})
		helpers.Go(func() { router.Run(ctx) })
		w.router.Store(router)
		defer w.router.Store(nil)
		defer inf.Subscribe(&cache.Listener{Event: router.Event})()
		defer w.handOver(ctx, inf, router)
		w.routing.Store(true)
		defer w.routing.Store(false)
		w.set.Changed()
		resync = time.Tick(w.Resync) // nil for no period
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-resync:
			w.requeue(object.Resync, "")
		case <-w.guessed:
			if !w.learnOwner(ctx) {
				apiclient.Sleep(ctx, ownerLookup) // Steady events must not mean steady discovery.
			} else if !w.ownerNamespaced() {
				w.requeue(object.Add, "")
			}
		}
	}
}

// handOver routes what the next version's cache lacks. Those objects have left the watch, or were deleted
// before that version listed, and this one may not have heard yet.
func (w *watch) handOver(ctx context.Context, inf *cache.Informer, router *Router) {
	heir := w.heir.Load()
	if heir == nil || heir == inf || heir.Scope().Kind.GroupKind() != w.GroupVersionKind().GroupKind() {
		return
	}
	inf.Visit(func(entry *store.Entry) {
		if _, answer := heir.Get(ctx, entry.Namespace(), entry.Name(), cache.Need{MetadataOnly: true}); answer != cache.Hit {
			router.Requeue(cache.Event{Type: object.Delete, Old: entry, Listed: true}, "")
		}
	})
}

// requeue routes all that the cache holds, to one handler or with no name to all.
func (w *watch) requeue(as object.EventType, handler string) {
	if router := w.router.Load(); router != nil {
		w.informer.Load().Visit(func(entry *store.Entry) {
			router.Requeue(cache.Event{Type: as, New: entry, Listed: true}, handler)
		})
	}
}

func (w *watch) deliver(key object.Key, cause object.Cause) {
	if w.Owner != nil && !w.set.Reader.Clients.Kinds.Known(key.GroupKind()) {
		select {
		case w.guessed <- struct{}{}:
		default:
		}
	}
	// A handler that asks for a watch with no owner maps its keys to its own, in whatever shard they are.
	if asked := w.OnDemand && w.Owner == nil; !asked && !w.set.Shard.Has(key.Namespace) {
		w.set.History.Add(observe.Step{Outcome: report.Dropped, Cause: cause, Key: key, Detail: "the key is another shard's"})
		return
	}
	for _, handler := range w.Handlers {
		if cause.Only == "" || cause.Only == handler {
			w.set.Deliver(handler, key, cause)
		}
	}
}

func (w *watch) status() cache.Status {
	if inf := w.informer.Load(); inf != nil {
		return inf.Status()
	}
	return cache.Status{State: cache.Syncing}
}

// ready reports whether the watch lets its handlers run.
func (w *watch) ready() bool {
	status := w.status()
	return status.Current() || w.Optional && status.Absent
}
