package template

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/simulation"
	"github.com/watchwright/watchwright/watchconfig"
)

// Render returns what a spec's handlers of this type would make of some objects, with no cluster. The objects are the watched
// ones and their inputs, and may be modified. namespaced gives the scope of a kind whose CRD is not among them.
func Render(ctx context.Context, spec *watchconfig.Spec, handlerType string, given []*unstructured.Unstructured, namespaced func(schema.GroupVersionKind) bool) ([]Change, error) {
	cluster := simulation.New(spec, time.Now(), namespaced)
	if _, err := cluster.Load(given); err != nil {
		return nil, err
	}
	all := cluster.All()
	f := &files{cluster: cluster, byKey: indexByKey(all)}
	f.made = slices.DeleteFunc(all, func(obj *unstructured.Unstructured) bool { return obj.GetAnnotations()[children.RoleAnnotation] == "" })
	return (&previewer{objects: f, files: f}).run(ctx, spec, handlerType, nil)
}

// files stands for a cluster that holds just some objects.
type files struct {
	cluster *simulation.Cluster
	// Any object in byKey may stand for a child, to give it a status. made holds those that name a template's child.
	byKey map[engine.Key]*unstructured.Unstructured
	made  []*unstructured.Unstructured
}

func (f *files) describe(_ context.Context, kind schema.GroupVersionKind) (engine.Resource, error) {
	return f.cluster.Describe(kind), nil
}

func (f *files) each(ctx context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error {
	return f.cluster.Each(ctx, q, visit)
}

func (f *files) kindsOf(_ context.Context, w watchconfig.Watch) ([]schema.GroupVersionKind, error) {
	return f.cluster.KindsOf(w), nil
}
