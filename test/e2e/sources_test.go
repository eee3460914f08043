package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// secretsFor is a spec whose one watch sends the test's Secrets to a handler.
func (r *recordedEngine) secretsFor(watch, handler string) string {
	return testengine.Spec(r.expand(fmt.Sprintf("watches: [{name: %s, apiVersion: v1, kind: Secret, namespaces: [$NS], handlers: [%s]}]", watch, handler)))
}

// waitSource waits for a source, given by the end of its name, to be in a state. The empty state means gone.
func (r *recordedEngine) waitSource(name string, state engine.SourceState, errorHas ...string) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		var source engine.SourceStatus
		sources := r.Status().Sources
		if i := slices.IndexFunc(sources, func(s engine.SourceStatus) bool { return strings.HasSuffix(s.Name, name) }); i >= 0 {
			source = sources[i]
		}
		if source.State != state || slices.ContainsFunc(errorHas, func(part string) bool { return !strings.Contains(source.Error, part) }) {
			return fmt.Errorf("want %s to be %q with %q, in %+v", name, state, errorHas, sources)
		}
		return nil
	})
}

func TestADirectoryWithASpecForEachTeam(t *testing.T) {
	t.Parallel()
	r, dir := newRecordedEngine(t), t.TempDir()
	write := func(name, text string) { cluster.Must(t, cluster.ReplaceFile(filepath.Join(dir, name), []byte(text))) }
	r.options.Registry.Register("fails", func(engine.Setup) (engine.Handler, error) { return nil, errors.New("no luck") })
	r.options.Registry.Register("hangs", func(engine.Setup) (engine.Handler, error) {
		hangForTheTest(t)
		return nil, errors.New("the test is over")
	})
	write("b.yaml", "watches: [")
	write("c.yaml", r.secretsFor("c", "fails"))
	write("d.yaml", r.secretsFor("d", "hangs"))
	write("e.yaml", r.secretsFor("e", "first"))
	r.object("Secret", "before")
	r.options.SpecPaths = []string{dir}
	r.start("")
	r.expect("before")
	cluster.Must(t, r.Ready())
	r.waitSource("b.yaml", engine.SourceRefused, "b.yaml:1: not valid YAML")
	r.waitSource("c.yaml", engine.SourceRefused, "c.yaml:3: ", "no luck")

	// A mended source shares the informer of another, whose handler is left alone.
	r.proxy.Reset()
	write("b.yaml", r.secretsFor("b", "second"))
	r.second.wait("before")
	r.noRequests(cluster.Lists)
	equal(t, "open watches", r.proxy.OpenWatches(nil), 1)

	write("e.yaml", "watches: [")
	r.waitSource("e.yaml", engine.SourceOutdated)
	write("a.yaml", r.secretsFor("a", "second"))
	r.waitSource("a.yaml", engine.SourceRefused, `a.yaml:3: watches[0].handlers[0]: the handler name "second" is already used at `+dir+"/b.yaml:3")
	r.expect(r.object("Secret", "after").GetName())
	m := r.Metrics()
	of := func(metric, file string, labels ...string) float64 {
		return m.Sum("watchwright_source_"+metric, append(labels, "source", filepath.Join(dir, file))...)
	}
	for file, want := range map[string][4]float64{"a.yaml": {0, 0, 0, 1}, "b.yaml": {1, 1, 1, 1}, "e.yaml": {0, 1, 1, 1}} {
		equal(t, "metrics of "+file, [4]float64{
			of("reload_success", file), of("running", file), of("reloads_total", file, "result", "success"), of("reloads_total", file, "result", "error"),
		}, want)
	}
	equal(t, "reload_success", m.Sum("watchwright_reload_success"), 0)

	for _, name := range []string{"b.yaml", "c.yaml", "d.yaml", "e.yaml"} {
		cluster.Must(t, os.Remove(filepath.Join(dir, name)))
	}
	r.until("one source is left", func() bool { return len(r.Status().Sources) == 1 })
	r.waitSource("a.yaml", engine.SourceLoaded)
	r.WaitState("a", engine.Synced)
	status := r.Status()
	equal(t, "watches and handlers", [2]int{len(status.Watches), len(status.Handlers)}, [2]int{1, 1})
	equal(t, "series of sources", len(r.Metrics().Select("watchwright_source_reload_success")), 1)
	equal(t, "reload_success", r.Metrics().Sum("watchwright_reload_success"), 1)
}

func (r *recordedEngine) specConfigMap(name, data string) *unstructured.Unstructured {
	r.t.Helper()
	return r.apply(fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, labels: {spec: team}}\n%s", name, data))
}

func specKey(text string) string {
	return fmt.Sprintf("data: {README.md: ignored, spec.yaml: %q}", text)
}

// waitEvents waits until the Events of an object are exactly these. Each is the start of "Type Reason message".
func (r *recordedEngine) waitEvents(about *unstructured.Unstructured, want ...string) {
	r.t.Helper()
	cluster.Eventually(r.t, func() error {
		events, err := c.Kube.CoreV1().Events(r.ns).List(r.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(about.GetUID())})
		if err != nil {
			return err
		}
		var got []string
		for _, e := range events.Items { // Their names end in the time.
			got = append(got, e.Type+" "+e.Reason+" "+e.Message)
		}
		if !slices.EqualFunc(got, want, strings.HasPrefix) {
			return fmt.Errorf("got the Events %q, want %q", got, want)
		}
		return nil
	})
}

func TestSpecsFromConfigMaps(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.options.SpecConfigMaps = engine.SpecConfigMaps{Namespace: r.ns, LabelSelector: "spec=team"}
	r.object("Secret", "s")
	r.object("ConfigMap", "unlabelled")
	c.MustApply(t, c.Namespace(t), "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: elsewhere, labels: {spec: team}}\n"+specKey("watches: ["))
	r.start("")
	cluster.Eventually(t, r.Ready)
	equal(t, "sources", len(r.Status().Sources), 0)

	const loaded, kept = "Normal SpecLoaded configmap:m/spec.yaml is in effect (watches: 1, handlers: 1)", "Warning SpecRefused The last good version of configmap:m/spec.yaml stays in effect: "
	m := r.specConfigMap("m", specKey(r.secretsFor("m", "first")))
	r.expect("s")
	r.waitEvents(m, loaded)
	r.patch(m, `{"metadata": {"annotations": {"causes": "no load"}}}`)
	r.specConfigMap("m", specKey(r.secretsFor("m", "frist")))
	r.waitEvents(m, loaded, kept+`configmap:m/spec.yaml:3: watches[0].handlers[0]: unknown handler "frist"`)
	r.specConfigMap("m", "data: {spec: misnamed}")
	r.waitEvents(m, loaded, kept, kept+"configmap:m has no key whose name ends in .yaml")
	r.expect(r.object("Secret", "still").GetName())

	// kubectl stores a file in UTF-16, as PowerShell writes it, under binaryData.
	utf16 := []byte{0xff, 0xfe}
	for _, ascii := range []byte(r.secretsFor("m", "second")) {
		utf16 = append(utf16, ascii, 0)
	}
	const refused = `Warning SpecRefused No version of configmap:a/a.yml is in effect: configmap:a/a.yml:3: watches[0].name: the watch name "m" is already used at configmap:m/spec.yaml:3`
	a := r.specConfigMap("a", "binaryData: {a.yml: "+base64.StdEncoding.EncodeToString(utf16)+"}")
	r.waitEvents(a, refused)
	r.patch(m, `{"metadata": {"labels": null}}`)
	r.waitEvents(a, refused, "Normal SpecLoaded")
	r.second.wait("s")
	r.waitSource("m/spec.yaml", "")

	r.remove(a)
	r.until("the watch on Secrets is closed", func() bool { return r.proxy.OpenWatches(cluster.On("", "secrets")) == 0 })
	equal(t, "handlers", len(r.Status().Handlers), 0)
}

func TestSpecsRunOnWhileTheirConfigMapsCannotBeRead(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	forbid := cluster.Fault{Match: cluster.On("", "configmaps"), Status: 403}
	allow := r.proxy.Inject(forbid)
	r.specConfigMap("b", specKey(r.secretsFor("b", "second")))
	r.options.SpecConfigMaps = engine.SpecConfigMaps{Namespace: r.ns, LabelSelector: "spec"}
	r.start(r.secretsFor("a", "first"))
	r.waitSource("configmaps:spec", engine.SourceRefused, "configmaps in namespace "+r.ns)
	cluster.Eventually(t, r.Ready)
	r.expect(r.object("Secret", "one").GetName())

	allow()
	r.second.wait("one")
	r.waitSource("configmaps:spec", "")

	r.proxy.Inject(forbid)
	r.proxy.ExpireWatches(cluster.On("", "configmaps"))
	r.waitSource("configmaps:spec", engine.SourceRefused)
	r.waitSource("b/spec.yaml", engine.SourceLoaded)
	r.second.wait(r.object("Secret", "two").GetName())
}

func TestAStandbyLoadsConfigMapsAndOnlyTheLeaderRecordsEvents(t *testing.T) {
	t.Parallel()
	leader := newRecordedEngine(t)
	standby := newRecordedEngineIn(t, leader.ns, c.Config)
	m := leader.specConfigMap("m", specKey(leader.secretsFor("m", "first")))
	for _, r := range []*recordedEngine{leader, standby} {
		r.options.SpecConfigMaps = engine.SpecConfigMaps{Namespace: r.ns, LabelSelector: "spec"}
		r.options.LeaderElection = &engine.LeaderElection{Namespace: r.ns, Name: "lease"}
		r.start("")
		r.WaitState("m", engine.Synced)
		r.waitEvents(m, "Normal SpecLoaded")
	}
	standby.noRequests(cluster.On("", "events"))
	leader.Stop()
	standby.waitEvents(m, "Normal SpecLoaded", "Normal SpecLoaded")
}

// exclusive is a handler that has what only one handler of a process can have.
type exclusive struct{ engine.HandlerFunc }

func (exclusive) MutatingWebhooks() []engine.Webhook {
	return []engine.Webhook{{Configuration: "c", Name: "secrets.example.com", Kind: secrets}}
}

func (exclusive) Default(context.Context, *admissionv1.AdmissionRequest) ([]byte, error) {
	return nil, nil
}

func (exclusive) ExportedMetrics() []engine.ExportedMetric {
	return []engine.ExportedMetric{{Name: "things"}}
}

func (exclusive) Export(chan<- prometheus.Metric) {}

func TestTwoSourcesCannotShareAWebhookOrAMetric(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.options.Registry.Register("exclusive", func(engine.Setup) (engine.Handler, error) { return exclusive{}, nil })
	a := testengine.SpecFile(t, "watches: []\nhandlers: [{name: a, type: exclusive}]")
	b := testengine.SpecFile(t, "watches: []\nhandlers: [{name: b, type: exclusive}]")
	r.options.SpecPaths = []string{a, b}
	r.start("")
	r.waitSource(a, engine.SourceLoaded)
	r.waitSource(b, engine.SourceRefused, b+" cannot run beside "+a, "path /mutate--v1-secret is taken", b+":4: handlers[0].config: the handler a already exports")
	cluster.Must(t, cluster.ReplaceFile(a, []byte(testengine.Spec("watches: []"))))
	r.waitSource(b, engine.SourceLoaded)
}
