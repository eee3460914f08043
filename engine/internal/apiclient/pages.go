package apiclient

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Page sizes. The server's limit counts objects, never bytes, and one object's annotations alone can be
// 256 KiB.
const (
	// CachePage is for objects that are wanted, and so are known to be of a sane size.
	CachePage = 100
	// ScanPage is for going through other people's objects.
	ScanPage = 32
	// pageBytes is what a page of metadata should weigh at most. Reading one takes several times that.
	pageBytes = 1 << 20
)

// Selection is a set of objects of one resource.
type Selection struct {
	Resource Resource
	// Namespace is empty for all.
	Namespace      string
	Labels, Fields string
	MetadataOnly   bool
	// Loose lets a list that outlasts its snapshot, about five minutes, go on in a newer one.
	Loose bool
}

// Each calls visit for every selected object, holding one page at a time, and returns the list's
// resourceVersion. It sends no resourceVersion, because at version 0 the server ignores the limit.
func (c *Clients) Each(ctx context.Context, s Selection, pageSize int64, visit func(runtime.Object) error) (string, error) {
	opts := metav1.ListOptions{LabelSelector: s.Labels, FieldSelector: s.Fields, Limit: pageSize}
	for {
		page, err := c.page(ctx, s, opts, visit)
		if status := apierrors.APIStatus(nil); s.Loose && apierrors.IsResourceExpired(err) && errors.As(err, &status) && status.Status().Continue != "" {
			opts.Continue = status.Status().Continue
			continue
		}
		if err != nil {
			return "", err
		}
		if opts.Continue = page.GetContinue(); opts.Continue == "" {
			return page.GetResourceVersion(), nil
		}
		if list, ok := page.(*metav1.PartialObjectMetadataList); ok {
			opts.Limit = nextLimit(list, pageSize)
		}
	}
}

// nextLimit shortens the page after one whose objects were heavy, because such objects come in runs.
func nextLimit(last *metav1.PartialObjectMetadataList, pageSize int64) int64 {
	if len(last.Items) == 0 {
		return pageSize
	}
	return min(max(int64(pageBytes*len(last.Items)/last.Size()), 1), pageSize)
}

func (c *Clients) page(ctx context.Context, s Selection, opts metav1.ListOptions, visit func(runtime.Object) error) (metav1.ListInterface, error) {
	gvr, namespace := s.Resource.GVR(), s.Resource.Scope(s.Namespace)
	if s.MetadataOnly {
		list, err := c.Metadata.Resource(gvr).Namespace(namespace).List(ctx, opts)
		if err != nil {
			return nil, c.Kinds.Sort(s.Resource.Kind, err)
		}
		return list, visitAll(list.Items, visit)
	}
	list, err := c.Dynamic.Resource(gvr).Namespace(namespace).List(ctx, opts)
	if err != nil {
		return nil, c.Kinds.Sort(s.Resource.Kind, err)
	}
	return list, visitAll(list.Items, visit)
}

func visitAll[T any, P interface {
	*T
	runtime.Object
}](items []T, visit func(runtime.Object) error) error {
	for i := range items {
		if err := visit(P(&items[i])); err != nil {
			return err
		}
	}
	return nil
}

// Watch opens a watch on the selection.
func (c *Clients) Watch(ctx context.Context, s Selection, opts metav1.ListOptions) (w watch.Interface, err error) {
	opts.LabelSelector, opts.FieldSelector = s.Labels, s.Fields
	gvr, namespace := s.Resource.GVR(), s.Resource.Scope(s.Namespace)
	if s.MetadataOnly {
		w, err = c.Metadata.Resource(gvr).Namespace(namespace).Watch(ctx, opts)
	} else {
		w, err = c.Dynamic.Resource(gvr).Namespace(namespace).Watch(ctx, opts)
	}
	return w, c.Kinds.Sort(s.Resource.Kind, err)
}
