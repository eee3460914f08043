//go:build interop

// Package monitoring_test checks the alerts and the dashboard with a real promtool and a real Prometheus.
package monitoring_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v: install Prometheus, on Debian with \"apt-get install prometheus\"", err)
	}
	return path
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(cluster.Path(path))
	cluster.Must(t, err)
	return data
}

// decodeKind reads each object of a kind that a kustomization builds.
func decodeKind[T any](t *testing.T, dir, kind string) (found []T) {
	t.Helper()
	objects, err := cluster.Kustomize(cluster.Path(dir))
	cluster.Must(t, err)
	for _, o := range objects {
		if o.GetKind() == kind {
			data, err := o.MarshalJSON()
			cluster.Must(t, err)
			var value T
			cluster.Must(t, json.Unmarshal(data, &value))
			found = append(found, value)
		}
	}
	if found == nil {
		t.Fatalf("%s has no %s", dir, kind)
	}
	return found
}

type alert struct{ Alert, Expr string }

// alerts also returns the rules as a Prometheus rule file.
func alerts(t *testing.T) (all []alert, file []byte) {
	t.Helper()
	file = decodeKind[struct{ Spec json.RawMessage }](t, "deploy/monitoring", "PrometheusRule")[0].Spec
	var spec struct{ Groups []struct{ Rules []alert } }
	cluster.Must(t, json.Unmarshal(file, &spec))
	for _, group := range spec.Groups {
		all = append(all, group.Rules...)
	}
	return all, file
}

func TestAlertsPassPromtool(t *testing.T) {
	t.Parallel()
	all, rules := alerts(t)
	cases := read(t, "deploy/monitoring/alerts_test.yaml")
	dir := t.TempDir()
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600))
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "cases.yaml"), cases, 0o600))
	for _, args := range [][]string{{"check", "rules", "rules.yaml"}, {"test", "rules", "cases.yaml"}} {
		cmd := exec.CommandContext(t.Context(), program(t, "promtool"), args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}

	var file struct {
		Tests []struct {
			Checks []struct {
				Name   string            `json:"alertname"`
				Firing []json.RawMessage `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	cluster.Must(t, yaml.Unmarshal(cases, &file))
	fires, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range file.Tests {
		for _, check := range test.Checks {
			fires[check.Name] = fires[check.Name] || len(check.Firing) > 0
			quiet[check.Name] = quiet[check.Name] || len(check.Firing) == 0
		}
	}
	manual := string(read(t, "docs/operating.md"))
	for _, a := range all {
		if !fires[a.Alert] || !quiet[a.Alert] {
			t.Errorf("%s needs a case in which it fires and one in which it does not", a.Alert)
		}
		if !strings.Contains(manual, "`"+a.Alert+"`") {
			t.Errorf("docs/operating.md does not say what to do about %s", a.Alert)
		}
	}
}

type monitorObject struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Selector  metav1.LabelSelector
		JobLabel  string
		Endpoints []struct {
			Port        string
			HonorLabels bool
		}
	}
}

func serviceMonitor(t *testing.T) monitorObject {
	return decodeKind[monitorObject](t, "deploy/monitoring", "ServiceMonitor")[0]
}

func TestServiceMonitorFindsTheService(t *testing.T) {
	monitor := serviceMonitor(t)
	for _, dir := range []string{"deploy/base", "deploy/overlays/shards"} {
		if !slices.ContainsFunc(decodeKind[corev1.Service](t, dir, "Service"), func(s corev1.Service) bool {
			return s.Namespace == monitor.Metadata.Namespace && s.Labels[monitor.Spec.JobLabel] == job &&
				labels.SelectorFromSet(monitor.Spec.Selector.MatchLabels).Matches(labels.Set(s.Labels)) &&
				slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == monitor.Spec.Endpoints[0].Port })
		}) {
			t.Errorf("no Service of %s would be scraped as job %q", dir, job)
		}
	}
}
