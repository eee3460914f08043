// Package exposition serves very many gauges without gathering them. A Prometheus registry builds, checks and sorts a message
// for every series before it writes the first, which takes many times the memory of the series themselves.
package exposition

import (
	"bufio"
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Label is a name that needs no quotes, and a value in UTF-8.
type Label struct{ Name, Value string }

// Family is some of the series of one gauge.
type Family struct {
	Name, Help string
	// Series yields each series once. The labels are in no order, and may be edited until the next are yielded.
	Series iter.Seq2[[]Label, float64]
}

// Source has gauges. Its families may share a name, if they have the same help and no series in common.
type Source interface{ Families() []Family }

func byName(a, b Label) int { return cmp.Compare(a.Name, b.Name) }

// Collect sends a source's series to a registry, for a collector that describes nothing.
func Collect(source Source, ch chan<- prometheus.Metric) {
	for _, f := range source.Families() {
		desc := prometheus.NewDesc(f.Name, f.Help, nil, nil)
		for labels, value := range f.Series {
			slices.SortFunc(labels, byName)
			ch <- gauge{desc, slices.Clone(labels), value}
		}
	}
}

// gauge needs no description of its labels, which can differ within a family.
type gauge struct {
	desc   *prometheus.Desc
	labels []Label
	value  float64
}

func (g gauge) Desc() *prometheus.Desc { return g.desc }

func (g gauge) Write(out *dto.Metric) error {
	out.Gauge, out.Label = &dto.Gauge{Value: new(g.value)}, make([]*dto.LabelPair, len(g.labels))
	for i := range g.labels {
		out.Label[i] = &dto.LabelPair{Name: &g.labels[i].Name, Value: &g.labels[i].Value}
	}
	return nil
}

var (
	helpEscaper  = strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	valueEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)
)

// writeText writes families in Prometheus' text format. It stops at the first error, which w keeps.
func writeText(w *bufio.Writer, families []Family) {
	slices.SortStableFunc(families, func(a, b Family) int { return cmp.Compare(a.Name, b.Name) })
	var line []byte
	described := ""
	for _, f := range families {
		for labels, value := range f.Series {
			if line = line[:0]; described != f.Name {
				described, line = f.Name, append(line, "# HELP "+f.Name+" "+helpEscaper.Replace(f.Help)+"\n# TYPE "+f.Name+" gauge\n"...)
			}
			line = appendSeries(line, f.Name, labels, value)
			if _, err := w.Write(line); err != nil {
				return
			}
		}
	}
}

func appendSeries(line []byte, name string, labels []Label, value float64) []byte {
	slices.SortFunc(labels, byName)
	line = append(line, name...)
	separator := byte('{')
	for _, l := range labels {
		line = append(append(append(line, separator), l.Name...), `="`...)
		line, separator = append(append(line, valueEscaper.Replace(l.Value)...), '"'), ','
	}
	if len(labels) > 0 {
		line = append(line, '}')
	}
	return append(strconv.AppendFloat(append(line, ' '), value, 'g', -1, 64), '\n')
}
