package cluster

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Sample is one series at one time. A histogram or summary gives two: NAME_count and NAME_sum.
type Sample struct {
	Name   string
	Labels map[string]string
	Value  float64
}

// Metrics is one scrape.
type Metrics []Sample

// Gather scrapes a registry in this process.
func Gather(g prometheus.Gatherer) (Metrics, error) {
	families, err := g.Gather()
	return flatten(families), err
}

// Select returns the series of a metric that have these labels, given as name, value, name, value.
func (m Metrics) Select(name string, labels ...string) Metrics {
	var found Metrics
	for _, s := range m {
		ok := s.Name == name
		for i := 0; ok && i < len(labels); i += 2 {
			ok = s.Labels[labels[i]] == labels[i+1]
		}
		if ok {
			found = append(found, s)
		}
	}
	return found
}

// Sum adds up the series that Select returns.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for _, s := range m.Select(name, labels...) {
		sum += s.Value
	}
	return sum
}

func flatten(families []*dto.MetricFamily) Metrics {
	var all Metrics
	for _, family := range families {
		for _, m := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range m.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			// The getters of the types that a metric does not have return zero.
			name, h, s := family.GetName(), m.GetHistogram(), m.GetSummary()
			if h == nil && s == nil {
				all = append(all, Sample{name, labels, m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetUntyped().GetValue()})
				continue
			}
			all = append(all,
				Sample{name + "_count", labels, float64(h.GetSampleCount() + s.GetSampleCount())},
				Sample{name + "_sum", labels, h.GetSampleSum() + s.GetSampleSum()})
		}
	}
	return all
}
