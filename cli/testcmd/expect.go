package testcmd

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/simulation"
)

// check compares what a step expects with the cluster that has settled.
func (r *caseRun) check(s step, outcome simulation.Outcome) {
	e := s.Expect
	r.checkError(s, errors.Join(outcome.Failures...))
	if e.Children != nil {
		var made []*unstructured.Unstructured
		for _, obj := range r.cluster.All() {
			if child := children.AsWritten(obj); child != nil {
				made = append(made, child)
			}
		}
		r.checkObjects(s, "children", e.Children, made)
	}
	if e.Patches != nil {
		r.checkObjects(s, "patches", e.Patches, outcome.Patches)
	}
	for _, want := range e.Status {
		if _, given := want.value["status"]; !given {
			r.failf(want.node.Line, "status: the item for %s has no status", nameOf(want.value))
		} else if key, found := r.find(nameOf(want.value), want.node.Line); found {
			r.compare("status: "+key.String(), want, want.value["status"], r.cluster.Get(key).Object["status"], e.Whole, "status")
		}
	}
	if e.Deletions != nil {
		r.checkDeletions(s, outcome.Deleted)
	}
	if e.Gauges != nil {
		r.checkGauges(s)
	}
}

// checkError fails for any error that is not expected.
func (r *caseRun) checkError(s step, got error) {
	switch want := s.Expect.Error.value; {
	case got == nil && want != "":
		r.failf(s.lineOf("expect", "error"), "error: there is none\n%s", marked("-", want))
	case got != nil && want == "":
		r.failf(s.lineOf("expect"), "error: none is expected\n%s", marked("+", got.Error()))
	case got != nil && !strings.Contains(got.Error(), want):
		r.failf(s.lineOf("expect", "error"), "error: it lacks this text\n%s\n%s", marked("-", want), marked("+", got.Error()))
	}
}

// take removes the first item that matches from a list.
func take[T any](list *[]T, matches func(T) bool) (item T, found bool) {
	at := slices.IndexFunc(*list, matches)
	if at >= 0 {
		item = (*list)[at]
		*list = slices.Delete(*list, at, at+1)
	}
	return item, at >= 0
}

func (r *caseRun) checkObjects(s step, list string, wanted []object, got []*unstructured.Unstructured) {
	for _, want := range wanted {
		n := nameOf(want.value)
		obj, found := take(&got, func(obj *unstructured.Unstructured) bool { return n.matches(simulation.KeyOf(obj)) })
		if !found {
			r.failf(want.node.Line, "%s: %s is missing", list, n)
			continue
		}
		// What has been matched by name need not be spelled out, even in a whole object.
		fields := &unstructured.Unstructured{Object: runtime.DeepCopyJSON(want.value)}
		if fields.SetNamespace(obj.GetNamespace()); fields.GetAPIVersion() == "" {
			fields.SetAPIVersion(obj.GetAPIVersion())
		}
		if list == "children" && s.Expect.Whole {
			if err := r.cluster.Default(fields); err != nil {
				r.failf(want.node.Line, "%s: %s: %v", list, n, err)
			}
		}
		r.compare(list+": "+simulation.KeyOf(obj).String(), want, readable(fields), readable(obj), s.Expect.Whole)
	}
	for _, obj := range got {
		r.failf(s.lineOf("expect", list), "%s: %s is not expected\n%s", list, simulation.KeyOf(obj), marked("+", asYAML(readable(obj))))
	}
}

func (r *caseRun) checkDeletions(s step, got []engine.Key) {
	for _, want := range s.Expect.Deletions {
		if _, found := take(&got, parseName(want.value).matches); !found {
			r.failf(want.node.Line, "deletions: it was not deleted\n%s", marked("-", want.value))
		}
	}
	for _, key := range got {
		r.failf(s.lineOf("expect", "deletions"), "deletions: it is not expected\n%s", marked("+", key.String()))
	}
}

// checkGauges pairs each expected series with the first that has its name and labels.
func (r *caseRun) checkGauges(s step) {
	got, err := gather(r.instances)
	if err != nil {
		r.failf(s.lineOf("expect", "gauges"), "gauges: %v", err)
	}
	for _, want := range s.Expect.Gauges {
		identity := maps.Clone(want.value)
		delete(identity, "value")
		if series, found := take(&got, func(series map[string]any) bool { return len(differences(nil, identity, series, false)) == 0 }); found {
			r.compare("gauges: "+asYAML(series["name"]), want, want.value, series, s.Expect.Whole)
		} else {
			r.failf(want.node.Line, "gauges: a series is missing\n%s", marked("-", asYAML(want.value)))
		}
	}
	for _, series := range got {
		r.failf(s.lineOf("expect", "gauges"), "gauges: a series is not expected\n%s", marked("+", asYAML(series)))
	}
}

// gather returns what a scrape would, in the form in which a case writes it.
func gather(instances []simulation.Instance) (series []map[string]any, err error) {
	registry := prometheus.NewRegistry()
	if err := registry.Register(exporters(instances)); err != nil {
		return nil, err
	}
	families, err := registry.Gather()
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			labels := map[string]any{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			series = append(series, map[string]any{"name": family.GetName(), "labels": labels, "value": metric.GetGauge().GetValue()})
		}
	}
	return series, err
}

type exporters []simulation.Instance

func (exporters) Describe(chan<- *prometheus.Desc) {}

func (all exporters) Collect(ch chan<- prometheus.Metric) {
	for _, in := range all {
		if exporter, ok := in.Handler.(engine.Exporter); ok {
			exporter.Export(ch)
		}
	}
}
