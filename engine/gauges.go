package engine

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/internal/cache"
)

// statusMetrics lists every metric that [gauges] exports.
var statusMetrics []*prometheus.Desc

func gauge(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("watchwright_"+name, help, labels, nil)
	statusMetrics = append(statusMetrics, desc)
	return desc
}

var (
	shardCountGauge      = gauge("shard_count", "The number of shards that this process was started with.")
	shardConflictGauge   = gauge("shard_conflict", "1 while a live Lease of another shard count keeps this process from leading.")
	watchErrorsCounter   = gauge("watch_errors_total", "Failed discovery, list and watch requests of a watch's cache.", "watch")
	failingGauge         = gauge("handler_failing_keys", "Keys whose latest reconcile failed.", "handler")
	heldNamespacesGauge  = gauge("handler_held_namespaces", "Namespaces in which a handler is paused because a watch fails there.", "handler")
	leaderGauge          = gauge("leader", "1 while this process leads.")
	reloadGauge          = gauge("reload_success", "1 if the latest spec of every source is in effect.")
	sourceReloadGauge    = gauge("source_reload_success", "1 unless a source's latest spec was refused.", "source")
	sourceRunningGauge   = gauge("source_running", "1 if a source's latest or last good spec is in effect.", "source")
	sourceReloadsCounter = gauge("source_reloads_total", "Attempts to load a source's spec.", "source", "result")
	watchSpecGauge       = gauge("watchspec_ready", "1 if a WatchSpec object is Ready.", "watchspec")
	cacheObjectsGauge    = gauge("cache_objects", "Objects in a watch's cache.", "watch")
	cacheBytesGauge      = gauge("cache_bytes", "Heap bytes that a watch's cache holds.", "watch")
	cacheMaxBytesGauge   = gauge("cache_max_bytes", "A watch's maxBytes, if it has one.", "watch")
	watchStateGauge      = gauge("watch_state", "1 for the state that a watch is in, and 0 for the others.", "watch", "state")
	backfillGauge        = gauge("backfill_complete", "1 once the leader's backfill has labelled all that it found.", "watch")
	queueDepthGauge      = gauge("queue_depth", "Keys that wait for a handler, not counting those in backoff.", "handler")
	heldGauge            = gauge("handler_held", "1 while a handler is paused because a watch has not synced.", "handler")
	stalledGauge         = gauge("handler_stalled_runs", "Reconciles that have outlived their timeout.", "handler")
	heldDeletionsGauge   = gauge("handler_held_deletions", "Deletions that wait for the handler's confirm line.", "handler")
	undoneWritesGauge    = gauge("handler_undone_writes", "Objects with a write that someone else keeps undoing.", "handler")
	loopingGauge         = gauge("handler_looping_keys", "Keys that keep triggering themselves.", "handler")
)

// gauges exports the engine's [Status] at each scrape, so no series can outlive what it describes.
type gauges struct{ engine *Engine }

func (gauges) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range statusMetrics {
		ch <- desc
	}
}

func (g gauges) Collect(ch chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	flag := func(desc *prometheus.Desc, on bool, labels ...string) {
		if on {
			set(desc, 1, labels...)
		} else {
			set(desc, 0, labels...)
		}
	}

	status := g.engine.Status()
	flag(leaderGauge, status.Leading)
	set(shardCountGauge, float64(max(g.engine.options.Shard.Count, 1)))
	flag(shardConflictGauge, status.ShardConflict != "")
	flag(reloadGauge, status.ReloadError == "")
	for _, s := range status.Sources {
		flag(sourceReloadGauge, s.Error == "", s.Name)
		flag(sourceRunningGauge, s.State == SourceLoaded || s.State == SourceOutdated, s.Name)
		ch <- prometheus.MustNewConstMetric(sourceReloadsCounter, prometheus.CounterValue, float64(s.Successes), s.Name, "success")
		ch <- prometheus.MustNewConstMetric(sourceReloadsCounter, prometheus.CounterValue, float64(s.Failures), s.Name, "error")
	}
	for _, s := range status.WatchSpecs {
		flag(watchSpecGauge, s.Ready, s.Namespace+"/"+s.Name)
	}
	for _, w := range status.Watches {
		set(cacheObjectsGauge, float64(w.Objects), w.Name)
		set(cacheBytesGauge, float64(w.Bytes), w.Name)
		ch <- prometheus.MustNewConstMetric(watchErrorsCounter, prometheus.CounterValue, float64(w.Errors), w.Name)
		if w.MaxBytes > 0 {
			set(cacheMaxBytesGauge, float64(w.MaxBytes), w.Name)
		}
		for _, state := range cache.States {
			flag(watchStateGauge, w.State == WatchState(state), w.Name, string(state))
		}
		if w.Backfill != "" {
			flag(backfillGauge, w.Backfill == watches.BackfillDone, w.Name)
		}
	}
	for _, h := range status.Handlers {
		set(queueDepthGauge, float64(h.QueueDepth), h.Name)
		flag(heldGauge, len(h.HeldBy) > 0, h.Name)
		set(heldNamespacesGauge, float64(len(h.HeldNamespaces)), h.Name)
		set(failingGauge, float64(h.Failing), h.Name)
		set(stalledGauge, float64(h.Stalled), h.Name)
		set(heldDeletionsGauge, float64(h.HeldDeletions), h.Name)
		set(undoneWritesGauge, float64(len(h.UndoneWrites)), h.Name)
		set(loopingGauge, float64(len(h.Looping)), h.Name)
	}
}
