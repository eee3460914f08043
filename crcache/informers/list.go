package informers

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
)

// A server that does not stream lists is asked for pages, which the operator's client holds whole. Their limit counts
// objects, and each can be over a MiB. So the first page is short, and each later one aims at pageBytes.
const firstPage, longestPage, pageBytes = 10, 100, 2 << 20

// errPagesExpired replaces the server's error, which client-go would not log.
var errPagesExpired = errors.New("the list expired before its last page, and starts again. If that repeats, raise the client's rate limit")

// list packs each page before it asks for the next. It names no resourceVersion, because at version 0 the server ignores
// the limit.
func (i *informer) list(ctx context.Context, source toolscache.ListerWithContext, opts metav1.ListOptions) (runtime.Object, error) {
	opts.ResourceVersion, opts.ResourceVersionMatch, opts.Limit = "", "", firstPage
	var all internalversion.List
	for {
		page, err := source.ListWithContext(ctx, opts)
		if apierrors.IsResourceExpired(err) {
			return nil, errPagesExpired
		} else if err != nil {
			return nil, err
		}
		before := i.encodedBytes.Load()
		err = meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
			item, err := i.pack(obj)
			if entry, ok := item.(*store.Entry); ok {
				all.Items = append(all.Items, entry)
			} else if err == nil {
				all.Items = append(all.Items, &transformed{obj, item})
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		about, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		if opts.Continue = about.GetContinue(); opts.Continue == "" {
			all.ResourceVersion = about.GetResourceVersion()
			return &all, nil
		}
		if opts.Limit = longestPage; i.encodedBytes.Load() > before {
			opts.Limit = min(max(pageBytes*int64(meta.LenList(page))/(i.encodedBytes.Load()-before), 1), longestPage)
		}
	}
}

// transformed carries a listed item that is not packed, so that it is not transformed twice.
type transformed struct {
	runtime.Object
	item any
}

// GetObjectMeta gives client-go the item's key.
func (t *transformed) GetObjectMeta() metav1.Object {
	accessor, _ := meta.Accessor(t.Object) // client-go reports nil as an object without metadata.
	return accessor
}
