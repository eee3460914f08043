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

// userIndex leads from a source to the workloads that it concerns. A source with no name stands for all of its kind in the
// namespace. It is safe for concurrent use.
type userIndex struct {
	mu             sync.Mutex
	users, sources map[engine.Key][]engine.Key
}

func (x *userIndex) set(workload engine.Key, sources []engine.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if slices.Equal(x.sources[workload], sources) {
		return
	}
	if x.users == nil {
		x.users, x.sources = map[engine.Key][]engine.Key{}, map[engine.Key][]engine.Key{}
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
	return slices.Concat(x.users[source], x.users[engine.Key{Kind: source.Kind, Namespace: source.Namespace}]), nil
}

func (x *userIndex) workloads() []engine.Key {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.sources))
}
