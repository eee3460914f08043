package simulation

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/watchconfig"
)

// KindsOf returns a watch's kind or, for the kind "*", those of the objects in its group.
func (c *Cluster) KindsOf(w watchconfig.Watch) (kinds []schema.GroupVersionKind) {
	if !w.AllKinds() {
		return []schema.GroupVersionKind{w.GroupVersionKind()}
	}
	for _, obj := range c.All() {
		if kind := obj.GroupVersionKind(); w.Covers(kind.GroupKind()) && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// EachSelectedOf is [EachSelected] for each of a watch's kinds.
func EachSelectedOf(ctx context.Context, each Lister, w watchconfig.Watch, kinds []schema.GroupVersionKind, visit func(*unstructured.Unstructured) error) error {
	for _, kind := range kinds {
		w.APIVersion, w.Kind = kind.ToAPIVersionAndKind()
		if err := EachSelected(ctx, each, w, visit); err != nil {
			return err
		}
	}
	return nil
}
