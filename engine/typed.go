package engine

import (
	"context"
	"fmt"
	"iter"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache"
)

// Get is [Client.Get] into a new T. The reference's kind may be left out if T is in the registry's Scheme.
func Get[T any](ctx context.Context, c *Client, ref Ref, opts ...ReadOption) (*T, error) {
	obj := new(T)
	var err error
	if ref.Kind, err = c.kindOf(obj, ref.Kind); err == nil {
		err = c.Get(ctx, ref, obj, opts...)
	}
	if err != nil {
		return nil, err
	}
	return obj, nil
}

// List is [Client.List] with each match decoded into a new T. The query's kind may be left out if T is in the
// registry's Scheme.
func List[T any](ctx context.Context, c *Client, q Query, opts ...ReadOption) iter.Seq2[*T, error] {
	var err error
	if q.Kind, err = c.kindOf(new(T), q.Kind); err != nil {
		return func(yield func(*T, error) bool) { yield(nil, err) }
	}
	return list(ctx, c, q, opts, false, func(found cache.Found) (*T, error) {
		obj := new(T)
		return obj, decodeError(Ref{Kind: q.Kind, Namespace: q.Namespace}, found.Decode(obj))
	})
}

// kindOf returns the given kind or, if that is empty, the one that the Scheme has for obj's type.
func (c *Client) kindOf(obj any, given schema.GroupVersionKind) (schema.GroupVersionKind, error) {
	if !given.Empty() {
		return given, nil
	}
	if typed, ok := obj.(runtime.Object); ok && c.scheme != nil {
		if kinds, _, err := c.scheme.ObjectKinds(typed); err == nil && len(kinds) == 1 {
			return kinds[0], nil
		}
	}
	return given, fmt.Errorf("the kind of a %T is not known: give it, or add the type to Registry.Scheme under one kind", obj)
}

// withKind returns a copy of a typed object that has its apiVersion and kind set. Other values are returned unchanged.
func (c *Client) withKind(obj any) (any, error) {
	typed, ok := obj.(runtime.Object)
	if !ok || !typed.GetObjectKind().GroupVersionKind().Empty() {
		return obj, nil
	}
	kind, err := c.kindOf(obj, schema.GroupVersionKind{})
	if err != nil {
		return nil, err
	}
	typed = typed.DeepCopyObject()
	typed.GetObjectKind().SetGroupVersionKind(kind)
	return typed, nil
}
