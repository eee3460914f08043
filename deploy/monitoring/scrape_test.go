//go:build interop

package monitoring_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

// job is the label that the ServiceMonitor gives to our series.
const job = "watchwright"

func TestEveryQueryFindsItsMetrics(t *testing.T) {
	t.Parallel()
	p := startPrometheus(t, program(t, "prometheus"))
	all, _ := alerts(t)
	for _, a := range all {
		cluster.Eventually(t, func() error { _, err := p.evaluate(a.Expr); return err })
	}
	for _, query := range dashboardQueries(t) {
		cluster.Eventually(t, func() error {
			n, err := p.evaluate(query)
			if err == nil && n == 0 {
				err = fmt.Errorf("the panel would be empty: %s", query)
			}
			return err
		})
	}

	// The Operator turns a ServiceMonitor into a scrape config, and gives each target its Pod's namespace.
	cluster.Eventually(t, func() error {
		_, err := p.evaluate(`job_info{name="hello-mpi", namespace="` + p.namespace + `"}`)
		return err
	})
	if n, err := p.count(`{__name__=~"watchwright_.*", namespace!="ww"}`); n > 0 || err != nil {
		t.Errorf("%d of the process's own series lack the installation's namespace: %v", n, err)
	}

	for _, wrong := range []string{
		`watchwright_leader > 0 or rate(watchwright_absent_total[1m])`,
		`watchwright_leader{shard="0"}`,
		`watchwright_watch_state{state="synced"}`,
		`sum(`,
	} {
		if _, err := p.evaluate(wrong); err == nil {
			t.Errorf("this test would not notice the mistake in %s", wrong)
		}
	}

	var families map[string]json.RawMessage
	cluster.Must(t, p.get("metadata", &families))
	manual := string(read(t, "docs/operating.md")) + string(read(t, "docs/admission.md"))
	for name := range families {
		if strings.HasPrefix(name, "watchwright_") && !regexp.MustCompile("`"+name+"[`{]").MatchString(manual) {
			t.Errorf("the docs do not describe %s", name)
		}
	}
}

// dashboardQueries fills in Grafana's variables.
func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text := decodeKind[corev1.ConfigMap](t, "deploy/monitoring", "ConfigMap")[0].Data["watchwright.json"]
	text = strings.NewReplacer("$namespace", "ww", "$__rate_interval", "1m").Replace(text)
	cluster.Must(t, json.Unmarshal([]byte(text), &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(variable.Query, "count by ($2) ($1)"))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) < 2 {
		t.Fatal("found no panel's query in the dashboard")
	}
	return queries
}

type prometheus struct {
	ctx context.Context
	url string
	// namespace is that of the TrainJob.
	namespace string
}

// startPrometheus starts a Prometheus that scrapes the real program, which runs the Trainer spec with maxBytes and webhooks,
// and a gauge about TrainJobs.
func startPrometheus(t *testing.T, path string) prometheus {
	t.Helper()
	c, err := cluster.Start(t.Context(), cluster.Options{Install: cluster.Trainer})
	cluster.Must(t, err)
	t.Cleanup(c.Stop)
	webhooks, err := cluster.FreeAddress()
	cluster.Must(t, err)
	text := strings.Replace(string(read(t, "examples/trainer/spec.yaml")), "metadataOnly: true", "metadataOnly: true\n    maxBytes: 8Mi", 1)
	text += `  - {name: gauged, apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, handlers: [gauges]}
handlers: [{name: gauges, type: metrics, config: {gauges: [{name: job_info}]}}]
`
	spec, err := c.WriteFile("spec-*.yaml", []byte(text))
	cluster.Must(t, err)
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: spec, Args: []string{"--webhook-bind-address=" + webhooks, "--webhook-cert-dir=" + c.Cert.Dir}})
	configurations, err := cluster.TrainerWebhooks.Objects(t.Context())
	cluster.Must(t, err)
	_, err = c.RegisterWebhooks(t.Context(), "https://"+webhooks, c.Cert.CA, configurations...)
	cluster.Must(t, err)
	ns := c.Namespace(t)
	cluster.Must(t, c.ApplyFiles(t.Context(), ns, cluster.Path("examples/trainer/trainjob.yaml")))
	_, err = c.Client(t, "trainer.kubeflow.org/v1alpha1", "TrainJob", ns).Patch(t.Context(), "hello-mpi", types.MergePatchType,
		[]byte(`{"status": {"trainerStatus": {"lastUpdatedTime": "2026-01-01T00:00:00Z", "progressPercentage": 40, "estimatedRemainingSeconds": 90}}}`), metav1.PatchOptions{}, "status")
	cluster.Must(t, err)

	config, err := c.WriteFile("prometheus-*.yaml", fmt.Appendf(nil, `
scrape_configs:
  - job_name: %s
    scrape_interval: 1s
    honor_labels: %t
    static_configs: [{targets: [%q], labels: {namespace: ww, pod: a}}]
`, job, serviceMonitor(t).Spec.Endpoints[0].HonorLabels, w.MetricsAddress))
	cluster.Must(t, err)
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	process, err := c.StartProcess(t.Context(), cluster.Command{Program: path, Args: []string{
		"--config.file=" + config, "--web.listen-address=" + address, "--storage.tsdb.path=" + t.TempDir(),
	}})
	cluster.Must(t, err)
	process.EndWith(t)
	cluster.Must(t, process.WaitHTTP(t.Context(), "http://"+address+"/-/ready"))
	return prometheus{t.Context(), "http://" + address + "/api/v1/", ns}
}

func (p prometheus) get(path string, data any) error {
	body, err := cluster.HTTPGet(p.ctx, p.url+path)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, &struct{ Data any }{data})
}

func (p prometheus) count(query string) (int, error) {
	var data struct{ Result []json.RawMessage }
	if err := p.get("query?query="+url.QueryEscape(query), &data); err != nil {
		return 0, fmt.Errorf("%s: %w", query, err)
	}
	return len(data.Result), nil
}

var (
	// Label lists, ranges and functions also hold names, which are not metric names.
	notMetrics = regexp.MustCompile(`\b(by|without|on|ignoring) *\([^)]*\)|\[[^\]]*\]|\w+\(`)
	keywords   = []string{"sum", "min", "max", "count", "and", "or", "unless"}
	selector   = regexp.MustCompile(`\b([a-z_]\w*)(\{[^}]*\})?`)
	pattern    = regexp.MustCompile(`=~"[^"]*"`)
)

// evaluate returns the number of series in a query's result. A healthy process gives no result for an
// alert, just as a misspelt metric would, so each selector in the query must also find series by itself.
// A pattern picks out failures, and only its label has to exist.
func (p prometheus) evaluate(query string) (int, error) {
	n, err := p.count(query)
	for _, match := range selector.FindAllStringSubmatch(notMetrics.ReplaceAllString(query, " "), -1) {
		if slices.Contains(keywords, match[1]) {
			continue
		}
		if found, countErr := p.count(pattern.ReplaceAllString(match[0], `=~".+"`)); countErr != nil || found == 0 {
			err = errors.Join(err, countErr, fmt.Errorf("we export no %s", match[0]))
		}
	}
	return n, err
}
