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
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/watchwright/watchwright/engine"
)

// Observe returns the parent's children of these kinds, whole. They must not be changed.
func (p *Parent) Observe(ctx context.Context, kinds map[schema.GroupVersionKind]Strategy) ([]*unstructured.Unstructured, error) {
	versions := map[schema.GroupKind]string{}
	for kind := range kinds {
		versions[kind.GroupKind()] = kind.Version
	}
	p.observed = map[id]*unstructured.Unstructured{}
	var found []*unstructured.Unstructured
	for _, e := range p.inventory.sorted() {
		version, asked := versions[e.GroupKind]
		if !asked {
			continue
		}
		e.version = version
		live, err := p.read(ctx, e)
		switch {
		case apierrors.IsNotFound(err):
			delete(p.memory.children, e.id)
			continue
		case errors.Is(err, engine.ErrKindNotServed):
			// Showing no child where there is one could make the handler replace it.
			if _, err := p.lookUp(ctx, &e); apierrors.IsNotFound(err) {
				continue
			}
			fallthrough
		case err != nil:
			return nil, fmt.Errorf("%s: %w", e.id, err)
		case p.owns(e.id, live):
			if e.uid != live.GetUID() {
				e.deviation = ""
			}
			if err := p.claim(e, live); err != nil {
				return nil, err
			}
		case !p.adoptable(live) && (e.uid != shared || !IsContainer(e.GroupKind)):
			continue
		}
		p.observed[e.id], found = live, append(found, live)
	}
	return found, nil
}

// Inherited returns the objects of a kind that some earlier controller made for this parent. They become
// children if the next desired set names them, and are otherwise left alone. Finding them takes a list, so it
// returns nothing once the parent has been synced, and for a parent that is younger than the manager.
func (p *Parent) Inherited(ctx context.Context, kind schema.GroupVersionKind) ([]*unstructured.Unstructured, error) {
	if p.memory.synced || p.saved != "" || p.Object.GetCreationTimestamp().After(p.m.started) {
		return nil, nil
	}
	resource, err := p.m.client.Describe(ctx, kind.GroupVersion(), kind.Kind)
	if errors.Is(err, engine.ErrKindNotServed) || err == nil && !resource.Namespaced && p.Ref.Namespace != "" {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var found []*unstructured.Unstructured
	for meta, err := range p.m.client.ListMetadata(ctx, engine.Query{Kind: kind, Namespace: p.Ref.Namespace}) {
		if err != nil {
			return nil, err
		}
		if !p.adoptable(meta) {
			continue
		}
		live, err := p.read(ctx, entry{id: id{kind.GroupKind(), meta.Namespace, meta.Name}, version: kind.Version})
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		if err == nil && p.adoptable(live) {
			found = append(found, live)
		}
	}
	return found, nil
}

// read returns a whole object.
func (p *Parent) read(ctx context.Context, e entry) (*unstructured.Unstructured, error) {
	if live := p.observed[e.id]; live != nil {
		return live, nil
	}
	live := &unstructured.Unstructured{}
	return live, p.asEither(func(c *engine.Client) error { return c.Get(ctx, e.ref(), live) })
}

// asEither reads with the controller's rights, or failing that with the writer's. The writer's alone would not
// do: in a namespace that is being deleted, its bindings go before the parent does.
func (p *Parent) asEither(read func(*engine.Client) error) error {
	err := read(p.m.client)
	if apierrors.IsForbidden(err) && p.writer != p.m.client {
		return read(p.writer)
	}
	return err
}

// lookUp asks the server for a child's metadata, and says NotFound only if the child is gone for good. If the
// recorded version is no longer served, it moves e to one that is.
func (p *Parent) lookUp(ctx context.Context, e *entry) (*metav1.ObjectMeta, error) {
	var meta *metav1.ObjectMeta
	gone := apierrors.NewNotFound(schema.GroupResource{Group: e.Group, Resource: e.Kind}, e.name)
	get := func(c *engine.Client) error {
		resource, err := c.Describe(ctx, e.ref().Kind.GroupVersion(), e.Kind)
		if err != nil {
			return err
		}
		// A plural resolves too, and would get a forged entry past the rules for Namespaces and CRDs.
		if resource.Kind.Kind != e.Kind {
			return gone
		}
		meta, err = c.GetMetadata(ctx, e.ref(), engine.Live())
		return err
	}
	unserved := p.asEither(get)
	if !errors.Is(unserved, engine.ErrKindNotServed) {
		return meta, unserved
	}
	other, err := p.m.client.Describe(ctx, schema.GroupVersion{Group: e.Group}, e.Kind)
	if err == nil {
		e.version = other.Kind.Version
		err = p.asEither(get)
		return meta, err
	}
	if !errors.Is(err, engine.ErrKindNotServed) {
		return nil, err
	}
	if IsBuiltIn(e.Group) {
		return nil, gone // Kubernetes has retired the kind, and nothing can reach its objects.
	}
	// Objects go with their CRD, but outlast versions that are merely switched off.
	err = p.asEither(func(c *engine.Client) error {
		_, err := c.GetMetadata(ctx, engine.Ref{Kind: CRDKind, Name: e.definition().name}, engine.Live())
		return err
	})
	return nil, cmp.Or(err, unserved)
}

// IsBuiltIn reports whether a group is Kubernetes' own. Children of any other take the right to get CRDs.
func IsBuiltIn(group string) bool { return scheme.Scheme.IsGroupRegistered(group) }

// claim records that live is the parent's, and watches its kind.
func (p *Parent) claim(e entry, live metav1.Object) error {
	e.uid = live.GetUID()
	p.inventory[e.id], p.memory.children[e.id] = e, verified{entry: e}
	return p.watch(e)
}

// drop strikes a child from the record.
func (p *Parent) drop(child id) {
	delete(p.inventory, child)
	delete(p.memory.children, child)
}
