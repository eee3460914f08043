package cache

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/watchlist"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Clients is the [Source] on client-go's dynamic and metadata clients, or their fakes. Its entries hold JSON.
type Clients struct {
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
}

// Get implements Source.
func (c Clients) Get(ctx context.Context, s Selection, name string) (obj runtime.Object, err error) {
	if s.MetadataOnly {
		obj, err = c.Metadata.Resource(s.Resource.GVR()).Namespace(s.Namespace).Get(ctx, name, metav1.GetOptions{})
	} else {
		obj, err = c.Dynamic.Resource(s.Resource.GVR()).Namespace(s.Namespace).Get(ctx, name, metav1.GetOptions{})
	}
	if kinds.ObjectNotFound(err) {
		return nil, nil
	}
	return obj, err
}

// List implements Source.
func (c Clients) List(ctx context.Context, s Selection, opts metav1.ListOptions, visit func(runtime.Object) error) (metav1.ListInterface, error) {
	opts.LabelSelector, opts.FieldSelector = s.Labels, s.Fields
	var list interface {
		runtime.Object
		metav1.ListInterface
	}
	var err error
	if s.MetadataOnly {
		list, err = c.Metadata.Resource(s.Resource.GVR()).Namespace(s.Namespace).List(ctx, opts)
	} else {
		list, err = c.Dynamic.Resource(s.Resource.GVR()).Namespace(s.Namespace).List(ctx, opts)
	}
	if err != nil {
		return nil, err
	}
	return list, meta.EachListItem(list, visit)
}

// Watch implements Source.
func (c Clients) Watch(ctx context.Context, s Selection, opts metav1.ListOptions) (watch.Interface, error) {
	opts.LabelSelector, opts.FieldSelector = s.Labels, s.Fields
	if s.MetadataOnly {
		return c.Metadata.Resource(s.Resource.GVR()).Namespace(s.Namespace).Watch(ctx, opts)
	}
	return c.Dynamic.Resource(s.Resource.GVR()).Namespace(s.Namespace).Watch(ctx, opts)
}

// Encoder implements Source.
func (Clients) Encoder(opts store.Options) store.Encoder { return store.JSON(opts) }

// IsWatchListSemanticsUnSupported tells client-go's Reflector that the fakes do not stream lists.
func (c Clients) IsWatchListSemanticsUnSupported() bool {
	return watchlist.DoesClientNotSupportWatchListSemantics(c.Dynamic)
}
