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

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/quantity"
)

const (
	objectVariable, itemVariable, indexVariable = "object", "item", "index"

	maxItems      = 1000
	maxLabelBytes = 1024
)

// gauge is a compiled entry of the config. It is safe for concurrent use.
type gauge struct {
	name string
	desc *prometheus.Desc
	sum  bool
	// forEach and value are nil if the config leaves them out. The labels are in the order of desc.
	forEach, value *formula
	labels         []*formula
}

// formula is an expression with its place in the config.
type formula struct {
	*expression.Expression
	setting []string
}

func (g *gauge) formulas() []*formula {
	return slices.DeleteFunc(append([]*formula{g.forEach, g.value}, g.labels...), func(f *formula) bool { return f == nil })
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
	items := []expression.Value{nil}
	if g.forEach != nil {
		if items, failure = g.forEach.List(vars, maxItems); failure != nil {
			return nil, g.failure(g.forEach, failure)
		}
	}
	for index, item := range items {
		vars[itemVariable], vars[indexVariable] = item, int64(index)
		s, present, err := g.sample(vars)
		earlier := slices.IndexFunc(samples, func(other sample) bool { return other.series == s.series })
		switch {
		case errors.Is(err, expression.ErrLimit):
			return nil, err
		case !present:
			failure = cmp.Or(failure, err)
		case earlier < 0:
			samples = append(samples, s)
		case g.sum:
			samples[earlier].value += s.value
		default:
			failure = cmp.Or(failure, g.failure(g.forEach, fmt.Errorf("item %d has the same labels as an earlier one; add a label that tells them apart", index)))
		}
	}
	return samples, failure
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
	for i, label := range g.labels {
		if values[i], err = labelValue(label, vars); err != nil {
			return s, false, g.failure(label, err)
		}
	}
	s.series = unique.Make(newSeries(g, values))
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

func labelValue(label *formula, vars expression.Vars) (string, error) {
	result, err := label.Value(vars)
	if err != nil {
		return "", err
	}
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
