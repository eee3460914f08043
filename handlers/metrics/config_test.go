package metrics_test

import (
	"context"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// collector is a handler of another type, with one metric.
type collector struct{ prometheus.Gauge }

func (collector) Handle(context.Context, engine.Key) (engine.Result, error) {
	return engine.Result{}, nil
}

// check validates a spec whose gauges start on line 8.
func check(t *testing.T, watch, gauges string) error {
	t.Helper()
	spec, err := watchconfig.Parse([]byte(testengine.Spec(`watches: [{name: w, apiVersion: v1, ` + watch + `, handlers: [metrics, other]}]
handlers:
- name: metrics
  config:
    gauges:
    ` + strings.ReplaceAll(gauges, "\n", "\n    "))))
	cluster.Must(t, err)
	r := registry()
	r.Register("other", func(engine.Setup) (engine.Handler, error) {
		return collector{prometheus.NewGauge(prometheus.GaugeOpts{Name: "of_another_type"})}, nil
	})
	return r.Check(spec)
}

func TestMistakesHaveALine(t *testing.T) {
	for gauges, want := range map[string][]string{
		"":                                      {"line 7: ", "at least one gauge"},
		"- help: x":                             {"line 8: ", "a name is required"},
		"- name: a\n  vaule: 1":                 {"line 9: ", `did you mean "value"?`},
		"- name: my-pods.total":                 {"line 8: handlers[0].config.gauges[0].name: ", `did you mean "my_pods_total"?`},
		"- name: 1st":                           {"may not start with a digit"},
		"- name: a\n  value: objct.spec":        {"line 9: handlers[0].config.gauges[0].value: ", "did you mean"},
		"- name: a\n  value: item.size":         {"line 9: ", "undeclared reference to 'item'"},
		"- name: a\n  value: ''":                {"line 9: ", "is empty"},
		"- name: a\n  forEach: [1, 2]":          {"line 9: ", "quote one"},
		"- name: a\n  forEach: 1 + 1":           {"line 9: ", "not a list"},
		"- name: a\n  labels:\n    team: red":   {"line 10: handlers[0].config.gauges[0].labels.team: ", "undeclared reference to 'red'"},
		"- name: a\n  labels:\n    team:":       {"line 10: ", "is empty"},
		"- name: a\n  labels:\n    name: '1'":   {"line 10: ", "is added for you"},
		"- name: a\n  labels:\n    __x: '1'":    {"line 10: ", "Prometheus' own"},
		"- name: a\n  labels:\n    a.b/c: '1'":  {"line 10: ", `did you mean "a_b_c"?`},
		"- name: a\nmaxSeries: 0":               {"line 9: ", "at least 1"},
		"- name: a-\n- name: b\n  value: (":     {"line 8: ", "line 10: "},
		"- name: a\n- {name: a, sum: true}":     {"line 9: ", "has another sum or help"},
		"- name: a\n  labelsFrom: {x_: '[1]'}":  {"line 9: ", "not a map"},
		"- name: watchwright_leader":            {"line 8: ", "names that start with watchwright_"},
		"- name: go_goroutines":                 {"line 8: ", "names that start with go_"},
		"- name: process_cpu_seconds_total":     {"line 8: ", "names that start with process_"},
		"- name: fine\n- name: of_another_type": {"line 9: ", "another handler already exports"},
	} {
		err := check(t, "kind: Pod", gauges)
		for _, part := range want {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%q: got %v, want %q in it", gauges, err, part)
			}
		}
	}
}

func TestTwoHandlersCannotShareAName(t *testing.T) {
	spec, err := watchconfig.Parse([]byte(testengine.Spec(`watches: []
handlers:
- {name: first, type: metrics, config: {gauges: [{name: a}]}}
- {name: second, type: metrics, config: {gauges: [{name: b}, {name: a}]}}`)))
	cluster.Must(t, err)
	const want = "line 6: handlers[1].config.gauges[1].name: the handler first already exports a metric named a"
	if err := registry().Check(spec); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestWhatAWatchMayFeed(t *testing.T) {
	for _, tc := range []struct{ watch, gauges, want string }{
		{"kind: Pod, owner: {apiVersion: apps/v1, kind: ReplicaSet}", "- name: a", "watch ReplicaSet itself"},
		{"kind: Secret", "- {name: a, labels: {l: object.data.password}}", "allowSecrets"},
		{"kind: Secret", "- {name: a, labelsFrom: {l: object.data}}", "allowSecrets"},
		{"kind: Secret", "- {name: a, labels: {l: toJSON(object)}}", "allowSecrets"},
		{"kind: Secret", "- {name: a, forEach: '[object]', labels: {l: item.data.password}}", "allowSecrets"},
		{"kind: Secret", "- {name: a, labels: {l: object.type}, value: object.metadata.creationTimestamp}", ""},
		{"kind: Secret", "- {name: a, value: object.data.size()}\nallowSecrets: true", ""},
		{"kind: ConfigMap", "- {name: a, labels: {l: object.data.version}}", ""},
	} {
		if err := check(t, tc.watch, tc.gauges); (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s with %s: got %v, want %q", tc.watch, tc.gauges, err, tc.want)
		}
	}
}
