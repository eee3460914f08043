package cache

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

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
	shelves shelves
}

// Acquire returns the informer of a scope, starting it if need be. It stops with the last release.
func (p *Pool) Acquire(scope Scope) (i *Informer, release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The first comparisons are quick, and tell most informers apart.
	equal := func(i *Informer) bool {
		return i.scope.Labels == scope.Labels && i.scope.Fields == scope.Fields && reflect.DeepEqual(i.scope, scope)
	}
	candidates := p.shelves.find(scope.Kind, scope.places()[0], requiredName(scope.Fields))
	if at := slices.IndexFunc(candidates, equal); at >= 0 && !scope.Exclusive {
		i = candidates[at]
	} else {
		i = p.start(scope)
		p.shelves.add(i)
	}
	i.users++
	return i, sync.OnceFunc(func() { p.release(i) })
}

func (p *Pool) newInformer(scope Scope) *Informer {
	selector, err := labels.Parse(scope.Labels)
	if err != nil {
		selector = labels.Nothing() // The server refuses it too, which sets the status.
	}
	return &Informer{
		scope: scope, labels: selector, annotated: scope.AnnotationFilter(), onlyName: requiredName(scope.Fields), pool: p,
		store: store.New(), reflectors: map[string]*reflector{}, status: Status{State: Syncing},
	}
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
	p.shelves.remove(i)
}

// Wait blocks until every released informer has stopped. All must have been released.
func (p *Pool) Wait() { p.running.Wait() }

// of returns the informers of a kind that may look at a namespace and a name. If either is empty, it stands for any.
func (p *Pool) of(kind schema.GroupVersionKind, namespace, name string) []*Informer {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.shelves.find(kind, namespace, name)
}

// serving returns the caches that may have what is needed. Metadata is the same in every version of a kind.
func (p *Pool) serving(kind schema.GroupVersionKind, namespace, name string, need Need) []*Informer {
	otherVersion := func(i *Informer) bool { return i.scope.Kind != kind }
	caches := p.of(kind, namespace, name)
	if need.MetadataOnly || !slices.ContainsFunc(caches, otherVersion) {
		return caches
	}
	return slices.DeleteFunc(slices.Clone(caches), otherVersion)
}

// Lookup returns the best answer that any cache has.
func (p *Pool) Lookup(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, need Need) (*store.Entry, Answer) {
	return lookup(ctx, p.serving(kind, namespace, name, need), namespace, name, need)
}

// RecordWrite keeps every cache of a kind from answering with anything older than a write of this process.
func (p *Pool) RecordWrite(kind schema.GroupVersionKind, w Observation) {
	in := newRound()
	for _, i := range p.of(kind, w.Namespace, w.Name) {
		i.expectWrite(in, kind, w)
	}
}

// recordEvent does the same for an event that one cache is about to deliver. The handler that the event wakes may read
// from another cache, which would not wake it again after catching up.
func (p *Pool) recordEvent(from *Informer, entry *store.Entry, version string, how sighting) {
	if from.scope.watchOnly {
		return // Its deletes are not real.
	}
	caches := p.of(from.scope.Kind, entry.Namespace(), entry.Name())
	if len(caches) == 1 && caches[0] == from {
		return // That is the usual case, and a round costs an allocation.
	}
	in, w := newRound(), stateOf(entry)
	w.Version = version
	for _, i := range caches {
		if i != from {
			i.expectSeen(in, w, how)
		}
	}
}
