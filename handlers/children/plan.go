package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/redact"
)

// UpdateStrategy says what happens to an existing child that differs from the desired object.
type UpdateStrategy string

const (
	// InPlace updates the child with server-side apply.
	InPlace UpdateStrategy = "InPlace"
	// OnDelete leaves the child alone until someone deletes it.
	OnDelete UpdateStrategy = "OnDelete"
	// Recreate deletes the child and creates it again, if a dry run shows that it would really change. It is not
	// allowed for a Namespace or a CRD.
	Recreate UpdateStrategy = "Recreate"
)

// Child is one desired object.
type Child struct {
	// Object is any value that encodes as a JSON object with an apiVersion, a kind and a name, such as an apply
	// configuration. Its namespace defaults to the parent's, and its status is ignored. An
	// *unstructured.Unstructured is not copied, and may be modified.
	Object any
	// UpdateStrategy defaults to [InPlace].
	UpdateStrategy UpdateStrategy
	// Hold leaves an existing child as it is, neither updated nor pruned. One that does not exist is still created. With
	// [Parent.UpToDate], it lets a handler update its children a few at a time.
	Hold bool
	// Sensitive keeps the object's values out of errors and Events, as those of a Secret always are. Set it if some of them
	// come from a Secret.
	Sensitive bool
}

func (c Child) strategy() UpdateStrategy { return cmp.Or(c.UpdateStrategy, InPlace) }

// PlanOptions says what a desired set may hold and how it is applied. The zero value works.
type PlanOptions struct {
	// AllowOtherNamespaces lets a namespaced parent have children in other namespaces. Cluster-scoped children
	// are always allowed.
	AllowOtherNamespaces bool
	// AllowDuplicates lets a later child replace an earlier one with the same kind, namespace and name.
	AllowDuplicates bool
	// PruneAfterSuccess postpones deleting the unwanted children until every desired child has been applied.
	PruneAfterSuccess bool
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
	// spared holds the existing children that are neither desired nor pruned.
	spared map[id]bool
}

// Spare leaves an existing child that is not in the plan exactly as it is. Use it for a child whose desired form cannot be
// worked out yet.
func (p *Plan) Spare(child *unstructured.Unstructured) { p.spared[idOf(child)] = true }

// Len returns the number of desired children, without duplicates and without those whose kind is not served.
func (p *Plan) Len() int { return len(p.children) }

type child struct {
	entry
	strategy UpdateStrategy
	hold     bool
	// sensitive says that errors must not quote the body.
	sensitive bool
	// body is the desired object with no marks, and desired is its digest.
	body    *unstructured.Unstructured
	desired string
}

// redact removes the values from the server's error about a sensitive child.
func (c *child) redact(err error) error {
	if c.sensitive {
		return redact.Rejection("it", err)
	}
	return err
}

// ErrInvalid matches, with [errors.Is], an error from [Parent.Plan] that is the fault of the desired children.
var ErrInvalid = errors.New("the desired children are invalid")

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }

// Plan validates the whole desired set, and writes nothing. Any existing child that is not in it will be pruned.
func (p *Parent) Plan(ctx context.Context, desired []Child, options PlanOptions) (*Plan, error) {
	plan, err := p.plan(ctx, desired, options)
	if err != nil {
		return nil, err
	}
	if err := p.checkInventorySize(plan); err != nil {
		return nil, invalidError{err}
	}
	return plan, nil
}

func (p *Parent) plan(ctx context.Context, desired []Child, options PlanOptions) (*Plan, error) {
	objects, err := toUnstructured(desired)
	if err != nil {
		return nil, invalidError{err}
	}
	plan := &Plan{options: options, entries: inventory{}, spared: map[id]bool{}}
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
		c, err := p.prepare(obj, desired[i], resource, options)
		if err != nil {
			return nil, invalid(err)
		}
		if _, twice := plan.entries[c.id]; twice {
			if !options.AllowDuplicates {
				return nil, invalid(errors.New("it is listed twice"))
			}
			plan.children = slices.DeleteFunc(plan.children, func(first *child) bool { return first.id == c.id })
		}
		plan.children, plan.entries[c.id] = append(plan.children, c), c.entry
	}
	return plan, nil
}

func toUnstructured(desired []Child) ([]*unstructured.Unstructured, error) {
	objects := make([]*unstructured.Unstructured, len(desired))
	for i, c := range desired {
		if objects[i], _ = c.Object.(*unstructured.Unstructured); objects[i] != nil {
			continue
		}
		objects[i] = &unstructured.Unstructured{}
		data, err := json.Marshal(c.Object)
		if err == nil {
			err = json.Unmarshal(data, &objects[i].Object)
		}
		if err != nil {
			return nil, fmt.Errorf("object %d does not encode as a JSON object: %w", i+1, err)
		}
	}
	return objects, nil
}

// checkInventorySize checks that the inventory can hold the old children and the new ones together, with the longest
// possible entries.
func (p *Parent) checkInventorySize(plan *Plan) error {
	largest := maps.Clone(p.inventory)
	for child, e := range plan.entries {
		e.uid, e.deviation = types.UID(strings.Repeat("0", 36)), strings.Repeat("0", digestLength)
		largest[child] = e
	}
	_, err := largest.encode(p.Object.GetUID())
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

// maxMetadataEntries bounds the cost of validation, which builds a long error for each invalid entry.
const maxMetadataEntries = 10_000

func countMetadataEntries(metadata map[string]any) (n int) {
	for _, value := range metadata {
		list, _ := value.([]any)
		object, _ := value.(map[string]any)
		n += len(list) + len(object)
	}
	return n
}

// checkShape makes the checks that need no API server.
func checkShape(obj *unstructured.Unstructured, desired Child) error {
	kind, strategy := obj.GroupVersionKind(), desired.strategy()
	if kind.Kind == "" || kind.Version == "" {
		return errors.New("it needs an apiVersion and a kind")
	}
	metadata, _ := obj.Object["metadata"].(map[string]any)
	if countMetadataEntries(metadata) > maxMetadataEntries {
		return fmt.Errorf("its metadata has more than %d labels, annotations, finalizers and owner references", maxMetadataEntries)
	}
	delete(metadata, "managedFields") // They are never applied, so they need no validation.
	var meta metav1.ObjectMeta
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(metadata, &meta); err != nil {
		if desired.Sensitive {
			return errors.New("its metadata is malformed")
		}
		return fmt.Errorf("its metadata is malformed: %w", err)
	}
	if meta.Name == "" {
		return errors.New("it needs a metadata.name")
	}
	// Each kind has its own rule for names. This is the one that they share.
	validName := func(name string, _ bool) []string { return content.IsPathSegmentName(name) }
	if errs := validation.ValidateObjectMeta(&meta, meta.Namespace != "", validName, field.NewPath("metadata")); len(errs) > 0 {
		if desired.Sensitive {
			return fmt.Errorf("%s: %s", errs[0].Field, errs[0].Type)
		}
		return errs[0]
	}
	// GetLabels and GetAnnotations can fail on a map that holds a null, so store the decoded maps.
	obj.SetLabels(meta.Labels)
	obj.SetAnnotations(meta.Annotations)
	switch {
	case strategy != InPlace && strategy != OnDelete && strategy != Recreate:
		return fmt.Errorf("its update strategy %q is not InPlace, OnDelete or Recreate", strategy)
	case strategy == Recreate && wellknown.IsNamespaceOrCRD(kind.GroupKind()):
		return errors.New("the update strategy Recreate would delete everything in it")
	}
	return nil
}

// prepare defaults an object's namespace and converts it to the form in which it is compared and applied.
func (p *Parent) prepare(obj *unstructured.Unstructured, desired Child, resource engine.Resource, options PlanOptions) (*child, error) {
	switch own := p.Ref.Namespace; {
	case resource.Kind.Kind != obj.GetKind():
		return nil, fmt.Errorf("the kind is spelled %s", resource.Kind.Kind)
	case !resource.Namespaced:
		obj.SetNamespace("")
	case obj.GetNamespace() == "" && own == "":
		return nil, errors.New("it needs a namespace, since the parent has none")
	case obj.GetNamespace() == "":
		obj.SetNamespace(own)
	case !options.AllowOtherNamespaces && own != "" && obj.GetNamespace() != own:
		return nil, fmt.Errorf("it is in namespace %q, and the parent is in %q", obj.GetNamespace(), own)
	}
	body := p.appliedFields(obj)
	if owner := metav1.GetControllerOf(body); owner != nil {
		return nil, fmt.Errorf("it names %s %q as its controller", owner.Kind, owner.Name)
	}
	kind := body.GroupVersionKind()
	if kind.GroupKind() == wellknown.Secret.GroupKind() {
		if err := wellknown.FoldStringData(body.Object); err != nil {
			return nil, err
		}
	}
	return &child{
		entry: entry{id: idOf(body), version: kind.Version, resource: resource.Plural},
		body:  body, desired: digest(body.Object),
		strategy: desired.strategy(), hold: desired.Hold, sensitive: desired.Sensitive,
	}, nil
}

// appliedFields returns a shallow copy of obj without the marks and without the fields that the server or a controller
// fills in. A handler can therefore pass an object that it read as a desired object.
func (p *Parent) appliedFields(obj *unstructured.Unstructured) *unstructured.Unstructured {
	body := &unstructured.Unstructured{Object: maps.Clone(obj.Object)}
	delete(body.Object, "status")
	delete(body.Object, "metadata")
	body.SetName(obj.GetName())
	body.SetNamespace(obj.GetNamespace())
	body.SetLabels(withoutReservedKeys(obj.GetLabels()))
	body.SetAnnotations(withoutReservedKeys(obj.GetAnnotations()))
	body.SetOwnerReferences(p.otherOwners(obj))
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		body.SetFinalizers(finalizers)
	}
	// Manifests commonly say "rules: []" here, and applying that would fight the controller that fills them in.
	if body.GetAPIVersion() == "rbac.authorization.k8s.io/v1" && body.Object["aggregationRule"] != nil {
		delete(body.Object, "rules")
	}
	return body
}
