package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/internal/access"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/owners"
)

const (
	sampleSize = 5
	// pageBytes is the size that pages aim for. maxPage bounds one in which large objects follow small ones.
	pageBytes, maxPage = 2 << 20, 256
)

// planner measures what the watches of one spec would hold, by listing their objects and keeping none.
type planner struct {
	conn     *connection.Connection
	progress func(watch string, objects int)
	unscoped map[schema.GroupVersionKind]size
}

type size struct {
	objects int
	bytes   int64
}

func (s *size) add(object []byte) { s.objects, s.bytes = s.objects+1, s.bytes+int64(len(object)) }

// newPlanner sends no request. Progress may be nil.
func newPlanner(config *rest.Config, progress func(watch string, objects int)) (*planner, error) {
	if progress == nil {
		progress = func(string, int) {}
	}
	conn, err := connection.Connect(config, slog.Default(), nil)
	return &planner{conn: conn, progress: progress, unscoped: map[schema.GroupVersionKind]size{}}, err
}

// survey is the work on one watch.
type survey struct {
	*planner
	plan WatchPlan
	// watch and resource are for one kind. In a watch of a whole group, prefix names that kind in problems.
	watch    PlannedWatch
	resource kinds.Resource
	prefix   string
	seen     int
}

// planWatch gives a refusal by the server as a problem in the result. An error means that the server could not be asked.
func (p *planner) planWatch(ctx context.Context, w PlannedWatch) (WatchPlan, error) {
	s := &survey{planner: p, plan: WatchPlan{Name: w.Name, UnscopedBytes: -1}, watch: w}
	scope, err := watches.ScopeOf(w.Watch)
	if err != nil {
		return s.plan, err
	}
	resources, err := p.conn.Kinds.Matching(ctx, scope.Kind, scope.PerNamespace())
	err = s.note(err)
	for i := 0; err == nil && i < len(resources); i++ {
		if s.resource = resources[i]; w.AllKinds() {
			s.watch.APIVersion, s.watch.Kind = s.resource.Kind.ToAPIVersionAndKind()
			s.prefix, scope.Kind = s.watch.Kind+": ", s.resource.Kind
		}
		err = s.note(s.run(ctx, scope))
	}
	return s.plan, err
}

// note turns a refusal into a problem, and returns any other error.
func (s *survey) note(err error) error {
	var refusal apierrors.APIStatus
	switch {
	case err == nil:
	case errors.Is(err, kinds.ErrNotServed) && s.watch.Optional:
		s.problem("%v (optional: its handlers run without it)", err)
	case errors.Is(err, kinds.ErrNotServed), errors.As(err, &refusal) && !apierrors.IsUnauthorized(err):
		s.problem("%v", err)
	default:
		return fmt.Errorf("watch %s: %w", s.watch.Name, err)
	}
	return nil
}

func (s *survey) problem(format string, args ...any) {
	s.plan.Problems = append(s.plan.Problems, s.prefix+fmt.Sprintf(format, args...))
}

func (s *survey) tick() {
	s.seen++
	s.progress(s.watch.Name, s.seen)
}

func (s *survey) run(ctx context.Context, scope cache.Scope) error {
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
	if err := s.measure(ctx, scope, namespaces); err != nil {
		return err
	}
	if s.watch.Backfill != nil {
		return s.scanBackfill(ctx, namespaces)
	}
	return nil
}

func (s *survey) namespaces(ctx context.Context) (names []string, err error) {
	if len(s.watch.Namespaces) > 0 || s.watch.NamespaceSelector == "" {
		return access.OrAll(s.watch.Namespaces), nil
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

// measure reads each object once: the pass over the whole kind also finds what the watch selects. The selected objects are
// listed by themselves only if that pass is refused or has been made already, or for a field selector, which only the server knows.
func (s *survey) measure(ctx context.Context, scope cache.Scope, namespaces []string) error {
	held, err := newEstimate(scope, namespaces, s.watch.Match)
	if err != nil {
		return err
	}
	all, known := s.unscoped[s.resource.Kind]
	found := !known && scope.Fields == "" && len(s.watch.Objects) == 0
	if !known {
		all, err = s.scan(ctx, cache.Selection{}, func(obj runtime.Object, data []byte) error {
			if !found {
				return nil
			}
			return held.add(obj, data)
		})
		if apierrors.IsForbidden(err) && all.objects == 0 {
			all.bytes, found, err = -1, false, nil
		} else if err != nil {
			return err
		}
		s.unscoped[s.resource.Kind] = all
	}
	if all.bytes >= 0 {
		s.plan.UnscopedObjects, s.plan.UnscopedBytes = s.plan.UnscopedObjects+all.objects, max(s.plan.UnscopedBytes, 0)+all.bytes
	}
	for i := 0; err == nil && i < len(s.watch.Objects); i++ {
		err = held.pack(s.watch.Objects[i])
	}
	for i := 0; err == nil && !found && len(s.watch.Objects) == 0 && i < len(namespaces); i++ {
		_, err = s.scan(ctx, cache.Selection{Namespace: namespaces[i], Labels: scope.Labels, Fields: scope.Fields, MetadataOnly: scope.MetadataOnly}, held.add)
	}
	if err != nil {
		return err
	}
	s.plan.Objects, s.plan.Bytes = s.plan.Objects+held.objects, s.plan.Bytes+held.bytes()
	if state := held.state(); state != cache.Synced {
		s.problem("%d bytes exceed maxBytes (%d): the watch would be %s", held.bytes(), scope.MaxBytes, state)
	}
	return nil
}

// scan visits each object with its JSON. Pages start small, and at most double until they reach pageBytes.
func (s *survey) scan(ctx context.Context, selection cache.Selection, visit func(runtime.Object, []byte) error) (total size, err error) {
	selection.Resource, selection.AllowInconsistent = s.resource, true
	var page size
	_, err = s.conn.ScanPages(ctx, selection, cache.ScanPage, func(obj runtime.Object) error {
		data, err := rawjson.JSON(obj)
		if err != nil {
			return err
		}
		s.tick()
		page.add(data)
		total.add(data)
		return visit(obj, data)
	}, func(metav1.ListInterface) int64 {
		objects, bytes := int64(page.objects), page.bytes
		if page = (size{}); objects == 0 {
			return cache.ScanPage
		}
		return max(min(pageBytes*objects/bytes, 2*objects, maxPage), 1)
	})
	return total, err
}

func (s *survey) scanBackfill(ctx context.Context, namespaces []string) error {
	scanner := owners.Scanner{Watch: s.watch.Watch, Connection: s.conn}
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
				if s.plan.Backfill++; s.plan.Backfill <= sampleSize {
					s.plan.BackfillSample = append(s.plan.BackfillSample, path.Join(f.Object.Namespace, f.Object.Name))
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
