package crcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/crcache/internal/objects"
	packed "github.com/watchwright/watchwright/crcache/internal/pinned/cache"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
)

// The errors in this file are worded as controller-runtime's are, because operators and their tests match on them.

// reader returns an informer that has synced.
func (c *packedCache) reader(ctx context.Context, key informerKey) (*informer, error) {
	i, err := c.informerFor(key, !c.settings.ReaderFailOnMissingInformer)
	if err != nil {
		return nil, err
	}
	if !c.hasStarted() {
		return nil, &cache.ErrCacheNotStarted{}
	}
	return i, i.awaitSync(ctx)
}

// Get decodes one object into out.
func (c *packedCache) Get(ctx context.Context, name client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	key, err := c.keyOf(out)
	if err != nil {
		return err
	}
	i, err := c.reader(ctx, key)
	if err != nil {
		return err
	}
	namespace := i.resource.Scope(name.Namespace)
	p := i.partitionFor(namespace)
	if p == nil {
		return fmt.Errorf("unable to get: %v because of unknown namespace for the cache", name)
	}
	v := p.current.Load()
	body, live, err := v.reader.Get(ctx, namespace, name.Name, i.readOptions())
	if live {
		liveReads.WithLabelValues(v.watch.Name, "get").Inc()
	}
	switch {
	case err != nil:
		return err
	case body == nil:
		return apierrors.NewNotFound(schema.GroupResource{Group: i.kind.Group, Resource: i.kind.Kind}, name.Name)
	}
	if p.shares((&client.GetOptions{}).ApplyOptions(opts).UnsafeDisableDeepCopy) {
		_, err := i.shareInto(body, out)
		return err
	}
	if i.form != unstructuredForm {
		reflect.ValueOf(out).Elem().SetZero()
	}
	return i.decodeInto(body, out)
}

// List decodes the matching objects, and no others, into out.
func (c *packedCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	key, err := c.keyOf(out)
	if err != nil {
		return err
	}
	key.kind.Kind = strings.TrimSuffix(key.kind.Kind, "List")
	i, err := c.reader(ctx, key)
	if err != nil {
		return err
	}
	options := (&client.ListOptions{}).ApplyOptions(opts)
	q, err := i.query(options)
	if err != nil {
		return err
	}
	bodies, err := i.list(ctx, q, options.Limit)
	if err != nil {
		return err
	}
	if err := i.setItems(out, bodies, options.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	// This makes a caller that pages fail, where it would otherwise take a limited list for the whole.
	out.SetContinue("continue-not-supported")
	return nil
}

func (i *informer) query(options *client.ListOptions) (q packed.Query, err error) {
	if options.Continue != "" {
		return q, errors.New("continue list option is not supported by the cache")
	}
	q = packed.Query{Namespace: options.Namespace, Labels: options.LabelSelector}
	if q.Labels == nil {
		q.Labels = labels.Everything()
	}
	if options.FieldSelector == nil {
		return q, nil
	}
	requirements := options.FieldSelector.Requirements()
	inexact := func(r fields.Requirement) bool {
		return r.Operator != selection.Equals && r.Operator != selection.DoubleEquals
	}
	if len(requirements) == 0 || slices.ContainsFunc(requirements, inexact) {
		return q, errors.New("non-exact field matches are not supported by the cache")
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	// The packed cache looks the last term up, and controller-runtime the first.
	for _, r := range slices.Backward(requirements) {
		name := fieldIndexPrefix + r.Field
		if i.indexes[name] == nil {
			return q, fmt.Errorf("Index with name %s does not exist", name) //nolint:staticcheck // client-go's wording
		}
		term := packed.Term{Index: store.Index{Name: name, Values: i.indexes[name]}, Value: r.Value}
		if i.form == metadataForm {
			term.Paths = [][]string{{"metadata"}}
		}
		q.Terms = append(q.Terms, term)
	}
	return q, nil
}

func (i *informer) readOptions() packed.ReadOptions {
	return packed.ReadOptions{Need: packed.Need{MetadataOnly: i.form == metadataForm}}
}

func (i *informer) list(ctx context.Context, q packed.Query, limit int64) (bodies []*store.Entry, err error) {
	// labels.Nothing has no form that the server could be sent.
	if _, selectable := q.Labels.Requirements(); !selectable || q.Namespace != "" && !i.resource.Namespaced {
		return nil, nil
	}
	partitions := []*partition{i.partitionFor(q.Namespace)}
	if q.Namespace == "" {
		partitions = slices.Collect(maps.Values(i.partitions))
	} else if partitions[0] == nil {
		return nil, fmt.Errorf("unable to list: %v because of unknown namespace for the cache", q.Namespace)
	}
	full := func() bool { return limit > 0 && int64(len(bodies)) == limit }
	for _, p := range partitions {
		v, q := p.current.Load(), q
		if q.Namespace == "" {
			q.Namespace = p.source.within.Namespace
		}
		live, err := v.reader.List(ctx, q, i.readOptions(), func(entry *store.Entry) bool {
			bodies = append(bodies, entry)
			return !full()
		})
		if live {
			liveReads.WithLabelValues(v.watch.Name, "list").Inc()
		}
		if err != nil || full() {
			return bodies, err
		}
	}
	return bodies, nil
}

// setItems decodes each body straight into its place in the list, whose items are structs or pointers to them.
func (i *informer) setItems(out client.ObjectList, bodies []*store.Entry, noCopy *bool) error {
	pointer, err := meta.GetItemsPtr(out)
	if err != nil {
		return err
	}
	field := reflect.ValueOf(pointer).Elem()
	items := reflect.MakeSlice(field.Type(), len(bodies), len(bodies))
	var shared []any
	for at, body := range bodies {
		item := items.Index(at)
		if item.Kind() == reflect.Pointer {
			item.Set(reflect.New(item.Type().Elem()))
		} else {
			item = item.Addr()
		}
		obj, ok := reflect.TypeAssert[runtime.Object](item)
		if !ok {
			return fmt.Errorf("the items of a %T are not objects", out)
		}
		if i.partitionFor(body.Namespace()).shares(noCopy) {
			var original any
			original, err = i.shareInto(body, obj)
			shared = append(shared, original)
		} else {
			err = i.decodeInto(body, obj)
		}
		if err != nil {
			return err
		}
	}
	objects.KeepWhileUsed(items, shared)
	field.Set(items)
	return nil
}

// shares reports whether the manager's options, or those of one read, have UnsafeDisableDeepCopy.
func (p *partition) shares(ofRead *bool) bool {
	ofManager := p.source.config.UnsafeDisableDeepCopy
	return ofManager != nil && *ofManager || ofRead != nil && *ofRead
}

// shareInto makes out a shallow copy of the object that such readers share, and returns that object.
func (i *informer) shareInto(body *store.Entry, out runtime.Object) (any, error) {
	shared, err := i.shared.Get(body, func() (any, error) { return i.decode(body) })
	if err != nil {
		return nil, err
	}
	if reflect.TypeOf(shared) != reflect.TypeOf(out) {
		return nil, fmt.Errorf("cache had type %T, but %T was asked for", shared, out)
	}
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(shared).Elem())
	return shared, nil
}
