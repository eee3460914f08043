package recipes_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/metrics"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// group is a scenario with an API group of its own.
type group struct{ *Scenario }

func newGroup(t *testing.T) group {
	t.Parallel()
	return group{NewScenario(t)}
}

func (g group) install(kind, version, scope string) {
	g.T.Helper()
	g.Apply(strings.NewReplacer("Widget", kind, "widgets", strings.ToLower(kind)+"s", "name: v1", "name: "+version, "Namespaced", scope).Replace(WidgetCRD))
}

func (g group) object(kind, version, metadata string) {
	g.T.Helper()
	g.Apply(fmt.Sprintf("{apiVersion: NS.test/%s, kind: %s, metadata: {name: %s}, spec: {size: 1}}", version, kind, metadata))
}

// run starts an engine under the spec's printed roles, and does not wait for it.
func (g group) run(spec string) {
	g.T.Helper()
	registry := Registry()
	registry.Register("metrics", metrics.New)
	g.Spec = g.Fill(spec)
	g.Proxy = g.Cluster.Proxy(g.T, g.PrintedRoles(testengine.SpecFile(g.T, g.Spec)))
	g.Engine = testengine.Start(g.T, g.Spec, engine.Options{Config: g.Proxy.Config, Registry: registry})
}

// watchwright runs a command on the spec and the cluster, and returns its output with single spaces.
func (g group) watchwright(command string, args ...string) string {
	g.T.Helper()
	binary, err := cluster.Binary(g.T.Context())
	cluster.Must(g.T, err)
	args = append([]string{command, "--spec", testengine.SpecFile(g.T, g.Spec), "--kubeconfig", g.Cluster.Kubeconfig}, args...)
	out, err := exec.CommandContext(g.T.Context(), binary, args...).CombinedOutput()
	if err != nil {
		g.T.Fatalf("%v: %v\n%s", args, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func (g group) awaitSeries(want map[string]float64) {
	g.T.Helper()
	cluster.Eventually(g.T, func() error {
		m, got := g.Metrics(), map[string]float64{}
		for _, kind := range []string{"Widget", "Gadget", "Globe", "Broken"} {
			if sum := m.Sum("size", "kind", kind); sum > 0 {
				got[kind] = sum
			}
		}
		return Equal("the series", fmt.Sprint(got), fmt.Sprint(want))
	})
}

const sizes = `
watches: [{name: all, apiVersion: NS.test/v1, kind: "*", fields: [spec.size], handlers: [sizes]}]
handlers:
  - {name: sizes, type: metrics, config: {gauges: [{name: size, labels: {kind: object.kind}, value: object.spec.size}]}}`

func TestGaugesFollowTheKindsOfAGroup(t *testing.T) {
	g := newGroup(t)
	g.run(sizes)
	g.WaitState("all", engine.WaitingForKind)
	g.install("Widget", "v1", "Namespaced")
	g.install("Gadget", "v1beta1", "Namespaced")
	g.install("Globe", "v1", "Cluster")
	g.object("Widget", "v1", "a, labels: {big: a}")
	g.object("Widget", "v1", "b")
	g.object("Gadget", "v1beta1", "a")
	g.object("Globe", "v1", "a")
	g.awaitSeries(map[string]float64{"Widget": 2, "Gadget": 1, "Globe": 1})
	g.Settle()
	summary := g.Status().Summary()
	if rows := summary.Rows; len(rows) != 1 || rows[0].Watches != 3 || rows[0].Objects != 4 || len(summary.Problems) > 0 {
		t.Errorf("the summary has %+v and %+v", rows, summary.Problems)
	}
	WantText(t, g.watchwright("plan", "--as", "system:serviceaccount:"+g.NS+":"+g.NS), "BACKFILL all 4 ")

	// One kind goes with its objects, and the other with no event about them.
	g.Delete("CustomResourceDefinition globes.NS.test")
	g.Patch("CustomResourceDefinition gadgets.NS.test", "spec: {versions: [{name: v1beta1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}]}")
	g.awaitSeries(map[string]float64{"Widget": 2})
	cluster.Eventually(t, func() error { return Equal("watches", len(g.Status().Watches), 2) })
	g.install("Globe", "v1", "Cluster")
	g.object("Globe", "v1", "b")
	g.awaitSeries(map[string]float64{"Widget": 2, "Globe": 1})

	// An edit reaches every kind, and a list of namespaces leaves out the cluster-scoped ones.
	g.Edit(strings.Replace(sizes, "fields:", "labelSelector: big, fields:", 1))
	g.awaitSeries(map[string]float64{"Widget": 1})
	g.Edit(strings.Replace(sizes, "fields:", "namespaces: [NS], fields:", 1))
	g.awaitSeries(map[string]float64{"Widget": 2})
	g.Edit(strings.Replace(sizes, `"*"`, "Globe", 1))
	g.awaitSeries(map[string]float64{"Globe": 1})
	cluster.Must(t, Equal("watches", len(g.Status().Watches), 1))
	g.Edit(sizes)
	g.awaitSeries(map[string]float64{"Widget": 2, "Globe": 1})
}

func TestOneBrokenKindDoesNotPauseTheOthers(t *testing.T) {
	g := newGroup(t)
	g.install("Widget", "v1", "Namespaced")
	g.object("Widget", "v1", "a")
	g.run(sizes)
	g.awaitSeries(map[string]float64{"Widget": 1})
	mend := g.Proxy.Inject(cluster.Fault{Match: cluster.On("", "brokens"), Status: 403})
	g.install("Broken", "v1", "Namespaced")
	g.WaitState("all[Broken]", engine.Forbidden)
	g.object("Broken", "v1", "a")
	g.object("Widget", "v1", "b")
	g.awaitSeries(map[string]float64{"Widget": 2})
	WantText(t, fmt.Sprint(g.Status().Summary().Problems), "Watch all is Forbidden Broken: cannot")
	mend()
	g.awaitSeries(map[string]float64{"Widget": 2, "Broken": 1})
}

const expiry = `
watches: [{name: all, apiVersion: NS.test/v1, kind: "*", annotationSelector: expires, metadataOnly: true, handlers: [NS]}]
handlers:
  - {name: NS, type: template, config: {deleteAt: 'timestamp(object.metadata.annotations.expires + "-01-01T00:00:00Z")'}}`

func TestATTLOnAGroupWaitsForItsOwnConfirmation(t *testing.T) {
	g := newGroup(t)
	const due = ", annotations: {expires: '2020'}"
	names := func(kind, version string) (names []string) {
		list, err := g.Cluster.Client(t, g.NS+".test/"+version, kind, g.NS).List(t.Context(), metav1.ListOptions{})
		cluster.Must(t, err)
		for _, item := range list.Items {
			names = append(names, item.GetName())
		}
		return names
	}
	await := func(kind, version string, want ...string) {
		t.Helper()
		cluster.Eventually(t, func() error { return Equal(kind, fmt.Sprint(names(kind, version)), fmt.Sprint(want)) })
	}
	g.install("Widget", "v1", "Namespaced")
	g.install("Gadget", "v2", "Namespaced")
	g.object("Widget", "v1", "plain")
	g.object("Gadget", "v2", "due"+due)
	g.object("Gadget", "v2", "later, annotations: {expires: '2200'}")
	g.run(expiry)
	g.Holds(1)
	WantText(t, g.watchwright("render"), "Gadget."+g.NS+".test "+g.NS+"/due", "confirm: "+g.Digest())

	// A line that confirms one kind does not confirm the group.
	g.Edit(strings.Replace(expiry, `"*"`, "Widget", 1))
	g.Confirm()
	g.Holds(0)
	g.Edit(strings.Replace(g.Spec, "kind: Widget", `kind: "*"`, 1))
	g.Holds(1)
	await("Gadget", "v2", "due", "later")
	g.Confirm()
	await("Gadget", "v2", "later")
	g.install("Globe", "v1", "Cluster")
	g.object("Globe", "v1", "due"+due)
	await("Globe", "v1")
	await("Widget", "v1", "plain")

	// A kind that goes leaves no key to be retried.
	before := g.Passes()
	g.Patch("CustomResourceDefinition gadgets.NS.test", "spec: {versions: [{name: v2, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}]}")
	cluster.Eventually(t, func() error {
		status := g.Status()
		watched := slices.ContainsFunc(status.Watches, func(w engine.WatchStatus) bool { return w.Kind == "Gadget" })
		return Equal("watched, reconciled, failing", fmt.Sprint(watched, g.Passes() > before, status.Handlers[0].Failing), "false true 0")
	})
}

func TestWhereAWildcardIsRefused(t *testing.T) {
	for spec, want := range map[string]string{
		`watches: [{name: w, apiVersion: v1, kind: "*"}]`:                                                 "core group",
		`watches: [{name: w, apiVersion: apps/v1, kind: "*Set"}]`:                                         "must be a kind",
		`watches: [{name: w, apiVersion: v1, kind: Pod, owner: {apiVersion: apps/v1, kind: "*"}}]`:        "owner.kind: must be a kind",
		`watches: [{name: w, apiVersion: apps/v1, kind: "*", handlers: [restart]}]`:                       "must be of an apps/v1 Deployment",
		strings.Replace(strings.ReplaceAll(expiry, "NS", "a"), "config: {", "config: {children: {}, ", 1): "needs each kind of parent named",
	} {
		parsed, err := watchconfig.Parse([]byte(testengine.Spec(spec)))
		if err == nil {
			err = Registry().Check(parsed)
		}
		WantText(t, fmt.Sprint(err), want)
	}
	WantText(t, fmt.Sprint(watchconfig.Watch{Name: "w", APIVersion: "apps/v1", Kind: "*"}.Validate()), "only in a spec")
}
