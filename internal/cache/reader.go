package cache

import (
	"context"
	"errors"
	"fmt"
	"iter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/validjson"
)

// Reader answers a read from a cache that can, and otherwise from the server. It never starts an informer.
type Reader struct {
	Clients *connection.Clients
	Caches  *Pool
}

// ReadOptions says what a read needs, and when a cache may answer it.
type ReadOptions struct {
	Need
	// Live ignores the caches.
	Live bool
	// Subresource is read from the server in place of the object.
	Subresource string
	// TrustMiss returns NotFound for a miss in a cache with a selector.
	TrustMiss bool
	// ConfirmMiss asks the server after any miss.
	ConfirmMiss bool
}

// Object is a cached entry or a reply from the server. Each call returns a new copy.
type Object = store.Object

type reply struct{ runtime.Object }

func (r reply) JSON() ([]byte, error)                 { return rawjson.JSON(r.Object) }
func (r reply) Metadata() (*metav1.ObjectMeta, error) { return rawjson.Meta(r.Object) }

func (r reply) Decode(into any) error {
	data, err := r.JSON()
	if err != nil {
		return err
	}
	return validjson.Unmarshal(data, into)
}

// Get reads one object.
func (r Reader) Get(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, opts ReadOptions) (Object, error) {
	resource, err := r.Clients.Kinds.Resolve(ctx, kind)
	if err != nil {
		return nil, err
	}
	kind = resource.Kind
	if namespace, err = resource.Address(namespace, name); err != nil {
		return nil, err
	}
	if opts.Subresource != "" {
		obj, err := r.Clients.Dynamic.Resource(resource.GVR()).Namespace(namespace).Get(ctx, name, metav1.GetOptions{}, opts.Subresource)
		if err != nil {
			return nil, r.Clients.Kinds.ClassifyNotFound(kind, err)
		}
		return reply{obj}, nil
	}
	if !opts.Live {
		switch entry, answer := r.Caches.Get(ctx, kind, namespace, name, opts.Need); {
		case answer == Hit:
			return entry, nil
		case answer == Absent && !opts.ConfirmMiss, answer == Filtered && opts.TrustMiss:
			return nil, apierrors.NewNotFound(resource.GVR().GroupResource(), name)
		}
	}

	var obj runtime.Object
	live := r.Caches.beginLiveRead(kind, name, filter{namespace: namespace})
	if opts.MetadataOnly {
		obj, err = r.Clients.Metadata.Resource(resource.GVR()).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	} else {
		obj, err = r.Clients.Dynamic.Resource(resource.GVR()).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	if err = r.Clients.Kinds.ClassifyNotFound(kind, err); err != nil {
		if apierrors.IsNotFound(err) {
			live.complete(labels.Everything(), "")
		}
		return nil, err
	}
	live.found(obj)
	return reply{obj}, nil
}

// Metadata reads one object's metadata.
func (r Reader) Metadata(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, opts ReadOptions) (*metav1.ObjectMeta, error) {
	opts.MetadataOnly = true
	obj, err := r.Get(ctx, kind, namespace, name, opts)
	if err != nil {
		return nil, err
	}
	return obj.Metadata()
}

// Query selects objects of a kind, in one namespace or all.
type Query struct {
	Kind          schema.GroupVersionKind
	Namespace     string
	LabelSelector string
	FieldSelector string
	// Terms must all match. The server knows nothing of them, so they are applied to its reply.
	Terms []Term
}

var errStopped = errors.New("the reader has stopped")

// List yields each match, decoded. It ends after the first error.
func List[T any](ctx context.Context, r Reader, q Query, opts ReadOptions, decode func(Object) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := r.each(ctx, q, opts, func(obj Object) error {
			item, err := decode(obj)
			if err == nil && !yield(item, nil) {
				return errStopped
			}
			return err
		})
		if err != nil && !errors.Is(err, errStopped) {
			var none T
			yield(none, err)
		}
	}
}

func (r Reader) each(ctx context.Context, q Query, opts ReadOptions, visit func(Object) error) error {
	if opts.Subresource != "" {
		return fmt.Errorf("the subresource %q cannot be listed", opts.Subresource)
	}
	selector, err := labels.Parse(q.LabelSelector)
	if err != nil {
		return fmt.Errorf("label selector %q: %w", q.LabelSelector, err)
	}
	resource, err := r.Clients.Kinds.Resolve(ctx, q.Kind)
	if err != nil {
		return err
	}
	f := filter{namespace: resource.Scope(q.Namespace), labels: selector, fields: q.FieldSelector}
	onServer := f
	f.terms = q.Terms
	for _, t := range q.Terms {
		opts.Need = opts.with(t)
	}
	var entries []*store.Entry
	var cached bool
	if !opts.Live {
		entries, cached = list(ctx, r.Caches.serving(resource.Kind, opts.Need), f, opts.Need)
	}
	if !cached {
		live := r.Caches.beginLiveRead(resource.Kind, "", onServer)
		version, err := r.Clients.Each(ctx, connection.Selection{
			Resource: resource, Namespace: q.Namespace,
			Labels: q.LabelSelector, Fields: q.FieldSelector, MetadataOnly: opts.MetadataOnly,
		}, connection.ScanPage, func(obj runtime.Object) error {
			if live.found(obj); !f.termsMatch(reply{obj}) {
				return nil
			}
			return visit(reply{obj})
		})
		if err == nil {
			live.complete(selector, version)
		}
		return err
	}
	for _, entry := range entries {
		if err := visit(entry); err != nil {
			return err
		}
	}
	return nil
}
