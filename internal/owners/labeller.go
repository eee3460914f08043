package owners

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	toolswatch "k8s.io/client-go/tools/watch"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/client-go/util/workqueue"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/watchconfig"
)

const (
	labellerWorkers = 4
	// conflictRetries is how often an object that keeps changing is read again before it has to wait its turn.
	conflictRetries = 3
	// An object that needs its label again waits between these two, so that the labeller cannot get into a tight loop
	// with a controller that removes labels that it does not know.
	firstRelabelDelay, lastRelabelDelay = 100 * time.Millisecond, time.Minute
)

// Labeller is the backfill for a controller that does not know the label, and so creates all of its objects without it.
// Beside the scan, it watches the metadata of the objects that lack the label. It keeps only those that are waiting
// for their patch.
type Labeller struct {
	Watch    watchconfig.Watch
	Informer *cache.Informer
	// Connection reads owners and writes labels. It must not have the informer among its caches.
	Connection *connection.Connection
	Log        *slog.Logger
	// Within is the selection that the informer's source applies to all of its requests.
	Within cache.Selection
	// CachedUID returns the UID of an owner if some cache has it, or "". It saves a request.
	CachedUID func(kind schema.GroupKind, namespace, name string) types.UID
	// Count is told of each object that was "labelled", or that "failed".
	Count func(result string)
	// Gone is told of an owned object that was deleted before it could be labelled, and so never caused an event.
	Gone func(*metav1.ObjectMeta)

	scanner Scanner
	queue   workqueue.TypedDelayingInterface[types.UID]
	backoff *flowcontrol.Backoff

	mu        sync.Mutex
	waiting   map[types.UID]*metav1.ObjectMeta
	following map[string]bool // by namespace
}

// Run labels objects in each namespace that the informer syncs, until ctx ends.
func (l *Labeller) Run(ctx context.Context) {
	l.scanner = Scanner{Watch: l.Watch, Connection: l.Connection, labels: l.Within.Labels, cachedUID: l.CachedUID, exactVersion: true}
	l.scanner.Watch.FieldSelector = cache.And(l.Watch.FieldSelector, l.Within.Fields)
	l.queue = workqueue.NewTypedDelayingQueue[types.UID]()
	l.backoff = flowcontrol.NewBackOff(firstRelabelDelay, lastRelabelDelay)
	l.waiting, l.following = map[types.UID]*metav1.ObjectMeta{}, map[string]bool{}

	var running sync.WaitGroup
	defer running.Wait()
	defer l.Informer.Subscribe(&cache.Listener{OnNamespaceSynced: func(namespace string) {
		namespace = cmp.Or(namespace, l.Within.Namespace)
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.following[namespace] {
			l.following[namespace] = true
			running.Go(func() { l.follow(ctx, namespace) })
		}
	}})()
	running.Go(func() {
		for async.Sleep(ctx, lastRelabelDelay) {
			l.backoff.GC()
		}
	})
	async.RunWorkers(ctx, l.queue, labellerWorkers, func(uid types.UID) {
		l.mu.Lock()
		meta := l.waiting[uid]
		delete(l.waiting, uid)
		l.mu.Unlock()
		if meta != nil && l.covers(meta.Namespace) {
			l.label(ctx, l.scanner.Examine(ctx, meta))
		}
	})
}

func (l *Labeller) covers(namespace string) bool {
	covered, known := l.Informer.Covers(namespace)
	return covered || !known
}

// follow serves one namespace, or all for "", for as long as the informer covers it.
func (l *Labeller) follow(ctx context.Context, namespace string) {
	for delay := time.Second; !l.retire(namespace); delay = min(2*delay, MaxScanBackoff) {
		start := time.Now()
		err := l.scanAndWatch(ctx, namespace)
		if time.Since(start) > 2*MaxScanBackoff {
			delay = time.Second
		}
		if err != nil && ctx.Err() == nil {
			l.Log.Warn("backfill failed, and will retry", "namespace", namespace, "error", err)
		}
		if !async.Sleep(ctx, delay) {
			return
		}
	}
}

// retire forgets a namespace that is no longer covered, and reports whether it did.
func (l *Labeller) retire(namespace string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.covers(namespace) {
		return false
	}
	delete(l.following, namespace)
	return true
}

// scanAndWatch starts the watch before the scan, so that nothing falls between them and a new object does not wait for
// the scan to end.
func (l *Labeller) scanAndWatch(ctx context.Context, namespace string) error {
	clients := l.Connection.Clients
	resource, err := l.Connection.Kinds.Resolve(ctx, l.Watch.GroupVersionKind())
	if err != nil {
		return err
	}
	now, err := clients.Metadata.Resource(resource.GVR()).Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	var scanning sync.WaitGroup
	defer scanning.Wait()
	ctx, end := context.WithCancelCause(logr.NewContext(ctx, logr.Discard()))
	defer end(nil)
	events, err := toolswatch.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (apiwatch.Interface, error) {
			return clients.Watch(ctx, l.scanner.unlabelled(resource, namespace), opts)
		},
	})
	if err != nil {
		return err
	}
	scanning.Go(func() {
		if err := l.scanner.Scan(ctx, namespace, func(f Finding) { l.label(ctx, f) }); err != nil {
			end(err)
		}
	})
	// A namespace that is no longer covered may never send another event.
	for recheck := time.Tick(lastRelabelDelay); l.covers(namespace); {
		select {
		case <-recheck:
		case event, open := <-events.ResultChan():
			partial, ok := event.Object.(*metav1.PartialObjectMetadata)
			switch {
			case !open:
				return context.Cause(ctx)
			case !ok:
				return errors.Join(context.Cause(ctx), apierrors.FromObject(event.Object))
			case event.Type == apiwatch.Added, event.Type == apiwatch.Modified:
				l.enqueue(&partial.ObjectMeta)
			}
		}
	}
	return nil
}

// enqueue queues an object if its controller is of the kind that leads to the owner.
func (l *Labeller) enqueue(meta *metav1.ObjectMeta) {
	first := l.Watch.Owner.GroupVersionKind()
	if through := l.Watch.Owner.Through; len(through) > 0 {
		first = through[0].GroupVersionKind()
	}
	if ref, owned := controllerOf(meta); !owned || Expect(ref, first) != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting[meta.UID] = &metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		Labels: meta.Labels, OwnerReferences: meta.OwnerReferences,
	}
	l.queue.AddAfter(meta.UID, l.backoff.Get(string(meta.UID)))
}

// label acts on a finding, and queues the object again if that fails.
func (l *Labeller) label(ctx context.Context, f Finding) {
	wrote, err := l.patch(ctx, f)
	uid := string(f.Object.UID)
	switch {
	case wrote:
		l.backoff.Next(uid, time.Now())
		l.Count("labelled")
	case err != nil && ctx.Err() == nil:
		if l.backoff.Get(uid) == 0 {
			l.Log.Warn("backfill failed, and will retry", "namespace", f.Object.Namespace, "name", f.Object.Name, "error", err)
		}
		l.backoff.Next(uid, time.Now())
		l.Count("failed")
		l.enqueue(f.Object)
	}
}

// patch labels an object if the finding says so. An object that has changed is examined again, because it may have been
// orphaned or labelled since.
func (l *Labeller) patch(ctx context.Context, f Finding) (wrote bool, err error) {
	for retries := 0; f.Value != ""; retries++ {
		if wrote, err = l.scanner.Patch(ctx, f); wrote {
			return true, nil
		}
		if now, err := l.reread(ctx, f.Object, false); err == nil && now == nil {
			l.Gone(f.Object)
			return false, nil
		}
		if !apierrors.IsConflict(err) || retries == conflictRetries {
			return false, err
		}
		now, err := l.reread(ctx, f.Object, true)
		if now == nil {
			return false, err
		}
		f = l.scanner.Examine(ctx, now)
	}
	return false, f.Err
}

// reread returns an object's present metadata. It returns nil if the object is gone or, with ifUnlabelled, if a scan
// would no longer find it. It lists by name, because an operator need not have the verb get on what it caches.
func (l *Labeller) reread(ctx context.Context, meta *metav1.ObjectMeta, ifUnlabelled bool) (now *metav1.ObjectMeta, err error) {
	resource, err := l.Connection.Kinds.Resolve(ctx, l.Watch.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	selection := cache.Selection{Resource: resource, Namespace: meta.Namespace, MetadataOnly: true}
	if ifUnlabelled {
		selection = l.scanner.unlabelled(resource, meta.Namespace)
	}
	selection.Fields = cache.And(selection.Fields, fields.OneTermEqualSelector("metadata.name", meta.Name).String())
	_, err = l.Connection.Scan(ctx, selection, cache.ScanPage, func(obj runtime.Object) error {
		if partial, ok := obj.(*metav1.PartialObjectMetadata); ok && partial.UID == meta.UID {
			now = &partial.ObjectMeta
		}
		return nil
	})
	return now, err
}
