package reconcile

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// The values of the state label that are not condition types.
const (
	pending = "Pending"
	running = "Running"
)

type metrics struct {
	jobs         *prometheus.Desc
	timeToJobSet prometheus.Histogram
}

func newMetrics() metrics {
	return metrics{
		jobs: prometheus.NewDesc("watchwright_trainjobs", "TrainJobs that this process runs, by state.", []string{"state"}, nil),
		timeToJobSet: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "watchwright_trainjob_time_to_jobset_seconds",
			Help:    "Time from a TrainJob's creationTimestamp, which is in whole seconds, to the creation of its JobSet.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 11),
		}),
	}
}

func (r *jobReconcile) phase() string {
	switch outcome := r.status.Outcome(); {
	case outcome != nil && outcome.Type == api.Complete:
		return api.Complete
	case outcome != nil:
		return api.Failed
	case meta.IsStatusConditionTrue(r.status.Conditions, api.Stalled):
		return api.Stalled
	case r.job.Spec.Suspend:
		return api.Suspended
	case r.jobSet == nil || !r.jobSet.Ready():
		return pending
	}
	return running
}

func (h *jobHandler) Describe(descs chan<- *prometheus.Desc) {
	descs <- h.jobs
	h.timeToJobSet.Describe(descs)
}

func (h *jobHandler) Collect(out chan<- prometheus.Metric) {
	counts := map[string]float64{}
	if h.terms.Load() > 0 { // A former leader's states are out of date.
		for _, state := range h.states.Snapshot() {
			counts[state.phase]++
		}
	}
	for _, state := range []string{pending, running, api.Suspended, api.Stalled, api.Complete, api.Failed} {
		out <- prometheus.MustNewConstMetric(h.jobs, prometheus.GaugeValue, counts[state], state)
	}
	h.timeToJobSet.Collect(out)
}
