package metrics_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/log"
	"github.com/watchwright/watchwright/handlers/metrics"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

var c *cluster.Cluster

const thingCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.metrics.test}
spec:
  group: metrics.test
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`

func TestMain(m *testing.M) {
	cluster.Main(m, &c, cluster.Options{}, func(ctx context.Context, c *cluster.Cluster) error {
		_, err := c.Apply(ctx, "", thingCRD)
		return err
	})
}

func registry() *engine.Registry {
	return testengine.Registry(map[string]engine.Factory{"metrics": metrics.New, "log": log.New})
}

// gaugeEngine is a namespace, and an engine behind a proxy.
type gaugeEngine struct {
	*testengine.Engine
	t     *testing.T
	ns    string
	proxy *cluster.Proxy
}

func newGaugeEngine(t *testing.T) *gaugeEngine {
	t.Parallel()
	return &gaugeEngine{t: t, ns: c.Namespace(t), proxy: c.Proxy(t, c.Config)}
}

// spec feeds the namespace's Things to the handler "gauges". The first argument is added to the watch.
func (r *gaugeEngine) spec(watch, config string) string {
	return fmt.Sprintf(`
handlers: [{name: gauges, type: metrics, config: {%s}}]
watches:
  - {name: things, apiVersion: metrics.test/v1, kind: Thing, namespaces: [%s], handlers: [gauges], %s}
`, config, r.ns, watch)
}

func (r *gaugeEngine) start(spec string, opts engine.Options) {
	opts.Config, opts.Registry = r.proxy.Config, registry()
	r.Engine = testengine.Start(r.t, spec, opts)
}

func (r *gaugeEngine) thing(metadata, spec string) {
	r.t.Helper()
	c.MustApply(r.t, r.ns, fmt.Sprintf("{apiVersion: metrics.test/v1, kind: Thing, metadata: {%s}, spec: {%s}}", metadata, spec))
}

func (r *gaugeEngine) remove(name string) {
	r.t.Helper()
	cluster.Must(r.t, c.Client(r.t, "metrics.test/v1", "Thing", r.ns).Delete(r.t.Context(), name, metav1.DeleteOptions{}))
}

// lines spells the series that are not the process's own, sorted, and with NS for the namespace.
func lines(m cluster.Metrics, namespace string) (lines []string) {
	for _, s := range m {
		if prefix, _, _ := strings.Cut(s.Name, "_"); prefix == "watchwright" || prefix == "go" || prefix == "process" {
			continue
		}
		var labels []string
		for _, name := range slices.Sorted(maps.Keys(s.Labels)) {
			labels = append(labels, name+"="+strings.ReplaceAll(s.Labels[name], namespace, "NS"))
		}
		lines = append(lines, fmt.Sprintf("%s{%s} %s", s.Name, strings.Join(labels, ","), strconv.FormatFloat(s.Value, 'f', -1, 64)))
	}
	slices.Sort(lines)
	return lines
}

func compare(got, want []string) error {
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		return fmt.Errorf("the series are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return nil
}

// expect waits until these are all the series.
func (r *gaugeEngine) expect(want ...string) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error { return compare(lines(r.Metrics(), r.ns), want) })
}

func (r *gaugeEngine) expectOwn(name string, want float64) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		if got := r.Metrics().Select(name, "handler", "gauges"); len(got) != 1 || got[0].Value != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
}

// warnings returns the namespace's Warning Events, as "NAME REASON: MESSAGE".
func (r *gaugeEngine) warnings() (all string) {
	r.t.Helper()
	events, err := c.Kube.CoreV1().Events(r.ns).List(r.t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid!="})
	cluster.Must(r.t, err)
	for _, e := range events.Items {
		all += fmt.Sprintf("%s %s: %s\n", e.InvolvedObject.Name, e.Reason, e.Message)
	}
	return all
}

func (r *gaugeEngine) expectText(get func() string, parts ...string) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		text := get()
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("no %q in:\n%s", part, text)
			}
		}
		return nil
	})
}
