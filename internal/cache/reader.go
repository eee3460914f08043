package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
)

// Reader answers the reads of one resource from a cache that can, and otherwise from the source. It never starts an
// informer.
type Reader struct {
	pool     *Pool
	resource kinds.Resource
	// only holds the one informer that may answer. If it is nil, any of the pool's may.
	only              []*Informer
	dropManagedFields bool
}

// ReadOptions says what a read needs, and when a cache may answer it.
type ReadOptions struct {
	Need
	// Live ignores the caches.
	Live bool
	// TrustMiss believes a miss in a cache with a selector.
	TrustMiss bool
	// ConfirmMiss asks the server after any miss.
	ConfirmMiss bool
}

// Reader returns a reader on all of the pool's caches.
func (p *Pool) Reader(resource kinds.Resource) Reader { return Reader{pool: p, resource: resource} }

// Reader returns a reader on this cache alone.
func (i *Informer) Reader(resource kinds.Resource) Reader {
	return Reader{i.pool, resource, []*Informer{i}, i.scope.DropManagedFields}
}

func (r Reader) caches(namespace, name string, need Need) []*Informer {
	if r.only != nil {
		return r.only
	}
	return r.pool.serving(r.resource.Kind, namespace, name, need)
}

// entryOf encodes what was found, unless it is an entry already.
func (r Reader) entryOf(f Found) (*store.Entry, error) {
	if f.entry != nil || f.Reply == nil {
		return f.entry, nil
	}
	return r.pool.Source.Encoder(store.Options{Kind: r.resource.Kind, DropManagedFields: r.dropManagedFields}).Plain(f.Reply)
}

// find returns the zero value if there is no such object. live says that the source was asked.
func (r Reader) find(ctx context.Context, namespace, name string, opts ReadOptions) (_ Found, live bool, err error) {
	if name == "" {
		return Found{}, false, nil
	}
	if !opts.Live {
		entry, answer := lookup(ctx, r.caches(namespace, name, opts.Need), namespace, name, opts.Need)
		if answer == Hit || answer == Absent && !opts.ConfirmMiss || answer == Filtered && opts.TrustMiss {
			return Found{entry: entry}, false, nil
		}
	}
	read := r.pool.beginLiveRead(r.resource.Kind, name, Query{Namespace: namespace, Labels: labels.Everything()})
	obj, err := r.pool.Source.Get(ctx, Selection{Resource: r.resource, Namespace: namespace, MetadataOnly: opts.MetadataOnly}, name)
	switch {
	case err != nil:
		return Found{}, true, r.pool.Kinds.ClassifyNotFound(r.resource.Kind, err)
	case obj == nil:
		read.complete("")
		return Found{}, true, nil
	}
	read.found(obj)
	return Found{Kind: r.resource.Kind, Reply: obj}, true, nil
}

// Get returns nil if there is no such object. live says that the source was asked.
func (r Reader) Get(ctx context.Context, namespace, name string, opts ReadOptions) (entry *store.Entry, live bool, err error) {
	found, live, err := r.find(ctx, namespace, name, opts)
	if err != nil {
		return nil, live, err
	}
	if entry, err = r.entryOf(found); !errors.Is(err, store.ErrLeftOut) {
		return entry, live, err
	}
	// An object that is cached must not seem to be gone.
	_, _, uid, _ := rawjson.Identity(found.Reply)
	if slices.ContainsFunc(r.caches(namespace, name, opts.Need), func(i *Informer) bool { return i.CachedUID(namespace, name) == uid }) {
		return nil, true, fmt.Errorf("%w on %s", err, object.NewKey(r.resource.Kind, namespace, name))
	}
	return nil, true, nil
}

// ErrStop ends a call of [Reader.Each] early, and with no error.
var ErrStop = errors.New("the reader has stopped")

// List is [Reader.Each] for entries, until visit returns false.
func (r Reader) List(ctx context.Context, q Query, opts ReadOptions, visit func(*store.Entry) bool) (live bool, err error) {
	return r.Each(ctx, q, opts, func(found Found) error {
		entry, err := r.entryOf(found)
		if err == nil && !visit(entry) {
			return ErrStop
		}
		return err
	})
}

// Each calls visit for each match, until that fails. live says that the source was asked, a page at a time.
func (r Reader) Each(ctx context.Context, q Query, opts ReadOptions, visit func(Found) error) (live bool, err error) {
	q.Namespace = r.resource.Scope(q.Namespace)
	for _, t := range q.Terms {
		opts.Need = opts.with(t)
	}
	var entries []*store.Entry
	var cached bool
	if !opts.Live {
		entries, cached = list(ctx, r.caches(q.Namespace, requiredName(q.Fields), opts.Need), q, opts.Need)
	}
	if !cached {
		err = r.eachLive(ctx, q, opts.MetadataOnly, visit)
	}
	for i := 0; cached && err == nil && i < len(entries); i++ {
		err = visit(Found{entry: entries[i]})
	}
	if errors.Is(err, ErrStop) {
		err = nil
	}
	return !cached, err
}

func (r Reader) eachLive(ctx context.Context, q Query, metadataOnly bool, visit func(Found) error) error {
	read := r.pool.beginLiveRead(r.resource.Kind, "", Query{Namespace: q.Namespace, Labels: q.Labels, Fields: q.Fields})
	selection := Selection{Resource: r.resource, Namespace: q.Namespace, Labels: q.Labels.String(), Fields: q.Fields, MetadataOnly: metadataOnly}
	version, err := r.pool.Scan(ctx, selection, ScanPage, func(obj runtime.Object) error {
		read.found(obj)
		if err := r.visitMatch(Found{Kind: r.resource.Kind, Reply: obj}, q.Terms, visit); !errors.Is(err, store.ErrLeftOut) {
			return err
		}
		return nil
	})
	if err == nil {
		read.complete(version)
	}
	return err
}

// visitMatch visits a reply if it matches the terms, of which the source knows nothing.
func (r Reader) visitMatch(found Found, terms []Term, visit func(Found) error) (err error) {
	for _, t := range terms {
		var values []string
		if t.ofMetadata != nil {
			values = t.ofMetadata(found.Metadata())
		} else if found.entry, err = r.entryOf(found); err == nil {
			values = t.Index.Values(found.entry)
		}
		if err != nil || !slices.Contains(values, t.Value) {
			return err
		}
	}
	return visit(found)
}

// Get reads one object of any kind through a [Reader], and fails with NotFound if there is none.
func (p *Pool) Get(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, opts ReadOptions) (Found, error) {
	resource, err := p.Kinds.Resolve(ctx, kind)
	if err != nil {
		return Found{}, err
	}
	if namespace, err = resource.Address(namespace, name); err != nil {
		return Found{}, err
	}
	found, _, err := p.Reader(resource).find(ctx, namespace, name, opts)
	if found.entry == nil && found.Reply == nil && err == nil {
		err = apierrors.NewNotFound(resource.GVR().GroupResource(), name)
	}
	return found, err
}

// GetMetadata is Get for an object's metadata.
func (p *Pool) GetMetadata(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, opts ReadOptions) (*metav1.ObjectMeta, error) {
	opts.MetadataOnly = true
	found, err := p.Get(ctx, kind, namespace, name, opts)
	if err != nil {
		return nil, err
	}
	return found.Metadata()
}
