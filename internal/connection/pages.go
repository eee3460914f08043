package connection

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchwright/watchwright/internal/kinds"
)

// Page sizes. The server's limit counts objects, never bytes, and one object's annotations alone can be
// 256 KiB.
const (
	// CachePage is for objects that a watch selects, which are expected to be of a reasonable size.
	CachePage = 100
	// ScanPage is for scans of objects that may belong to anyone.
	ScanPage = 32
	// pageBytes is the target size of a page of metadata. Decoding a page takes several times its size.
	pageBytes = 1 << 20
)

// Selection is a set of objects of one resource.
type Selection struct {
	Resource kinds.Resource
	// Namespace is empty for all.
	Namespace      string
	Labels, Fields string
	MetadataOnly   bool
	// AllowInconsistent lets a list continue in a newer snapshot when its own expires, after about five minutes.
	AllowInconsistent bool
}

// Each calls visit for every selected object, holding one page at a time, and returns the list's
// resourceVersion. It sends no resourceVersion, because at version 0 the server ignores the limit.
func (c *Clients) Each(ctx context.Context, s Selection, pageSize int64, visit func(runtime.Object) error) (string, error) {
	opts := metav1.ListOptions{LabelSelector: s.Labels, FieldSelector: s.Fields, Limit: pageSize}
	for {
		page, err := c.page(ctx, s, opts, visit)
		if status := apierrors.APIStatus(nil); s.AllowInconsistent && apierrors.IsResourceExpired(err) && errors.As(err, &status) && status.Status().Continue != "" {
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

// nextLimit shortens the page that follows one with large objects, because large objects tend to be next to each
// other.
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
			return nil, c.Kinds.ClassifyNotFound(s.Resource.Kind, err)
		}
		return list, visitAll(list.Items, visit)
	}
	list, err := c.Dynamic.Resource(gvr).Namespace(namespace).List(ctx, opts)
	if err != nil {
		return nil, c.Kinds.ClassifyNotFound(s.Resource.Kind, err)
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
	return w, c.Kinds.ClassifyNotFound(s.Resource.Kind, err)
}
