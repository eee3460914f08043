package reconcile

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// The values of the state label that are not condition types.
const (
	pending = "Pending"
	running = "Running"
)

type metrics struct {
	jobs, progress, remaining *prometheus.Desc
	timeToJobSet              prometheus.Histogram
}

func newMetrics() metrics {
	// A scrape gives the label "namespace" to the controller's own namespace.
	perJob := []string{"trainjob_namespace", "trainjob"}
	return metrics{
		jobs:      prometheus.NewDesc("watchwright_trainjobs", "TrainJobs that this process runs, by state.", []string{"state"}, nil),
		progress:  prometheus.NewDesc("watchwright_trainjob_progress_ratio", "Progress that an unfinished TrainJob last reported, from 0 to 1.", perJob, nil),
		remaining: prometheus.NewDesc("watchwright_trainjob_remaining_seconds", "Time left that an unfinished TrainJob last reported.", perJob, nil),
		timeToJobSet: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "watchwright_trainjob_time_to_jobset_seconds",
			Help:    "Time from a TrainJob's creationTimestamp, which is in whole seconds, to the creation of its JobSet.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 11),
		}),
	}
}

func (r *jobReconcile) phase() string {
	switch outcome := r.status.Outcome(); {
	case outcome != nil:
		return outcome.Type
	case meta.IsStatusConditionTrue(r.status.Conditions, api.Stalled):
		return api.Stalled
	case r.job.Spec.Suspend:
		return api.Suspended
	case r.jobSet == nil || !r.jobSet.Ready():
		return pending
	}
	return running
}

// currentStates returns the state of each job. A former leader's are out of date, so it returns none.
func (h *jobHandler) currentStates() map[engine.Key]jobState {
	if h.terms.Load() == 0 {
		return nil
	}
	return h.states.Snapshot()
}

func (h *jobHandler) Describe(descs chan<- *prometheus.Desc) {
	descs <- h.jobs
	descs <- h.progress
	descs <- h.remaining
	h.timeToJobSet.Describe(descs)
}

func (h *jobHandler) Collect(out chan<- prometheus.Metric) {
	counts := map[string]float64{}
	for key, state := range h.currentStates() {
		counts[state.phase]++
		reported := ptr.Deref(state.progress, api.TrainerStatus{})
		if percent := reported.ProgressPercentage; percent != nil {
			out <- prometheus.MustNewConstMetric(h.progress, prometheus.GaugeValue, float64(*percent)/100, key.Namespace, key.Name)
		}
		if seconds := reported.EstimatedRemainingSeconds; seconds != nil {
			out <- prometheus.MustNewConstMetric(h.remaining, prometheus.GaugeValue, float64(*seconds), key.Namespace, key.Name)
		}
	}
	for _, state := range []string{pending, running, api.Suspended, api.Stalled, api.Complete, api.Failed} {
		out <- prometheus.MustNewConstMetric(h.jobs, prometheus.GaugeValue, counts[state], state)
	}
	h.timeToJobSet.Collect(out)
}
