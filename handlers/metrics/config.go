package metrics

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/exposition"
	"github.com/watchwright/watchwright/internal/expression"
)

const defaultMaxSeries = 100_000

type config struct {
	Gauges       []gaugeConfig `json:"gauges"`
	MaxSeries    int           `json:"maxSeries"`
	AllowSecrets bool          `json:"allowSecrets"`

	confinement *engine.Confinement
}

type gaugeConfig struct {
	Name       string            `json:"name"`
	Help       string            `json:"help"`
	Value      *source           `json:"value"`
	Labels     map[string]source `json:"labels"`
	LabelsFrom map[string]source `json:"labelsFrom"`
	ForEach    *source           `json:"forEach"`
	Sum        bool              `json:"sum"`
}

// source is the text of an expression. YAML reads one that is just a number or a bool as that, and not as text.
type source string

func (s *source) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[':
		return errors.New("must be a CEL expression; quote one that starts with a bracket or a brace")
	case 'n':
		return errors.New("the expression is empty")
	}
	*s = source(data)
	return nil
}

// These are the names that every version of Prometheus accepts. Colons are meant for its recording rules.
var validName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

var notInName = regexp.MustCompile(`[^a-zA-Z0-9_]+`)

const namespaceLabel, nameLabel = "namespace", "name"

// objectLabels identify the object of a series that is not a sum.
var objectLabels = []string{namespaceLabel, nameLabel}

// maxConfinedSeriesBytes makes a budget of series one of memory too.
const maxConfinedSeriesBytes = 1024

// specLabel tells the series of different teams apart.
const specLabel = "watchspec"

// originLabels are specLabel and those that Prometheus adds, which it leaves to the target under honor_labels.
var originLabels = []string{specLabel, "job", "instance"}

func checkName(name string) error {
	switch meant := notInName.ReplaceAllString(name, "_"); {
	case name == "":
		return errors.New("a name is required")
	case strings.HasPrefix(name, "__"):
		return errors.New("names that start with __ are Prometheus' own")
	case validName.MatchString(name):
		return nil
	case validName.MatchString(meant):
		return fmt.Errorf("a name may have only letters, digits and underscores; did you mean %q?", meant)
	}
	return errors.New("a name may have only letters, digits and underscores, and may not start with a digit")
}

func gaugeSetting(index int, keys ...string) []string {
	return append([]string{"gauges", strconv.Itoa(index)}, keys...)
}

// compiler collects every mistake in a config.
type compiler struct {
	setup       engine.Setup
	confinement *engine.Confinement
	families    map[string]*family
	errs        []error
}

func (c *compiler) report(err error, setting ...string) {
	if err != nil {
		c.errs = append(c.errs, c.setup.ConfigError(err, setting...))
	}
}

// compile leaves it to the engine to refuse a name that another handler uses.
func (cfg config) compile(setup engine.Setup, ofSecrets bool) ([]*gauge, error) {
	c := &compiler{setup: setup, confinement: cfg.confinement, families: map[string]*family{}}
	if len(cfg.Gauges) == 0 {
		c.report(errors.New("at least one gauge is required"), "gauges")
	}
	if cfg.MaxSeries < 1 {
		c.report(errors.New("must be at least 1"), "maxSeries")
	}
	for i, g := range cfg.Gauges {
		c.addToFamily(i, g)
	}
	for _, f := range c.families {
		c.complete(f)
	}
	gauges := make([]*gauge, len(cfg.Gauges))
	for i, g := range cfg.Gauges {
		if gauges[i] = c.gauge(i, g); ofSecrets && !cfg.AllowSecrets {
			c.refuseSecretData(gauges[i])
		}
	}
	return gauges, errors.Join(c.errs...)
}

func (c *compiler) addToFamily(index int, cfg gaugeConfig) {
	c.report(checkName(cfg.Name), gaugeSetting(index, "name")...)
	f := cmp.Or(c.families[cfg.Name], &family{name: cfg.Name, sum: cfg.Sum})
	c.families[cfg.Name], f.help = f, cmp.Or(f.help, cfg.Help)
	if f.sum != cfg.Sum || cfg.Help != "" && cfg.Help != f.help {
		c.report(errors.New("an earlier entry with this name has another sum or help"), gaugeSetting(index, "name")...)
	}
	f.labels = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(f.labels, maps.Keys(cfg.Labels)))))
}

func (c *compiler) complete(f *family) {
	f.help, f.reserved = cmp.Or(f.help, "From the handler "+c.setup.Name+"."), objectLabels
	if own := c.confinement; own != nil {
		f.maxBytes = maxConfinedSeriesBytes
		// A name has one help text, and other teams may use the same name.
		f.help, f.origin = "From WatchSpecs.", []exposition.Label{{Name: specLabel, Value: own.Namespace + "/" + own.Name}}
		f.reserved = slices.Concat(objectLabels, originLabels)
	}
}

func (c *compiler) gauge(index int, cfg gaugeConfig) *gauge {
	g := &gauge{family: c.families[cfg.Name], index: index}
	vars := []string{objectVariable}
	formulaOf := func(compile func(string, ...string) (*expression.Expression, error), text source, keys ...string) *formula {
		compiled, err := compile(string(text), vars...)
		if err != nil {
			c.report(err, gaugeSetting(index, keys...)...)
			return nil
		}
		return &formula{Expression: compiled, setting: gaugeSetting(index, keys...)}
	}
	if cfg.ForEach != nil {
		g.forEach = formulaOf(expression.CompileEntries, *cfg.ForEach, "forEach")
		vars = append(vars, itemVariable, indexVariable, keyVariable)
	}
	if cfg.Value != nil {
		g.value = formulaOf(expression.Compile, *cfg.Value, "value")
	}
	g.values = make([]*formula, len(g.labels))
	for i, name := range g.labels {
		if _, listed := cfg.Labels[name]; !listed {
			continue
		}
		err := checkName(name)
		if !cfg.Sum && slices.Contains(objectLabels, name) {
			err = fmt.Errorf("the label %s is added for you, unless sum is true", name)
		} else if c.confinement != nil && slices.Contains(originLabels, name) {
			err = fmt.Errorf("the label %s says where a series comes from, so a spec with a serviceAccountName cannot set it", name)
		}
		c.report(err, gaugeSetting(index, "labels", name)...)
		g.values[i] = formulaOf(expression.Compile, cfg.Labels[name], "labels", name)
	}
	for _, prefix := range slices.Sorted(maps.Keys(cfg.LabelsFrom)) {
		c.report(checkName(prefix), gaugeSetting(index, "labelsFrom", prefix)...)
		g.labelsFrom = append(g.labelsFrom, formulaOf(expression.CompileMap, cfg.LabelsFrom[prefix], "labelsFrom", prefix))
	}
	return g
}

// refuseSecretData keeps a Secret's values from reaching /metrics by mistake.
func (c *compiler) refuseSecretData(g *gauge) {
	for _, f := range g.formulas() {
		if slices.ContainsFunc(g.objectPaths(f), func(path []string) bool { return len(path) == 0 || path[0] == "data" || path[0] == expression.Each }) {
			c.report(errors.New("this reads a Secret's data, and whoever can scrape would see the result; set allowSecrets: true if that is meant"), f.setting...)
		}
	}
}
