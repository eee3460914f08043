package cache

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Source serves objects to a [Pool], which has no other way to them. Its errors are the server's own.
type Source interface {
	// Get returns nil if there is no such object. It ignores the selection's selectors.
	Get(ctx context.Context, s Selection, name string) (runtime.Object, error)
	// List visits the objects of one page, and returns the page's metadata.
	List(ctx context.Context, s Selection, opts metav1.ListOptions, visit func(runtime.Object) error) (metav1.ListInterface, error)
	Watch(ctx context.Context, s Selection, opts metav1.ListOptions) (watch.Interface, error)
	// Encoder returns the encoder for the objects that the other methods return.
	Encoder(store.Options) store.Encoder
}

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

// And returns the selector that matches what both of these match. Either may be empty.
func And(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "," + b
}

// Scan calls visit for every selected object of the source, holding one page at a time, and returns the list's
// resourceVersion. It sends no resourceVersion, because at version 0 the server ignores the limit.
func (p *Pool) Scan(ctx context.Context, s Selection, pageSize int64, visit func(runtime.Object) error) (string, error) {
	return p.ScanPages(ctx, s, pageSize, visit, func(last metav1.ListInterface) int64 {
		if list, ok := last.(*metav1.PartialObjectMetadataList); ok {
			return nextLimit(list, pageSize)
		}
		return pageSize
	})
}

// ScanPages is Scan for a caller that chooses the size of each page after the first.
func (p *Pool) ScanPages(ctx context.Context, s Selection, first int64, visit func(runtime.Object) error, next func(last metav1.ListInterface) int64) (string, error) {
	opts := metav1.ListOptions{Limit: first}
	s.Namespace = s.Resource.Scope(s.Namespace)
	for {
		page, err := p.Source.List(ctx, s, opts, visit)
		if status := apierrors.APIStatus(nil); s.AllowInconsistent && apierrors.IsResourceExpired(err) && errors.As(err, &status) && status.Status().Continue != "" {
			opts.Continue = status.Status().Continue
			continue
		}
		if err != nil {
			return "", p.Kinds.ClassifyNotFound(s.Resource.Kind, err)
		}
		if opts.Continue = page.GetContinue(); opts.Continue == "" {
			return page.GetResourceVersion(), nil
		}
		opts.Limit = next(page)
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
