package crd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// OwnerAnnotation lists the names of those that may change a CRD.
const OwnerAnnotation = "watchwright.dev/declared-by"

// SameSpec reports whether the live CRD already defines the kind as d does.
func (d *Definition) SameSpec(live *Definition) bool { return encode(d.Spec) == encode(live.Spec) }

// Owns reports whether d and the live CRD have an owner in common.
func (d *Definition) Owns(live *Definition) bool {
	owners := strings.Fields(live.Annotations[OwnerAnnotation])
	return slices.ContainsFunc(strings.Fields(d.Annotations[OwnerAnnotation]), func(name string) bool { return slices.Contains(owners, name) })
}

// CheckChange names each field whose stored values would be dropped or become invalid if d replaced the live CRD. It compares only
// the schemas, because an object can be written between a look at the stored ones and the change.
func (d *Definition) CheckChange(live *Definition) error {
	var problems []string
	if was := live.Spec.Names.Kind; was != d.Spec.Names.Kind {
		problems = append(problems, "its kind is "+was)
	}
	if was := live.Spec.Scope; was != d.Spec.Scope {
		problems = append(problems, "its scope is "+was)
	}
	for _, v := range live.Spec.Versions {
		if v.Name != d.Defines().Version {
			problems = append(problems, fmt.Sprintf("version %s would be removed", v.Name))
		} else {
			problems = append(problems, narrowed("", cmp.Or(v.Schema.Root, &Schema{}), d.Schema())...)
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, "; "))
}

// narrowed lists the ways in which a value that is valid under old is not under next.
func narrowed(path string, old, next *Schema) (problems []string) {
	if next == nil {
		return []string{path + " would be dropped"}
	}
	if old.Type != next.Type && (old.Type != typeInteger || next.Type != typeNumber) {
		return []string{fmt.Sprintf("%s would change from %s to %s", path, cmp.Or(old.Type, "any type"), next.Type)}
	}
	for _, check := range []struct {
		narrower bool
		what     string
	}{
		{old.Nullable && !next.Nullable, "no longer take null"},
		{next.Format != "" && next.Format != old.Format && next.Type == typeString, "get another format"},
		{len(next.Enum) > 0 && (len(old.Enum) == 0 || slices.ContainsFunc(old.Enum, func(v any) bool { return !hasValue(next.Enum, v) })), "lose values to its enum"},
		{raised(old.Minimum, next.Minimum), "get a higher minimum"},
		{lowered(old.Maximum, next.Maximum), "get a lower maximum"},
		{raised(cmp.Or(old.MinLength, new(int64)), next.MinLength), "get a higher minLength"},
		{lowered(old.MaxLength, next.MaxLength), "get a lower maxLength"},
		{raised(cmp.Or(old.MinItems, new(int64)), next.MinItems), "get a higher minItems"},
		{lowered(old.MaxItems, next.MaxItems), "get a lower maxItems"},
		{next.Pattern != "" && next.Pattern != old.Pattern, "get another pattern"},
		{next.unique() && (next.ListType != old.ListType || !slices.Equal(next.ListMapKeys, old.ListMapKeys)), "need items that are unique in another way"},
		{slices.ContainsFunc(next.Rules, func(r Rule) bool {
			return r != immutable && !slices.ContainsFunc(old.Rules, func(had Rule) bool { return had.Rule == r.Rule })
		}), "get another validation"},
		{old.Open && !next.Open, "drop the fields that it does not declare"},
	} {
		if check.narrower {
			problems = append(problems, cmp.Or(path, "the object")+" would "+check.what)
		}
	}
	for _, name := range next.Required {
		if !slices.Contains(old.Required, name) {
			problems = append(problems, join(path, name)+" would become required")
		}
	}
	if old.Items != nil {
		problems = append(problems, narrowed(path+"[*]", old.Items, next.Items)...)
	}
	if next.Open {
		return problems
	}
	if old.Values != nil {
		problems = append(problems, narrowed(path+"[*]", old.Values, next.Values)...)
	}
	for _, name := range slices.Sorted(maps.Keys(old.Properties)) {
		problems = append(problems, narrowed(join(path, name), old.Properties[name], cmp.Or(next.Properties[name], next.Values))...)
	}
	return problems
}

func raised[T cmp.Ordered](old, next *T) bool  { return next != nil && (old == nil || *next > *old) }
func lowered[T cmp.Ordered](old, next *T) bool { return next != nil && (old == nil || *next < *old) }
