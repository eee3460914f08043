package crd

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/json"
)

// Admit fills in an object's defaults and drops its nulls, as the API server does. It returns what the server would refuse under
// strict field validation, except that it does not evaluate rules.
func (s *Schema) Admit(object map[string]any) error { return s.admit("", object, true) }

func (s *Schema) defaultValue() (value any) {
	_ = json.Unmarshal(s.Default, &value) // It was encoded from a value.
	return value
}

// admit fills in defaults only if fill is set.
func (s *Schema) admit(path string, value any, fill bool) error {
	failf := func(format string, args ...any) error {
		return fmt.Errorf("%s: %s", path, fmt.Sprintf(format, args...))
	}
	// No error quotes the value, which may come from a Secret.
	switch have := typeOf(value); {
	case s.Type == "":
		return nil // A mistake in the schema has been reported.
	case have != s.Type && (have != typeInteger || s.Type != typeNumber):
		return failf("must be of type %s, not %s", s.Type, have)
	case len(s.Enum) > 0 && !hasValue(s.Enum, value):
		return failf("must be one of %v", s.Enum)
	}
	var problem string
	switch value := value.(type) {
	case map[string]any:
		return s.admitFields(path, value, fill)
	case []any:
		if problem = outside(int64(len(value)), s.MinItems, s.MaxItems, "must have %s %d items"); problem == "" {
			return s.admitItems(path, value, fill)
		}
	case string:
		problem = outside(int64(utf8.RuneCountInString(value)), s.MinLength, s.MaxLength, "must have %s %d characters")
		if matches, _ := regexp.MatchString(s.Pattern, value); !matches {
			problem = "must match " + s.Pattern
		}
	case int64:
		problem = outside(float64(value), s.Minimum, s.Maximum, "must be %s %v")
	case float64:
		problem = outside(value, s.Minimum, s.Maximum, "must be %s %v")
	}
	if problem != "" {
		return failf("%s", problem)
	}
	return nil
}

func outside[T int64 | float64](n T, least, most *T, format string) string {
	switch {
	case above(least, &n):
		return fmt.Sprintf(format, "at least", *least)
	case above(&n, most):
		return fmt.Sprintf(format, "at most", *most)
	}
	return ""
}

func (s *Schema) admitFields(path string, fields map[string]any, fill bool) error {
	if s.Open || path == "metadata" {
		return nil
	}
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	var errs []error
	if fill {
		for name, field := range s.Properties {
			if fields[name] == nil && field.Default != nil {
				fields[name] = field.defaultValue()
			}
		}
	}
	for _, name := range s.Required {
		if fields[name] == nil {
			errs = append(errs, fmt.Errorf("%s: is required", join(path, name)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch field := s.Properties[name]; {
		case field != nil:
			errs = append(errs, field.admit(join(path, name), fields[name], fill))
		case s.Values != nil:
			errs = append(errs, s.Values.admit(join(path, name), fields[name], fill))
		default:
			errs = append(errs, unknown("field", join(path, name), prefixed(path, s.Properties)))
		}
	}
	return errors.Join(errs...)
}

func prefixed(path string, fields map[string]*Schema) (paths []string) {
	for name := range fields {
		paths = append(paths, join(path, name))
	}
	return paths
}

func (s *Schema) admitItems(path string, items []any, fill bool) error {
	var errs []error
	seen := map[string]bool{}
	for i, item := range items {
		at := fmt.Sprintf("%s[%d]", path, i)
		errs = append(errs, s.Items.admit(at, item, fill))
		identity := []any{item}
		if fields, isObject := item.(map[string]any); isObject {
			identity = nil
			for _, key := range s.ListMapKeys {
				identity = append(identity, fields[key])
			}
		}
		if seen[encode(identity)] && s.unique() {
			errs = append(errs, fmt.Errorf("%s: repeats an earlier item", at))
		}
		seen[encode(identity)] = true
	}
	return errors.Join(errs...)
}

func (s *Schema) unique() bool { return s.ListType == "set" || s.ListType == "map" }

func typeOf(value any) string {
	switch value := value.(type) {
	case map[string]any:
		return typeObject
	case []any:
		return typeArray
	case string:
		return typeString
	case bool:
		return typeBoolean
	case int64:
		return typeInteger
	case float64:
		if value == math.Trunc(value) {
			return typeInteger
		}
		return typeNumber
	}
	return "null"
}

func hasValue(values []any, value any) bool {
	return slices.ContainsFunc(values, func(other any) bool { return encode(other) == encode(value) })
}

// encode returns the same text for equal values, whatever their Go types.
func encode(value any) string {
	data, _ := json.Marshal(value) // It holds only what JSON can.
	return string(data)
}
