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

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/store"
)

// feed lists and watches one namespace, or all. It is both the source and the store of its Reflector:
// this file is the source, and sink.go the store.
type feed struct {
	informer  *Informer
	round     *round
	namespace string
	// ctx ends with the feed. The Reflector passes none to its store, and may leave a list running.
	ctx  context.Context
	stop context.CancelFunc
	// timeout is when the server is due to end the latest watch. Only the Reflector's goroutine uses it.
	timeout time.Time

	// The rest is guarded by the informer's mu.

	trouble Status
	// listed says that a list has completed in this round; current, that the watch after it is unbroken.
	listed, current bool
	// streaming says that the running list comes through the watch that will follow it.
	streaming bool
	// listTook is how long this attempt's plain list ran, if it completed.
	listTook time.Duration
	// version is how far the feed has got.
	version string
	// listing collects a running list, which will replace so many objects and bytes of the store.
	listing         *store.Store
	replacedObjects int
	replacedBytes   int64
}

func (i *Informer) startFeed(ctx context.Context, r *round, namespace string) *feed {
	f := &feed{informer: i, round: r, namespace: namespace}
	f.ctx, f.stop = context.WithCancel(ctx)
	r.feeds.Go(f.run)
	return f
}

func (f *feed) run() {
	clients := f.informer.pool.clients
	source := toolscache.ToListWatcherWithWatchListSemantics(
		&toolscache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}, clients.Dynamic)
	// The Reflector would log every retry, and whole objects. Its troubles become the informer's status.
	ctx := logr.NewContext(f.ctx, logr.Discard())
	backoff := newBackoff()
	var retries pacer

	for {
		reflector := toolscache.NewReflectorWithOptions(source, nil, f, toolscache.ReflectorOptions{
			Name: f.round.resource.String(), Backoff: &backoff,
		})
		f.timeout = time.Time{}
		_ = reflector.ListAndWatchWithContext(ctx) // list and watch have reported it.
		if ctx.Err() != nil {
			return
		}
		rest := retries.next()
		f.informer.update(func() {
			if f.trouble.State != "" {
				// A right to list but not to watch must not have the server listing all the time.
				rest = max(rest, min(restFactor*f.listTook, maxRest), f.informer.crowdRest())
			}
			f.current, f.listing, f.listTook = false, nil, 0
		})
		if !apiclient.Sleep(ctx, rest) {
			return
		}
		// A CRD that was replaced in the gap keeps its address, even if its scope has changed.
		if now, err := clients.Kinds.Refresh(ctx, f.round.resource.Kind); errors.Is(err, apiclient.ErrNotServed) {
			f.round.end(err)
		} else if err == nil && now.Namespaced != f.round.resource.Namespaced {
			f.round.end(errKindChanged)
		}
	}
}

func (f *feed) selection() apiclient.Selection {
	return apiclient.Selection{
		Resource: f.round.resource, Namespace: f.namespace, MetadataOnly: f.round.metadataOnly,
		Labels: f.informer.scope.Labels, Fields: f.informer.scope.Fields,
	}
}

// list serves the Reflector where the server does not stream. It packs each page before it asks for the
// next, and so ignores the Reflector's own paging.
func (f *feed) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	f.beginListing()
	start := time.Now()
	var list internalversion.List
	var err error
	list.ResourceVersion, err = f.informer.pool.clients.Each(ctx, f.selection(), apiclient.CachePage, func(obj runtime.Object) error {
		if entry := f.collect(obj); entry != nil {
			list.Items = append(list.Items, entry)
		}
		return ctx.Err()
	})
	if err != nil {
		f.report("list", err)
		return nil, err
	}
	f.informer.update(func() { f.listTook = time.Since(start) })
	return &list, nil
}

func (f *feed) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	streamed := opts.SendInitialEvents != nil && *opts.SendInitialEvents
	if streamed {
		f.beginListing()
	}
	if !streamed && f.replacedUnderWatch(ctx) {
		f.round.end(errKindChanged)
		return nil, errKindChanged
	}
	start := time.Now()
	w, err := f.informer.pool.clients.Watch(ctx, f.selection(), opts)
	if f.timeout = (time.Time{}); err == nil && opts.TimeoutSeconds != nil {
		f.timeout = start.Add(time.Duration(*opts.TimeoutSeconds) * time.Second)
	}
	switch {
	case reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch()):
		// This is how client-go tells of a connection that timed out or was cut before any reply.
		f.report("watch", errors.New("no answer from the server"))
	case err == nil && !streamed:
		f.informer.update(func() {
			f.current, f.trouble, f.informer.trouble = true, Status{}, Status{}
			f.informer.written.sweep(f) // Not every server sends bookmarks.
		})
	case err == nil:
		f.informer.mu.Lock()
		f.streaming = true
		f.informer.mu.Unlock()
	case !streamed, utilnet.IsConnectionRefused(err), apierrors.IsTooManyRequests(err):
		f.report("watch", err) // After any other error from a streamed list, a plain list has the last word.
	}
	return w, err
}

// replacedUnderWatch reports whether a watch ended early because its CRD gave way to one of another scope.
// The server would let that watch resume, past objects that it never sent. Every CRD's group has a dot.
func (f *feed) replacedUnderWatch(ctx context.Context) bool {
	was := f.round.resource
	if !time.Now().Before(f.timeout) || !strings.Contains(was.Kind.Group, ".") {
		return false
	}
	now, err := f.informer.pool.clients.Kinds.Refresh(ctx, was.Kind)
	return err == nil && now.Namespaced != was.Namespaced
}

func (f *feed) report(verb string, err error) {
	switch {
	case f.ctx.Err() != nil, apierrors.IsResourceExpired(err), apierrors.IsGone(err):
	case errors.Is(err, apiclient.ErrNotServed):
		f.round.end(err)
	default:
		f.informer.update(func() {
			f.current, f.informer.trouble = false, Status{}
			f.trouble = failure(verb, f.round.resource.String(), f.namespace, err)
		})
	}
}
