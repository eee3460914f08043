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
	clear(p.awaited)
	if err := p.inherit(ctx, kinds); err != nil {
		return nil, err
	}
	var found []*unstructured.Unstructured
	for _, e := range p.owner.inventory.sorted() {
		version, asked := p.shown[e.GroupKind]
		if !asked {
			continue
		}
		e.version = version
		// A forged inventory must not start a watch in another namespace.
		if !p.m.limitedToNamespaces() || e.namespace == p.Ref.Namespace || e.namespace == "" {
			p.awaitWatch(ctx, e)
		}
		live, err := p.read(ctx, e)
		if err == nil && e.uid != shared && !p.owner.owns(e.id, live) {
			// The cache may not show yet that the child was adopted. If it is hidden from the handler, it could be pruned.
			live, err = p.api.get(ctx, e, engine.Live())
		}
		switch {
		case apierrors.IsNotFound(err):
			p.owner.verified.delete(e.id)
			continue
		case errors.Is(err, engine.ErrKindNotServed):
			// Reporting an existing child as absent could make the handler replace it, so make sure that it is gone.
			if _, err := p.api.liveMetadata(ctx, &e); apierrors.IsNotFound(err) {
				continue
			}
			fallthrough
		case err != nil:
			return nil, fmt.Errorf("%s: %w", e.id, err)
		case p.owner.owns(e.id, live):
			live = cmp.Or(p.api.detachIfKept(ctx, e, live), live)
			if e.uid == pending {
				e.deviation = unknownDeviation
			} else if e.uid != live.GetUID() {
				e.deviation = ""
			}
			if err := p.recordOwned(e, live); err != nil {
				return nil, err
			}
		case !p.owner.adoptable(live) && (e.uid != shared || !wellknown.IsNamespaceOrCRD(e.GroupKind)):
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
	return p.api.get(ctx, e, opts...)
}

// recordOwned records that live is the parent's child, and watches its kind.
func (p *Parent) recordOwned(e entry, live metav1.Object) error {
	e.uid = live.GetUID()
	p.owner.inventory[e.id] = e
	if before, _ := p.owner.verified.get(e.id); !before.describes(live) {
		p.owner.verified.set(verifiedChild{entry: e, mismatch: before.mismatch})
	}
	return p.watch(e)
}
