// Package metrics is the handler that exports gauges about the objects of its watches, from CEL expressions in the spec.
// docs/metrics.md describes its config.
//
// Expressions are evaluated when an object changes, and a scrape only reads the results.
package metrics

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/exposition"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/validjson"
)

type handler struct {
	setup  engine.Setup
	gauges []*gauge
	reader reader
	table  *table
}

// New builds the handler. Register it with [engine.Registry.Register].
func New(setup engine.Setup) (engine.Handler, error) {
	cfg := config{MaxSeries: defaultMaxSeries, confinement: setup.Confine()}
	if err := setup.DecodeConfig(&cfg); err != nil {
		return nil, err
	}
	if c := cfg.confinement; c != nil && c.MaxSeries > 0 {
		cfg.MaxSeries = min(cfg.MaxSeries, c.MaxSeries)
	}
	reader, watchErr := newReader(setup)
	gauges, err := cfg.compile(setup, reader.readsSecrets())
	if err := errors.Join(watchErr, err); err != nil {
		return nil, err
	}
	return &handler{setup: setup, gauges: gauges, reader: reader, table: newTable(cfg.MaxSeries)}, nil
}

// Handle replaces an object's series.
func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	ref := h.setup.Ref(key)
	object, err := h.reader.selected(ctx, ref)
	if err != nil && !apierrors.IsNotFound(err) && !errors.Is(err, engine.ErrKindNotServed) {
		return engine.Result{}, err
	}
	retry, err := h.update(ctx, key, object, func(reason, message string) {
		var meta metav1.PartialObjectMetadata
		_ = validjson.Unmarshal(object, &meta) // An Event can do without the UID.
		h.setup.Client.Record(ctx, engine.Event{About: ref, UID: meta.UID, Warning: true, Reason: reason, Action: "Export", Message: "handler " + h.setup.Name + ": " + message})
	})
	for _, waiting := range retry {
		h.setup.Client.Enqueue(waiting)
	}
	if ctx.Err() != nil {
		return engine.Result{}, err
	}
	return engine.Result{}, engine.Terminal(err)
}

// update replaces the series of an object, which is nil if it is not selected. It returns the other objects that may have room now.
// warn is told only what is new. Every later call still fails, which status and explain show.
func (h *handler) update(ctx context.Context, key engine.Key, object json.RawMessage, warn func(reason, message string)) (retry []engine.Key, err error) {
	var samples []sample
	var failures []string
	if object != nil {
		samples, failures = h.evaluate(ctx, object)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err() // The expressions may not have had their turn.
	}
	change := h.table.set(key, samples, strings.Join(failures, "; "))
	if change.newFailure {
		warn("ExpressionFailed", strings.Join(failures, "; "))
	}
	if change.overLimit > 0 {
		message := fmt.Sprintf("%d of the object's series are left out, because maxSeries (%d) is reached", change.overLimit, h.table.maxSeries)
		if failures = append(failures, message); change.firstOverLimit {
			warn("TooManySeries", message)
		}
	}
	if change.duplicate != nil {
		failures = append(failures, change.duplicate.Error())
	}
	if len(failures) > 0 {
		err = errors.New(strings.Join(failures, "; "))
	}
	return change.retry, err
}

// evaluate returns an object's samples, and the first failure of each gauge that has one.
func (h *handler) evaluate(ctx context.Context, object json.RawMessage) (samples []sample, failures []string) {
	vars := expression.Metered(ctx, expression.ShareLimits(expression.Vars{objectVariable: expression.Decode(object)}))
	for _, g := range h.gauges {
		own, err := g.evaluate(vars)
		for _, s := range own {
			if !s.addTo(&samples) && err == nil {
				err = fmt.Errorf("gauges[%d] (%s): an earlier entry has a series with the same labels; add a label that tells them apart", g.index, g.name)
			}
		}
		if err != nil {
			failures = append(failures, err.Error())
		}
	}
	return samples, failures
}

// Run forgets every series when the process stops leading, because a standby is not told of deletions.
func (h *handler) Run(ctx context.Context) error {
	// A reconcile of the last term may have ended after that term's series were forgotten.
	for _, key := range h.table.keys() {
		h.setup.Client.Enqueue(key)
	}
	<-ctx.Done()
	h.table.clear()
	return nil
}

// Permissions implements [engine.Requirer].
func (*handler) Permissions() []engine.Permission {
	return []engine.Permission{{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Event"}, Verbs: []string{"create", "patch"}}}
}

// FieldReads implements [engine.FieldReader].
func (h *handler) FieldReads() (reads []engine.FieldRead) {
	for _, g := range h.gauges {
		for _, f := range g.formulas() {
			for _, path := range g.objectPaths(f) {
				reads = append(reads, engine.FieldRead{Setting: f.setting, Path: path})
			}
		}
	}
	return reads
}

// ExportedMetrics implements [engine.Exporter].
func (h *handler) ExportedMetrics() (exported []engine.ExportedMetric) {
	for _, g := range h.gauges {
		if !slices.ContainsFunc(exported, func(m engine.ExportedMetric) bool { return m.Name == g.name }) {
			exported = append(exported, engine.ExportedMetric{Name: g.name, Setting: gaugeSetting(g.index, "name")})
		}
	}
	return exported
}

// Export implements [engine.Exporter].
func (h *handler) Export(ch chan<- prometheus.Metric) { exposition.Collect(h, ch) }

// Families implements [exposition.Source].
func (h *handler) Families() (all []exposition.Family) {
	now := h.table.snapshot()
	for _, g := range h.gauges {
		if !slices.ContainsFunc(all, func(f exposition.Family) bool { return f.Name == g.name }) {
			all = append(all, exposition.Family{Name: g.name, Help: g.help, Series: now.of(g.family)})
		}
	}
	return all
}

var (
	seriesDesc    = prometheus.NewDesc("watchwright_metrics_series", "Series that a metrics handler holds.", nil, nil)
	maxSeriesDesc = prometheus.NewDesc("watchwright_metrics_max_series", "A metrics handler's maxSeries.", nil, nil)
	overLimitDesc = prometheus.NewDesc("watchwright_metrics_objects_over_limit", "Objects that lack series because maxSeries is reached.", nil, nil)
)

// Describe implements prometheus.Collector, for the metrics about the handler itself.
func (h *handler) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(h, ch) }

// Collect implements prometheus.Collector.
func (h *handler) Collect(ch chan<- prometheus.Metric) {
	series, overLimit := h.table.size()
	for desc, value := range map[*prometheus.Desc]int{seriesDesc: series, maxSeriesDesc: h.table.maxSeries, overLimitDesc: overLimit} {
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
	}
}
