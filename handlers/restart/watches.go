package restart

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// sourceWatches returns the watches that the handler starts wherever the spec's watches look: on the metadata of
// sources, and on its own records.
func sourceWatches(feeding []watchconfig.Watch, records string) (all []watchconfig.Watch) {
	if slices.ContainsFunc(feeding, func(w watchconfig.Watch) bool { return len(w.Namespaces) == 0 && w.NamespaceSelector == "" }) {
		feeding = []watchconfig.Watch{{}}
	}
	for _, scope := range feeding {
		if slices.ContainsFunc(all, func(w watchconfig.Watch) bool {
			return slices.Equal(w.Namespaces, scope.Namespaces) && w.NamespaceSelector == scope.NamespaceSelector
		}) {
			continue
		}
		suffix := ""
		if len(all) > 0 {
			suffix = fmt.Sprint("-", len(all))
		}
		for _, w := range []watchconfig.Watch{
			{Name: "configmaps", Kind: "ConfigMap", MetadataOnly: true},
			{Name: "secrets", Kind: "Secret", MetadataOnly: true},
			{Name: "records", Kind: "Secret", LabelSelector: records},
		} {
			w.Name, w.APIVersion, w.Namespaces, w.NamespaceSelector = w.Name+suffix, "v1", scope.Namespaces, scope.NamespaceSelector
			all = append(all, w)
		}
	}
	return all
}

// PlanWatches implements [engine.WatchPlanner].
func (h *handler) PlanWatches(context.Context, *rest.Config, []watchconfig.Watch) (planned []engine.PlannedWatch, _ error) {
	for _, w := range h.watches {
		planned = append(planned, engine.PlannedWatch{Watch: w})
	}
	return planned, nil
}

func (h *handler) awaitWatches(ctx context.Context) error {
	for _, w := range h.watches {
		if err := h.Client.StartMappedWatch(w, h.users.of); err != nil {
			return err
		}
	}
	for _, w := range h.watches {
		if err := h.Client.AwaitWatch(ctx, w.Name); err != nil {
			return err
		}
	}
	return nil
}

// userIndex leads from a source to the workloads that it concerns. A source with no name stands for those of its kind in the
// namespace that the workload's patterns match. It is safe for concurrent use.
type userIndex struct {
	mu             sync.Mutex
	users, sources map[engine.Key][]engine.Key
	// withPatterns holds the rules of the workloads that have such a source.
	withPatterns map[engine.Key]map[string]kindRules
}

func (x *userIndex) set(workload engine.Key, sources []engine.Key, r rules) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.users == nil {
		x.users, x.sources, x.withPatterns = map[engine.Key][]engine.Key{}, map[engine.Key][]engine.Key{}, map[engine.Key]map[string]kindRules{}
	}
	delete(x.withPatterns, workload)
	if slices.ContainsFunc(sources, func(source engine.Key) bool { return source.Name == "" }) {
		x.withPatterns[workload] = r.byKind
	}
	if slices.Equal(x.sources[workload], sources) {
		return
	}
	for _, source := range x.sources[workload] {
		if x.users[source] = slices.DeleteFunc(x.users[source], func(k engine.Key) bool { return k == workload }); len(x.users[source]) == 0 {
			delete(x.users, source)
		}
	}
	for _, source := range sources {
		x.users[source] = append(x.users[source], workload)
	}
	if x.sources[workload] = sources; len(sources) == 0 {
		delete(x.sources, workload)
	}
}

func (x *userIndex) of(_ context.Context, source engine.Key) ([]engine.Key, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	users := slices.Clone(x.users[source])
	for _, workload := range x.users[engine.Key{Kind: source.Kind, Namespace: source.Namespace}] {
		if x.withPatterns[workload][source.Kind].named(source.Name) {
			users = append(users, workload)
		}
	}
	return users, nil
}

func (x *userIndex) workloads() []engine.Key {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.sources))
}
