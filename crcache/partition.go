package crcache

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/crcache/internal/pinned/async"
	packed "github.com/watchwright/watchwright/crcache/internal/pinned/cache"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/watchconfig"
)

// defaultCatchUpLimit is how long a new view that has listed may stay behind the current one before it takes over anyway.
// Its selectors can hide the event that it waits for, and a busy kind can keep it a step behind.
const defaultCatchUpLimit = 30 * time.Second

type objectName = toolscache.ObjectName

func keyOfEntry(e *store.Entry) objectName {
	return objectName{Namespace: e.Namespace(), Name: e.Name()}
}

// partition is the part of an informer that has one set of the manager's options. It caches them through one view at a
// time. When the spec changes, a new view lists beside the current one, catches up with it, and then takes over.
//
// Locks are taken in this order: switching, a view's Snapshot or event, mu, a handler's.
type partition struct {
	source *source
	pool   *packed.Pool
	// changed is notified when the spec or a view's status may have changed.
	changed async.Signal
	// synced is closed once there is a current view.
	synced  chan struct{}
	current atomic.Pointer[view]
	// next is the view that is to replace the current one, if any.
	next atomic.Pointer[view]
	// switching keeps the current view from being replaced.
	switching sync.Mutex

	mu         sync.Mutex
	handlers   []*handler
	departures departures
}

// view is a packed cache, with the scope that one version of the spec gives it.
type view struct {
	*packed.Informer
	reader   packed.Reader
	release  func()
	informer *informer
	watch    watchconfig.Watch
	// reported is the last problem that was logged. Only the partition's goroutine uses it.
	reported string
	// overdue is nil until the view has listed, and is closed once it has had its time to catch up.
	overdue chan struct{}
}

func newPartition(s *source) *partition {
	cluster := s.informer.cache.cluster
	pool := &packed.Pool{Source: s, Kinds: cluster.Kinds, Log: cluster.Log, Cluster: cluster, Spill: cluster.Spill, ServeStale: true, StayWhole: true}
	return &partition{source: s, pool: pool, changed: async.NewSignal(), synced: make(chan struct{})}
}

func (p *partition) run(ctx context.Context) {
	var next *view
	var confirming sync.WaitGroup
	p.departures.init()
	defer func() {
		next.stop()
		p.current.Load().stop()
		confirming.Wait()
		p.pool.Wait()
	}()
	confirming.Go(func() { p.confirmDepartures(ctx) })

	for {
		current := p.current.Load()
		if wanted := p.wanted(); !next.is(wanted) {
			if next.stop(); current.is(wanted) {
				next = nil
			} else {
				next = p.startView(ctx, wanted)
			}
		}
		var moved, overdue <-chan struct{}
		if next != nil && next.Listed() {
			if moved = p.switchTo(next); moved != nil {
				overdue = next.overdue
			} else {
				current.stop()
				current, next = next, nil
			}
		}
		p.next.Store(next)
		current.report()
		next.report()
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		case <-moved:
		case <-overdue:
		}
	}
}

// wanted returns the spec's watch for the informer's kind, narrowed to the partition.
func (p *partition) wanted() watchconfig.Watch {
	i := p.source.informer
	w := (*i.cache.spec.Load())[i.kind.GroupKind()]
	w.Name, w.APIVersion, w.Kind = i.kind.GroupKind().String(), i.kind.GroupVersion().String(), i.kind.Kind
	w.MetadataOnly = i.form == metadataForm
	switch only := p.source.within.Namespace; {
	case only == "":
	case w.NamespaceSelector != "":
		w.NamespaceSelector = packed.And(w.NamespaceSelector, labels.Set{corev1.LabelMetadataName: only}.String())
	case len(w.Namespaces) > 0:
		if !slices.Contains(w.Namespaces, only) {
			w.FieldSelector = nothingIn(only)
		}
		w.Namespaces = nil
	}
	return w
}

func (p *partition) startView(ctx context.Context, w watchconfig.Watch) *view {
	informer, release := p.pool.Acquire(packed.Scope{
		Kind: w.GroupVersionKind(), Labels: w.LabelSelector, Fields: w.FieldSelector, Annotations: w.AnnotationSelector,
		Namespaces: w.Namespaces, NamespaceSelector: w.NamespaceSelector,
		MetadataOnly: w.MetadataOnly, MaxBytes: w.MaxBytes, DropManagedFields: w.DropManagedFields, Exclusive: true,
	})
	v := &view{Informer: informer, reader: informer.Reader(p.source.informer.resource), informer: p.source.informer, watch: w}
	unsubscribe := v.Subscribe(&packed.Listener{
		StatusChanged: p.changed, OnNamespaceSynced: func(string) { p.changed.Notify() },
		OnFailure: func(err error) { v.informer.reportWatchError(ctx, err) },
		OnEvent: func(e packed.Event) {
			// A view is made current within its Snapshot, so it has either all of an event or none.
			if p.current.Load() == v {
				p.onEvent(v, e)
			}
		},
	})
	v.release = func() { unsubscribe(); release() }
	return v
}

func (v *view) is(w watchconfig.Watch) bool { return v != nil && reflect.DeepEqual(v.watch, w) }

// catchingUp returns nil if the view has caught up with the current one, or has run out of time to. Otherwise it returns
// a channel that is closed when the view has moved.
func (v *view) catchingUp() <-chan struct{} {
	if v.overdue == nil {
		overdue := make(chan struct{})
		time.AfterFunc(v.informer.cache.catchUpLimit, func() { close(overdue) })
		v.overdue = overdue
	}
	if closed(v.overdue) {
		return nil
	}
	return v.Behind()
}

// stop leaves the store readable, for the reads that are in progress.
func (v *view) stop() {
	if v != nil {
		v.release()
	}
}

// status is Degraded while the view is over its maxBytes. It stays whole even so, because a handler that was given part of
// an object could write that back.
func (v *view) status() packed.Status {
	status := v.Status()
	if _, bytes := v.Size(); status.Current() && v.watch.MaxBytes > 0 && bytes > v.watch.MaxBytes {
		return packed.Status{State: packed.Degraded, Reason: "the kind takes more memory than maxBytes: set SpillDir, or narrow the watch"}
	}
	return status
}

// refused reports whether the server refuses the scope that the spec asks for. A kind that is forbidden from the start
// is no fault of the spec.
func (p *partition) refused() bool {
	next := p.next.Load()
	if next == nil {
		return false
	}
	state := next.Status().State
	return state == packed.Failed || state == packed.Forbidden && p.current.Load() != nil
}

// report logs each new problem, such as a cache that is over its maxBytes.
func (v *view) report() {
	if v == nil {
		return
	}
	status := v.status()
	if status.Reason != "" && status.Reason != v.reported {
		v.informer.log.Info("The cache has a problem", "state", status.State, "reason", status.Reason)
	}
	v.reported = status.Reason
}

// switchTo makes a view current, and tells the handlers how it differs from the one before. If the view is still
// catching up, which would take the handlers back in time, it only returns a channel to wait on.
func (p *partition) switchTo(next *view) (moved <-chan struct{}) {
	p.switching.Lock()
	defer p.switching.Unlock()
	previous := p.current.Load()
	if previous == nil {
		next.Snapshot(func(entries []*store.Entry) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.current.Store(next)
			for _, h := range p.handlers {
				p.greet(h, entries)
			}
		})
		close(p.synced)
		return nil
	}
	if moved = next.catchingUp(); moved != nil {
		return moved // This saves the snapshots.
	}
	previous.Snapshot(func(before []*store.Entry) {
		next.Snapshot(func(after []*store.Entry) {
			// Only here can neither view deliver an event.
			if moved = next.catchingUp(); moved != nil {
				return
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			p.current.Store(next)
			p.handOver(before, after, next.watch)
		})
	})
	if moved == nil {
		p.source.informer.log.Info("The cache has its new scope")
	}
	return moved
}
