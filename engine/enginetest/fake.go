package enginetest

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	discoveryfake "k8s.io/client-go/discovery/fake"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/metadata"
	clienttesting "k8s.io/client-go/testing"

	"github.com/watchwright/watchwright/engine"
)

// Fake returns clients for an empty cluster in memory that serves these resources. Add and read objects through its
// Dynamic client. Metadata-only watches and reads see the same objects.
//
// It is built on client-go's fakes. They ignore selectors on watches, give objects no UID or resourceVersion, check no
// precondition, and cannot apply.
func Fake(resources ...engine.Resource) *engine.Clients {
	listKinds := map[schema.GroupVersionResource]string{}
	var served []*metav1.APIResourceList
	for _, r := range resources {
		gv := r.Kind.GroupVersion()
		listKinds[gv.WithResource(r.Plural)] = r.Kind.Kind + "List"
		at := slices.IndexFunc(served, func(list *metav1.APIResourceList) bool { return list.GroupVersion == gv.String() })
		if at < 0 {
			at, served = len(served), append(served, &metav1.APIResourceList{GroupVersion: gv.String()})
		}
		served[at].APIResources = append(served[at].APIResources, metav1.APIResource{Name: r.Plural, Kind: r.Kind.Kind, Namespaced: r.Namespaced})
		if r.HasStatus {
			served[at].APIResources = append(served[at].APIResources, metav1.APIResource{Name: r.Plural + "/status", Kind: r.Kind.Kind})
		}
	}
	objects := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKinds)
	return &engine.Clients{
		Dynamic: objects, Metadata: metadataView{objects},
		Discovery: &discoveryfake.FakeDiscovery{Fake: &clienttesting.Fake{Resources: served}},
	}
}

// metadataView is a metadata client over a dynamic one. client-go's own metadata fake has separate objects.
type metadataView struct{ objects dynamic.Interface }

func (v metadataView) Resource(resource schema.GroupVersionResource) metadata.Getter {
	all := v.objects.Resource(resource)
	return metadataResource{all, all}
}

type metadataResource struct {
	dynamic.ResourceInterface
	all dynamic.NamespaceableResourceInterface
}

func (r metadataResource) Namespace(namespace string) metadata.ResourceInterface {
	return metadataResource{r.all.Namespace(namespace), r.all}
}

func (r metadataResource) Get(ctx context.Context, name string, opts metav1.GetOptions, subresources ...string) (*metav1.PartialObjectMetadata, error) {
	return partial(r.ResourceInterface.Get(ctx, name, opts, subresources...))
}

func (r metadataResource) Patch(ctx context.Context, name string, patchType types.PatchType, patch []byte, opts metav1.PatchOptions, subresources ...string) (*metav1.PartialObjectMetadata, error) {
	return partial(r.ResourceInterface.Patch(ctx, name, patchType, patch, opts, subresources...))
}

func (r metadataResource) List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	list, err := r.ResourceInterface.List(ctx, opts)
	if err != nil {
		return nil, err
	}
	out := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: list.GetResourceVersion()}}
	for i := range list.Items {
		out.Items = append(out.Items, *meta.AsPartialObjectMetadata(&list.Items[i]))
	}
	return out, nil
}

func (r metadataResource) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := r.ResourceInterface.Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	return watch.Filter(w, func(event watch.Event) (watch.Event, bool) {
		if obj, ok := event.Object.(*unstructured.Unstructured); ok {
			event.Object = meta.AsPartialObjectMetadata(obj)
		}
		return event, true
	}), nil
}

func partial(obj *unstructured.Unstructured, err error) (*metav1.PartialObjectMetadata, error) {
	if err != nil {
		return nil, err
	}
	return meta.AsPartialObjectMetadata(obj), nil
}
