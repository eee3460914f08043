package observe

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
)

// BackfillResult is what became of an object, as the metric labels it.
type BackfillResult string

// Every object looked at counts as Scanned, and some also as one of the others.
const (
	Scanned  BackfillResult = "scanned"
	Labelled BackfillResult = "labelled"
	Failed   BackfillResult = "failed"
)

// The values of the counters' second labels.
var (
	eventTypes      = []object.EventType{object.Add, object.Update, object.Delete}
	backfillResults = []BackfillResult{Scanned, Labelled, Failed}
	outcomes        = []report.Outcome{report.Succeeded, report.Errored, report.Panicked, report.TimedOut}
)

// Metrics holds the engine's counters. A series lives as long as its watch or handler:
// counts that arrive after the name was removed are dropped, so that they cannot bring the series back.
type Metrics struct {
	events, backfills, reconciles, requests, reloads *prometheus.CounterVec
	durations                                        *prometheus.HistogramVec

	mu                sync.RWMutex
	watches, handlers map[string]bool
}

// NewMetrics returns metrics with no watch or handler.
func NewMetrics() *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "watchwright_" + name, Help: help}, labels)
	}
	m := &Metrics{
		events:     counter("events_total", "Changes to a watch's cache, those that lists find included.", "watch", "type"),
		backfills:  counter("backfill_objects_total", "Objects without the label that backfill scanned, labelled or failed on.", "watch", "result"),
		reconciles: counter("reconcile_total", "Reconciles, by how they ended.", "handler", "result"),
		requests:   counter("api_requests_total", "Requests to the API server, except those for the Lease.", "verb", "code"),
		reloads:    counter("reloads_total", "Attempts to load the spec.", "result"),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "watchwright_reconcile_duration_seconds", Help: "How long a handler's reconciles take.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 10),
		}, []string{"handler"}),
		watches: map[string]bool{}, handlers: map[string]bool{},
	}
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("error")
	return m
}

// Collectors returns the counters, to be registered.
func (m *Metrics) Collectors() []prometheus.Collector {
	return []prometheus.Collector{m.events, m.backfills, m.reconciles, m.requests, m.reloads, m.durations}
}

// AddWatch starts a watch's series at zero, or keeps them.
func (m *Metrics) AddWatch(name string, backfills bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watches[name] = true
	for _, t := range eventTypes {
		m.events.WithLabelValues(name, string(t))
	}
	if !backfills {
		m.removeBackfill(name)
		return
	}
	for _, r := range backfillResults {
		m.backfills.WithLabelValues(name, string(r))
	}
}

// RemoveWatch deletes a watch's series.
func (m *Metrics) RemoveWatch(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.watches, name)
	// A partial match would visit the series of every watch.
	for _, t := range eventTypes {
		m.events.DeleteLabelValues(name, string(t))
	}
	m.removeBackfill(name)
}

func (m *Metrics) removeBackfill(name string) {
	for _, r := range backfillResults {
		m.backfills.DeleteLabelValues(name, string(r))
	}
}

// AddHandler starts a handler's series at zero.
func (m *Metrics) AddHandler(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[name] = true
	m.durations.WithLabelValues(name)
	for _, o := range outcomes {
		m.reconciles.WithLabelValues(name, string(o))
	}
}

// RemoveHandler deletes a handler's series.
func (m *Metrics) RemoveHandler(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.handlers, name)
	for _, o := range outcomes {
		m.reconciles.DeleteLabelValues(name, string(o))
	}
	m.durations.DeleteLabelValues(name)
}

// Event counts a change to a watch's cache.
func (m *Metrics) Event(watch string, t object.EventType) { m.countWatch(m.events, watch, string(t)) }

// Backfill counts an object.
func (m *Metrics) Backfill(watch string, r BackfillResult) {
	m.countWatch(m.backfills, watch, string(r))
}

func (m *Metrics) countWatch(counter *prometheus.CounterVec, watch, label string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.watches[watch] {
		counter.WithLabelValues(watch, label).Inc()
	}
}

// Reconciled counts a finished reconcile.
func (m *Metrics) Reconciled(handler string, outcome report.Outcome, took time.Duration) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.handlers[handler] {
		m.reconciles.WithLabelValues(handler, string(outcome)).Inc()
		m.durations.WithLabelValues(handler).Observe(took.Seconds())
	}
}

// Request counts a request to the API server.
func (m *Metrics) Request(verb, code string) { m.requests.WithLabelValues(verb, code).Inc() }

// Reload counts an attempt to load the spec.
func (m *Metrics) Reload(err error) {
	if err != nil {
		m.reloads.WithLabelValues("error").Inc()
	} else {
		m.reloads.WithLabelValues("success").Inc()
	}
}
