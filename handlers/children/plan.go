package children

import (
	"context"
	"encoding/base64"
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
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/engine"
)

// Strategy says what happens to an existing child that differs from the desired one.
type Strategy string

// The strategies.
const (
	// OnDelete leaves it alone.
	OnDelete Strategy = "OnDelete"
	// InPlace applies the desired object.
	InPlace Strategy = "InPlace"
	// Recreate deletes it and makes it anew.
	Recreate Strategy = "Recreate"
)

// Rules say what a desired set may hold and how it is applied.
type Rules struct {
	// Kinds, unless nil, are the only kinds allowed. Default: any kind, InPlace.
	Kinds map[schema.GroupVersionKind]Strategy
	// OwnNamespace refuses a child in another namespace than that of a namespaced parent.
	OwnNamespace bool
	// LastWins lets an object that is named twice replace its first mention. Default: it is refused.
	LastWins bool
	// PruneLate prunes only once every desired child is in place.
	PruneLate bool
}

// Set is a desired set that has been checked.
type Set struct {
	rules    Rules
	children []*child
	// entries has the inventory entry of each child.
	entries inventory
	// unserved holds the kinds that the server does not serve and the set does not define. Their objects get no entries,
	// because it is unknown whether they are namespaced.
	unserved []schema.GroupVersionKind
}

// Len returns the number of children.
func (s *Set) Len() int { return len(s.children) }

type child struct {
	entry
	strategy Strategy
	// body is the desired object with no marks, and desired is its digest.
	body    *unstructured.Unstructured
	desired string
}

// InvalidError says that a desired set was refused for what it holds.
type InvalidError struct{ error }

// Plan checks a whole desired set, and writes nothing. It takes the objects over.
func (p *Parent) Plan(ctx context.Context, objects []map[string]any, rules Rules) (*Set, error) {
	set := &Set{rules: rules, entries: inventory{}}
	resources := definedResources(objects)
	for i, object := range objects {
		obj := &unstructured.Unstructured{Object: object}
		invalid := func(err error) error {
			return InvalidError{fmt.Errorf("object %d (%s %q): %w", i+1, obj.GetKind(), obj.GetName(), err)}
		}
		strategy, err := checkShape(obj, rules)
		if err != nil {
			return nil, invalid(err)
		}
		kind := obj.GroupVersionKind()
		if slices.Contains(set.unserved, kind) {
			continue
		}
		resource, ok := resources[kind]
		if !ok {
			resource, err = p.m.client.Describe(ctx, kind.GroupVersion(), kind.Kind)
			if errors.Is(err, engine.ErrKindNotServed) {
				set.unserved = append(set.unserved, kind)
				continue
			}
			if err != nil {
				return nil, err
			}
			resources[kind] = resource
		}
		c, err := p.prepare(obj, resource, rules)
		if err != nil {
			return nil, invalid(err)
		}
		c.strategy = strategy
		if _, twice := set.entries[c.id]; twice {
			if !rules.LastWins {
				return nil, invalid(errors.New("it is listed twice"))
			}
			set.children = slices.DeleteFunc(set.children, func(first *child) bool { return first.id == c.id })
		}
		set.children, set.entries[c.id] = append(set.children, c), c.entry
	}
	if err := p.checkInventorySize(set); err != nil {
		return nil, InvalidError{err}
	}
	return set, nil
}

// checkInventorySize checks that the inventory can hold the old children and the new ones together, with the longest
// possible entries.
func (p *Parent) checkInventorySize(set *Set) error {
	largest := maps.Clone(p.inventory)
	for child, e := range set.entries {
		e.uid, e.deviation = types.UID(strings.Repeat("0", 36)), strings.Repeat("0", digestLength)
		largest[child] = e
	}
	_, err := largest.encode(p.Object.GetUID())
	return err
}

// definedResources describes the kinds that are defined by the CRDs among objects. The server may not serve them yet.
func definedResources(objects []map[string]any) map[schema.GroupVersionKind]engine.Resource {
	resources := map[schema.GroupVersionKind]engine.Resource{}
	for _, object := range objects {
		if (&unstructured.Unstructured{Object: object}).GroupVersionKind() != CRDKind {
			continue
		}
		var crd definition
		if runtime.DefaultUnstructuredConverter.FromUnstructured(object, &crd) != nil {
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
func checkShape(obj *unstructured.Unstructured, rules Rules) (Strategy, error) {
	kind := obj.GroupVersionKind()
	if kind.Kind == "" || kind.Version == "" {
		return "", errors.New("it needs an apiVersion and a kind")
	}
	metadata, _ := obj.Object["metadata"].(map[string]any)
	if countMetadataEntries(metadata) > maxMetadataEntries {
		return "", fmt.Errorf("its metadata has more than %d labels, annotations, finalizers and owner references", maxMetadataEntries)
	}
	delete(metadata, "managedFields") // They are never applied, so they need no validation.
	var meta metav1.ObjectMeta
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(metadata, &meta); err != nil {
		return "", fmt.Errorf("its metadata is malformed: %w", err)
	}
	if meta.Name == "" {
		return "", errors.New("it needs a metadata.name")
	}
	// Each kind has its own rule for names. This is the one that they share.
	validName := func(name string, _ bool) []string { return content.IsPathSegmentName(name) }
	if errs := validation.ValidateObjectMeta(&meta, meta.Namespace != "", validName, field.NewPath("metadata")); len(errs) > 0 {
		return "", errs[0]
	}
	// GetLabels and GetAnnotations can fail on a map that holds a null, so store the decoded maps.
	obj.SetLabels(meta.Labels)
	obj.SetAnnotations(meta.Annotations)
	if rules.Kinds == nil {
		return InPlace, nil
	}
	strategy, declared := rules.Kinds[kind]
	if !declared {
		return "", fmt.Errorf("%s %s is not a declared kind", obj.GetAPIVersion(), kind.Kind)
	}
	return strategy, nil
}

// prepare defaults an object's namespace and converts it to the form in which it is compared and applied.
func (p *Parent) prepare(obj *unstructured.Unstructured, resource engine.Resource, rules Rules) (*child, error) {
	switch own := p.Ref.Namespace; {
	case resource.Kind.Kind != obj.GetKind():
		return nil, fmt.Errorf("the kind is spelled %s", resource.Kind.Kind)
	case !resource.Namespaced:
		obj.SetNamespace("")
	case obj.GetNamespace() == "" && own == "":
		return nil, errors.New("it needs a namespace, since the parent has none")
	case obj.GetNamespace() == "":
		obj.SetNamespace(own)
	case rules.OwnNamespace && own != "" && obj.GetNamespace() != own:
		return nil, fmt.Errorf("it is in namespace %q, and the parent is in %q", obj.GetNamespace(), own)
	}
	body := p.appliedFields(obj)
	if owner := metav1.GetControllerOf(body); owner != nil {
		return nil, fmt.Errorf("it names %s %q as its controller", owner.Kind, owner.Name)
	}
	kind := body.GroupVersionKind()
	if kind.GroupKind() == SecretKind {
		if err := foldStringData(body.Object); err != nil {
			return nil, err
		}
	}
	return &child{
		entry: entry{id: id{kind.GroupKind(), body.GetNamespace(), body.GetName()}, version: kind.Version, resource: resource.Plural},
		body:  body, desired: digest(body.Object),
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

// foldStringData merges a Secret's stringData into its data, as the server does. Reads never return stringData.
func foldStringData(secret map[string]any) error {
	plain, _, err := unstructured.NestedStringMap(secret, "stringData")
	if err != nil && secret["stringData"] != nil {
		return errors.New("its stringData must hold strings") // err would quote the value.
	}
	delete(secret, "stringData")
	if secret["data"] == nil {
		delete(secret, "data")
	}
	for key, value := range plain {
		if unstructured.SetNestedField(secret, base64.StdEncoding.EncodeToString([]byte(value)), "data", key) != nil {
			return errors.New("its data must be an object")
		}
	}
	return nil
}
