package cache

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/kinds"
)

var errPagesExpired = errors.New("the list expired before its last page, and starts again. " +
	"If that repeats, narrow the watch, raise the client's rate limit, or use a server that streams lists")

// Operators build this package with their own client-go. Before v0.36 its Reflector has a fixed backoff, and does not
// call Bookmark.
var backoffOption, hasBackoffOption = reflect.TypeFor[toolscache.ReflectorOptions]().FieldByName("Backoff")

// reflector lists and watches one namespace, or all of them, through client-go's Reflector. It is both the Reflector's
// ListWatch, in this file, and its store, in reflector_store.go.
type reflector struct {
	informer  *Informer
	session   *session
	namespace string
	// ctx ends when the reflector stops. client-go passes no context to a store, and may leave a list running.
	ctx  context.Context
	stop context.CancelFunc
	// timeout is when the server is due to end the latest watch, and watches counts those opened since the last list.
	// Only the Reflector's goroutine uses them.
	timeout time.Time
	watches int

	// The rest is guarded by the informer's mu.

	failure Status
	// listed says that a list has completed in this session. synced says that the watch after it is unbroken.
	listed, synced bool
	// streaming says that the list in progress arrives as the first events of a watch.
	streaming bool
	// justListed says that a list has completed since the last backoff.
	justListed bool
	// version is the resourceVersion that the cache has reached.
	version string
	// listing collects the list in progress, to check it against the budget. The list will replace so many objects
	// and bytes of the store.
	listing                        *store.Store
	replacedObjects                int
	replacedBytes, replacedSpilled int64
}

func (i *Informer) startReflector(ctx context.Context, s *session, namespace string) *reflector {
	r := &reflector{informer: i, session: s, namespace: namespace}
	r.ctx, r.stop = context.WithCancel(ctx)
	s.reflectors.Go(r.run)
	return r
}

func (r *reflector) run() {
	pool := r.informer.pool
	source := toolscache.ToListWatcherWithWatchListSemantics(
		&toolscache.ListWatch{ListWithContextFunc: r.list, WatchFuncWithContext: r.watch}, pool.Source)
	// The Reflector would log every retry, and whole objects. Its errors become the informer's status instead.
	ctx := logr.NewContext(r.ctx, logr.Discard())
	var short, long backoff
	refusal, release := pool.reserveWatch()
	for ; release == nil; refusal, release = pool.reserveWatch() {
		if r.informer.update(func() { r.failure = refusal }); !async.Sleep(ctx, time.Second) {
			return
		}
	}
	defer release()

	for {
		r.timeout, r.watches = time.Time{}, 0
		options := toolscache.ReflectorOptions{Name: r.session.resource.String()}
		if hasBackoffOption {
			reflect.ValueOf(&options).Elem().FieldByIndex(backoffOption.Index).Set(reflect.ValueOf(newBackoff(shortBackoff)))
		}
		_ = toolscache.NewReflectorWithOptions(source, nil, r, options).ListAndWatchWithContext(ctx) // list and watch report it.
		if ctx.Err() != nil {
			return
		}
		delay := short.next(shortBackoff)
		r.informer.update(func() {
			if r.failure.State != "" {
				if delay = max(delay, r.informer.sharedDelay()); r.justListed {
					delay = max(delay, long.next(longBackoff))
				}
			}
			r.synced, r.listing, r.justListed = false, nil, false
		})
		if !async.Sleep(ctx, delay) {
			return
		}
		// A CRD that was replaced in the meantime keeps its URL, even if its scope has changed.
		if now, err := pool.Kinds.Refresh(ctx, r.session.resource.Kind); errors.Is(err, kinds.ErrNotServed) {
			r.session.end(err)
		} else if err == nil && now.Namespaced != r.session.resource.Namespaced {
			r.session.end(errKindChanged)
		}
	}
}

func (r *reflector) selection() Selection {
	return Selection{
		Resource: r.session.resource, Namespace: r.namespace, MetadataOnly: r.session.metadataOnly,
		Labels: r.informer.scope.Labels, Fields: r.informer.scope.Fields,
	}
}

// list is used where the server does not stream lists. It packs each page before it asks for the next, so it ignores
// the Reflector's own paging.
func (r *reflector) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	r.beginListing()
	var list internalversion.List
	if r.informer.scope.watchOnly {
		return &list, nil // A watch with no resourceVersion starts with an event for each object.
	}
	var err error
	list.ResourceVersion, err = r.informer.pool.Scan(ctx, r.selection(), CachePage, func(obj runtime.Object) error {
		if entry := r.collect(obj); entry != nil {
			list.Items = append(list.Items, entry)
		}
		return ctx.Err()
	})
	if expired(err) {
		// The list names no resourceVersion, so it is the token that expired. One unpaged list would take unbounded memory.
		err = errPagesExpired
	}
	if err != nil {
		r.fail("list", err)
		return nil, err
	}
	return &list, nil
}

func (r *reflector) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	streamed := opts.SendInitialEvents != nil && *opts.SendInitialEvents
	// The Reflector would repeat a streamed list that broke off, without backoff. An error makes it use a plain list.
	if streamed && (r.watches > 0 || r.informer.plainLists.Load() || r.informer.scope.watchOnly) {
		r.watches = 0
		return nil, errors.New("use a plain list")
	} else if streamed {
		r.beginListing()
	}
	if !streamed && r.replacedUnderWatch(ctx) {
		r.session.end(errKindChanged)
		return nil, errKindChanged
	}
	r.informer.pool.Limits.limitTimeout(&opts)
	start := time.Now()
	w, err := r.informer.pool.Source.Watch(ctx, r.selection(), opts)
	err = r.informer.pool.Kinds.ClassifyNotFound(r.session.resource.Kind, err)
	if r.timeout = (time.Time{}); err == nil && opts.TimeoutSeconds != nil {
		r.timeout = start.Add(time.Duration(*opts.TimeoutSeconds) * time.Second)
	}
	switch {
	case reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch()):
		// client-go returns an empty watch for a connection that timed out or was cut before any reply.
		r.fail("watch", errors.New("no answer from the server"))
		r.watches++
		return w, nil
	case err == nil && !streamed:
		r.informer.update(func() {
			r.synced, r.failure, r.informer.failure = true, Status{}, Status{}
			r.informer.freshness.sweep(r) // Not every server sends bookmarks.
		})
	case err == nil:
		r.informer.mu.Lock()
		r.streaming = true
		r.informer.mu.Unlock()
	case expired(err): // This is no failure. It only calls for a new list.
	case !streamed, utilnet.IsConnectionRefused(err), apierrors.IsTooManyRequests(err):
		r.fail("watch", err) // After any other error of a streamed list, the Reflector tries a plain list.
	}
	if err != nil {
		return nil, err
	}
	return r.newStream(w, streamed), nil
}

// replacedUnderWatch reports whether a watch ended early because its CRD was replaced by one with another scope. The
// server would let that watch resume, skipping objects that it never sent. Only a group with a dot can be a CRD's.
func (r *reflector) replacedUnderWatch(ctx context.Context) bool {
	was := r.session.resource
	if !time.Now().Before(r.timeout) || !strings.Contains(was.Kind.Group, ".") {
		return false
	}
	now, err := r.informer.pool.Kinds.Refresh(ctx, was.Kind)
	return err == nil && now.Namespaced != was.Namespaced
}

func (r *reflector) fail(verb string, err error) {
	switch {
	case r.ctx.Err() != nil:
	case errors.Is(err, kinds.ErrNotServed):
		r.session.end(err)
	default:
		r.informer.countFailure(err)
		r.informer.update(func() {
			r.synced, r.informer.failure = false, Status{}
			r.failure = requestFailure(verb, r.session.resource.String(), r.namespace, err)
		})
	}
}
