package simulation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/watchconfig"
)

const maxObjects = 50_000

var errTooManyObjects = fmt.Errorf("there are more than %d objects", maxObjects)

// Cluster stands for an API server. It gives objects their metadata, but knows the defaults and the validation only of the
// kinds that the spec declares. It is not safe for concurrent use.
type Cluster struct {
	// Now is the time. It moves only when it is set.
	Now time.Time

	spec       *watchconfig.Spec
	namespaced func(schema.GroupVersionKind) bool
	objects    map[engine.Key]stored
	// index has each object under all the terms that it has ever had.
	index map[term]sets.Set[engine.Key]
	// definitions holds the CRDs among the objects.
	definitions map[schema.GroupKind]*unstructured.Unstructured
	// declared holds the CRDs of the spec's own kinds, whose schemas are applied.
	declared map[schema.GroupVersionKind]*crd.Definition
	// version counts the changes.
	version int
	// gone holds the deleted objects that the handlers and the garbage collector have yet to see.
	gone    []*unstructured.Unstructured
	outcome Outcome
}

type stored struct {
	*unstructured.Unstructured
	// applied holds what each field manager has last applied.
	applied map[string][]byte
	// created is the cluster's version at the object's creation.
	created int
}

// New returns an empty cluster in which a spec runs. namespaced gives the scope of a kind whose CRD it does not hold.
func New(spec *watchconfig.Spec, now time.Time, namespaced func(schema.GroupVersionKind) bool) *Cluster {
	c := &Cluster{
		Now: now, spec: spec, namespaced: namespaced, declared: map[schema.GroupVersionKind]*crd.Definition{},
		objects: map[engine.Key]stored{}, index: map[term]sets.Set[engine.Key]{}, definitions: map[schema.GroupKind]*unstructured.Unstructured{},
	}
	for _, d := range spec.CRDs() {
		c.declared[d.Defines()] = d
	}
	return c
}

// KeyOf returns an object's key.
func KeyOf(obj *unstructured.Unstructured) engine.Key {
	return engine.Ref{Kind: obj.GroupVersionKind(), Namespace: obj.GetNamespace(), Name: obj.GetName()}.Key()
}

// Describe takes every kind to be served.
func (c *Cluster) Describe(kind schema.GroupVersionKind) engine.Resource {
	guess, _ := meta.UnsafeGuessKindToResource(kind)
	resource := engine.Resource{Kind: kind, Plural: guess.Resource, Namespaced: c.namespaced(kind), HasStatus: true}
	if d := c.declared[kind]; d != nil {
		resource.Plural, resource.Namespaced = d.Spec.Names.Plural, d.Spec.Scope == crd.Namespaced
	} else if d := c.definitions[kind.GroupKind()]; d != nil {
		resource.Plural, resource.Namespaced = cmp.Or(fieldText(d, "spec.names.plural"), resource.Plural), fieldText(d, "spec.scope") != crd.Cluster
	}
	return resource
}

// Get returns a copy of an object, or nil.
func (c *Cluster) Get(key engine.Key) *unstructured.Unstructured { return c.objects[key].DeepCopy() }

// All returns a copy of each object, the oldest first.
func (c *Cluster) All() []*unstructured.Unstructured {
	all := make([]*unstructured.Unstructured, len(c.objects))
	for i, key := range c.oldestFirst(maps.Keys(c.objects)) {
		all[i] = c.Get(key)
	}
	return all
}

// Load applies the objects that a user has given, and may modify them. Its error comes with the index of the object at fault.
func (c *Cluster) Load(objects []*unstructured.Unstructured) (int, error) {
	for _, obj := range objects {
		c.define(obj) // A CRD may come after its objects.
	}
	seen := map[engine.Key]bool{}
	for i, obj := range objects {
		applied, err := c.Apply("user", obj)
		switch {
		case err != nil:
			return i, fmt.Errorf("%s: %w", KeyOf(obj), err)
		case seen[KeyOf(applied)]:
			return i, fmt.Errorf("%s is given twice", KeyOf(applied))
		}
		seen[KeyOf(applied)] = true
	}
	return 0, nil
}

func (c *Cluster) define(obj *unstructured.Unstructured) {
	if obj.GetKind() == wellknown.CRD.Kind {
		c.definitions[schema.GroupKind{Group: fieldText(obj, "spec.group"), Kind: fieldText(obj, "spec.names.kind")}] = obj
	}
}

// Apply creates or updates an object, and removes the fields that the same manager no longer sets. A list is replaced whole.
func (c *Cluster) Apply(manager string, obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	obj = obj.DeepCopy()
	c.setScope(obj)
	// With these in every apply, dropping one's last label does not drop those of others.
	obj.SetLabels(labels.Merge(obj.GetLabels(), nil))
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), nil))
	if obj.GroupVersionKind() == wellknown.Secret {
		if err := wellknown.FoldStringData(obj.Object); err != nil {
			return nil, err
		}
	}
	body, err := json.Marshal(obj.Object)
	if err != nil {
		return nil, err
	}
	if old := c.objects[KeyOf(obj)]; old.Unstructured != nil {
		obj, err = patched(old.Unstructured, func(current []byte) ([]byte, error) {
			return jsonmergepatch.CreateThreeWayJSONMergePatch(old.applied[manager], body, current)
		})
	}
	if err == nil {
		obj, err = c.Update(obj)
	}
	if err == nil {
		c.objects[KeyOf(obj)].applied[manager] = body
	}
	return obj, err
}

// Patch applies a JSON merge patch to an object, and notes it in the [Outcome].
func (c *Cluster) Patch(key engine.Key, patch map[string]any) (*unstructured.Unstructured, error) {
	obj, err := c.Merge(key, patch)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(c.outcome.Patches, func(p *unstructured.Unstructured) bool { return KeyOf(p) == key })
	if at < 0 {
		named := &unstructured.Unstructured{}
		named.SetGroupVersionKind(obj.GroupVersionKind())
		named.SetNamespace(key.Namespace)
		named.SetName(key.Name)
		at, c.outcome.Patches = len(c.outcome.Patches), append(c.outcome.Patches, named)
	}
	earlier, _ := json.Marshal(c.outcome.Patches[at].Object) // Both have been encoded before.
	later, _ := json.Marshal(patch)
	both, err := jsonpatch.MergeMergePatches(earlier, later)
	if err != nil {
		return nil, err
	}
	return obj, c.outcome.Patches[at].UnmarshalJSON(both)
}

// Merge is [Cluster.Patch] for a write that is not to be noted, such as a handler's bookkeeping.
func (c *Cluster) Merge(key engine.Key, patch map[string]any) (*unstructured.Unstructured, error) {
	old := c.objects[key].Unstructured
	if old == nil {
		return nil, fmt.Errorf("%s does not exist", key)
	}
	obj, err := patched(old, func([]byte) ([]byte, error) { return json.Marshal(patch) })
	if err != nil {
		return nil, err
	}
	if KeyOf(obj) != key {
		return nil, fmt.Errorf("a patch cannot turn %s into %s", key, KeyOf(obj))
	}
	return c.Update(obj)
}

func patched(obj *unstructured.Unstructured, patchFor func(current []byte) ([]byte, error)) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(obj.Object)
	if err != nil {
		return nil, err
	}
	patch, err := patchFor(data)
	if err != nil {
		return nil, err
	}
	if data, err = jsonpatch.MergePatch(data, patch); err != nil {
		return nil, err
	}
	result := &unstructured.Unstructured{}
	return result, result.UnmarshalJSON(data)
}

// Update creates or replaces an object, with its status. It returns a copy of what is stored.
func (c *Cluster) Update(obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	obj = obj.DeepCopy()
	if err := c.Default(obj); err != nil {
		return nil, err
	}
	key := KeyOf(obj)
	old, exists := c.objects[key]
	switch {
	case exists:
		obj.SetUID(old.GetUID())
		obj.SetCreationTimestamp(old.GetCreationTimestamp())
		obj.SetResourceVersion(old.GetResourceVersion())
		if obj.SetGeneration(old.GetGeneration()); reflect.DeepEqual(obj.Object, old.Object) {
			return obj, nil
		}
		if !reflect.DeepEqual(content(obj), content(old.Unstructured)) {
			obj.SetGeneration(old.GetGeneration() + 1)
		}
	case len(c.objects) == maxObjects:
		return nil, errTooManyObjects
	default:
		obj.SetUID(cmp.Or(obj.GetUID(), types.UID(fmt.Sprintf("00000000-0000-0000-0000-%012d", c.version))))
		obj.SetCreationTimestamp(metav1.NewTime(cmp.Or(obj.GetCreationTimestamp().Time, c.Now)))
		obj.SetGeneration(max(obj.GetGeneration(), 1))
		old.applied, old.created = map[string][]byte{}, c.version
	}
	c.version++
	obj.SetResourceVersion(strconv.Itoa(c.version))
	c.objects[key] = stored{obj, old.applied, old.created}
	for _, t := range termsOf(key, obj.GetLabels(), obj.GetAnnotations()) {
		if c.index[t] == nil {
			c.index[t] = sets.Set[engine.Key]{}
		}
		c.index[t].Insert(key)
	}
	c.define(obj)
	return obj.DeepCopy(), nil
}

// content returns the part of an object whose change makes a new generation.
func content(obj *unstructured.Unstructured) map[string]any {
	fields := obj.DeepCopy().Object
	delete(fields, "metadata")
	delete(fields, "status")
	return fields
}

func (c *Cluster) setScope(obj *unstructured.Unstructured) {
	if !c.Describe(obj.GroupVersionKind()).Namespaced {
		obj.SetNamespace("")
	} else if obj.GetNamespace() == "" {
		obj.SetNamespace(metav1.NamespaceDefault)
	}
}

// Default puts an object in the form in which it would be stored, but for the metadata that tells it from others.
func (c *Cluster) Default(obj *unstructured.Unstructured) error {
	c.setScope(obj)
	obj.SetManagedFields(nil)
	unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	for _, key := range []string{"labels", "annotations"} {
		if values, _, err := unstructured.NestedNullCoercingStringMap(obj.Object, "metadata", key); err != nil {
			return fmt.Errorf("each of its %s must be a string; quote true, false and numbers", key)
		} else if len(values) == 0 {
			unstructured.RemoveNestedField(obj.Object, "metadata", key)
		}
	}
	if d := c.declared[obj.GroupVersionKind()]; d != nil {
		return d.Schema().Admit(obj.Object)
	}
	switch obj.GroupVersionKind() {
	case wellknown.Namespace:
		obj.SetLabels(labels.Merge(obj.GetLabels(), labels.Set{corev1.LabelMetadataName: obj.GetName()}))
	case wellknown.Secret:
		if obj.Object["type"] == nil {
			obj.Object["type"] = string(corev1.SecretTypeOpaque)
		}
		return wellknown.FoldStringData(obj.Object)
	}
	return nil
}

// Delete removes an object at once, whatever its finalizers. Its dependents go when the cluster settles.
func (c *Cluster) Delete(key engine.Key) {
	obj, exists := c.objects[key]
	if !exists {
		return
	}
	delete(c.objects, key)
	obj.SetDeletionTimestamp(&metav1.Time{Time: c.Now})
	c.gone, c.outcome.Deleted = append(c.gone, obj.Unstructured), append(c.outcome.Deleted, key)
	c.version++
}
