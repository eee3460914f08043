package children

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
)

// Predecessor describes a controller that a handler replaces. That controller must have been stopped.
//
// [Parent.Children] enters the predecessor's children of the kinds asked for in the inventory. From then on they are
// returned, updated and pruned like the handler's own. Only an object whose controller owner reference has the parent's
// UID can be taken over.
type Predecessor struct {
	// Finalizer is the predecessor's finalizer on parents, and counts as the handler's own. [Parent.Save] replaces it in
	// one write, or removes it if the parent needs none. A parent that is being deleted cannot get a new finalizer, so
	// there it stays until [Parent.Remove] has finished.
	Finalizer string
	// Created reports whether the predecessor created an object that the parent controls. It is given the object's metadata,
	// with its managedFields. Nil means that it created them all, which is wrong for a parent that has other controllers too.
	Created func(child metav1.Object) bool
	// FieldManager is the predecessor's. Its fields become the handler's, even on a child that it had back for a while.
	FieldManager string
	// Annotations are removed from a child when it is taken over. Name those that hold a copy of the child, which would
	// go stale. Those in [Child.Handover] stay.
	Annotations []string
}

// mayHavePredecessor reports whether the predecessor can have created children for this parent.
func (p *Parent) mayHavePredecessor() bool {
	predecessor := p.m.options.Predecessor
	return predecessor != nil && (p.predatesManager() || slices.Contains(p.Object.GetFinalizers(), predecessor.Finalizer))
}

func (p *Parent) predatesManager() bool { return !p.Object.GetCreationTimestamp().After(p.m.started) }

// inherit enters the predecessor's children in the inventory.
func (p *Parent) inherit(ctx context.Context, kinds []schema.GroupVersionKind) error {
	if !p.state.inheriting {
		return nil
	}
	for _, kind := range kinds {
		err := p.eachAdoptable(ctx, kind, func(e entry, live *unstructured.Unstructured) error {
			if created, err := p.createdByPredecessor(ctx, e, live); !created {
				return err
			}
			p.observed[e.id] = live
			return p.recordOwned(e, live)
		})
		if err != nil {
			return fmt.Errorf("looking for the previous controller's %s children: %w", kind.Kind, err)
		}
	}
	p.state.inheriting = false
	return nil
}

// sharedWithPredecessor reports whether the predecessor has written a child since it was claimed. It must have been stopped
// before this process started, so only the first sync looks.
func (p *Parent) sharedWithPredecessor(ctx context.Context, c *child) (bool, error) {
	if !p.state.reclaiming || p.api.predecessor.FieldManager == "" || c.strategy == OnDelete {
		return false, nil
	}
	meta, err := p.api.managedFields(ctx, c.ref())
	if err != nil {
		return false, err
	}
	fields, err := decodeOwnership(meta.ManagedFields, p.m.name.fieldManager(), c.body.GetAPIVersion())
	return err == nil && fields.sharedWith(p.api.predecessor.FieldManager, c.body), err
}

func (p *Parent) createdByPredecessor(ctx context.Context, e entry, live metav1.Object) (bool, error) {
	created := p.m.options.Predecessor.Created
	if created == nil {
		return true, nil
	}
	meta, err := p.api.managedFields(ctx, e.ref())
	return err == nil && meta.UID == live.GetUID() && created(meta), err
}

// Adoptable returns the objects of a kind that an earlier controller created for this parent, and that are not in the
// inventory. They become children if the next plan lists them, and are otherwise left alone. Finding them takes a list
// request, so it returns nothing once the parent has been synced, or if the parent was created after the manager.
func (p *Parent) Adoptable(ctx context.Context, kind schema.GroupVersionKind) ([]*unstructured.Unstructured, error) {
	if p.state.synced || p.hadChildren || !p.predatesManager() {
		return nil, nil
	}
	var found []*unstructured.Unstructured
	err := p.eachAdoptable(ctx, kind, func(e entry, live *unstructured.Unstructured) error {
		p.observed[e.id], found = live, append(found, live)
		return nil
	})
	return found, err
}

// eachAdoptable visits the objects of a kind that the parent controls and that are not in its inventory.
func (p *Parent) eachAdoptable(ctx context.Context, kind schema.GroupVersionKind, visit func(entry, *unstructured.Unstructured) error) error {
	resource, err := p.m.client.Describe(ctx, kind.GroupVersion(), kind.Kind)
	if errors.Is(err, engine.ErrKindNotServed) || err == nil && !resource.Namespaced && p.Ref.Namespace != "" {
		return nil
	}
	if err != nil {
		return err
	}
	names, err := p.findControlled(ctx, engine.Query{Kind: kind, Namespace: p.Ref.Namespace})
	if err != nil {
		return err
	}
	for _, name := range names {
		e := entry{id: id{kind.GroupKind(), name.Namespace, name.Name}, version: kind.Version, resource: resource.Plural}
		p.awaitWatch(ctx, e)
		live, err := p.api.get(ctx, e)
		// The inventory may have the name with another UID, if the predecessor has had the parent back.
		if err == nil && p.owner.adoptable(live) && p.owner.inventory[e.id].uid != live.GetUID() {
			err = visit(e, live)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
