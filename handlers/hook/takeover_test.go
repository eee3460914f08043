package hook_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/cli/hookcmd"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

// createAsMetacontroller creates a child as Metacontroller does: with a plain create under its own field manager, a copy of
// the desired object in an annotation, and a controller owner reference.
func createAsMetacontroller(r *Scenario, owner *unstructured.Unstructured, text string, addLabels, addAnnotations labels.Set) *unstructured.Unstructured {
	r.T.Helper()
	obj := &unstructured.Unstructured{}
	cluster.Must(r.T, obj.UnmarshalJSON(ToJSON(text)))
	obj.SetLabels(labels.Merge(obj.GetLabels(), addLabels))
	obj.SetAnnotations(addAnnotations)
	lastApplied, err := obj.MarshalJSON()
	cluster.Must(r.T, err)
	obj.SetAnnotations(labels.Merge(addAnnotations, labels.Set{"metacontroller.k8s.io/last-applied-configuration": string(lastApplied)}))
	obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())})
	obj, err = r.Cluster.Client(r.T, obj.GetAPIVersion(), obj.GetKind(), r.NS).Create(r.T.Context(), obj, metav1.CreateOptions{FieldManager: "metacontroller"})
	cluster.Must(r.T, err)
	return obj
}

// convert runs watchwright convert against the cluster, and returns the spec.
func convert(r *Scenario, files ...string) string {
	r.T.Helper()
	kubeconfig, err := r.Cluster.WriteKubeconfig(r.Cluster.Config)
	cluster.Must(r.T, err)
	var out, warnings bytes.Buffer
	root := &cobra.Command{}
	hookcmd.Add(root, Registry())
	root.SetArgs(append([]string{"convert", "--kubeconfig", kubeconfig}, files...))
	root.SetOut(&out)
	root.SetErr(&warnings)
	cluster.Must(r.T, root.ExecuteContext(r.T.Context()))
	cluster.Must(r.T, Equal("warnings", warnings.String(), ""))
	return out.String()
}

func sameObject(old *unstructured.Unstructured) Check {
	return Has(string(old.GetUID()), "metadata", "uid")
}

func TestHookTakesOverFromMetacontroller(t *testing.T) {
	service := func(port string) string {
		return "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: " + port + "}]}}"
	}
	wants := func(image, port, keys string) string {
		spec := Wanting(PodRunning("a", image), PodRunning("b", image), service(port), "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: "+keys+"}")
		return strings.Replace(spec, "{", "{finalize: {finalized: true}, ", 1)
	}
	r := NewHookScenario(t, FromSpec)
	r.Server.Start()
	for _, kind := range []string{"Composite", "Decorator"} {
		r.Apply(strings.NewReplacer("widgets", strings.ToLower(kind)+"controllers", "Widget", kind+"Controller", "NS.test", "metacontroller.k8s.io",
			"Namespaced", "Cluster", "name: v1,", "name: v1alpha1,", "metadata: {", "metadata: {annotations: {api-approved.kubernetes.io: unapproved}, ").Replace(WidgetCRD))
	}
	r.Apply(strings.ReplaceAll(`{apiVersion: metacontroller.k8s.io/v1alpha1, kind: CompositeController, metadata: {name: NS}, spec: {
  generateSelector: true,
  parentResource: {apiVersion: children.test/v1, resource: things, labelSelector: {matchLabels: {test: NS}}},
  childResources: [
    {apiVersion: v1, resource: pods, updateStrategy: {method: RollingRecreate, statusChecks: {conditions: [{type: Ready, status: 'True'}]}}},
    {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}},
    {apiVersion: v1, resource: secrets, updateStrategy: {method: InPlace}}],
  hooks: {sync: {webhook: {url: 'HOOK/sync'}}, finalize: {webhook: {url: 'HOOK/finalize'}}}}}`, "HOOK", r.Server.URL))
	newParent := func(name, spec string) (*unstructured.Unstructured, labels.Set) {
		thing := r.Apply(strings.Replace(Parent("Thing", name+", finalizers: [metacontroller.io/compositecontroller-NS]", spec), "managed: 'yes'", "test: NS", 1))
		return thing, labels.Set{"controller-uid": string(thing.GetUID())}
	}
	thing, selector := newParent("p", wants("one", "80", "{kept: a, dropped: b}"))
	inherited := map[string]*unstructured.Unstructured{}
	for what, text := range map[string]string{
		"Pod a": PodRunning("a", "one"), "Pod b": PodRunning("b", "one"), "Service web": service("80"),
		"Secret s": "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {kept: a, dropped: b}}",
	} {
		inherited[what] = createAsMetacontroller(r.Scenario, thing, text, selector, nil)
	}
	r.ReportReady("Pod a", "True", "")
	r.ReportReady("Pod b", "True", "")
	createAsMetacontroller(r.Scenario, thing, PodRunning("unwanted", "one"), selector, nil)
	serverSide := &unstructured.Unstructured{}
	cluster.Must(t, serverSide.UnmarshalJSON(ToJSON(PodRunning("applied-on-the-server, "+ControlledBy(thing), "one"))))
	_, err := r.Cluster.Client(t, "v1", "Pod", r.NS).Apply(t.Context(), serverSide.GetName(), serverSide, metav1.ApplyOptions{FieldManager: "metacontroller"})
	cluster.Must(t, err)
	ofAnotherTool := r.Apply("{apiVersion: v1, kind: Secret, metadata: {name: of-another-tool, " + ControlledBy(thing) + "}}")
	attachment := createAsMetacontroller(r.Scenario, thing, PodRunning("attachment", "one"), nil, labels.Set{"metacontroller.k8s.io/decorator-controller": "another"})
	deleted, deletedSelector := newParent("deleted", "{finalize: {finalized: true}}")
	createAsMetacontroller(r.Scenario, deleted, PodRunning("of-deleted", "one"), deletedSelector, nil)
	r.Delete("Thing deleted")

	// Take over.
	spec := convert(r.Scenario)
	r.Run(spec, r.LeastRights(spec))
	r.Await("Thing p", UpToDate, RolledOut, Has(r.Fill("[children.watchwright.dev/NS]"), "metadata", "finalizers"))
	r.Holds(2)
	r.Alive("Pod unwanted", "Pod applied-on-the-server")
	r.Confirm()
	r.Gone("Pod unwanted", "Pod applied-on-the-server", "Thing deleted", "Pod of-deleted")
	cluster.Must(t, Equal("sent to the finalize hook", r.CallsTo("/finalize")[0].Children.String(), "map[Pod.v1:[of-deleted] Secret.v1:[] Service.v1:[]]"))
	r.RestsAcrossRestart()
	labelled := Has(string(thing.GetUID()), "metadata", "labels", "controller-uid")
	for what, old := range inherited {
		r.Await(what, sameObject(old), labelled, Has(r.NS, "metadata", "labels", "watchwright.dev/handler"))
	}

	// Change and roll.
	b := r.Await("Pod b")
	r.Patch("Thing p", "spec: "+wants("two", "81", "{kept: a}"))
	r.Await("Service web", sameObject(inherited["Service web"]), Has("[map[name:http port:81 protocol:TCP targetPort:81]]", "spec", "ports"))
	r.Await("Secret s", Has("map[kept:YQ==]", "data"), Has("<nil>", "metadata", "annotations", "metacontroller.k8s.io/last-applied-configuration"))
	r.Await("Pod a", Runs("two"), Replaces(inherited["Pod a"]), labelled)
	r.Await("Thing p", Updated("False RolloutWaiting: Pod a has no Ready condition"))
	r.Untouched(b, attachment, ofAnotherTool)
	r.ReportReady("Pod a", "True", "")
	r.Await("Pod b", Runs("two"), Replaces(b))

	// Delete.
	r.Delete("Thing p")
	r.Gone("Thing p", "Pod a", "Pod b", "Service web", "Secret s")
}

func TestHookTakesOverFromADecoratorController(t *testing.T) {
	r := NewHookScenario(t, func(c Call, _ http.ResponseWriter, _ *http.Request) string {
		if c.Finalizing {
			return "{finalized: true, attachments: []}"
		}
		return "{attachments: [" + PodRunning(c.Object.GetName(), "one") + "]}"
	})
	r.Server.Start()
	file, err := r.Cluster.WriteFile("controller", ToJSON(r.Fill(fmt.Sprintf(`{apiVersion: metacontroller.k8s.io/v1alpha1, kind: DecoratorController,
  metadata: {name: NS}, spec: {
    resources: [{apiVersion: children.test/v1, resource: things, annotationSelector: {matchAnnotations: {test: NS}}}],
    attachments: [{apiVersion: v1, resource: pods, updateStrategy: {method: Recreate}}],
    hooks: {sync: {webhook: {url: '%[1]s/sync'}}, finalize: {webhook: {url: '%[1]s/finalize'}}}}}`, r.Server.URL))))
	cluster.Must(t, err)
	const finalizer = ", finalizers: [metacontroller.io/decoratorcontroller-NS]"
	by := func(name string) labels.Set { return labels.Set{"metacontroller.k8s.io/decorator-controller": name} }
	thing := r.Apply(Parent("Thing", "p, annotations: {test: NS}"+finalizer, "{}"))
	wanted := createAsMetacontroller(r.Scenario, thing, PodRunning("p", "one"), nil, by(r.NS))
	createAsMetacontroller(r.Scenario, thing, PodRunning("unwanted", "one"), nil, by(r.NS))
	ofAnother := createAsMetacontroller(r.Scenario, thing, PodRunning("of-another", "one"), nil, by("another"))
	ofComposite := createAsMetacontroller(r.Scenario, thing, PodRunning("of-composite", "one"), nil, nil)
	createAsMetacontroller(r.Scenario, r.Apply(Parent("Thing", "left"+finalizer, "{}")), PodRunning("left", "one"), nil, by(r.NS))
	unselected := r.Apply(Parent("Thing", "unselected", "{}"))

	spec := convert(r.Scenario, file)
	r.Run(spec, r.LeastRights(spec))
	r.Holds(2) // The Pod that is not desired, and the finalize hook of the parent that is not selected.
	r.Alive("Pod unwanted", "Pod left")
	r.Confirm()
	r.Gone("Pod unwanted", "Pod left")
	r.Await("Thing left", NoFinalizer)
	r.Await("Thing p", Has(r.Fill("[children.watchwright.dev/NS]"), "metadata", "finalizers"))
	r.RestsAcrossRestart()
	r.Await("Pod p", sameObject(wanted), Has(r.NS, "metadata", "labels", "watchwright.dev/handler"))

	r.Patch("Thing p", "metadata: {annotations: {test: null}}")
	r.Gone("Pod p")
	r.Await("Thing p", NoFinalizer)
	r.Untouched(ofAnother, ofComposite, unselected)
}

func TestHookKeepsAnInheritedControllerUIDLabel(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	thing := r.Apply(Parent("Thing", "p", Wanting(PodRunning("old", "one"), PodRunning("new", "one"))))
	old := createAsMetacontroller(r.Scenario, thing, PodRunning("old", "one"), labels.Set{"controller-uid": string(thing.GetUID())}, nil)
	r.Serve(Things, "takeOver: old, children: [{apiVersion: v1, kind: Pod, updateStrategy: Recreate}]")
	r.Await("Pod new", Has("<nil>", "metadata", "labels", "controller-uid"))
	r.Await("Thing p", UpToDate)
	r.RestsAcrossRestart()
	r.Await("Pod old", sameObject(old), Has(string(thing.GetUID()), "metadata", "labels", "controller-uid"))
	cluster.Must(t, Equal("the controller's name", r.CallsTo("/sync")[0].Controller.GetName(), "old"))
}

func TestHookCanGoBackToMetacontrollerAndReturn(t *testing.T) {
	const lastApplied = "metacontroller.k8s.io/last-applied-configuration"
	secret := func(keys string) string {
		return "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: " + keys + "}"
	}
	r := NewHookScenario(t, FromSpec)
	thing := r.Apply(Parent("Thing", "p", Wanting(PodRunning("old", "one"), PodRunning("new, labels: {}", "'<one>'"), secret("{a: a}"))))
	old := createAsMetacontroller(r.Scenario, thing, PodRunning("old, namespace: "+r.NS, "one"), nil, nil)
	createAsMetacontroller(r.Scenario, thing, secret("{a: a}"), nil, nil)
	const kinds = "children: [{apiVersion: v1, kind: Pod, updateStrategy: Recreate}, {apiVersion: v1, kind: Secret, updateStrategy: InPlace}]"
	r.Serve(Things, "takeOver: old, "+kinds)
	// These are the bytes that Metacontroller compares.
	made := r.Await("Pod new", Has(r.Fill(`{"apiVersion":"v1","kind":"Pod","metadata":{"labels":{},"name":"new","namespace":"NS"},`+
		`"spec":{"containers":[{"image":"\u003cone\u003e","name":"a"}]}}`), "metadata", "annotations", lastApplied))
	r.Await("Thing p", UpToDate)
	r.RestsAcrossRestart()
	r.Await("Pod old", sameObject(old), Has(r.Fill(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"old","namespace":"NS"},`+
		`"spec":{"containers":[{"image":"one","name":"a"}]}}`), "metadata", "annotations", lastApplied))

	// Metacontroller has the parent back. It adds a key, and replaces a Pod. The hook has dropped both by the time we return.
	r.Stop()
	client, name := r.Locate("Secret s")
	_, err := client.Patch(t.Context(), name, types.MergePatchType, ToJSON("stringData: {b: b}"), metav1.PatchOptions{FieldManager: "metacontroller"})
	cluster.Must(t, err)
	r.Delete("Pod old")
	createAsMetacontroller(r.Scenario, thing, PodRunning("old", "two"), nil, nil)
	r.Patch("Thing p", "spec: "+Wanting(PodRunning("new, labels: {}", "'<one>'"), secret("{a: a}")))
	r.Start()
	r.Await("Secret s", Has("map[a:YQ==]", "data"))
	r.Holds(1)
	r.Confirm()
	r.Gone("Pod old")

	// Without takeOver, the annotation is no reason to replace a Pod.
	r.Edit(r.SpecFor(Things, kinds))
	r.Patch("Thing p", "spec: "+Wanting(strings.Replace(PodRunning("new", "'<one>'"), "spec: {", "spec: {restartPolicy: Always, ", 1), secret("{a: a}")))
	r.Await("Thing p", UpToDate)
	r.RestsAcrossRestart()
	r.Await("Pod new", sameObject(made))
}
