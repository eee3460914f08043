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

func (r Reader) caches(need Need) []*Informer {
	if r.only != nil {
		return r.only
	}
	return r.pool.serving(r.resource.Kind, need)
}

func (r Reader) encoder() store.Encoder {
	return r.pool.Source.Encoder(store.Options{Kind: r.resource.Kind, DropManagedFields: r.dropManagedFields})
}

// Get returns nil if there is no such object. live says that the source was asked.
func (r Reader) Get(ctx context.Context, namespace, name string, opts ReadOptions) (entry *store.Entry, live bool, err error) {
	if name == "" {
		return nil, false, nil
	}
	if !opts.Live {
		entry, answer := lookup(ctx, r.caches(opts.Need), namespace, name, opts.Need)
		if answer == Hit || answer == Absent && !opts.ConfirmMiss || answer == Filtered && opts.TrustMiss {
			return entry, false, nil
		}
	}
	read := r.pool.beginLiveRead(r.resource.Kind, name, Query{Namespace: namespace, Labels: labels.Everything()})
	obj, err := r.pool.Source.Get(ctx, Selection{Resource: r.resource, Namespace: namespace, MetadataOnly: opts.MetadataOnly}, name)
	switch {
	case err != nil:
		return nil, true, r.pool.Kinds.ClassifyNotFound(r.resource.Kind, err)
	case obj == nil:
		read.complete("")
		return nil, true, nil
	}
	read.found(obj)
	if entry, err = r.encoder().Plain(obj); !errors.Is(err, store.ErrLeftOut) {
		return entry, true, err
	}
	// An object that is cached must not seem to be gone.
	_, _, uid, _ := rawjson.Identity(obj)
	if slices.ContainsFunc(r.caches(opts.Need), func(i *Informer) bool { return i.CachedUID(namespace, name) == uid }) {
		return nil, true, fmt.Errorf("%w on %s", err, object.NewKey(r.resource.Kind, namespace, name))
	}
	return nil, true, nil
}

var errStopped = errors.New("the reader has stopped")

// List calls visit for each match, until that returns false. live says that the source was asked, a page at a time.
func (r Reader) List(ctx context.Context, q Query, opts ReadOptions, visit func(*store.Entry) bool) (live bool, err error) {
	q.Namespace = r.resource.Scope(q.Namespace)
	for _, t := range q.Terms {
		opts.Need = opts.with(t)
	}
	if !opts.Live {
		if entries, cached := list(ctx, r.caches(opts.Need), q, opts.Need); cached {
			slices.Values(entries)(visit)
			return false, nil
		}
	}
	read := r.pool.beginLiveRead(r.resource.Kind, "", Query{Namespace: q.Namespace, Labels: q.Labels, Fields: q.Fields})
	selection := Selection{Resource: r.resource, Namespace: q.Namespace, Labels: q.Labels.String(), Fields: q.Fields, MetadataOnly: opts.MetadataOnly}
	encode := r.encoder()
	version, err := r.pool.Scan(ctx, selection, ScanPage, func(obj runtime.Object) error {
		read.found(obj)
		switch entry, err := encode.Plain(obj); {
		case err == nil && q.termsMatch(entry) && !visit(entry):
			return errStopped
		case !errors.Is(err, store.ErrLeftOut):
			return err
		}
		return nil
	})
	if err == nil {
		read.complete(version)
	} else if !errors.Is(err, errStopped) {
		return true, err
	}
	return true, nil
}

// Get reads one object of any kind through a [Reader], and fails with NotFound if there is none.
func (p *Pool) Get(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, opts ReadOptions) (*store.Entry, error) {
	resource, err := p.Kinds.Resolve(ctx, kind)
	if err != nil {
		return nil, err
	}
	if namespace, err = resource.Address(namespace, name); err != nil {
		return nil, err
	}
	entry, _, err := p.Reader(resource).Get(ctx, namespace, name, opts)
	if entry == nil && err == nil {
		err = apierrors.NewNotFound(resource.GVR().GroupResource(), name)
	}
	return entry, err
}

// GetMetadata is Get for an object's metadata.
func (p *Pool) GetMetadata(ctx context.Context, kind schema.GroupVersionKind, namespace, name string, opts ReadOptions) (*metav1.ObjectMeta, error) {
	opts.MetadataOnly = true
	entry, err := p.Get(ctx, kind, namespace, name, opts)
	if err != nil {
		return nil, err
	}
	return entry.Metadata()
}
