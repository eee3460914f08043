package crcache

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"

	"github.com/watchwright/watchwright/crcache/internal/pinned/async"
	packed "github.com/watchwright/watchwright/crcache/internal/pinned/cache"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/rawjson"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/kinds"
)

const (
	confirmWorkers = 4
	// When this many objects of a namespace wait, one list of its metadata replaces a request for each.
	manyDepartures = 32
)

// departure is an object that left a view. The server sends the same event for an object that was deleted and for one
// that stopped matching a selector, so the handlers hear nothing until the server has been asked which it was.
type departure struct {
	last *store.Entry
	// final is what the watch sent, or nil if the object was found missing.
	final *store.Entry
}

func (d departure) asDelete() notification {
	if d.final == nil {
		return notification{what: foundMissing, old: d.last}
	}
	return notification{what: deleted, old: d.final}
}

// departures holds those that wait to be confirmed. Other objects' events do not wait for them. The partition's mu
// guards waiting.
type departures struct {
	waiting    map[string]map[string]*departure // by namespace and name
	namespaces workqueue.TypedDelayingInterface[string]
}

func (ds *departures) init() {
	ds.waiting, ds.namespaces = map[string]map[string]*departure{}, workqueue.NewTypedDelayingQueue[string]()
}

func (ds *departures) add(d *departure) {
	namespace := d.last.Namespace()
	if ds.waiting[namespace] == nil {
		ds.waiting[namespace] = map[string]*departure{}
	}
	ds.waiting[namespace][d.last.Name()] = d
	ds.namespaces.Add(namespace)
}

// take removes and returns a departure, or returns nil.
func (ds *departures) take(key objectName) *departure {
	names := ds.waiting[key.Namespace]
	d := names[key.Name]
	if delete(names, key.Name); len(names) == 0 {
		delete(ds.waiting, key.Namespace)
	}
	return d
}

// confirmDepartures works until ctx ends.
func (p *partition) confirmDepartures(ctx context.Context) {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, time.Minute)
	async.RunWorkers(ctx, p.departures.namespaces, confirmWorkers, func(namespace string) {
		err := p.confirmNamespace(ctx, namespace)
		if err == nil || ctx.Err() != nil {
			backoff.Forget(namespace)
			return
		}
		if backoff.NumRequeues(namespace) == 0 {
			p.source.informer.log.Error(err, "Cannot tell whether objects that left the cache were deleted; will retry", "namespace", namespace)
		}
		p.departures.namespaces.AddAfter(namespace, backoff.When(namespace))
	})
}

func (p *partition) confirmNamespace(ctx context.Context, namespace string) (failure error) {
	p.mu.Lock()
	waiting := maps.Clone(p.departures.waiting[namespace])
	p.mu.Unlock()
	v := p.current.Load()

	find := func(name string) (*wireObject, error) {
		liveReads.WithLabelValues(v.watch.Name, "confirm").Inc()
		return p.source.get(ctx, namespace, name, true)
	}
	if len(waiting) >= manyDepartures {
		liveReads.WithLabelValues(v.watch.Name, "confirm").Inc()
		found := map[string]*wireObject{}
		selection := packed.Selection{Resource: p.source.informer.resource, Namespace: namespace, MetadataOnly: true}
		_, err := p.pool.Scan(ctx, selection, packed.CachePage, func(obj runtime.Object) error {
			if _, name, uid, version := rawjson.Identity(obj); waiting[name] != nil {
				found[name] = &wireObject{}
				found[name].UID, found[name].ResourceVersion = uid, version
			}
			return nil
		})
		find = func(name string) (*wireObject, error) { return found[name], err }
	}
	for name, d := range waiting {
		live, err := find(name)
		if err == nil && live != nil && live.UID == d.last.UID() && live.ResourceVersion != d.last.Version() {
			live, err = p.source.get(ctx, namespace, name, v.watch.MetadataOnly)
		}
		// Deleting a CRD deletes its objects, and then there is no kind left to ask about.
		if err != nil && (d.final == nil || !apierrors.IsNotFound(err) && !errors.Is(err, kinds.ErrNotServed)) {
			if failure = cmp.Or(failure, err); errors.Is(err, context.Canceled) {
				break
			}
			continue
		}
		p.resolve(v, d, live)
	}
	return failure
}

// resolve tells the handlers what became of an object, given what the server has under its name.
func (p *partition) resolve(v *view, d *departure, live *wireObject) {
	var notifications []notification
	switch {
	case live == nil || live.UID != d.last.UID():
		notifications = append(notifications, d.asDelete())
	case live.ResourceVersion != d.last.Version():
		if entry, err := p.source.Encoder(store.Options{DropManagedFields: v.watch.DropManagedFields}).Plain(live); err == nil {
			notifications = append(notifications, notification{updated, d.last, entry})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// If the object has come back in the meantime, the handlers have heard of that instead.
	if key := keyOfEntry(d.last); p.departures.waiting[key.Namespace][key.Name] == d {
		p.departures.take(key)
		p.notify(notifications...)
	}
}
