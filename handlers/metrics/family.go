package metrics

import (
	"fmt"
	"maps"
	"slices"

	"github.com/watchwright/watchwright/internal/exposition"
	"github.com/watchwright/watchwright/internal/expression"
)

// maxLabelsFrom is the most labels that a series takes from maps.
const maxLabelsFrom = 64

// family is what the entries with one name share.
type family struct {
	// maxBytes limits the text of each series. Zero sets no limit.
	maxBytes   int
	name, help string
	sum        bool
	// labels are the names that any of the entries lists, in order.
	labels []string
	origin []exposition.Label
	// reserved are the other names that labelsFrom may not make.
	reserved []string
}

// labelsFromMaps returns the names and values of the labels that labelsFrom makes, in turn and ordered by name.
func (g *gauge) labelsFromMaps(vars expression.Vars) (pairs []string, err error) {
	if len(g.labelsFrom) == 0 {
		return nil, nil
	}
	labels := map[string]string{}
	for _, source := range g.labelsFrom {
		if err := g.addLabels(labels, source, vars); err != nil {
			return nil, g.failure(source, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name, labels[name])
	}
	return pairs, nil
}

func (f *family) addLabels(labels map[string]string, source *formula, vars expression.Vars) error {
	keys, values, err := source.Entries(vars, maxItems)
	if err != nil {
		return err
	}
	prefix := source.setting[len(source.setting)-1]
	for i, key := range keys {
		text, isText := key.Value().(string)
		if !isText || len(text) > maxLabelBytes {
			return fmt.Errorf("the expression must yield a map whose keys are text of at most %d bytes", maxLabelBytes)
		}
		name := prefix + notInName.ReplaceAllString(text, "_")
		if slices.Contains(f.labels, name) || slices.Contains(f.reserved, name) || checkName(name) != nil {
			return fmt.Errorf("a key makes the name of a label that is taken; use a longer prefix than %s", prefix)
		}
		value, err := labelText(values[i])
		if err != nil {
			return err
		}
		// To Prometheus an empty label is an absent one, so it must not tell two series apart.
		if value != "" && labels[name] == "" {
			labels[name] = value
		}
		if len(labels) > maxLabelsFrom {
			return fmt.Errorf("the maps make more than the limit of %d labels", maxLabelsFrom)
		}
	}
	return nil
}
