package watches

import (
	"context"
	"errors"
	"fmt"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/owners"
	"github.com/watchwright/watchwright/watchconfig"
)

const (
	// batchBytes is how much is packed into a real store before that is measured and dropped.
	batchBytes = 8 << 20
	sampleSize = 5
)

// Plan is engine.WatchPlan, which documents it.
type Plan struct {
	Name            string
	Objects         int
	Bytes           int64
	UnscopedObjects int
	UnscopedBytes   int64
	Backfill        int
	BackfillSample  []string
	Problems        []string
}

// Planner measures what the watches of one spec would hold, by listing their objects and keeping none.
type Planner struct {
	conn     *connection.Connection
	progress func(watch string, objects int)
	unscoped map[schema.GroupVersionKind]size
}

type size struct {
	objects int
	bytes   int64
}

// NewPlanner returns a planner. Progress may be nil.
func NewPlanner(conn *connection.Connection, progress func(watch string, objects int)) *Planner {
	if progress == nil {
		progress = func(string, int) {}
	}
	return &Planner{conn: conn, progress: progress, unscoped: map[schema.GroupVersionKind]size{}}
}

// watchPlanner is the work on one watch.
type watchPlanner struct {
	*Planner
	Plan
	watch    watchconfig.Watch
	resource kinds.Resource
	// given stand in for what the watch selects, if there are any.
	given []*unstructured.Unstructured
	seen  int
}

// Watch plans one watch, as if it selected the given objects if there are any. A refusal by the server is a problem in
// the result. An error means that the server could not be asked.
func (p *Planner) Watch(ctx context.Context, w watchconfig.Watch, given ...*unstructured.Unstructured) (Plan, error) {
	s := &watchPlanner{Planner: p, Plan: Plan{Name: w.Name, UnscopedBytes: -1}, watch: w, given: given}
	err := s.run(ctx)
	var refusal apierrors.APIStatus
	switch {
	case err == nil:
	case errors.Is(err, kinds.ErrNotServed) && w.Optional:
		s.problem("%v (optional: its handlers run without it)", err)
	case errors.Is(err, kinds.ErrNotServed), errors.As(err, &refusal) && !apierrors.IsUnauthorized(err):
		s.problem("%v", err)
	default:
		return s.Plan, fmt.Errorf("watch %s: %w", w.Name, err)
	}
	return s.Plan, nil
}

func (s *watchPlanner) problem(format string, args ...any) {
	s.Problems = append(s.Problems, fmt.Sprintf(format, args...))
}

func (s *watchPlanner) tick() {
	s.seen++
	s.progress(s.Name, s.seen)
}

func (s *watchPlanner) run(ctx context.Context) error {
	scope, err := scopeOf(s.watch)
	if err != nil {
		return err
	}
	if s.resource, err = s.conn.Kinds.Resolve(ctx, scope.Kind); err != nil {
		return err
	}
	if scope.PerNamespace() && !s.resource.Namespaced {
		s.problem("%v", cache.ErrNoNamespace)
		return nil
	}
	if _, err := s.conn.Kinds.Resolve(ctx, s.watch.Subject()); err != nil {
		s.problem("the owner: %v", err)
	}
	namespaces, err := s.namespaces(ctx)
	if err != nil {
		return err
	}
	if err := s.measureCache(ctx, scope, namespaces); err != nil {
		return err
	}
	if err := s.measureUnscoped(ctx); err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	if s.watch.Backfill != nil {
		return s.scanBackfill(ctx, namespaces)
	}
	return nil
}

func (s *watchPlanner) namespaces(ctx context.Context) (names []string, err error) {
	switch {
	case len(s.watch.Namespaces) > 0:
		return s.watch.Namespaces, nil
	case s.watch.NamespaceSelector == "":
		return []string{""}, nil
	}
	selection := cache.Selection{Labels: s.watch.NamespaceSelector, MetadataOnly: true}
	if selection.Resource, err = s.conn.Kinds.Resolve(ctx, cache.NamespaceKind); err != nil {
		return nil, err
	}
	_, err = s.conn.Scan(ctx, selection, cache.ScanPage, func(obj runtime.Object) error {
		_, name, _, _ := rawjson.Identity(obj)
		names = append(names, name)
		return nil
	})
	return names, err
}

func (s *watchPlanner) measureCache(ctx context.Context, scope cache.Scope, namespaces []string) error {
	held, err := s.pack(ctx, scope, namespaces)
	s.Objects, s.Bytes = held.objects, held.bytes
	if err != nil || scope.MaxBytes == 0 || held.bytes <= scope.MaxBytes {
		return err
	}
	state := cache.Failed
	if !scope.MetadataOnly {
		scope.MetadataOnly, scope.Keep = true, nil
		if held, err = s.pack(ctx, scope, namespaces); err != nil {
			return err
		}
		if held.bytes <= scope.MaxBytes {
			state = cache.Degraded
		}
	}
	s.problem("%d bytes exceed maxBytes (%d): the watch would be %s", s.Bytes, scope.MaxBytes, state)
	return nil
}

func (s *watchPlanner) pack(ctx context.Context, scope cache.Scope, namespaces []string) (total size, err error) {
	packer := store.NewPacker(scope.Kind, store.JSON(store.Options{Kind: scope.Kind, MetadataOnly: scope.MetadataOnly, Fields: scope.Keep}))
	batch, annotated := store.New(), scope.AnnotationFilter()
	err = s.eachSelected(ctx, scope, namespaces, func(obj runtime.Object) error {
		if s.tick(); !annotated(obj) {
			return nil
		}
		entry, err := packer.Pack(obj)
		if err != nil {
			return err
		}
		total.objects++
		if batch.Put(entry); batch.Bytes() > batchBytes {
			total.bytes, batch = total.bytes+batch.Bytes(), store.New()
		}
		return nil
	})
	if err == nil {
		total.bytes += batch.Bytes()
	}
	return total, err
}

func (s *watchPlanner) eachSelected(ctx context.Context, scope cache.Scope, namespaces []string, visit func(runtime.Object) error) (err error) {
	for i := 0; err == nil && i < len(s.given); i++ {
		err = visit(s.given[i])
	}
	for i := 0; err == nil && len(s.given) == 0 && i < len(namespaces); i++ {
		_, err = s.conn.Scan(ctx, cache.Selection{
			Resource: s.resource, Namespace: namespaces[i], Labels: scope.Labels, Fields: scope.Fields, MetadataOnly: scope.MetadataOnly,
			AllowInconsistent: true,
		}, cache.ScanPage, visit)
	}
	return err
}

func (s *watchPlanner) measureUnscoped(ctx context.Context) error {
	all, known := s.unscoped[s.resource.Kind]
	if !known {
		_, err := s.conn.Scan(ctx, cache.Selection{Resource: s.resource, AllowInconsistent: true}, cache.ScanPage, func(obj runtime.Object) error {
			data, err := rawjson.JSON(obj)
			s.tick()
			all.objects, all.bytes = all.objects+1, all.bytes+int64(len(data))
			return err
		})
		if err != nil {
			return err
		}
		s.unscoped[s.resource.Kind] = all
	}
	s.UnscopedObjects, s.UnscopedBytes = all.objects, all.bytes
	return nil
}

func (s *watchPlanner) scanBackfill(ctx context.Context, namespaces []string) error {
	scanner := owners.Scanner{Watch: s.watch, Connection: s.conn}
	var unchecked int
	var first error
	for _, namespace := range namespaces {
		err := scanner.Scan(ctx, namespace, func(f owners.Finding) {
			s.tick()
			if f.Err != nil {
				if unchecked++; first == nil {
					first = f.Err
				}
			} else if f.Value != "" {
				if s.Backfill++; s.Backfill <= sampleSize {
					s.BackfillSample = append(s.BackfillSample, path.Join(f.Object.Namespace, f.Object.Name))
				}
			}
		})
		if err != nil {
			return err
		}
	}
	if unchecked > 0 {
		s.problem("the owners of %d objects could not be checked: %v", unchecked, first)
	}
	return nil
}
