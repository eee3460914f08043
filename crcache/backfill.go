package crcache

import (
	"cmp"
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/client-go/util/workqueue"

	"github.com/watchwright/watchwright/internal/async"
	packed "github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/owners"
)

const (
	labellerWorkers = 4
	// conflictRetries is how often an object that keeps changing is read again before it has to wait its turn.
	conflictRetries = 3
	// An object that needs its label again waits between these two, so that the labeller cannot get into a tight loop
	// with a controller that removes labels that it does not know.
	firstRelabelDelay, lastRelabelDelay = 100 * time.Millisecond, time.Minute
)

// startBackfill labels owned objects from the time that this replica leads until the view stops.
func (p *partition) startBackfill(ctx context.Context, v *view) {
	if v.watch.Backfill == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	v.stopBackfill = func() {
		cancel()
		running.Wait()
	}
	running.Go(func() {
		select {
		case <-ctx.Done():
		case <-p.source.informer.cache.elected():
			(&labeller{partition: p, view: v}).run(ctx)
		}
	})
}

// candidates is a source of the objects whose controller is of one kind, with only what it takes to label them.
type candidates struct {
	*source
	controller schema.GroupKind
}

func (c candidates) Encoder(opts store.Options) store.Encoder {
	encode := store.JSON(opts)
	return func(item runtime.Object) (rawjson.Header, []byte, error) {
		obj := item.(*wireObject)
		if ref := metav1.GetControllerOfNoCopy(obj); ref == nil || schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() != c.controller {
			return rawjson.Header{}, nil, store.ErrLeftOut
		}
		return encode(&metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Namespace: obj.Namespace, Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion,
			Labels: obj.Labels, OwnerReferences: obj.OwnerReferences,
		}})
	}
}

// labeller serves an operator that does not know the label, and so creates all of its objects without it. It has an
// informer on the candidates that lack the label.
type labeller struct {
	partition *partition
	view      *view
	scanner   owners.Scanner
	queue     workqueue.TypedDelayingInterface[types.UID]
	backoff   *flowcontrol.Backoff
	// waiting has the latest entry of each queued UID. The informer drops that of a deleted object too soon.
	waiting sync.Map
}

func (l *labeller) run(ctx context.Context) {
	w, i := l.view.watch, l.view.informer
	l.scanner = owners.Scanner{Watch: w, Connection: i.cache.cluster, CachedUID: i.cache.cachedUID, ExactVersion: true}
	l.queue, l.backoff = workqueue.NewTypedDelayingQueue[types.UID](), flowcontrol.NewBackOff(firstRelabelDelay, lastRelabelDelay)
	controller := w.Owner.GroupVersionKind()
	if len(w.Owner.Through) > 0 {
		controller = w.Owner.Through[0].GroupVersionKind()
	}
	pool := i.cache.newPool(candidates{l.partition.source, controller.GroupKind()})
	defer pool.Wait()
	unlabelled, release := pool.Acquire(packed.Scope{
		Kind: i.kind, Labels: "!" + w.Backfill.Label, Fields: w.FieldSelector, MetadataOnly: true,
		Namespaces: w.Namespaces, NamespaceSelector: w.NamespaceSelector,
	})
	defer release()
	defer unlabelled.Subscribe(&packed.Listener{OnFailure: func(err error) { i.reportWatchError(ctx, err) }, OnEvent: func(e packed.Event) {
		if e.New != nil {
			l.waiting.Store(e.New.UID(), e.New)
			l.queue.AddAfter(e.New.UID(), l.backoff.Get(string(e.New.UID())))
		}
	}})()
	go wait.Until(l.backoff.GC, lastRelabelDelay, ctx.Done())
	async.RunWorkers(ctx, l.queue, labellerWorkers, func(uid types.UID) {
		if item, ok := l.waiting.LoadAndDelete(uid); ok {
			l.label(ctx, item.(*store.Entry))
		}
	})
}

// label queues the object again if that fails.
func (l *labeller) label(ctx context.Context, entry *store.Entry) {
	if covered, known := l.view.Covers(entry.Namespace()); known && !covered {
		return
	}
	uid := entry.UID()
	switch wrote, err := l.patch(ctx, entry); {
	case wrote:
		l.backoff.Next(string(uid), time.Now())
		backfills.WithLabelValues(l.view.watch.Name, "labelled").Inc()
	case err != nil && ctx.Err() == nil:
		if l.backoff.Get(string(uid)) == 0 {
			l.view.informer.log.Error(err, "Backfill failed, and will retry", "object", keyOfEntry(entry))
		}
		l.backoff.Next(string(uid), time.Now())
		backfills.WithLabelValues(l.view.watch.Name, "failed").Inc()
		l.waiting.LoadOrStore(uid, entry)
		l.queue.AddAfter(uid, l.backoff.Get(string(uid)))
	}
}

// patch labels an object if it leads to an owner. An object that has changed is examined again, because it may have been
// orphaned or labelled since.
func (l *labeller) patch(ctx context.Context, entry *store.Entry) (wrote bool, err error) {
	meta, err := entry.Metadata()
	for retries := 0; err == nil; retries++ {
		f := l.scanner.Examine(ctx, meta)
		if f.Value == "" {
			return false, f.Err
		}
		if wrote, err = l.scanner.Patch(ctx, f); wrote {
			return true, nil
		}
		now, readErr := l.partition.source.get(ctx, meta.Namespace, meta.Name, true)
		if readErr == nil && (now == nil || now.UID != meta.UID) {
			l.partition.onUnlabelledGone(entry)
			return false, nil
		}
		if readErr != nil || !apierrors.IsConflict(err) || retries == conflictRetries {
			return false, cmp.Or(err, readErr)
		}
		meta, err = &now.ObjectMeta, nil
	}
	return false, err
}

// onUnlabelledGone reports the deletion of an owned object that no view was holding, so that its owner is reconciled.
func (p *partition) onUnlabelledGone(entry *store.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The view reports whatever it holds by that name. A delete now would follow the add of a successor.
	if p.current.Load().CachedUID(entry.Namespace(), entry.Name()) != "" {
		return
	}
	if d := p.departures.waiting[entry.Namespace()][entry.Name()]; d == nil || d.last.UID() != entry.UID() {
		p.notify(notification{what: foundMissing, old: entry})
	}
}
