package crcache

import (
	"cmp"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/spillmetrics"
)

// The manager serves one global registry, so these are global too, and add up all the caches of a process.
var (
	liveReads = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "watchwright_cache_live_reads_total",
		Help: "Reads that went to the API server: a get or a list that the cache could not answer, or a request to confirm a deletion.",
	}, []string{"kind", "reason"})

	reloadDesc  = prometheus.NewDesc("watchwright_reload_success", "1 if the latest spec is valid, and the server accepts it.", nil, nil)
	objectsDesc = prometheus.NewDesc("watchwright_cache_objects", "Objects in a kind's cache.", []string{"kind"}, nil)
	bytesDesc   = prometheus.NewDesc("watchwright_cache_bytes", "Heap bytes that a kind's cache holds.", []string{"kind"}, nil)
	stateDesc   = prometheus.NewDesc("watchwright_watch_state", "Informers of a kind that are in a state.", []string{"kind", "state"}, nil)
	sizes       = &sizeCollector{}
)

func init() {
	metrics.Registry.MustRegister(liveReads, sizes, &spillmetrics.Collector{Files: sizes.spills})
}

// sizeCollector reads the running caches at each scrape, so no series outlives its informer.
type sizeCollector struct{ caches sync.Map }

func (s *sizeCollector) add(c *packedCache) (remove func()) {
	s.caches.Store(c, nil)
	return func() { s.caches.Delete(c) }
}

func (s *sizeCollector) spills(yield func(*store.Spill) bool) {
	for c := range s.caches.Range {
		if spill := c.(*packedCache).cluster.Spill; spill != nil && !yield(spill) {
			return
		}
	}
}

func (*sizeCollector) Describe(ch chan<- *prometheus.Desc) {
	ch <- reloadDesc
	ch <- objectsDesc
	ch <- bytesDesc
	ch <- stateDesc
}

func (s *sizeCollector) Collect(ch chan<- prometheus.Metric) {
	objects, bytes, states := map[string]int{}, map[string]int64{}, map[[2]string]int{}
	hasSpec, success := false, 1.0
	for key := range s.caches.Range {
		c := key.(*packedCache)
		failed := c.specInvalid.Load()
		for _, i := range c.all() {
			for _, p := range i.partitions {
				failed = failed || p.refused()
				v := p.current.Load()
				if v != nil {
					count, size := v.Size()
					objects[v.watch.Name] += count
					bytes[v.watch.Name] += size
				}
				// The state is that of the scope that the spec asks for, even while an older one serves.
				if v = cmp.Or(p.next.Load(), v); v != nil {
					states[[2]string{v.watch.Name, string(v.status().State)}]++
				}
			}
		}
		if c.options.SpecFile != "" {
			if hasSpec = true; failed {
				success = 0
			}
		}
	}
	if hasSpec {
		ch <- prometheus.MustNewConstMetric(reloadDesc, prometheus.GaugeValue, success)
	}
	for kind := range objects {
		ch <- prometheus.MustNewConstMetric(objectsDesc, prometheus.GaugeValue, float64(objects[kind]), kind)
		ch <- prometheus.MustNewConstMetric(bytesDesc, prometheus.GaugeValue, float64(bytes[kind]), kind)
	}
	for labels, count := range states {
		ch <- prometheus.MustNewConstMetric(stateDesc, prometheus.GaugeValue, float64(count), labels[:]...)
	}
}
