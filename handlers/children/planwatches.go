package children

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

// PlanWatches returns the watches on the children that exist already, for the handler's [engine.WatchPlanner] method. Those
// are the objects with the handler's label, of the kinds in its inventories and in whole. The latter are the kinds that the
// handler passes to [Parent.Children], of which it also adopts the objects that a parent controls.
func (m *Manager) PlanWatches(ctx context.Context, config *rest.Config, whole ...schema.GroupVersionKind) ([]engine.PlannedWatch, error) {
	var namespaces []string
	if m.limitedToNamespaces() {
		namespaces = namespacesOf(&watchconfig.Spec{Watches: m.parents})
	}
	cluster, err := connect(config, namespaces, func(error) {}) // The rows of the spec's watches report what cannot be listed.
	if err != nil {
		return nil, err
	}
	parents, childKinds := sets.New[types.UID](), map[schema.GroupKind]schema.GroupVersionKind{}
	for _, w := range m.parents {
		resource, err := cluster.Kinds.Resolve(ctx, w.GroupVersionKind())
		if err != nil {
			continue
		}
		cluster.searchKind(ctx, resource, w.LabelSelector, func(resource kinds.Resource, meta metav1.Object) {
			if p, err := cluster.parent(m.name, resource, meta); err == nil && m.watchesNamespace(meta.GetNamespace()) {
				parents.Insert(p.uid)
				for _, e := range p.inventory {
					childKinds[e.GroupKind] = e.ref().Kind
				}
			}
		})
	}
	for _, kind := range whole {
		childKinds[kind.GroupKind()] = kind
	}
	var planned []engine.PlannedWatch
	for _, kind := range slices.SortedFunc(maps.Values(childKinds), func(a, b schema.GroupVersionKind) int { return cmp.Compare(a.Kind+a.Group, b.Kind+b.Group) }) {
		w, shown := ondemand.MetadataWatch(engine.Ref{Kind: kind}, ""), slices.Contains(whole, kind)
		w.Name, w.MetadataOnly = "children."+strings.ToLower(kind.GroupKind().String()), !shown
		if resource, _ := cluster.Kinds.Resolve(ctx, kind); resource.Namespaced { // The row reports an error.
			w.Namespaces = namespaces
		}
		planned = append(planned, engine.PlannedWatch{Watch: w, Match: func(meta *metav1.ObjectMeta) bool {
			controller, handler := metav1.GetControllerOfNoCopy(meta), meta.Labels[handlerLabel]
			return handler == string(m.name) || handler == "" && shown && controller != nil && parents.Has(controller.UID)
		}})
	}
	return planned, ctx.Err()
}
