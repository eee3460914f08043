package watchconfig

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/suggest"
)

var operators = map[string]selection.Operator{
	"In": selection.In, "NotIn": selection.NotIn, "Exists": selection.Exists, "DoesNotExist": selection.DoesNotExist,
}

// selector reads either form of a label selector into kubectl's syntax. The result is canonical, so equal selectors are equal strings.
func (r reader) selector(into *string) func(*node) {
	return func(n *node) {
		var terms []labels.Requirement
		switch {
		case n.kind == yaml.MappingNode:
			terms = r.selectorObject(n)
		case r.is(n, yaml.ScalarNode, "a selector such as app=web"):
			var err error
			if terms, err = labels.ParseToRequirements(n.text); err != nil {
				*into = n.text // Validation says what is wrong with it.
				return
			}
		}
		texts := make([]string, len(terms))
		for i, term := range terms {
			texts[i] = term.String()
		}
		slices.Sort(texts)
		*into = strings.Join(slices.Compact(texts), ",")
	}
}

func (r reader) selectorObject(n *node) (terms []labels.Requirement) {
	add := func(at *path, key string, op selection.Operator, values ...string) {
		r.labelKey(at, key)
		for _, value := range values {
			if len(validation.IsValidLabelValue(value)) > 0 {
				r.add(at, "%s is not a label value: %s", quote(value), nameRule)
			}
		}
		if term, err := labels.NewRequirement(key, op, values); err != nil {
			r.add(at, "%w", err)
		} else {
			terms = append(terms, *term)
		}
	}
	r.object(n, readers{
		"matchLabels": func(n *node) {
			r.is(n, yaml.MappingNode, "a mapping")
			for _, key := range n.keys {
				var value string
				r.text(&value)(n.fields[key])
				add(n.fields[key].at, key, selection.Equals, value)
			}
		},
		"matchExpressions": r.list(func(n *node) {
			if key, op, values, ok := r.expression(n); ok {
				add(n.at, key, op, values...)
			}
		}),
	})
	return terms
}

func (r reader) expression(n *node) (key string, op selection.Operator, values []string, ok bool) {
	var name string
	before := len(r.problems.list)
	r.object(n, readers{"key": r.text(&key), "operator": r.text(&name), "values": orNull(r.texts(&values))})
	r.labelKey(n.at.field("key"), key)
	op, known := operators[name]
	switch takesValues := op == selection.In || op == selection.NotIn; {
	case !known:
		r.add(n.at.field("operator"), "unknown operator %s; %s", quote(name), suggest.Hint(name, slices.Collect(maps.Keys(operators))))
	case takesValues && len(values) == 0:
		r.add(n.at.field("values"), "%s needs at least one value", name)
	case !takesValues && len(values) > 0:
		r.add(n.at.field("values"), "%s takes no values", name)
	}
	return key, op, values, len(r.problems.list) == before
}
