package template

import (
	"iter"
	"slices"
	"strings"

	"github.com/watchwright/watchwright/internal/expression"
)

// place is the path of a setting in the config.
type place []string

func (p place) String() string { return strings.Join(p, ".") }

func (p place) in(keys ...string) place { return slices.Concat(p, keys) }

// value is a compiled setting: a mapping, a list, a bare expression, a text with expressions, or else a literal. Its methods
// take nil for a setting that is absent.
type value struct {
	at place

	isMap, isList bool
	fields        []field
	items         []*value
	bare          *expression.Expression
	text          *expression.Text
	literal       any

	// The rest describes bare or text.

	// needs are the inputs, variables and children that it refers to.
	needs []*node
	// reads are the paths that it selects, with item, self and variables replaced by what they stand for where that is known.
	reads []expression.Path
	// secret says that its result may hold a Secret's values.
	secret bool
}

// field is an entry of a mapping.
type field struct{ key, value *value }

func (v *value) computed() bool { return v != nil && (v.bare != nil || v.text != nil) }

// plain returns a string that holds no expression, or "".
func (v *value) plain() string {
	if v == nil {
		return ""
	}
	text, _ := v.literal.(string)
	return text
}

// get returns the value under a path of plain keys, or nil.
func (v *value) get(keys ...string) *value {
	if v == nil || len(keys) == 0 {
		return v
	}
	for _, f := range v.fields {
		if f.key.literal == keys[0] {
			return f.value.get(keys[1:]...)
		}
	}
	return nil
}

// hasPlainKeys reports whether v is a mapping with entries, all of whose keys are known in advance.
func (v *value) hasPlainKeys() bool {
	return len(v.fields) > 0 && !slices.ContainsFunc(v.fields, func(f field) bool { return f.key.computed() })
}

func (v *value) paths() []expression.Path {
	if v.bare != nil {
		return v.bare.Paths()
	}
	return v.text.Paths()
}

// expressions yields the computed values at or below the given ones.
func expressions(values ...*value) iter.Seq[*value] {
	return func(yield func(*value) bool) {
		var visit func(*value) bool
		visit = func(v *value) bool {
			if v == nil {
				return true
			}
			if v.computed() {
				return yield(v)
			}
			return !slices.ContainsFunc(v.fields, func(f field) bool { return !visit(f.key) || !visit(f.value) }) &&
				!slices.ContainsFunc(v.items, func(item *value) bool { return !visit(item) })
		}
		_ = slices.ContainsFunc(values, func(v *value) bool { return !visit(v) })
	}
}

// isLiteral reports whether a setting is given, and holds no expression.
func (v *value) isLiteral() bool {
	for range expressions(v) {
		return false
	}
	return v != nil
}

func holdsSecret(values ...*value) bool {
	for v := range expressions(values...) {
		if v.secret {
			return true
		}
	}
	return false
}

func refersTo(v *value, variables ...string) bool {
	for e := range expressions(v) {
		if slices.ContainsFunc(e.paths(), func(p expression.Path) bool { return slices.Contains(variables, p.Variable) }) {
			return true
		}
	}
	return false
}
