package testengine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/inspect"
	"github.com/watchwright/watchwright/test/cluster"
)

// soon is longer than a handler waits to look again at its own writes.
const soon = 500 * time.Millisecond

// WaitNothingDue waits until no key is queued or being reconciled, and no retry or requeue is due within a period.
func (e *Engine) WaitNothingDue(period time.Duration) {
	e.t.Helper()
	cluster.Eventually(e.t, func() error { return e.nothingDue(period) })
}

func (e *Engine) nothingDue(period time.Duration) error {
	if _, busy := inspect.Engine(e.Engine.Engine, time.Now().Add(period)); busy {
		return fmt.Errorf("a key is queued, running, or due within %s", period)
	}
	return nil
}

// WaitSettled waits until the engine behind a proxy has received every change that the cluster has stored, has reconciled all
// that those queued, and has no retry or requeue due soon. It does not wait for events that the proxy holds back, nor for work
// that no key stands for, such as backfill.
func (e *Engine) WaitSettled(c *cluster.Cluster, proxy *cluster.Proxy) {
	e.t.Helper()
	admin, err := connection.Connect(c.Config, slog.Default(), nil)
	cluster.Must(e.t, err)
	cluster.Eventually(e.t, func() error {
		e.WaitSynced()
		// The count reveals a reconcile that starts and ends while the caches are compared, and whose events may yet come.
		before := proxy.Count(nil)
		if err := e.nothingDue(soon); err != nil {
			return err
		}
		caches, _ := inspect.Engine(e.Engine.Engine, time.Now())
		for _, informer := range caches {
			if err := delivered(e.t.Context(), admin, proxy, informer); err != nil {
				return err
			}
		}
		if err := e.nothingDue(soon); err != nil || proxy.Count(nil) == before {
			return err
		}
		return fmt.Errorf("it keeps sending: %v", proxy.Requests(nil)[before:])
	})
}

// delivered returns nil if a cache has delivered the events of all that the server holds now, or cannot follow the server.
func delivered(ctx context.Context, admin *connection.Connection, proxy *cluster.Proxy, informer *cache.Informer) error {
	if informer == nil {
		return errors.New("a watch has no cache yet")
	}
	if status := informer.Status(); !status.Current() {
		if status.Failing() || status.Absent {
			return nil
		}
		return errors.New("a watch is syncing")
	}
	scope := informer.Scope()
	resource, err := admin.Kinds.Resolve(ctx, scope.Kind)
	if err != nil || proxy.HoldsEvents(resource.Plural) {
		return err
	}
	namespaces := scope.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	for _, namespace := range namespaces {
		selection := cache.Selection{Resource: resource, Namespace: namespace, Labels: scope.Labels, Fields: scope.Fields, MetadataOnly: true}
		if err := holdsAll(ctx, admin, informer, selection); err != nil {
			return fmt.Errorf("the cache of %s: %w", resource, err)
		}
	}
	return nil
}

// holdsAll compares a cache with a list. The cache may be ahead, because other tests write too.
func holdsAll(ctx context.Context, admin *connection.Connection, informer *cache.Informer, s cache.Selection) error {
	stored, annotated := map[types.NamespacedName]string{}, informer.Scope().AnnotationFilter()
	listed, err := admin.Scan(ctx, s, cache.CachePage, func(obj runtime.Object) error {
		namespace, name, _, version := rawjson.Identity(obj)
		if covered, _ := informer.Covers(namespace); covered && annotated(obj) {
			stored[types.NamespacedName{Namespace: namespace, Name: name}] = version
		}
		return nil
	})
	if err != nil {
		return err
	}
	older := func(a, b string) bool {
		order, err := resourceversion.CompareResourceVersion(a, b)
		return err != nil || order < 0
	}
	// Visit sees only entries whose events have been delivered.
	informer.Visit(func(entry *store.Entry) {
		name := types.NamespacedName{Namespace: entry.Namespace(), Name: entry.Name()}
		version, exists := stored[name]
		switch {
		case exists && !older(entry.Version(), version):
			delete(stored, name)
		case !exists && (s.Namespace == "" || s.Namespace == name.Namespace) && !older(listed, entry.Version()):
			err = fmt.Errorf("it still has %s", name)
		}
	})
	if err == nil && len(stored) > 0 {
		err = fmt.Errorf("it lacks %v", stored)
	}
	return err
}
