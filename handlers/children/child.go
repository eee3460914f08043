package children

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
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
	// CreateOnce never updates the child, and does not create it again if someone deletes it.
	CreateOnce UpdateStrategy = "CreateOnce"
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
	// Next, if set, is called with the child after [Parent.Sync] has updated it in place, and perhaps if it needed no update. If it
	// returns true, the hold on the following child ends, provided that one has Next too and the reconcile is not [engine.Superseded].
	Next func(live *unstructured.Unstructured) bool
	// Sensitive keeps the object's values out of errors and Events, as those of a Secret always are. Set it if some of them
	// come from a Secret.
	Sensitive bool
	// Strict makes the child fail if it has a field that its kind lacks. Otherwise it is written without that field.
	Strict bool
	// Handover holds the annotations that a [Predecessor] needs in order to take the child back unchanged. They are kept current,
	// and never make the child outdated.
	Handover map[string]string
	// Adopt, if set, decides whether an existing object that the handler did not make becomes this child. It is not asked about
	// one that belongs to another parent or handler. By default an object is adopted if the parent is its controller.
	Adopt func(existing *unstructured.Unstructured) (bool, error)
}

func (c Child) strategy() UpdateStrategy { return cmp.Or(c.UpdateStrategy, InPlace) }

type child struct {
	entry
	wish
	strict bool
	adopt  func(*unstructured.Unstructured) (bool, error)
	next   func(*unstructured.Unstructured) bool
	// following is the child whose hold next can end.
	following *child
	// handover is patched and never applied. Otherwise a later apply without it would count as a change, and get the child replaced.
	handover map[string]string
	// waiting says that it cannot be made yet, because its name is terminating or its kind is not served.
	waiting bool
	// body is the desired object with no marks.
	body *unstructured.Unstructured
}

// redact removes the values from the server's error about a sensitive child.
func (c *child) redact(err error) error {
	if c.sensitive {
		return redact.Rejection("it", err)
	}
	return err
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
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(metadata, &meta, desired.Strict); err != nil {
		if desired.Sensitive && !runtime.IsStrictDecodingError(err) {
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
	if desired.Strict && kind == wellknown.Secret {
		// The server would name the field, but its messages about a Secret are withheld.
		for _, name := range slices.Sorted(maps.Keys(obj.Object)) {
			if !slices.Contains([]string{"apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"}, name) {
				return fmt.Errorf("a Secret has no field %.80q", name)
			}
		}
	}
	switch {
	case !slices.Contains([]UpdateStrategy{InPlace, OnDelete, Recreate, CreateOnce}, strategy):
		return fmt.Errorf("its update strategy %q is not InPlace, OnDelete, Recreate or CreateOnce", strategy)
	case strategy == Recreate && wellknown.IsNamespaceOrCRD(kind.GroupKind()):
		return errors.New("the update strategy Recreate would delete everything in it")
	}
	return nil
}

// prepare defaults an object's namespace and converts it to the form in which it is compared and applied.
func (o *owner) prepare(obj *unstructured.Unstructured, desired Child, resource engine.Resource, options PlanOptions) (*child, error) {
	switch own := o.ref.Namespace; {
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
	body := o.appliedFields(obj)
	if owner := metav1.GetControllerOf(body); owner != nil {
		return nil, fmt.Errorf("it names %s %q as its controller", owner.Kind, owner.Name)
	}
	kind := body.GroupVersionKind()
	if kind.GroupKind() == wellknown.Secret.GroupKind() {
		if err := wellknown.FoldStringData(body.Object); err != nil {
			return nil, err
		}
	}
	e := entry{id: idOf(body), version: kind.Version, resource: resource.Plural}
	if desired.strategy() == CreateOnce {
		e.once, e.role = true, roleOf(body)
	}
	return &child{
		entry: e, body: body, wish: wish{digest(body.Object), desired.strategy(), desired.Hold, desired.Sensitive},
		strict: desired.Strict, adopt: desired.Adopt, handover: desired.Handover, next: desired.Next,
	}, nil
}

// appliedFields returns a shallow copy of obj without the marks and without the fields that the server or a controller
// fills in. A handler can therefore pass an object that it read as a desired object.
func (o *owner) appliedFields(obj *unstructured.Unstructured) *unstructured.Unstructured {
	body := &unstructured.Unstructured{Object: maps.Clone(obj.Object)}
	delete(body.Object, "status")
	delete(body.Object, "metadata")
	body.SetName(obj.GetName())
	body.SetNamespace(obj.GetNamespace())
	body.SetLabels(withoutReservedKeys(obj.GetLabels()))
	body.SetAnnotations(withoutReservedKeys(obj.GetAnnotations()))
	body.SetOwnerReferences(o.otherOwners(obj))
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		body.SetFinalizers(finalizers)
	}
	// Manifests commonly say "rules: []" here, and applying that would fight the controller that fills them in.
	if body.GetAPIVersion() == "rbac.authorization.k8s.io/v1" && body.Object["aggregationRule"] != nil {
		delete(body.Object, "rules")
	}
	return body
}
