package template_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

const widgetsCRD = "CustomResourceDefinition widgets.NS.test"

// widgetSpec declares a kind with these fields, and puts one expression's value in a ConfigMap.
func widgetSpec(fields, value string) string {
	return testengine.Spec(`
kinds:
  - apiVersion: NS.test/v1
    kind: Widget
    spec: {` + fields + `}
watches: [{name: widgets, apiVersion: NS.test/v1, kind: Widget, handlers: [NS]}]
handlers:
  - name: NS
    type: template
    config:
      children:
        map:
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}"}, data: {k: "${string(` + value + `)}"}}
`)
}

func widget(name, spec string) string {
	return fmt.Sprintf("{apiVersion: NS.test/v1, kind: Widget, metadata: {name: %s}, spec: %s}", name, spec)
}

func load(r *Scenario, text string) error {
	spec, err := watchconfig.Parse([]byte(r.Fill(text)))
	if err == nil {
		err = r.Load(spec)
	}
	return err
}

func hasReady(want string) Check {
	return func(obj *unstructured.Unstructured) error {
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		for _, item := range conditions {
			if condition, _ := item.(map[string]any); condition["type"] == "Ready" {
				return Equal("Ready", fmt.Sprint(condition["status"]), want)
			}
		}
		return fmt.Errorf("no Ready condition in %v", conditions)
	}
}

func TestMemcachedRecipe(t *testing.T) {
	t.Parallel()
	r := startRecipe(t, "memcached")
	cluster.Must(t, r.Cluster.ApplyFiles(t.Context(), r.NS, "../../examples/recipes/objects/memcached.yaml"))
	r.Await("Deployment sessions", Has("1", "spec", "replicas"))
	await := func(ready string) {
		cluster.Eventually(t, func() error {
			obj, err := r.Cluster.Client(t, "example.watchwright.dev/v1", "Memcached", r.NS).Get(t.Context(), "sessions", metav1.GetOptions{})
			if err == nil {
				err = Has("sessions."+r.NS+".svc:11211", "status", "endpoint")(obj)
			}
			if err == nil {
				err = hasReady(ready)(obj)
			}
			return err
		})
	}
	await("False")
	r.SetStatus("Deployment sessions", `{observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1,
  conditions: [{type: Available, status: "True"}, {type: Progressing, status: "True", reason: NewReplicaSetAvailable}]}`)
	await("True")
	r.Settle()
	r.Stop()
	r.Proxy.Reset()
	r.Start()
	r.Settle()
	r.WantWrites()
}

func TestADeclaredKindOnlyGrows(t *testing.T) {
	t.Parallel()
	const size = "size: integer | default=1"
	r := NewScenario(t)
	r.Run(widgetSpec(size+", note: string", "object.spec.size"), r.Cluster.Config)
	r.Apply(widget("a", "{note: keep}"))
	r.Await("ConfigMap a", Has("1", "data", "k"))
	r.Await("Widget a", hasReady("True"))
	before := r.Await(widgetsCRD)

	for fields, want := range map[string]string{
		size:                                    "spec.note would be dropped",
		size + ", note: integer":                "spec.note would change from string to integer",
		size + ", note: string | required=true": "spec.note would become required",
		size + " minimum=1, note: string":       "spec.size would get a higher minimum",
		size + ", note: string, b: string | validation=(": "compilation failed",
	} {
		WantText(t, fmt.Sprint(load(r, widgetSpec(fields, "object.spec.size + 1"))), "kinds[0]: CRD widgets."+r.NS+".test: ", want)
	}
	r.Apply(widget("b", "{size: 5}"))
	r.Await("ConfigMap b", Has("5", "data", "k"))
	r.Untouched(before)

	// The object that is cached gets the new default, although its resourceVersion stays.
	grown := widgetSpec(size+", note: string, colour: string | default=red", "object.spec.colour")
	cluster.Must(t, load(r, grown))
	r.Await("ConfigMap a", Has("red", "data", "k"))
	after := r.Await(widgetsCRD, Has("2", "metadata", "generation"))

	// A process that starts on the narrower spec has no last good one.
	r.Stop()
	r.Engine = testengine.Start(t, r.Spec, engine.Options{Config: r.Proxy.Config, Registry: Registry()})
	WantText(t, r.WaitState("widgets", engine.Failed).Reason, "spec.colour would be dropped")

	cluster.Must(t, load(r, testengine.Spec("watches: []")))
	r.Stop()
	r.Untouched(after)
	r.Await("Widget a", Has("keep", "spec", "note"))
}

func TestARestartDoesNotWaitForACRDThatWaitsForItsFinalizers(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.Run(widgetSpec("size: integer", "1")+"        later: {dependsOn: [map], object: {apiVersion: v1, kind: ConfigMap, metadata: {name: later}}}\n", r.Cluster.Config)
	r.Apply(widget("a", "{}"))
	r.Await("ConfigMap later")
	r.Stop()
	r.Delete(widgetsCRD)
	r.Engine = testengine.Start(t, r.Spec, engine.Options{Config: r.Proxy.Config, Registry: Registry()})
	r.Gone("ConfigMap later", "ConfigMap a")
}

func TestAnotherOwnersCRDIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	other := strings.NewReplacer("[NS]", "[other]", "name: NS", "name: other").Replace(widgetSpec("size: integer", "1"))
	printed, err := watchwright(t, "crds", "--spec", testengine.SpecFile(t, r.Fill(other)))
	cluster.Must(t, err)
	r.Apply(printed)
	r.Apply(widget("a", "{}"))
	theirs := r.Await(widgetsCRD)

	// One that is as declared is used.
	r.Run(widgetSpec("size: integer", "1"), r.Cluster.Config)
	r.Await("ConfigMap a")
	grown := widgetSpec("size: integer, note: string", "2")
	WantText(t, fmt.Sprint(load(r, grown)), "is not this spec's", `watchwright.dev/declared-by="`+r.NS+`"`)
	renamed := strings.Replace(grown, "kind: Widget\n", "kind: Widget\n    plural: gadgets\n", 1)
	WantText(t, fmt.Sprint(load(r, renamed)), "already serves the kind Widget")
	r.Untouched(theirs)

	r.Patch(widgetsCRD, "metadata: {annotations: {watchwright.dev/declared-by: NS}}")
	cluster.Must(t, load(r, grown))
	r.Await("ConfigMap a", Has("2", "data", "k"))
}

func TestCommandsKnowADeclaredKindWithoutItsCRD(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	file := func(text string) string { return testengine.SpecFile(t, r.Fill(text)) }
	_, err := watchwright(t, "validate", file(widgetSpec("size: integer", "object.spec.szie")))
	WantText(t, fmt.Sprint(err), `Widget has no field spec.szie; did you mean "size"?`)
	_, err = watchwright(t, "validate", file(widgetSpec("size: integer", "1")+"      status: {url: a}\n"))
	WantText(t, fmt.Sprint(err), "Widget has no field status.url")

	spec := file(strings.Replace(widgetSpec("size: integer | default=7 maximum=9", "object.spec.size"), "kind: Widget\n", "kind: Widget\n    plural: gadgets\n", 1))
	out, err := watchwright(t, "rbac", "--spec", spec)
	cluster.Must(t, err)
	WantText(t, out, "- gadgets/status", "- gadgets."+r.NS+".test")
	for _, command := range []string{"plan", "render"} {
		_, err := watchwright(t, command, "--spec", spec, "--kubeconfig", r.Cluster.Kubeconfig)
		cluster.Must(t, err)
	}

	objects := t.TempDir() + "/widget.yaml"
	cluster.Must(t, os.WriteFile(objects, []byte(r.Fill(widget("a", "null"))), 0o600))
	out, err = watchwright(t, "render", "--spec", spec, objects)
	cluster.Must(t, err)
	WantText(t, out, `k: "7"`)
	cluster.Must(t, os.WriteFile(objects, []byte(r.Fill(widget("a", "{size: 10}"))), 0o600))
	_, err = watchwright(t, "render", "--spec", spec, objects)
	WantText(t, fmt.Sprint(err), "spec.size: must be at most 9")
}

// The server must take every form of field, fill in the same defaults, and hand the CRD back as it was declared.
func TestADeclaredSchemaMeansWhatItDoesToTheServer(t *testing.T) {
	t.Parallel()
	text := strings.Replace(widgetSpec(`
      name: string | required=true immutable=true pattern="^\w+$" minLength=1 maxLength=9 description="a name",
      ratio: float | default=0.5 minimum=0 maximum=1e3, mode: 'string | enum="a,b" default=a', level: 'integer | enum=1,2 default=2',
      tags: '[]string | uniqueItems=true default=["a"] maxItems=3', ports: "[]Port | listType=map listMapKey=name", main: Port,
      byName: "map[string]Port", labels: 'map[string]string | default={"b": "<", "a": "1"}', raw: object,
      tls: {enabled: boolean | default=false, issuer: {name: string | default=x}}, odd: integer | validation="self % 2 == 1"`, "1"),
		"kind: Widget\n", "kind: Widget\n    scope: Cluster\n    shortNames: [NS]\n    types: {Port: {name: string | required=true, number: integer | default=80}}\n", 1)
	r := NewScenario(t)
	r.Run(text, r.Cluster.Config)
	const fields = "{name: a, mode: null, ports: [{name: p}], byName: {k: {name: q}}, raw: {any: [1]}}"
	stored := r.Apply(widget("a", fields))

	spec, err := watchconfig.Parse([]byte(r.Spec))
	cluster.Must(t, err)
	offline := &unstructured.Unstructured{}
	cluster.Must(t, offline.UnmarshalJSON(ToJSON(r.Fill(widget("a", fields)))))
	cluster.Must(t, spec.CRDs()[0].Schema().Admit(offline.Object))
	cluster.Must(t, Equal("the spec", fmt.Sprint(offline.Object["spec"]), fmt.Sprint(stored.Object["spec"])))

	r.Stop()
	r.Proxy.Reset()
	r.Start()
	cluster.Must(t, Equal("writes to the CRD", len(r.Proxy.Requests(cluster.On("patch", "customresourcedefinitions"))), 0))
}

func TestAWatchSpecMakesItsCRDAsItsOwnAccount(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	r.Apply(ReadFile(t, "../../deploy/crds/watchspecs.yaml"))
	object := func(fields string) string {
		return r.Fill(testengine.Spec(`
metadata: {name: widgets, namespace: NS}
serviceAccountName: team
kinds: [{apiVersion: NS.test/v1, kind: Widget, spec: {` + fields + `}}]
watches: [{name: widgets, apiVersion: NS.test/v1, kind: Widget, namespaces: [NS]}]`))
	}
	wantStatus := func(part string) {
		t.Helper()
		cluster.Eventually(t, func() error {
			obj, err := r.Cluster.Client(t, watchconfig.APIVersion, watchconfig.Kind, r.NS).Get(t.Context(), "widgets", metav1.GetOptions{})
			if err != nil {
				return err
			}
			status := fmt.Sprint(obj.Object["status"])
			return Equal(part+" is in "+status, strings.Contains(status, part), true)
		})
	}
	first := object("size: integer | default=1")
	r.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: team}}")
	r.Apply(first)
	r.Engine = testengine.Start(t, "watches: []", engine.Options{Config: r.Cluster.Config, Registry: Registry(), WatchSpecs: &engine.WatchSpecs{}})
	wantStatus("watch widgets is Forbidden: CRD widgets." + r.NS + ".test")
	r.Gone(widgetsCRD)

	roles, err := watchwright(t, "rbac", "--spec", testengine.SpecFile(t, first))
	cluster.Must(t, err)
	r.Apply(roles)
	r.Await(widgetsCRD, Has(r.NS+"/widgets", "metadata", "annotations", "watchwright.dev/declared-by"))
	wantStatus("reason:Reconciled")

	r.Apply(object("other: string"))
	wantStatus("spec.size would be dropped")
	r.Apply(widget("a", "{}"))
	r.Await("Widget a", Has("1", "spec", "size"))
}
