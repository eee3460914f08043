package crcache

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// The manager serves one global registry, so these are global too, and add up all the caches of a process.
var (
	liveReads = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "watchwright_cache_live_reads_total",
		Help: "Reads that went to the API server: a get or a list that the cache could not answer, or a request to confirm a deletion.",
	}, []string{"kind", "reason"})
	backfills = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "watchwright_backfill_objects_total", Help: "Objects that backfill labelled or failed on.",
	}, []string{"kind", "result"})
	// This vector has no labels. It has no series either, unless there is a spec.
	reloadSuccess = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "watchwright_reload_success", Help: "1 if the latest spec is valid.",
	}, nil)

	objectsDesc = prometheus.NewDesc("watchwright_cache_objects", "Objects in a kind's cache.", []string{"kind"}, nil)
	bytesDesc   = prometheus.NewDesc("watchwright_cache_bytes", "Heap bytes that a kind's cache holds.", []string{"kind"}, nil)
	stateDesc   = prometheus.NewDesc("watchwright_watch_state", "Informers of a kind that are in a state.", []string{"kind", "state"}, nil)
	sizes       = &sizeCollector{}
)

func init() { metrics.Registry.MustRegister(liveReads, backfills, reloadSuccess, sizes) }

// sizeCollector reads the running caches at each scrape, so no series outlives its informer.
type sizeCollector struct{ caches sync.Map }

func (s *sizeCollector) add(c *packedCache) (remove func()) {
	s.caches.Store(c, nil)
	return func() { s.caches.Delete(c) }
}

func (*sizeCollector) Describe(ch chan<- *prometheus.Desc) {
	ch <- objectsDesc
	ch <- bytesDesc
	ch <- stateDesc
}

func (s *sizeCollector) Collect(ch chan<- prometheus.Metric) {
	objects, bytes, states := map[string]int{}, map[string]int64{}, map[[2]string]int{}
	for c := range s.caches.Range {
		for _, i := range c.(*packedCache).all() {
			for _, p := range i.partitions {
				if v := p.current.Load(); v != nil {
					kind := v.watch.Name
					count, size := v.Size()
					objects[kind], bytes[kind] = objects[kind]+count, bytes[kind]+size
					states[[2]string{kind, string(v.Status().State)}]++
				}
			}
		}
	}
	for kind := range objects {
		ch <- prometheus.MustNewConstMetric(objectsDesc, prometheus.GaugeValue, float64(objects[kind]), kind)
		ch <- prometheus.MustNewConstMetric(bytesDesc, prometheus.GaugeValue, float64(bytes[kind]), kind)
	}
	for labels, count := range states {
		ch <- prometheus.MustNewConstMetric(stateDesc, prometheus.GaugeValue, float64(count), labels[:]...)
	}
}
