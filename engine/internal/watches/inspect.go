package watches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/watchconfig"
)

// Snapshot is a watch as it is now.
type Snapshot struct {
	watchconfig.Watch
	cache.Status
	Objects       int
	Bytes, Errors int64
	// Progress is the backfill's: empty, Waiting, Running, Retrying or Done. BackfillError says why it retries.
	Progress, BackfillError string
	// Informer is the watch's cache, which other watches may share. It is nil until the watch has one.
	Informer *cache.Informer

	conn *connection.Connection
}

// BackfillDone is the Progress of a backfill with nothing left to do.
const BackfillDone = "Done"

// Snapshots returns every watch, by name.
func (s *Set) Snapshots() []Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshots := make([]Snapshot, 0, len(s.entries))
	for _, e := range s.entries {
		w := e.current
		snapshot := Snapshot{Watch: w.Watch, Status: w.status(), conn: w.conn, Informer: w.informer.Load()}
		if e.previous != nil && snapshot.Failing() && !w.ready() {
			snapshot.Reason += " (the watch's previous version still runs)"
		}
		if router := w.router.Load(); router != nil && snapshot.Reason == "" {
			snapshot.Reason = router.failure()
		}
		if snapshot.Current() && snapshot.Reason == "" && w.ownerUnknown() {
			snapshot.Reason = fmt.Sprintf("the owner's kind, %s %s, was not found", w.Owner.APIVersion, w.Owner.Kind)
		}
		if snapshot.Informer != nil {
			snapshot.Objects, snapshot.Bytes = snapshot.Informer.Size()
			snapshot.Errors = snapshot.Informer.Errors()
		}
		if w.Backfill != nil {
			snapshot.Progress, snapshot.BackfillError = w.progress()
		}
		snapshots = append(snapshots, snapshot)
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return cmp.Compare(a.Name, b.Name) })
	return snapshots
}

func (w *watch) progress() (state, why string) {
	b := w.backfill.Load()
	if b == nil {
		return "Waiting", ""
	}
	switch done, err := b.result(); {
	case err != nil:
		return "Retrying", err.Error()
	case !done:
		return "Running", ""
	case !w.ready(), w.status().Partial:
		return "Waiting", ""
	}
	return BackfillDone, ""
}

// Holds reports whether the watch's cache has an object. The note says why not, or what a cached object's deletion
// waits for.
func (s Snapshot) Holds(ctx context.Context, namespace, name string) (cached bool, note string) {
	if !s.Current() && (!s.Partial || slices.Contains(s.Informer.FailingNamespaces(), namespace)) {
		return false, strings.TrimSuffix(fmt.Sprintf("the watch is %s: %s", s.State, s.Reason), ": ")
	}
	switch namespaced := s.conn.Kinds.Namespaced(s.GroupVersionKind().GroupKind()); {
	case namespaced && namespace == "":
		return false, "the kind is namespaced: give NAMESPACE/NAME"
	case !namespaced && namespace != "":
		return false, "the kind is cluster-scoped: give the name alone"
	}
	if covers, _ := s.Informer.Covers(namespace); !covers {
		if !s.Informer.Scope().Shard.Has(namespace) {
			return false, "the namespace is another shard's"
		}
		return false, "the watch does not look in this namespace"
	}
	switch entry, answer := s.Informer.Lookup(ctx, namespace, name, cache.Need{MetadataOnly: true}); answer {
	case cache.Hit:
		if meta, err := entry.Metadata(); err == nil && entry.Deleting() && len(meta.Finalizers) > 0 {
			note = "it is being deleted, and waits for the finalizers " + strings.Join(meta.Finalizers, ", ")
		}
		return true, note
	case cache.Absent:
		return false, "no such object"
	case cache.Filtered:
		selectors := slices.DeleteFunc([]string{s.LabelSelector, s.FieldSelector, s.AnnotationSelector}, func(s string) bool { return s == "" })
		// A list by name needs no RBAC permission beyond the watch's own.
		switch exists, err := existsOnServer(ctx, s.conn, s.GroupVersionKind(), namespace, name, cache.Scope{}); {
		case err != nil:
			return false, fmt.Sprintf("no such object, or it does not match %q", selectors)
		case exists:
			return false, fmt.Sprintf("it exists, but does not match %q", selectors)
		}
		return false, "no such object"
	default:
		return false, "the cache is catching up"
	}
}

// Selected reports whether one of the spec's watches that feed a handler selects an object. A false result is
// confirmed with the server, unless the namespace rules the object out.
func (s *Set) Selected(ctx context.Context, handler string, kind schema.GroupKind, namespace, name string) (bool, error) {
	var errs []error
	for _, w := range s.versions(feed{handler: handler}) {
		if w.GroupVersionKind().GroupKind() != kind {
			continue
		}
		selected, err := w.selects(ctx, namespace, name)
		if selected {
			return true, nil
		}
		errs = append(errs, err)
	}
	return false, errors.Join(errs...)
}

func (w *watch) selects(ctx context.Context, namespace, name string) (bool, error) {
	resource, err := w.conn.Kinds.Resolve(ctx, w.GroupVersionKind())
	if err != nil {
		return false, err
	}
	if namespace, err = resource.Address(namespace, name); err != nil {
		return false, err
	}
	if informer := w.informer.Load(); informer != nil {
		if _, answer := informer.Lookup(ctx, namespace, name, cache.Need{MetadataOnly: true}); answer == cache.Hit {
			return true, nil
		}
	}
	if len(w.Namespaces) > 0 && !slices.Contains(w.Namespaces, namespace) {
		return false, nil
	}
	if w.NamespaceSelector != "" {
		if ok, err := existsOnServer(ctx, w.conn, cache.NamespaceKind, "", namespace, cache.Scope{Labels: w.NamespaceSelector}); !ok {
			return false, err
		}
	}
	return existsOnServer(ctx, w.conn, w.GroupVersionKind(), namespace, name, w.scope)
}

// existsOnServer reports whether an object exists and matches a scope's selectors. It lists by name, because only the
// server can apply a field selector.
func existsOnServer(ctx context.Context, conn *connection.Connection, kind schema.GroupVersionKind, namespace, name string, scope cache.Scope) (found bool, err error) {
	s := cache.Selection{Namespace: namespace, Labels: scope.Labels, MetadataOnly: true}
	if s.Resource, err = conn.Kinds.Resolve(ctx, kind); err != nil {
		return false, err
	}
	s.Fields = cache.And(fields.OneTermEqualSelector("metadata.name", name).String(), scope.Fields)
	_, err = conn.Scan(ctx, s, cache.ScanPage, func(obj runtime.Object) error {
		found = scope.AnnotationFilter()(obj)
		return nil
	})
	return found, err
}
