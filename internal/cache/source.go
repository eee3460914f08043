package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/cacheapi"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
)

// This file is for scopes that have a Source. Their entries hold bodies that the engine cannot decode, so they are read
// with the methods here and never through a [Reader].

// server is what a reflector lists and watches: the engine's clients, or a source.
type server interface {
	Each(ctx context.Context, s connection.Selection, pageSize int64, visit func(runtime.Object) error) (string, error)
	Watch(ctx context.Context, s connection.Selection, opts metav1.ListOptions) (watch.Interface, error)
}

func (i *Informer) server() server {
	if i.scope.Source == nil {
		return i.pool.clients
	}
	return sourceServer{i.scope.Source, i.pool.clients.Kinds}
}

type sourceServer struct {
	source cacheapi.Source
	kinds  *kinds.Resolver
}

func sourceSelection(s connection.Selection) cacheapi.Selection {
	return cacheapi.Selection{Namespace: s.Namespace, Labels: s.Labels, Fields: s.Fields, MetadataOnly: s.MetadataOnly}
}

func (s sourceServer) Each(ctx context.Context, selection connection.Selection, pageSize int64, visit func(runtime.Object) error) (string, error) {
	version, err := s.source.Each(ctx, sourceSelection(selection), pageSize, func(obj *cacheapi.Object) error { return visit(obj) })
	return version, s.kinds.ClassifyNotFound(selection.Resource.Kind, err)
}

func (s sourceServer) Watch(ctx context.Context, selection connection.Selection, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := s.source.Watch(ctx, sourceSelection(selection), opts)
	return w, s.kinds.ClassifyNotFound(selection.Resource.Kind, err)
}

// packWith returns no entry and no error for an object that the source leaves out.
func (i *Informer) packWith(packer *store.Packer, obj runtime.Object) (*store.Entry, error) {
	sent, fromSource := obj.(*cacheapi.Object)
	if !fromSource {
		return packer.Pack(obj)
	}
	if sent = i.scope.Source.Transform(sent); sent == nil {
		return nil, nil
	}
	return packer.PackBytes(sent, sent.Body)
}

// countFailure records a request that failed. The caller must hold no lock.
func (i *Informer) countFailure(ctx context.Context, err error) {
	i.failures.Add(1)
	if i.scope.Source != nil {
		i.scope.Source.Failed(ctx, err)
	}
}

// Listed reports whether the store holds a list of every namespace that can be listed.
func (i *Informer) Listed() bool {
	i.mu.RLock()
	defer i.mu.RUnlock()
	all := i.serving
	for _, r := range i.reflectors {
		all = all && r.listed
	}
	return all || i.established
}

// CachedUID returns the UID in the store, or "".
func (i *Informer) CachedUID(namespace, name string) types.UID {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if entry := i.store.Get(namespace, name); entry != nil {
		return entry.UID()
	}
	return ""
}

// GetBody reads one object from the cache or, if that cannot answer, live from the source. It returns nil if there is
// no such object.
func (i *Informer) GetBody(ctx context.Context, namespace, name string, need Need) (body cacheapi.Body, live bool, err error) {
	switch entry, answer := i.Get(ctx, namespace, name, need); {
	case answer == Hit:
		return entry, false, nil
	case answer == Absent, name == "":
		return nil, false, nil
	}
	read := i.pool.beginLiveRead(i.scope.Kind, name, filter{namespace: namespace})
	obj, err := i.scope.Source.Get(ctx, namespace, name, need.MetadataOnly)
	if err != nil {
		return nil, true, err
	}
	if obj == nil {
		read.complete(labels.Everything(), "")
		return nil, true, nil
	}
	read.found(&obj.PartialObjectMetadata)
	if transformed := i.scope.Source.Transform(obj); transformed != nil {
		return transformed, true, nil
	}
	// An object that is cached must not seem to be gone.
	if uid := i.CachedUID(namespace, name); uid != "" && uid == obj.UID {
		return nil, true, fmt.Errorf("the transform failed on %s", object.NewKey(i.scope.Kind, namespace, name))
	}
	return nil, true, nil
}

// ListBodies answers a query from the cache or, unless that is sure to hold every match, live from the source.
func (i *Informer) ListBodies(ctx context.Context, q cacheapi.Query) (bodies []cacheapi.Body, live bool, err error) {
	f := filter{namespace: q.Namespace, labels: q.Labels}
	for _, t := range q.Terms {
		values := func(obj store.Object) []string { return t.Values(obj.(*store.Entry)) }
		f.terms = append(f.terms, Term{Index: store.Index{Name: t.Index, Values: values}, Value: t.Value})
	}
	entries, cached := list(ctx, []*Informer{i}, f, Need{MetadataOnly: q.MetadataOnly})
	if !cached {
		bodies, err = i.listSource(ctx, q)
		return bodies, true, err
	}
	if q.Limit > 0 {
		entries = entries[:min(q.Limit, len(entries))]
	}
	bodies = make([]cacheapi.Body, len(entries))
	for at, entry := range entries {
		bodies[at] = entry
	}
	return bodies, false, nil
}

// listSource holds one page and the matches. The server knows nothing of indexes, so terms are applied to its reply.
func (i *Informer) listSource(ctx context.Context, q cacheapi.Query) (bodies []cacheapi.Body, err error) {
	read := i.pool.beginLiveRead(i.scope.Kind, "", filter{namespace: q.Namespace, labels: q.Labels})
	selection := cacheapi.Selection{Namespace: q.Namespace, Labels: q.Labels.String(), MetadataOnly: q.MetadataOnly}
	version, err := i.scope.Source.Each(ctx, selection, connection.ScanPage, func(obj *cacheapi.Object) error {
		read.found(&obj.PartialObjectMetadata)
		obj = i.scope.Source.Transform(obj)
		if obj == nil || slices.ContainsFunc(q.Terms, func(t cacheapi.Term) bool { return !slices.Contains(t.Values(obj), t.Value) }) {
			return nil
		}
		if bodies = append(bodies, obj); len(bodies) == q.Limit {
			return errStopped
		}
		return nil
	})
	switch {
	case err == nil:
		read.complete(q.Labels, version)
	case !errors.Is(err, errStopped):
		return nil, err
	}
	return bodies, nil
}
