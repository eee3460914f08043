package watches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchwright/watchwright/engine/internal/declared"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
	"github.com/watchwright/watchwright/watchconfig"
)

// ownerLookup bounds the wait to learn the owner's scope. Until it is known, owners count as namespaced.
const ownerLookup = 3 * time.Second

// Definition is a watch that is ready to start.
type Definition struct {
	watchconfig.Watch
	// OnDemand marks a watch that a handler started. It never pauses that handler.
	OnDemand bool
	// Mapped marks an on-demand watch whose keys go to a map function.
	Mapped bool

	conn    *connection.Connection
	indexes [][]string
	scope   cache.Scope
	when    *expression.Expression
	// kinds is nil unless the spec declares some.
	kinds *declared.Kinds
	// wildcard names the watch that this one is a member of, if any.
	wildcard string
}

// Define compiles a watch that is to run on a connection. Starting the result cannot fail.
func Define(w watchconfig.Watch, conn *connection.Connection) (d Definition, err error) {
	d.Watch, d.conn = w, conn
	if d.scope, err = ScopeOf(w); err == nil && w.When != "" {
		d.when, err = expression.CompileBool(w.When, "object", "oldObject")
	}
	if err == nil {
		d.indexes, err = fieldpath.ParseAll(w.Indexes)
	}
	if err != nil {
		return d, fmt.Errorf("watch %q: %w", w.Name, err)
	}
	return d, nil
}

// Await keeps the watch from starting until the CRDs of its spec are in place.
func (d *Definition) Await(kinds *declared.Kinds) {
	d.kinds, d.scope.Schema = kinds, kinds.SchemaOf(d.GroupVersionKind())
}

// ScopeOf returns the scope of a watch in an unsharded process.
func ScopeOf(w watchconfig.Watch) (scope cache.Scope, err error) {
	scope = cache.Scope{
		Kind: w.GroupVersionKind(), Labels: w.LabelSelector, Fields: w.FieldSelector, Annotations: w.AnnotationSelector,
		Namespaces: slices.Sorted(slices.Values(w.Namespaces)), NamespaceSelector: w.NamespaceSelector,
		MetadataOnly: w.MetadataOnly, MaxBytes: w.MaxBytes,
	}
	scope.Keep, err = fieldpath.ParseAll(slices.Sorted(slices.Values(w.Fields)))
	return scope, err
}

func (d Definition) same(other Definition) bool {
	return d.conn == other.conn && d.kinds.Same(other.kinds) && reflect.DeepEqual(d.Watch, other.Watch)
}

// RulePaths returns the fields of the object that the when rule reads.
func (d Definition) RulePaths() (paths [][]string) {
	if d.when != nil {
		for _, path := range d.when.Paths() {
			paths = append(paths, path.Fields)
		}
	}
	return paths
}

// watch is one running version of a definition. It holds a reference to an informer and, while the process leads, a
// router and a backfiller. A standby has neither, so its queues cannot grow.
type watch struct {
	Definition
	set  *Set
	stop context.CancelFunc
	log  *slog.Logger
	// superseded says that a newer version has taken over the name, and with it the metrics.
	superseded atomic.Bool
	// routing says that the router is subscribed to the informer.
	routing atomic.Bool
	// ownerScopeGuessed is notified when a key was made without knowing whether the owner is namespaced.
	ownerScopeGuessed async.Signal
	// orphaning holds the UIDs of the cached objects that are being deleted with --cascade=orphan.
	orphaning sync.Map

	// Each of these is nil while there is none.
	informer atomic.Pointer[cache.Informer]
	router   atomic.Pointer[router]
	backfill atomic.Pointer[backfiller]
	// awaiting is the status while there is no informer, such as why the spec's CRDs are not in place.
	awaiting atomic.Pointer[cache.Status]
	// successor is the cache of the version that has replaced this one.
	successor atomic.Pointer[cache.Informer]

	// served holds a wildcard's kinds, under the set's mu, and leftOut counts those that its budget has no room for.
	served  []kinds.Resource
	leftOut atomic.Int64
	// withdrawn says that a member stops although its wildcard goes on.
	withdrawn atomic.Bool
}

func (w *watch) run(ctx context.Context) {
	report := func(status cache.Status) {
		w.awaiting.Store(&status)
		w.set.Changed.Notify()
	}
	if !w.kinds.Await(ctx, w.superseded.Load, report) {
		return
	}
	if w.AllKinds() {
		w.followGroup(ctx)
		return
	}
	informer, release := w.conn.Acquire(w.shardedScope(ctx))
	undo := cleanup{release}
	for _, path := range w.indexes {
		undo.add(informer.AllowIndex(path))
	}
	undo.add(informer.Subscribe(&cache.Listener{StatusChanged: w.set.Changed, OnEvent: func(e cache.Event) {
		w.noteOrphaning(e)
		w.set.Active.Notify()
		if e.Type != object.Resync && !w.superseded.Load() {
			w.set.Metrics.Event(w.Name, e.Type)
		}
	}}))
	w.informer.Store(informer)
	w.set.Changed.Notify()
	w.followTerms(ctx, informer, undo)
}

// cleanup holds what a function would defer, if it did not return before its work has ended.
type cleanup []func()

func (c *cleanup) add(undo func()) { *c = append(*c, undo) }

func (c cleanup) run() {
	for _, undo := range slices.Backward(c) {
		undo()
	}
}

// followTerms leads in the next term, whose end brings the next call. So no goroutine waits for it, whose stack would take more memory
// than a small watch does. Once ctx has ended it runs undo.
func (w *watch) followTerms(ctx context.Context, informer *cache.Informer, undo cleanup) {
	term := w.set.Leader.AwaitTerm(ctx)
	if term == nil {
		undo.run()
		return
	}
	leading, cancel := context.WithCancel(term)
	unlink, resign := context.AfterFunc(ctx, cancel), w.lead(leading, term, informer)
	w.set.running.Add(1)
	context.AfterFunc(leading, func() {
		defer w.set.running.Done()
		resign.run()
		unlink()
		w.followTerms(ctx, informer, undo)
	})
}

// shardedScope limits the cache to this shard, unless objects in other shards' namespaces can route to this shard's
// keys.
func (w *watch) shardedScope(ctx context.Context) cache.Scope {
	scope, crosses := w.scope, w.OnDemand
	if w.Owner != nil {
		known, err := w.learnOwner(ctx)
		if !known && errors.Is(err, kinds.ErrNotServed) {
			w.log.Warn("the owner's kind was not found", "apiVersion", w.Owner.APIVersion, "kind", w.Owner.Kind)
		}
		// Shard 0 reconciles cluster-scoped owners, and an owner kind that is not known yet may turn out to be one.
		crosses = w.Owner.Annotation != "" || w.set.Shard.Has("") && (!known || !w.ownerNamespaced())
	}
	if !crosses {
		scope.Shard = w.set.Shard
	}
	return scope
}

// learnOwner reports whether the owner's scope is known, after asking for it if need be. The error is
// that request's.
func (w *watch) learnOwner(ctx context.Context) (known bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, ownerLookup)
	defer cancel()
	_, err = w.conn.Kinds.Resolve(ctx, w.Subject())
	return !w.ownerUnknown(), err
}

// ownerUnknown may mean that the owner's kind is misspelt, and that no event will find its key.
func (w *watch) ownerUnknown() bool {
	return w.Owner != nil && !w.conn.Kinds.Known(w.Subject().GroupKind())
}

func (w *watch) ownerNamespaced() bool {
	return w.conn.Kinds.Namespaced(w.Subject().GroupKind())
}

// lead starts to route and backfill. Run resign once ctx has ended.
func (w *watch) lead(ctx, term context.Context, informer *cache.Informer) (resign cleanup) {
	var helpers sync.WaitGroup
	resign.add(helpers.Wait)

	if w.Backfill != nil {
		b := newBackfiller(w)
		resign.add(informer.Subscribe(b.listener()))
		w.backfill.Store(b)
		resign.add(func() { w.backfill.Store(nil) })
		helpers.Go(func() { b.run(ctx) })
	}
	if len(w.Handlers) == 0 {
		return resign
	}

	// A kind that is known stays so, and this is asked before any key is made.
	requeues := w.Resync > 0 || w.ownerUnknown()
	router := newRouter(ctx, term, w)
	if router.through != nil {
		helpers.Go(func() { router.through.run(ctx) })
	}
	w.router.Store(router)
	unsubscribe := informer.Subscribe(&cache.Listener{OnEvent: router.onEvent})
	resign.add(func() {
		w.routing.Store(false)
		w.handOver(ctx, informer, router)
		unsubscribe()
		w.router.Store(nil)
	})
	w.routing.Store(true)
	w.set.Changed.Notify()
	if requeues {
		helpers.Go(func() { w.keepRequeueing(ctx) })
	}
	return resign
}

// keepRequeueing routes every object again at each resync, and once the owner turns out to be cluster-scoped.
func (w *watch) keepRequeueing(ctx context.Context) {
	resync := time.Tick(w.Resync) // nil for no period
	for {
		select {
		case <-ctx.Done():
			return
		case <-resync:
			w.requeue(object.Resync, "")
		case <-w.ownerScopeGuessed:
			if known, _ := w.learnOwner(ctx); !known { // The owner's own watch reports any failure.
				async.Sleep(ctx, ownerLookup) // This limits the rate of discovery requests.
			} else if !w.ownerNamespaced() {
				w.requeue(object.Add, "")
			}
		}
	}
}

// handOver routes the objects that the successor's cache lacks. They have left the watch, or were deleted before the
// successor listed, and this version may not have received their events yet. A kind that is withdrawn takes all of them along.
func (w *watch) handOver(ctx context.Context, informer *cache.Informer, router *router) {
	successor := w.successor.Load()
	if w.withdrawn.Load() {
		informer.Visit(func(entry *store.Entry) {
			router.routeEvent(cache.Event{Type: object.Delete, Old: entry, Listed: true}, "")
		})
	}
	if successor == nil || successor == informer || successor.Scope().Kind.GroupKind() != w.GroupVersionKind().GroupKind() {
		return
	}
	informer.Visit(func(entry *store.Entry) {
		if _, answer := successor.Lookup(ctx, entry.Namespace(), entry.Name(), cache.Need{MetadataOnly: true}); answer != cache.Hit {
			router.routeEvent(cache.Event{Type: object.Delete, Old: entry, Listed: true}, "")
		}
	})
}

// requeue routes every cached object to one handler, or to all if handler is empty.
func (w *watch) requeue(as object.EventType, handler string) {
	if router := w.router.Load(); router != nil {
		w.informer.Load().Visit(func(entry *store.Entry) {
			router.routeEvent(cache.Event{Type: as, New: entry, Listed: true}, handler)
		})
	}
}

func (w *watch) deliver(key object.Key, cause object.Cause) {
	if w.Owner != nil && !w.conn.Kinds.Known(key.GroupKind()) {
		w.ownerScopeGuessed.Notify()
	}
	// A handler that starts a watch with no owner maps those keys to its own, so it needs the keys of every shard.
	if asked := w.Mapped || w.OnDemand && w.Owner == nil; !asked && !w.set.Shard.Has(key.Namespace) {
		w.set.History.Add(observe.Step{Outcome: report.Dropped, Cause: cause, Key: key, Detail: "the key is another shard's"})
		return
	}
	cause.Mapped = w.Mapped
	for _, handler := range w.Handlers {
		if cause.Only == "" || cause.Only == handler {
			w.set.Queues.Deliver(handler, key, cause)
		}
	}
}

func (w *watch) status() cache.Status {
	if informer := w.informer.Load(); informer != nil {
		return informer.Status()
	}
	if leftOut := w.leftOut.Load(); leftOut > 0 {
		return w.overBudget(leftOut)
	}
	return *cmp.Or(w.awaiting.Load(), &cache.Status{State: cache.Syncing})
}

// ready reports whether the watch lets its handlers run, in some namespaces at least.
func (w *watch) ready() bool {
	status := w.status()
	return status.Current() || status.Partial || w.Optional && status.Absent || w.AllKinds() && status.OverLimit
}
