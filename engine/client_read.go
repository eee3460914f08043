package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/internal/kinds"
)

// ReadOption changes where a read may get its answer.
type ReadOption func(*readOptions)

type readOptions struct {
	cache.ReadOptions
	fields      []string
	subresource string
	names       func(string) bool
}

// Live asks the server, whatever is cached.
func Live() ReadOption { return func(o *readOptions) { o.Live = true } }

// TrustMiss returns NotFound when a cache with a selector lacks the object, which saves a request. The object may
// still exist, so use it only where the next step is a write that cannot overwrite.
func TrustMiss() ReadOption { return func(o *readOptions) { o.TrustMiss = true } }

// Fields says that the caller needs only these paths and metadata, so that a watch that keeps them in its fields can
// answer.
func Fields(paths ...string) ReadOption {
	return func(o *readOptions) { o.fields = append(o.fields, paths...) }
}

// Names makes a list pass over the objects whose names do not match, without decoding them.
func Names(match func(name string) bool) ReadOption { return func(o *readOptions) { o.names = match } }

// Subresource reads a subresource of the object, such as "scale", from the server.
func Subresource(name string) ReadOption { return func(o *readOptions) { o.subresource = name } }

func (c *Client) readOptions(opts []ReadOption, metadataOnly bool) (readOptions, error) {
	var o readOptions
	o.MetadataOnly = metadataOnly
	for _, opt := range opts {
		opt(&o)
	}
	var err error
	if o.Paths, err = fieldpath.ParseAll(o.fields); err != nil {
		return o, err
	}
	return o, c.checkRunning()
}

// Get decodes an object into a pointer to a struct, a json.RawMessage, a map or an Unstructured, replacing what was
// there. A synced cache answers if it holds the whole object, or if it has no selector and lacks the object. Otherwise
// the server answers.
func (c *Client) Get(ctx context.Context, ref Ref, into any, opts ...ReadOption) error {
	found, err := c.get(ctx, ref, opts, false)
	if err != nil {
		return err
	}
	return decodeError(ref, found.Decode(into))
}

func (c *Client) get(ctx context.Context, ref Ref, opts []ReadOption, metadataOnly bool) (cache.Found, error) {
	o, err := c.readOptions(opts, metadataOnly)
	if err != nil {
		return cache.Found{}, err
	}
	if o.subresource == "" {
		return c.conn.Get(ctx, ref.Kind, ref.Namespace, ref.Name, o.ReadOptions)
	}
	resource, namespace, err := c.address(ctx, ref)
	if err != nil {
		return cache.Found{}, err
	}
	obj, err := c.conn.Clients.Dynamic.Resource(resource.GVR()).Namespace(namespace).Get(ctx, ref.Name, metav1.GetOptions{}, o.subresource)
	return cache.Found{Reply: obj}, c.conn.Kinds.ClassifyNotFound(resource.Kind, err)
}

// address resolves a reference for a request that no cache can answer.
func (c *Client) address(ctx context.Context, ref Ref) (resource kinds.Resource, namespace string, err error) {
	if err = c.checkRunning(); err == nil {
		resource, err = c.conn.Kinds.Resolve(ctx, ref.Kind)
	}
	if err == nil {
		namespace, err = resource.Address(ref.Namespace, ref.Name)
	}
	return resource, namespace, err
}

func decodeError(ref Ref, err error) error {
	if err != nil {
		return fmt.Errorf("decoding %s: %w", ref, err)
	}
	return nil
}

// GetMetadata is Get for metadata alone, which a cache of any form and version can give.
func (c *Client) GetMetadata(ctx context.Context, ref Ref, opts ...ReadOption) (*metav1.ObjectMeta, error) {
	found, err := c.get(ctx, ref, opts, true)
	if err != nil {
		return nil, err
	}
	return found.Metadata()
}

// Query selects objects of a kind. Selectors are in kubectl's syntax, and all that is set must match.
//
// A cache finds the matches of a label equality, of OwnerUID and of Index through an index, without looking at other
// objects. The server knows only the selectors, so if no cache can answer, the rest is applied to its reply.
type Query struct {
	Kind schema.GroupVersionKind
	// Namespace defaults to all.
	Namespace     string
	LabelSelector string
	FieldSelector string
	// AnnotationSelector is that of a watch. The server knows nothing of it either.
	AnnotationSelector string
	// OwnerUID selects the objects that have an owner reference with this UID.
	OwnerUID types.UID
	// Index selects the objects that have IndexValue. It is the name of one of the handler's indexes (see [Indexer]),
	// or else a path such as "spec.nodeName". A cache is scanned for a path that its watch does not list in indexes.
	Index, IndexValue string
}

// List yields each match as JSON, in no order, and ends after an error. A synced cache answers if its
// selector covers the query. Otherwise the server does, a small page at a time.
func (c *Client) List(ctx context.Context, q Query, opts ...ReadOption) iter.Seq2[json.RawMessage, error] {
	return list(ctx, c, q, opts, false, func(found cache.Found) (json.RawMessage, error) { return found.JSON() })
}

// ListMetadata is List for metadata alone.
func (c *Client) ListMetadata(ctx context.Context, q Query, opts ...ReadOption) iter.Seq2[*metav1.ObjectMeta, error] {
	return list(ctx, c, q, opts, true, cache.Found.Metadata)
}

func list[T any](ctx context.Context, c *Client, q Query, opts []ReadOption, metadataOnly bool, decode func(cache.Found) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		err := c.each(ctx, q, opts, metadataOnly, func(found cache.Found) error {
			item, err := decode(found)
			if err == nil && !yield(item, nil) {
				return cache.ErrStop
			}
			return err
		})
		if err != nil {
			yield(none, err)
		}
	}
}

func (c *Client) each(ctx context.Context, q Query, opts []ReadOption, metadataOnly bool, visit func(cache.Found) error) error {
	o, err := c.readOptions(opts, metadataOnly)
	if err != nil {
		return err
	}
	if o.subresource != "" {
		return fmt.Errorf("the subresource %q cannot be listed", o.subresource)
	}
	query, err := c.query(q)
	if err != nil {
		return err
	}
	resource, err := c.conn.Kinds.Resolve(ctx, q.Kind)
	if err == nil {
		_, err = c.conn.Reader(resource).Each(ctx, query, o.ReadOptions, func(found cache.Found) error {
			if o.names != nil && !o.names(found.Name()) {
				return nil
			}
			return visit(found)
		})
	}
	return err
}
