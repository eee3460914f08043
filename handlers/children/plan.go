package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

// PlanOptions says what a desired set may hold and how it is applied. The zero value works.
type PlanOptions struct {
	// AllowOtherNamespaces lets a namespaced parent have children in other namespaces. Cluster-scoped children
	// are always allowed.
	AllowOtherNamespaces bool
	// AllowDuplicates lets a later child replace an earlier one with the same kind, namespace and name.
	AllowDuplicates bool
	// Undecided lists the roles whose children the handler cannot work out yet. Those that exist stay exactly as they are.
	Undecided []string
}

// Plan is a validated desired set, ready for [Parent.Sync].
type Plan struct {
	options  PlanOptions
	children []*child
	// entries has the inventory entry of each child.
	entries inventory
	// unserved holds the kinds that the server does not serve and the set does not define. Their objects get no entries,
	// because it is unknown whether they are namespaced.
	unserved []schema.GroupVersionKind
}

// wants reports whether a child in the inventory is desired, or may be.
func (p *Plan) wants(e entry) bool {
	return p.entries.has(e.id) || slices.ContainsFunc(p.unserved, func(kind schema.GroupVersionKind) bool { return kind.GroupKind() == e.GroupKind })
}

// Len returns the number of desired children, without duplicates and without those whose kind is not served.
func (p *Plan) Len() int { return len(p.children) }

// ErrInvalid matches, with [errors.Is], an error from [Parent.Plan] that is the fault of the desired children.
var ErrInvalid = errors.New("the desired children are invalid")

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }

// Plan validates the whole desired set, and writes nothing. [Parent.Sync] prunes the existing children that are not in it.
func (p *Parent) Plan(ctx context.Context, desired []Child, options PlanOptions) (*Plan, error) {
	plan, err := p.plan(ctx, desired, options)
	if err != nil {
		return nil, err
	}
	if err := p.owner.checkInventorySize(plan); err != nil {
		return nil, invalidError{err}
	}
	return plan, nil
}

func (p *Parent) plan(ctx context.Context, desired []Child, options PlanOptions) (*Plan, error) {
	objects, err := toUnstructured(desired)
	if err != nil {
		return nil, invalidError{err}
	}
	plan := &Plan{options: options, entries: inventory{}}
	resources := definedResources(objects)
	for i, obj := range objects {
		invalid := func(err error) error {
			return invalidError{fmt.Errorf("object %d (%s %q): %w", i+1, obj.GetKind(), obj.GetName(), err)}
		}
		if err := checkShape(obj, desired[i]); err != nil {
			return nil, invalid(err)
		}
		kind := obj.GroupVersionKind()
		if slices.Contains(plan.unserved, kind) {
			continue
		}
		resource, ok := resources[kind]
		if !ok {
			resource, err = p.m.client.Describe(ctx, kind.GroupVersion(), kind.Kind)
			if errors.Is(err, engine.ErrKindNotServed) {
				plan.unserved = append(plan.unserved, kind)
				continue
			}
			if err != nil {
				return nil, err
			}
			resources[kind] = resource
		}
		c, err := p.owner.prepare(obj, desired[i], resource, options)
		if err == nil {
			err = p.checkDeletable(c)
		}
		if err != nil {
			return nil, invalid(err)
		}
		if c.wantedUnder = p.m.rules.digest; plan.entries.has(c.id) {
			if !options.AllowDuplicates {
				return nil, invalid(errors.New("it is listed twice"))
			}
			plan.children = slices.DeleteFunc(plan.children, func(first *child) bool { return first.id == c.id })
		}
		if last := len(plan.children) - 1; last >= 0 && c.next != nil && plan.children[last].next != nil {
			plan.children[last].following = c
		}
		plan.children, plan.entries[c.id] = append(plan.children, c), c.entry
	}
	return plan, nil
}

// Moves describes the children that a plan would replace with objects of the same kind and name in other namespaces, and that
// the running spec has never wanted. [Parent.Sync] would hold their deletion, but would create their successors beside them.
func (p *Parent) Moves(plan *Plan) (moves []string) {
	successors := map[id]string{}
	for _, c := range plan.children {
		if !p.owner.inventory.has(c.id) {
			successors[id{GroupKind: c.GroupKind, name: c.name}] = c.namespace
		}
	}
	for _, e := range p.owner.inventory.sorted() {
		if to := successors[id{GroupKind: e.GroupKind, name: e.name}]; to != "" && e.uid != shared && !plan.wants(e) && e.wantedUnder != p.m.rules.digest {
			moves = append(moves, fmt.Sprintf("%s to %s", e.id, to))
		}
	}
	return moves
}

// checkInventorySize checks that the inventory can hold the old children and the new ones together, with the longest
// possible entries.
func (o *owner) checkInventorySize(plan *Plan) error {
	grows := false
	for child, e := range plan.entries {
		old := o.inventory[child]
		grows = grows || old.version != e.version || old.uid == pending || old.role != e.role
	}
	if !grows {
		return nil
	}
	largest := inventory{}
	for child, e := range o.inventory {
		e.wantedUnder = ""
		largest[child] = e
	}
	for child, e := range plan.entries {
		e.uid, e.deviation, e.wantedUnder = types.UID(strings.Repeat("0", 36)), strings.Repeat("0", digestLength), ""
		largest[child] = e
	}
	_, err := record{inventory: largest}.encode(o.uid, maxInventoryBytes)
	return err
}

// definedResources describes the kinds that are defined by the CRDs among objects. The server may not serve them yet.
func definedResources(objects []*unstructured.Unstructured) map[schema.GroupVersionKind]engine.Resource {
	resources := map[schema.GroupVersionKind]engine.Resource{}
	for _, obj := range objects {
		if obj.GroupVersionKind() != wellknown.CRD {
			continue
		}
		var crd definition
		if runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &crd) != nil {
			continue // The server will say what is wrong with it.
		}
		for _, version := range crd.Spec.Versions {
			if !version.Served {
				continue
			}
			kind := schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind}
			resources[kind] = engine.Resource{Kind: kind, Plural: crd.Spec.Names.Plural, Namespaced: crd.Spec.Scope == "Namespaced"}
		}
	}
	return resources
}

// definition is the part of a CRD that gives its kind's names, scope and versions.
type definition struct {
	Spec struct {
		Group string `json:"group"`
		Scope string `json:"scope"`
		Names struct {
			Kind   string `json:"kind"`
			Plural string `json:"plural"`
		} `json:"names"`
		Versions []struct {
			Name   string `json:"name"`
			Served bool   `json:"served"`
		} `json:"versions"`
	} `json:"spec"`
}
