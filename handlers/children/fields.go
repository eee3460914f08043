package children

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// fieldOwner is a decoded entry of managedFields.
type fieldOwner struct {
	metav1.ManagedFieldsEntry
	fields *fieldpath.Set
}

// ownership is an object's managedFields, seen from one field manager.
type ownership struct {
	// applied is the manager's own entry for server-side apply. Its fields are empty if it has never applied.
	applied fieldOwner
	others  []fieldOwner
}

func decodeOwnership(entries []metav1.ManagedFieldsEntry, manager, apiVersion string) (*ownership, error) {
	o := &ownership{applied: fieldOwner{fields: fieldpath.NewSet(), ManagedFieldsEntry: metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, FieldsType: "FieldsV1", Time: new(metav1.Now()),
	}}}
	for _, e := range entries {
		owner := fieldOwner{e, fieldpath.NewSet()}
		if e.FieldsV1 != nil {
			if err := owner.fields.FromJSON(e.FieldsV1.GetRawReader()); err != nil {
				return nil, fmt.Errorf("decoding the managedFields of %q: %w", e.Manager, err)
			}
		}
		if e.Manager == manager && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == "" {
			o.applied = owner
		} else {
			o.others = append(o.others, owner)
		}
	}
	return o, nil
}

func (o *ownership) encode() ([]metav1.ManagedFieldsEntry, error) {
	var entries []metav1.ManagedFieldsEntry
	for _, owner := range append([]fieldOwner{o.applied}, o.others...) {
		if owner.fields.Empty() {
			continue
		}
		data, err := owner.fields.ToJSON()
		if err != nil {
			return nil, err
		}
		owner.FieldsV1 = &metav1.FieldsV1{}
		owner.FieldsV1.SetRawBytes(data)
		entries = append(entries, owner.ManagedFieldsEntry)
	}
	return entries, nil
}

// take moves fields to the manager's apply entry, because an apply removes a field only if nobody else owns it. It takes
// the fields that desired sets from everyone, and the rest of the content from the manager's own creates and patches, from
// its predecessor, and from the object's author if fromAuthor is set.
//
// client-go's csaupgrade moves whole entries. That would also get the labels, annotations and finalizers in them removed,
// among them the keep annotation and labels that others select by.
func (o *ownership) take(desired *unstructured.Unstructured, fromAuthor bool, predecessor string) {
	isDesired := func(path fieldpath.Path) bool { return contains(desired.Object, path) }
	author := -1
	if fromAuthor {
		author = o.author(isDesired)
	}
	for i, owner := range o.others {
		if owner.Subresource != "" {
			continue
		}
		wholly := i == author || owner.Manager == o.applied.Manager || predecessor != "" && owner.Manager == predecessor
		taken := filter(owner.fields, func(path fieldpath.Path) bool { return wholly && isContent(path) || isDesired(path) })
		o.applied.fields, o.others[i].fields = o.applied.fields.Union(taken), owner.fields.Difference(taken)
	}
}

// sharedWith reports whether [ownership.take] would take any field from a predecessor.
func (o *ownership) sharedWith(predecessor string, desired *unstructured.Unstructured) bool {
	return slices.ContainsFunc(o.others, func(owner fieldOwner) bool {
		return owner.Manager == predecessor && owner.Subresource == "" &&
			!filter(owner.fields, func(path fieldpath.Path) bool { return isContent(path) || contains(desired.Object, path) }).Empty()
	})
}

// author returns the index of the manager that wrote the object, or -1. That is the one that owns most of the desired
// content or, failing that, most of the desired metadata, which includes the owner reference.
func (o *ownership) author(isDesired func(fieldpath.Path) bool) int {
	author, best := -1, []int{0, 0}
	for i, owner := range o.others {
		desired := filter(owner.fields, isDesired)
		if score := []int{filter(desired, isContent).Size(), desired.Size()}; owner.Subresource == "" && slices.Compare(score, best) > 0 {
			author, best = i, score
		}
	}
	return author
}

func filter(set *fieldpath.Set, keep func(fieldpath.Path) bool) *fieldpath.Set {
	out := fieldpath.NewSet()
	set.Iterate(func(path fieldpath.Path) {
		if keep(path) {
			out.Insert(path)
		}
	})
	return out
}

// isContent reports whether a path is outside metadata and status.
func isContent(path fieldpath.Path) bool {
	name := path[0].FieldName
	return name != nil && *name != "metadata" && *name != "status"
}

// contains reports whether a decoded JSON value sets a path.
func contains(v any, path fieldpath.Path) bool {
	if len(path) == 0 {
		return v != nil
	}
	if name := path[0].FieldName; name != nil {
		object, _ := v.(map[string]any)
		return contains(object[*name], path[1:])
	}
	list, _ := v.([]any)
	return slices.ContainsFunc(list, func(item any) bool { return identifies(path[0], item) && contains(item, path[1:]) })
}

// identifies reports whether a path element names a desired list item. The item may leave part of its key to a default,
// as a port does its protocol.
func identifies(element fieldpath.PathElement, item any) bool {
	if element.Key == nil {
		return element.Value != nil && value.Equals(*element.Value, value.NewValueInterface(item))
	}
	object, _ := item.(map[string]any)
	matched := false
	for _, field := range *element.Key {
		given := object[field.Name]
		if given == nil {
			continue
		}
		if !value.Equals(field.Value, value.NewValueInterface(given)) {
			return false
		}
		matched = true
	}
	return matched
}

// owners says who owns one value of an object, and the fields below it.
type owners struct {
	ours, theirs *fieldpath.Set
	// isOurs and isTheirs are set if the value itself is owned.
	isOurs, isTheirs bool
}

func (o *ownership) root() owners {
	root := owners{ours: o.applied.fields, theirs: fieldpath.NewSet()}
	for _, owner := range o.others {
		root.theirs = root.theirs.Union(owner.fields)
	}
	return root
}

func (o owners) below(element fieldpath.PathElement) owners {
	return owners{o.ours.WithPrefix(element), o.theirs.WithPrefix(element), o.ours.Members.Has(element), o.theirs.Members.Has(element)}
}

func (o owners) partlyOurs() bool   { return o.isOurs || !o.ours.Empty() }
func (o owners) partlyTheirs() bool { return o.isTheirs || !o.theirs.Empty() }

// granular reports whether the value's parts are owned one by one, so that it is not atomic.
func (o owners) granular() bool { return !o.ours.Empty() || !o.theirs.Empty() }

// listKeys returns the sorted names of the fields that identify the items of a granular list. A set has none.
func (o owners) listKeys() []string {
	names := sets.New[string]()
	add := func(element fieldpath.PathElement) {
		if element.Key == nil {
			return
		}
		for _, field := range *element.Key {
			names.Insert(field.Name)
		}
	}
	for _, set := range []*fieldpath.Set{o.ours, o.theirs} {
		set.Members.Iterate(add)
		set.Children.Iterate(add)
	}
	return sets.List(names)
}

// elementOf returns the path element of an item in a list with these keys.
func elementOf(item any, keys []string) fieldpath.PathElement {
	object, ok := item.(map[string]any)
	if !ok || len(keys) == 0 {
		return fieldpath.ValueElement(value.NewValueInterface(item))
	}
	var fields []value.Field
	for _, name := range keys {
		if object[name] != nil {
			fields = append(fields, value.Field{Name: name, Value: value.NewValueInterface(object[name])})
		}
	}
	return fieldpath.KeyElement(fields...)
}
