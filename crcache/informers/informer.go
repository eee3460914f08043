package informers

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/crcache/internal/objects"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/rawjson"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
)

// informer is client-go's, whose items are entries. An object that cannot be packed exactly is an item as it is.
type informer struct {
	toolscache.SharedIndexInformer
	spill     *store.Spill
	shared    objects.Shared
	transform atomic.Pointer[toolscache.TransformFunc]
	// encodedBytes adds up the sizes of all the objects that have been packed.
	encodedBytes atomic.Int64

	// The packer is made for the first object, because the example of a dynamic informer has no kind.
	makePacker sync.Once
	packer     *store.Packer
}

// NewInformer takes the place of client-go's NewSharedIndexInformer. It also fits the cache option NewInformer of
// controller-runtime.
func (c *Cache) NewInformer(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	i := &informer{spill: c.spill}
	if t := reflect.TypeOf(example); t != nil && t.Kind() == reflect.Pointer {
		i.shared.Type = t.Elem()
	}
	from := toolscache.ToListerWatcherWithContext(source)
	paged := &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return i.list(ctx, from, opts)
		},
		WatchFuncWithContext: from.WatchWithContext,
	}
	i.SharedIndexInformer = toolscache.NewSharedIndexInformer(
		toolscache.ToListWatcherWithWatchListSemantics(paged, source), example, resync, i.onItems(indexers))
	_ = i.SetTransform(nil) // It fails only once the informer has started.
	return i
}

func (i *informer) SetTransform(transform toolscache.TransformFunc) error {
	err := i.SharedIndexInformer.SetTransform(i.pack)
	if err == nil {
		i.transform.Store(&transform)
	}
	return err
}

// encoded is an object on its way to the packer.
type encoded struct {
	runtime.Object
	header rawjson.Header
	body   []byte
}

// pack is the transform of client-go's informer, which may call it on its own output.
func (i *informer) pack(item any) (_ any, err error) {
	switch done := item.(type) {
	case *store.Entry:
		return done, nil
	case *transformed:
		return done.item, nil
	}
	obj, ok := item.(runtime.Object)
	if !ok {
		return item, nil
	}
	i.makePacker.Do(func() {
		kind := obj.GetObjectKind().GroupVersionKind()
		if kind.Empty() && i.shared.Type != nil {
			kind = schema.GroupVersionKind{Kind: i.shared.Type.Name()} // The packer only asks whether these are Secrets.
		}
		i.packer = store.NewPacker(kind, func(obj runtime.Object) (rawjson.Header, []byte, error) {
			return obj.(*encoded).header, obj.(*encoded).body, nil
		})
		i.packer.SpillTo(i.spill, 0)
	})
	if transform := *i.transform.Load(); transform != nil {
		if item, err = transform(item); err != nil {
			return nil, err
		}
	}
	accessor, ok := item.(metav1.Object)
	if !ok || i.shared.Type == nil || reflect.TypeOf(item) != reflect.PointerTo(i.shared.Type) || reflect.ValueOf(item).IsNil() {
		return item, nil
	}
	objects.WithEncoded(item, func(body []byte) {
		i.encodedBytes.Add(int64(len(body)))
		if held := i.holding(accessor); held != nil {
			item = held
			return
		}
		header := rawjson.HeaderOf(accessor)
		header.Labels = nil // Listers match the labels of decoded objects.
		item, err = i.packer.Pack(&encoded{obj, header, body})
	})
	return item, err
}

// holding returns the entry that holds this very object, or nil. Otherwise a relist would need room for every object twice.
func (i *informer) holding(obj metav1.Object) *store.Entry {
	item, _, _ := i.SharedIndexInformer.GetIndexer().GetByKey(toolscache.MetaObjectToName(obj).String())
	if entry, ok := item.(*store.Entry); ok && entry.Version() == obj.GetResourceVersion() {
		// A fake client repeats versions, and a transform may give another result this time.
		if held, err := i.unpack(entry); err == nil && reflect.DeepEqual(held, obj) {
			return entry
		}
	}
	return nil
}

// unpack returns an item as client-go's own informer would hold it.
func (i *informer) unpack(item any) (_ any, err error) {
	switch item := item.(type) {
	case toolscache.DeletedFinalStateUnknown:
		item.Obj, err = i.unpack(item.Obj)
		return item, err
	case *store.Entry:
		return i.shared.Get(item, func() (any, error) {
			obj := reflect.New(i.shared.Type).Interface()
			if err := objects.Read(item, func(body []byte) error { return objects.Decode(body, obj) }); err != nil {
				return nil, fmt.Errorf("reading %s %s: %w", i.shared.Type.Name(), toolscache.NewObjectName(item.Namespace(), item.Name()), err)
			}
			return obj, nil
		})
	}
	return item, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// handler decodes an event's objects only when their turn comes, so a backlog stays packed.
type handler struct {
	*informer
	to toolscache.ResourceEventHandler
}

func (h handler) OnAdd(item any, initial bool) { h.to.OnAdd(must(h.unpack(item)), initial) }
func (h handler) OnUpdate(old, item any)       { h.to.OnUpdate(must(h.unpack(old)), must(h.unpack(item))) }
func (h handler) OnDelete(item any)            { h.to.OnDelete(must(h.unpack(item))) }

func (i *informer) AddEventHandler(to toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandler(handler{i, to})
}

func (i *informer) AddEventHandlerWithResyncPeriod(to toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(handler{i, to}, period)
}

func (i *informer) AddEventHandlerWithOptions(to toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithOptions(handler{i, to}, options)
}

func (i *informer) AddIndexers(indexers toolscache.Indexers) error {
	return i.SharedIndexInformer.AddIndexers(i.onItems(indexers))
}

func (i *informer) GetStore() toolscache.Store { return i.GetIndexer() }

func (i *informer) GetIndexer() toolscache.Indexer {
	return indexer{i.SharedIndexInformer.GetIndexer(), i}
}
