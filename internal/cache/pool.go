package cache

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Pool runs the informers of one source. A read from one of them never undoes an event that another has delivered. Set
// its fields before use. It is then safe for concurrent use.
type Pool struct {
	Source Source
	Kinds  *kinds.Resolver
	Log    *slog.Logger
	// Cluster is where Namespaces, CRDs and APIServices are watched, if Source cannot serve them. Default: in this pool.
	Cluster *Pool
	// ServeStale lets a cache answer reads while its watch is broken, as client-go's informers do.
	ServeStale bool
	// Spill, if not nil, holds the bodies of objects beyond a small budget for each informer.
	Spill *store.Spill
	// StayWhole keeps an informer over its maxBytes as it is, for listeners that must be given whole objects.
	StayWhole bool
	// Limits apply to all of the informers together.
	Limits Limits

	// bytes and watches count against the limits.
	bytes, watches atomic.Int64

	running sync.WaitGroup
	mu      sync.RWMutex
	// byKind's slices are replaced, never edited.
	byKind map[schema.GroupKind][]*Informer
}

// Acquire returns the informer of a scope, starting it if need be. It stops with the last release.
func (p *Pool) Acquire(scope Scope) (i *Informer, release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kind := scope.Kind.GroupKind()
	// The first comparisons are quick, and tell most of a kind's informers apart.
	equal := func(i *Informer) bool {
		return i.scope.Labels == scope.Labels && i.scope.Fields == scope.Fields && slices.Equal(i.scope.Namespaces, scope.Namespaces) && reflect.DeepEqual(i.scope, scope)
	}
	if at := slices.IndexFunc(p.byKind[kind], equal); at >= 0 && !scope.Exclusive {
		i = p.byKind[kind][at]
	} else {
		if i = p.start(scope); p.byKind == nil {
			p.byKind = map[schema.GroupKind][]*Informer{}
		}
		p.byKind[kind] = append(slices.Clip(p.byKind[kind]), i)
	}
	i.users++
	return i, sync.OnceFunc(func() { p.release(i) })
}

func (p *Pool) newInformer(scope Scope) *Informer {
	selector, err := labels.Parse(scope.Labels)
	if err != nil {
		selector = labels.Nothing() // The server refuses it too, which sets the status.
	}
	i := &Informer{
		scope: scope, labels: selector, annotated: scope.AnnotationFilter(), pool: p,
		store: store.New(), reflectors: map[string]*reflector{}, status: Status{State: Syncing},
	}
	if byField, err := fields.ParseSelector(scope.Fields); err == nil {
		i.onlyName, _ = byField.RequiresExactMatch("metadata.name")
	}
	return i
}

func (p *Pool) start(scope Scope) *Informer {
	i := p.newInformer(scope)
	ctx, stop := context.WithCancel(context.Background())
	i.stop = stop
	p.running.Add(1)
	go i.run(ctx, nil)
	return i
}

func (p *Pool) release(i *Informer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i.users--; i.users > 0 {
		return
	}
	i.stop()
	kind := i.scope.Kind.GroupKind()
	p.byKind[kind] = slices.DeleteFunc(slices.Clone(p.byKind[kind]), func(other *Informer) bool { return other == i })
	if len(p.byKind[kind]) == 0 {
		delete(p.byKind, kind)
	}
}

// Wait blocks until every released informer has stopped. All must have been released.
func (p *Pool) Wait() { p.running.Wait() }

func (p *Pool) of(kind schema.GroupVersionKind) []*Informer {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.byKind[kind.GroupKind()]
}

// serving returns the caches that may have what is needed. Metadata is the same in every version of a kind.
func (p *Pool) serving(kind schema.GroupVersionKind, need Need) []*Informer {
	otherVersion := func(i *Informer) bool { return i.scope.Kind != kind }
	caches := p.of(kind)
	if need.MetadataOnly || !slices.ContainsFunc(caches, otherVersion) {
		return caches
	}
	return slices.DeleteFunc(slices.Clone(caches), otherVersion)
}

// Lookup returns the best answer that any cache has.
func (p *Pool) Lookup(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, need Need) (*store.Entry, Answer) {
	return lookup(ctx, p.serving(kind, need), namespace, name, need)
}

// RecordWrite keeps every cache of a kind from answering with anything older than a write of this process.
func (p *Pool) RecordWrite(kind schema.GroupVersionKind, w Observation) {
	for _, i := range p.of(kind) {
		i.expectWrite(kind, w)
	}
}

// recordEvent does the same for an event that one cache is about to deliver. The handler that the event wakes may read
// from another cache, which would not wake it again after catching up.
func (p *Pool) recordEvent(from *Informer, entry *store.Entry, version string, how sighting) {
	if from.scope.watchOnly {
		return // Its deletes are not real.
	}
	for _, i := range p.of(from.scope.Kind) {
		if i != from {
			w := stateOf(entry)
			w.Version = version
			i.expectSeen(w, how)
		}
	}
}
