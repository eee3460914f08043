// Package spillmetrics describes spill files to Prometheus, in the same way for the engine and for an operator.
package spillmetrics

import (
	"iter"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchwright/watchwright/internal/cache/store"
)

var (
	bytesDesc   = prometheus.NewDesc("watchwright_spill_bytes", "Disk space that cached objects take.", nil, nil)
	problemDesc = prometheus.NewDesc("watchwright_spill_problem", "1 while the spill file saves less memory than it should, for this reason.", []string{"reason"}, nil)
)

// Collector adds up the files that it yields. It has no series if there are none.
type Collector struct{ Files iter.Seq[*store.Spill] }

// Describe implements prometheus.Collector.
func (*Collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- bytesDesc
	ch <- problemDesc
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	total, reasons := int64(0), map[string]float64{}
	for file := range c.Files {
		bytes, problems := file.Usage()
		total += bytes
		for reason, has := range problems {
			if reasons[reason] += 0; has {
				reasons[reason] = 1
			}
		}
	}
	if len(reasons) > 0 {
		ch <- prometheus.MustNewConstMetric(bytesDesc, prometheus.GaugeValue, float64(total))
	}
	for reason, value := range reasons {
		ch <- prometheus.MustNewConstMetric(problemDesc, prometheus.GaugeValue, value, reason)
	}
}
