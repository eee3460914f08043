package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
)

// Decode reads objects from YAML documents or JSON.
func Decode(text string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096); ; {
		var doc document
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("after object %d: %w", len(objects), err)
		}
		if len(doc.Object) > 0 {
			objects = append(objects, &doc.Unstructured)
		}
	}
}

// document is an object that may be empty, as the comment before a file's first "---" is.
type document struct{ unstructured.Unstructured }

func (d *document) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &d.Object) }

// DecodeFiles reads objects from files.
func DecodeFiles(paths ...string) ([]*unstructured.Unstructured, error) {
	var all []*unstructured.Unstructured
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		objects, err := Decode(string(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = append(all, objects...)
	}
	return all, nil
}

// Apply applies YAML documents, as [Cluster.ApplyObjects] does, and returns what the server made of them.
func (c *Cluster) Apply(ctx context.Context, namespace, text string) ([]*unstructured.Unstructured, error) {
	objects, err := Decode(text)
	if err != nil {
		return nil, err
	}
	return objects, c.ApplyObjects(ctx, namespace, objects...)
}

// MustApply is Apply for a test. It returns the last object.
func (c *Cluster) MustApply(t testing.TB, namespace, text string) *unstructured.Unstructured {
	t.Helper()
	objects, err := c.Apply(t.Context(), namespace, text)
	Must(t, err)
	if len(objects) == 0 {
		t.Fatal("no object to apply")
	}
	return objects[len(objects)-1]
}

// ApplyFiles applies the objects in files, as [Cluster.ApplyObjects] does.
func (c *Cluster) ApplyFiles(ctx context.Context, namespace string, paths ...string) error {
	objects, err := DecodeFiles(paths...)
	if err != nil {
		return err
	}
	return c.ApplyObjects(ctx, namespace, objects...)
}

// ApplyObjects force-applies each object in turn and replaces it with the server's reply. An object that needs
// a namespace and has none goes into the given one, or "default". It returns once every CRD is served.
func (c *Cluster) ApplyObjects(ctx context.Context, namespace string, objects ...*unstructured.Unstructured) error {
	var defined []schema.GroupVersionKind
	for _, obj := range objects {
		client, err := c.Resource(ctx, obj.GroupVersionKind(), cmp.Or(obj.GetNamespace(), namespace, metav1.NamespaceDefault))
		if err != nil {
			return err
		}
		obj.SetManagedFields(nil)
		reply, err := client.Apply(ctx, obj.GetName(), obj, metav1.ApplyOptions{FieldManager: "test", Force: true})
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", obj.GetKind(), obj.GetName(), err)
		}
		*obj = *reply
		for _, kind := range servedKinds(obj) {
			c.resources.Delete(kind) // its scope may have changed
			defined = append(defined, kind)
		}
	}
	for _, kind := range defined {
		if _, err := c.describe(ctx, kind); err != nil {
			return err
		}
	}
	return nil
}

// servedKinds returns what a CRD defines, and nothing for any other object.
func servedKinds(obj *unstructured.Unstructured) []schema.GroupVersionKind {
	if obj.GetKind() != "CustomResourceDefinition" {
		return nil
	}
	group, _, _ := unstructured.NestedString(obj.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(obj.Object, "spec", "names", "kind")
	field, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", "versions")
	versions, _ := field.([]any)
	var kinds []schema.GroupVersionKind
	for _, v := range versions {
		version, _ := v.(map[string]any)
		if name, ok := version["name"].(string); ok && version["served"] == true {
			kinds = append(kinds, schema.GroupVersionKind{Group: group, Version: name, Kind: kind})
		}
	}
	return kinds
}

// Resource returns an administrator's client for a kind, waiting for the kind to be served. The namespace is
// ignored for a cluster-scoped kind.
func (c *Cluster) Resource(ctx context.Context, kind schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	resource, err := c.describe(ctx, kind)
	if err != nil {
		return nil, err
	}
	client := c.Dynamic.Resource(kind.GroupVersion().WithResource(resource.Name))
	if resource.Namespaced {
		return client.Namespace(namespace), nil
	}
	return client, nil
}

// Client is Resource for a test.
func (c *Cluster) Client(t testing.TB, apiVersion, kind, namespace string) dynamic.ResourceInterface {
	t.Helper()
	client, err := c.Resource(t.Context(), schema.FromAPIVersionAndKind(apiVersion, kind), namespace)
	Must(t, err)
	return client
}

func (c *Cluster) describe(ctx context.Context, kind schema.GroupVersionKind) (resource metav1.APIResource, err error) {
	if cached, ok := c.resources.Load(kind); ok {
		return cached.(metav1.APIResource), nil
	}
	err = Poll(ctx, Patience, func() error {
		resource, err = c.Discover(kind)
		return err
	})
	if err == nil {
		c.resources.Store(kind, resource)
	}
	return resource, err
}

// Discover asks the server, once, for a kind's resource. The error is NotFound if the kind is not served.
func (c *Cluster) Discover(kind schema.GroupVersionKind) (metav1.APIResource, error) {
	list, err := c.Kube.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return metav1.APIResource{}, fmt.Errorf("looking up %s: %w", kind, err)
	}
	for _, resource := range list.APIResources {
		if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
			return resource, nil
		}
	}
	return metav1.APIResource{}, apierrors.NewNotFound(schema.GroupResource{Resource: "kind"}, kind.String())
}

// Conditions returns an object's status.conditions as "Type=Status,Type=Status".
func Conditions(obj *unstructured.Unstructured) string {
	items, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	var all []string
	for _, item := range items {
		condition, _ := item.(map[string]any)
		all = append(all, fmt.Sprint(condition["type"], "=", condition["status"]))
	}
	return strings.Join(all, ",")
}
