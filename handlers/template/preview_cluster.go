package template

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

// Diff returns what a spec's handlers of this type would change in a cluster. It sends only reads. For handlers of the other
// types, which must be built on package children, it adds what they are holding.
func Diff(ctx context.Context, spec *watchconfig.Spec, handlerType string, config *rest.Config, otherTypes ...string) ([]Change, error) {
	s, err := connect(config)
	if err != nil {
		return nil, err
	}
	return (&previewer{objects: s}).run(ctx, spec, handlerType, otherTypes)
}

type server struct {
	kinds    *kinds.Resolver
	client   dynamic.Interface
	metadata metadata.Interface
}

func connect(config *rest.Config) (s server, err error) {
	if s.kinds, err = kinds.Connect(config); err != nil {
		return s, err
	}
	if s.client, err = dynamic.NewForConfig(config); err != nil {
		return s, err
	}
	s.metadata, err = metadata.NewForConfig(config)
	return s, err
}

func (s server) describe(ctx context.Context, kind schema.GroupVersionKind) (engine.Resource, error) {
	resource, err := s.kinds.Resolve(ctx, kind)
	return engine.Resource(resource), err
}

func (s server) kindsOf(ctx context.Context, w watchconfig.Watch) (all []schema.GroupVersionKind, _ error) {
	resources, err := s.kinds.Matching(ctx, w.GroupVersionKind(), len(w.Namespaces) > 0 || w.NamespaceSelector != "")
	for _, r := range resources {
		all = append(all, r.Kind)
	}
	return all, err
}

func (s server) resource(ctx context.Context, kind schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	resource, err := s.kinds.Resolve(ctx, kind)
	if err != nil {
		return nil, err
	}
	return s.client.Resource(resource.GVR()).Namespace(resource.Scope(namespace)), nil
}

func (s server) each(ctx context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error {
	client, err := s.resource(ctx, q.Kind, q.Namespace)
	if err != nil {
		return err
	}
	annotated, err := labels.Parse(q.AnnotationSelector)
	if err != nil {
		return err
	}
	const pageSize = 100
	for options := (metav1.ListOptions{LabelSelector: q.LabelSelector, FieldSelector: q.FieldSelector, Limit: pageSize}); ; {
		page, err := client.List(ctx, options)
		if err != nil {
			return err
		}
		for _, item := range page.Items {
			if !annotated.Matches(labels.Set(item.GetAnnotations())) {
				continue
			}
			if err := visit(withoutLastApplied(&item)); err != nil {
				return err
			}
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

func (s server) eachMetadata(ctx context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error {
	resource, err := s.kinds.Resolve(ctx, q.Kind)
	if err != nil {
		return err
	}
	return pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.metadata.Resource(resource.GVR()).Namespace(resource.Scope(q.Namespace)).List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) (err error) {
		obj := &unstructured.Unstructured{}
		if obj.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(item); err != nil {
			return err
		}
		obj.SetGroupVersionKind(q.Kind)
		obj.SetManagedFields(nil)
		return visit(withoutLastApplied(obj))
	})
}

func (s server) child(ctx context.Context, ref engine.Ref) (*unstructured.Unstructured, error) {
	client, err := s.resource(ctx, ref.Kind, ref.Namespace)
	if errors.Is(err, engine.ErrKindNotServed) {
		return nil, nil //nolint:nilnil // The evaluation reports the kind.
	} else if err != nil {
		return nil, err
	}
	obj, err := client.Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil //nolint:nilnil // The interface says so.
	} else if err != nil {
		return nil, err
	}
	return withoutLastApplied(obj), nil
}

// withoutLastApplied drops kubectl's copy of an object, as the engine does. That of a Secret holds its values.
func withoutLastApplied(obj *unstructured.Unstructured) *unstructured.Unstructured {
	unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	return obj
}
