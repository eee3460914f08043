package template

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

// Render returns what a spec's handlers of this type would make of some objects, with no cluster. The objects are the watched
// ones and their inputs, and may be modified. namespaced gives the scope of a kind whose CRD is not among them.
func Render(ctx context.Context, spec *watchconfig.Spec, handlerType string, given []*unstructured.Unstructured, namespaced func(schema.GroupVersionKind) bool) ([]Change, error) {
	f := &files{all: given, namespaced: namespaced}
	seen := map[engine.Key]bool{}
	for _, obj := range given {
		if err := f.admit(ctx, obj); err != nil {
			return nil, fmt.Errorf("%s: %w", keyOf(obj), err)
		}
		if seen[keyOf(obj)] {
			return nil, fmt.Errorf("%s is given twice", keyOf(obj))
		}
		seen[keyOf(obj)] = true
	}
	return (&previewer{objects: f, files: f}).run(ctx, spec, handlerType, nil)
}

// files stands for a cluster that holds just some objects.
type files struct {
	all        []*unstructured.Unstructured
	namespaced func(schema.GroupVersionKind) bool
}

// admit fills in the little that the API server gives every object, and that a template is likely to read.
func (f *files) admit(ctx context.Context, obj *unstructured.Unstructured) error {
	if resource, _ := f.describe(ctx, obj.GroupVersionKind()); !resource.Namespaced {
		obj.SetNamespace("")
	} else if obj.GetNamespace() == "" {
		obj.SetNamespace(metav1.NamespaceDefault)
	}
	if obj.GetUID() == "" {
		obj.SetUID("00000000-0000-0000-0000-000000000000")
	}
	if obj.GetCreationTimestamp().Time.IsZero() {
		obj.SetCreationTimestamp(metav1.Now())
	}
	obj.SetGeneration(max(obj.GetGeneration(), 1))
	withoutLastApplied(obj).SetManagedFields(nil)
	switch obj.GroupVersionKind() {
	case wellknown.Namespace:
		obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{corev1.LabelMetadataName: obj.GetName()}))
	case wellknown.Secret:
		if obj.Object["type"] == nil {
			obj.Object["type"] = string(corev1.SecretTypeOpaque)
		}
		return wellknown.FoldStringData(obj.Object)
	}
	return nil
}

func (f *files) describe(_ context.Context, kind schema.GroupVersionKind) (engine.Resource, error) {
	resource := engine.Resource{Kind: kind, Namespaced: f.namespaced(kind)}
	for _, obj := range f.all {
		if obj.GetKind() == wellknown.CRD.Kind && fieldText(obj, "spec.group") == kind.Group && fieldText(obj, "spec.names.kind") == kind.Kind {
			resource.Namespaced = fieldText(obj, "spec.scope") != "Cluster"
		}
	}
	return resource, nil
}

// fieldText returns a field as a field selector sees it.
func fieldText(obj *unstructured.Unstructured, path string) string {
	if found, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...); found != nil {
		return fmt.Sprint(found)
	}
	return ""
}

func (f *files) each(_ context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error {
	byLabel, err := labels.Parse(q.LabelSelector)
	if err != nil {
		return err
	}
	byField, err := fields.ParseSelector(q.FieldSelector)
	if err != nil {
		return err
	}
	for _, obj := range f.all {
		if obj.GroupVersionKind() != q.Kind || !slices.Contains([]string{"", obj.GetNamespace()}, q.Namespace) {
			continue
		}
		have := fields.Set{}
		for _, required := range byField.Requirements() {
			have[required.Field] = fieldText(obj, required.Field)
		}
		if byLabel.Matches(labels.Set(obj.GetLabels())) && byField.Matches(have) {
			if err := visit(obj); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *files) eachMetadata(context.Context, engine.Query, func(*unstructured.Unstructured) error) error {
	return nil // Files are not compared, so an object that is not selected has no children to lose.
}

func (f *files) child(context.Context, engine.Ref) (*unstructured.Unstructured, error) {
	return nil, nil //nolint:nilnil // Files are not compared.
}
