package watchconfig

import (
	"maps"
	"reflect"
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

// selector is the second form of a label selector.
type selector struct {
	MatchLabels      map[string]string `json:"matchLabels,omitempty" spec:"labels"`
	MatchExpressions []requirement     `json:"matchExpressions,omitempty"`
}

type requirement struct {
	Key      string   `json:"key" spec:"key"`
	Operator string   `json:"operator" spec:"operator"`
	Values   []string `json:"values,omitempty" spec:"nullable"`
}

// selector reads either form of a label selector into kubectl's syntax. The result is canonical, so equal selectors are equal strings.
func (r reader) selector(n *node) string {
	var terms []labels.Requirement
	switch {
	case n.kind == yaml.MappingNode:
		terms = r.selectorObject(n)
	case r.is(n, yaml.ScalarNode, "a selector such as app=web"):
		var err error
		if terms, err = labels.ParseToRequirements(n.text); err != nil {
			return n.text // Validation says what is wrong with it.
		}
	}
	texts := make([]string, len(terms))
	for i, term := range terms {
		texts[i] = term.String()
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), ",")
}

func (r reader) selectorObject(n *node) (terms []labels.Requirement) {
	// A term that NewRequirement refuses has been reported by then, in plainer words.
	add := func(at *path, key string, op selection.Operator, values ...string) {
		for _, value := range values {
			if len(validation.IsValidLabelValue(value)) > 0 {
				r.add(at, "%s is not a label value: %s", quote(value), nameRule)
			}
		}
		if term, err := labels.NewRequirement(key, op, values); err == nil {
			terms = append(terms, *term)
		}
	}
	var s selector
	r.value(n, reflect.ValueOf(&s).Elem(), nil)
	for _, key := range slices.Sorted(maps.Keys(s.MatchLabels)) {
		at := n.at.field("matchLabels").field(key)
		r.labelKey(at, key)
		add(at, key, selection.Equals, s.MatchLabels[key])
	}
	for i, e := range s.MatchExpressions {
		at := n.at.field("matchExpressions").item(i)
		r.labelKey(at.field("key"), e.Key)
		op, known := operators[e.Operator]
		switch takesValues := op == selection.In || op == selection.NotIn; {
		case !known:
			r.add(at.field("operator"), "unknown operator %s; %s", quote(e.Operator), suggest.Hint(e.Operator, slices.Collect(maps.Keys(operators))))
		case takesValues && len(e.Values) == 0:
			r.add(at.field("values"), "%s needs at least one value", e.Operator)
		case !takesValues && len(e.Values) > 0:
			r.add(at.field("values"), "%s takes no values", e.Operator)
		}
		add(at, e.Key, op, e.Values...)
	}
	return terms
}
