package template

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/watchconfig"
)

// Diff returns what a spec's handlers of this type would change in a cluster. It sends only reads. For handlers of the other
// types, which must be built on package children, it adds what they are holding.
func Diff(ctx context.Context, spec *watchconfig.Spec, handlerType string, config *rest.Config, otherTypes ...string) ([]Change, error) {
	conn, err := connection.Plain(config)
	if err != nil {
		return nil, err
	}
	return (&previewer{objects: server{conn}, server: server{conn}}).run(ctx, spec, handlerType, otherTypes)
}

type server struct{ *connection.Connection }

func (s server) describe(ctx context.Context, kind schema.GroupVersionKind) (engine.Resource, error) {
	resource, err := s.Kinds.Resolve(ctx, kind)
	return engine.Resource(resource), err
}

func (s server) kindsOf(ctx context.Context, w watchconfig.Watch) (all []schema.GroupVersionKind, _ error) {
	resources, err := s.Kinds.Matching(ctx, w.GroupVersionKind(), len(w.Namespaces) > 0 || w.NamespaceSelector != "")
	for _, r := range resources {
		all = append(all, r.Kind)
	}
	return all, err
}

func (s server) each(ctx context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error {
	return s.scan(ctx, q, false, visit)
}

// scan is each, or with metadataOnly the same for objects that have only their kind and metadata.
func (s server) scan(ctx context.Context, q engine.Query, metadataOnly bool, visit func(*unstructured.Unstructured) error) error {
	resource, err := s.Kinds.Resolve(ctx, q.Kind)
	if err != nil {
		return err
	}
	annotated, err := labels.Parse(q.AnnotationSelector)
	if err != nil {
		return err
	}
	selection := cache.Selection{Resource: resource, Namespace: q.Namespace, Labels: q.LabelSelector, Fields: q.FieldSelector, MetadataOnly: metadataOnly}
	_, err = s.Scan(ctx, selection, cache.CachePage, func(item runtime.Object) error {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(item)
		obj := &unstructured.Unstructured{Object: fields}
		if err != nil || !annotated.Matches(labels.Set(obj.GetAnnotations())) {
			return err
		}
		if metadataOnly {
			obj.SetGroupVersionKind(q.Kind)
			obj.SetManagedFields(nil)
		}
		return visit(withoutLastApplied(obj))
	})
	return err
}

// child returns nil for an object that does not exist. The evaluation reports a kind that is not served.
func (s server) child(ctx context.Context, ref engine.Ref) (*unstructured.Unstructured, error) {
	found, err := s.Get(ctx, ref.Kind, ref.Namespace, ref.Name, cache.ReadOptions{})
	if obj, ok := found.Reply.(*unstructured.Unstructured); ok {
		return withoutLastApplied(obj), nil
	} else if apierrors.IsNotFound(err) || errors.Is(err, engine.ErrKindNotServed) {
		err = nil
	}
	return nil, err
}

// withoutLastApplied drops kubectl's copy of an object, as the engine does. That of a Secret holds its values.
func withoutLastApplied(obj *unstructured.Unstructured) *unstructured.Unstructured {
	unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	return obj
}
