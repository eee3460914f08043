package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/quantity"
)

const (
	objectVariable, itemVariable, indexVariable, keyVariable = "object", "item", "index", "key"

	maxItems      = 1000
	maxLabelBytes = 1024
)

// gauge is a compiled entry of the config. It is safe for concurrent use.
type gauge struct {
	*family
	index int
	// forEach and value are nil if the config leaves them out.
	forEach, value *formula
	// values has an expression for each of the family's labels, or nil if only other entries list that.
	values, labelsFrom []*formula
}

// formula is an expression with its place in the config.
type formula struct {
	*expression.Expression
	setting []string
}

func (g *gauge) formulas() []*formula {
	return slices.DeleteFunc(slices.Concat([]*formula{g.forEach, g.value}, g.values, g.labelsFrom), func(f *formula) bool { return f == nil })
}

// objectPaths returns the fields of the object that a formula reads, directly or through item.
func (g *gauge) objectPaths(f *formula) (paths [][]string) {
	for _, path := range f.Paths() {
		if path.Variable == itemVariable && g.forEach != nil {
			if list, known := g.forEach.Result(); known {
				path = list.Select(expression.Each).Select(path.Fields...)
			}
		}
		if path.Variable == objectVariable {
			paths = append(paths, path.Fields)
		}
	}
	return paths
}

func (g *gauge) failure(f *formula, err error) error {
	return fmt.Errorf("gauges[%s].%s (%s): %w", f.setting[1], strings.Join(f.setting[2:], "."), g.name, err)
}

// evaluate returns an object's samples, each series once, and the first failure. An item that fails costs only its own series.
func (g *gauge) evaluate(vars expression.Vars) (samples []sample, failure error) {
	keys, items := []expression.Value{nil}, []expression.Value{nil}
	if g.forEach != nil {
		if keys, items, failure = g.forEach.Entries(vars, maxItems); failure != nil {
			return nil, g.failure(g.forEach, failure)
		}
	}
	for index, item := range items {
		vars[itemVariable], vars[indexVariable], vars[keyVariable] = item, int64(index), keys[index]
		s, present, err := g.sample(vars)
		switch {
		case errors.Is(err, expression.ErrLimit):
			return nil, err
		case !present:
			failure = cmp.Or(failure, err)
		case !s.addTo(&samples):
			failure = cmp.Or(failure, g.failure(g.forEach, fmt.Errorf("item %d has the same labels as an earlier one; add a label that tells them apart", index)))
		}
	}
	return samples, failure
}

// addTo adds a sample to those of its object. It reports false if one of them has its series, which is not a sum.
func (s sample) addTo(samples *[]sample) bool {
	switch earlier := slices.IndexFunc(*samples, func(other sample) bool { return other.series == s.series }); {
	case earlier < 0:
		*samples = append(*samples, s)
	case s.series.Value().family.sum:
		(*samples)[earlier].value += s.value
	default:
		return false
	}
	return true
}

// sample evaluates the value first, so that a null value can guard labels that would fail.
func (g *gauge) sample(vars expression.Vars) (s sample, present bool, err error) {
	s.value = 1
	if g.value != nil {
		result, err := g.value.Eval(vars)
		if err == nil && result == nil {
			return s, false, nil
		}
		if err == nil {
			s.value, err = number(result)
		}
		if err != nil {
			return s, false, g.failure(g.value, err)
		}
	}
	values := make([]string, len(g.labels))
	for i, label := range g.values {
		if label == nil {
			continue
		}
		result, err := label.Value(vars)
		if err == nil {
			values[i], err = labelText(result)
		}
		if err != nil {
			return s, false, g.failure(label, err)
		}
	}
	pairs, err := g.labelsFromMaps(vars)
	if err != nil {
		return s, false, err
	}
	if len(pairs) > 0 {
		values = slices.Concat(values, pairs)
	}
	if g.maxBytes > 0 && len(g.name)+len(strings.Join(slices.Concat(g.labels, values), "")) > g.maxBytes {
		return s, false, fmt.Errorf("gauges[%d]: a series' name and labels have more than the %d bytes that a WatchSpec's may", g.index, g.maxBytes)
	}
	s.series = unique.Make(newSeries(g.family, values))
	return s, true, nil
}

// number converts a value to Prometheus' base units. Objects hold timestamps and quantities as text.
func number(value any) (float64, error) {
	switch v := value.(type) {
	case int64:
		return float64(v), nil
	case float64:
		return v, nil
	case bool:
		if v {
			return 1, nil
		}
		return 0, nil
	case time.Time:
		return float64(v.Unix()) + float64(v.Nanosecond())/1e9, nil
	case time.Duration:
		return v.Seconds(), nil
	case resource.Quantity:
		return strconv.ParseFloat(v.AsDec().String(), 64) // AsApproximateFloat64 would make 0.7000000000000001 of 700m.
	case string:
		// A quantity would round 2.5e-12 up to 1n. Prometheus also has NaN and Inf.
		if f, err := strconv.ParseFloat(v, 64); err == nil && !strings.ContainsAny(v, "xX") {
			return f, nil
		}
		if q, err := quantity.Parse(v); err == nil {
			return number(q)
		}
		if t, err := time.Parse(time.RFC3339, v); err == nil {
			return number(t)
		}
		return 0, errors.New(`the value is text, but not a number, a quantity or a timestamp; compare it, as in item.status == "True", or use duration()`)
	}
	return 0, errors.New("the value must be a number, a bool, a timestamp, a duration or a quantity")
}

func labelText(result expression.Value) (string, error) {
	value, err := expression.JSON(result)
	if err != nil {
		return "", err
	}
	switch v := value.(type) {
	case nil:
		return "", nil
	case bool, int64:
		return fmt.Sprint(v), nil
	case float64:
		return strconv.FormatFloat(v, 'g', -1, 64), nil
	case string:
		if len(v) > maxLabelBytes {
			return "", fmt.Errorf("the label's value has %d bytes; the limit is %d", len(v), maxLabelBytes)
		}
		return strings.ToValidUTF8(v, "\uFFFD"), nil
	}
	return "", errors.New("a label cannot be a list or a map; use join() or toJSON(), or forEach for a series each")
}
