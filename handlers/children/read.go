package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Children returns the parent's existing children of the given kinds, as whole objects. Do not modify them. It makes the
// watches on those kinds cache whole objects, so that later calls send no request. It removes the owner reference of a child
// that someone has given the keep annotation.
func (p *Parent) Children(ctx context.Context, kinds ...schema.GroupVersionKind) ([]*unstructured.Unstructured, error) {
	p.shown = map[schema.GroupKind]string{}
	for _, kind := range kinds {
		p.shown[kind.GroupKind()] = kind.Version
	}
	clear(p.observed)
	if err := p.inherit(ctx, kinds); err != nil {
		return nil, err
	}
	var found []*unstructured.Unstructured
	for _, e := range p.inventory.sorted() {
		version, asked := p.shown[e.GroupKind]
		if !asked {
			continue
		}
		e.version = version
		if p.m.options.AwaitWatches {
			p.awaitWatch(ctx, e)
		}
		live, err := p.read(ctx, e)
		if err == nil && e.uid != shared && !p.owns(e.id, live) {
			// The cache may not show yet that the child was adopted. If it is hidden from the handler, it could be pruned.
			live, err = p.get(ctx, e, engine.Live())
		}
		switch {
		case apierrors.IsNotFound(err):
			p.state.children.delete(e.id)
			continue
		case errors.Is(err, engine.ErrKindNotServed):
			// Reporting an existing child as absent could make the handler replace it, so make sure that it is gone.
			if _, err := p.getLiveMetadata(ctx, &e); apierrors.IsNotFound(err) {
				continue
			}
			fallthrough
		case err != nil:
			return nil, fmt.Errorf("%s: %w", e.id, err)
		case p.owns(e.id, live):
			live = p.detachIfKept(ctx, e, live)
			if e.uid != live.GetUID() {
				e.deviation = ""
			}
			if err := p.recordOwned(e, live); err != nil {
				return nil, err
			}
		case !p.adoptable(live) && (e.uid != shared || !wellknown.IsNamespaceOrCRD(e.GroupKind)):
			continue
		}
		p.observed[e.id], found = live, append(found, live)
	}
	return found, nil
}

// read returns a whole object: the one that the handler was shown, if any.
func (p *Parent) read(ctx context.Context, e entry, opts ...engine.ReadOption) (*unstructured.Unstructured, error) {
	if live := p.observed[e.id]; live != nil {
		return live, nil
	}
	return p.get(ctx, e, opts...)
}

func (p *Parent) get(ctx context.Context, e entry, opts ...engine.ReadOption) (*unstructured.Unstructured, error) {
	live := &unstructured.Unstructured{}
	return live, p.readWithFallback(func(c *engine.Client) error { return c.Get(ctx, e.ref(), live, opts...) })
}

// readWithFallback reads as the controller, and as the writer if that is forbidden. Reading only as the writer would not
// work in a namespace that is being deleted, where the writer's RoleBindings are deleted before the parent.
func (p *Parent) readWithFallback(read func(*engine.Client) error) error {
	err := read(p.m.client)
	if apierrors.IsForbidden(err) && p.writer != p.m.client {
		return read(p.writer)
	}
	return err
}

// getLiveMetadata asks the server for a child's metadata, and returns NotFound only if the child is certainly gone. If the
// recorded version is no longer served, it changes e to a version that is.
func (p *Parent) getLiveMetadata(ctx context.Context, e *entry) (*metav1.ObjectMeta, error) {
	var meta *metav1.ObjectMeta
	gone := apierrors.NewNotFound(schema.GroupResource{Group: e.Group, Resource: e.Kind}, e.name)
	get := func(c *engine.Client) error {
		resource, err := c.Describe(ctx, e.ref().Kind.GroupVersion(), e.Kind)
		if err != nil {
			return err
		}
		// Describe also accepts a plural, which would let a forged entry bypass the rules for Namespaces and CRDs.
		if resource.Kind.Kind != e.Kind {
			return gone
		}
		meta, err = c.GetMetadata(ctx, e.ref(), engine.Live())
		return err
	}
	unserved := p.readWithFallback(get)
	if !errors.Is(unserved, engine.ErrKindNotServed) {
		return meta, unserved
	}
	other, err := p.m.client.Describe(ctx, schema.GroupVersion{Group: e.Group}, e.Kind)
	if err == nil {
		e.version = other.Kind.Version
		err = p.readWithFallback(get)
		return meta, err
	}
	if !errors.Is(err, engine.ErrKindNotServed) {
		return nil, err
	}
	if kinds.IsBuiltInGroup(e.Group) {
		return nil, gone // Kubernetes has retired the kind, and nothing can reach its objects.
	}
	// Custom objects are deleted with their CRD, but still exist if the CRD only stops serving their versions.
	err = p.readWithFallback(func(c *engine.Client) error {
		_, err := c.GetMetadata(ctx, engine.Ref{Kind: wellknown.CRD, Name: e.definition().name}, engine.Live())
		return err
	})
	return nil, cmp.Or(err, unserved)
}

// recordOwned records that live is the parent's child, and watches its kind.
func (p *Parent) recordOwned(e entry, live metav1.Object) error {
	e.uid = live.GetUID()
	p.inventory[e.id] = e
	before, _ := p.state.children.get(e.id)
	p.state.children.set(verifiedChild{entry: e, mismatch: before.mismatch})
	return p.watch(e)
}

// forgetChild removes a child from the inventory and from the in-memory state.
func (p *Parent) forgetChild(child id) {
	delete(p.inventory, child)
	p.state.children.delete(child)
}
