package children_test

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

	"github.com/watchwright/watchwright/cli/hookcmd"
	"github.com/watchwright/watchwright/test/cluster"
)

// createAsMetacontroller creates a child as Metacontroller does: with a plain create under its own field manager, a copy of
// the desired object in an annotation, and a controller owner reference.
func (r *rig) createAsMetacontroller(owner *unstructured.Unstructured, text string, addLabels, addAnnotations labels.Set) *unstructured.Unstructured {
	r.t.Helper()
	obj := &unstructured.Unstructured{}
	cluster.Must(r.t, obj.UnmarshalJSON(toJSON(text)))
	obj.SetLabels(labels.Merge(obj.GetLabels(), addLabels))
	obj.SetAnnotations(addAnnotations)
	lastApplied, err := obj.MarshalJSON()
	cluster.Must(r.t, err)
	obj.SetAnnotations(labels.Merge(addAnnotations, labels.Set{"metacontroller.k8s.io/last-applied-configuration": string(lastApplied)}))
	obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())})
	obj, err = c.Client(r.t, obj.GetAPIVersion(), obj.GetKind(), r.ns).Create(r.t.Context(), obj, metav1.CreateOptions{FieldManager: "metacontroller"})
	cluster.Must(r.t, err)
	return obj
}

// convert runs watchwright convert against the cluster, and returns the spec.
func (r *rig) convert(files ...string) string {
	r.t.Helper()
	kubeconfig, err := c.WriteKubeconfig(c.Config)
	cluster.Must(r.t, err)
	var out, warnings bytes.Buffer
	root := &cobra.Command{}
	hookcmd.Add(root, registry())
	root.SetArgs(append([]string{"convert", "--kubeconfig", kubeconfig}, files...))
	root.SetOut(&out)
	root.SetErr(&warnings)
	cluster.Must(r.t, root.ExecuteContext(r.t.Context()))
	cluster.Must(r.t, equal("warnings", warnings.String(), ""))
	return out.String()
}

func sameObject(old *unstructured.Unstructured) check {
	return has(string(old.GetUID()), "metadata", "uid")
}

func TestHookTakesOverFromMetacontroller(t *testing.T) {
	service := func(port string) string {
		return "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: " + port + "}]}}"
	}
	wants := func(image, port, keys string) string {
		spec := wanting(podRunning("a", image), podRunning("b", image), service(port), "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: "+keys+"}")
		return strings.Replace(spec, "{", "{finalize: {finalized: true}, ", 1)
	}
	r := newHookRig(t, fromSpec)
	r.server.Start()
	for _, kind := range []string{"Composite", "Decorator"} {
		r.apply(strings.NewReplacer("widgets", strings.ToLower(kind)+"controllers", "Widget", kind+"Controller", "NS.test", "metacontroller.k8s.io",
			"Namespaced", "Cluster", "name: v1,", "name: v1alpha1,", "metadata: {", "metadata: {annotations: {api-approved.kubernetes.io: unapproved}, ").Replace(widgetCRD))
	}
	r.apply(strings.ReplaceAll(`{apiVersion: metacontroller.k8s.io/v1alpha1, kind: CompositeController, metadata: {name: NS}, spec: {
  generateSelector: true,
  parentResource: {apiVersion: children.test/v1, resource: things, labelSelector: {matchLabels: {test: NS}}},
  childResources: [
    {apiVersion: v1, resource: pods, updateStrategy: {method: RollingRecreate, statusChecks: {conditions: [{type: Ready, status: 'True'}]}}},
    {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}},
    {apiVersion: v1, resource: secrets, updateStrategy: {method: InPlace}}],
  hooks: {sync: {webhook: {url: 'HOOK/sync'}}, finalize: {webhook: {url: 'HOOK/finalize'}}}}}`, "HOOK", r.server.URL))
	newParent := func(name, spec string) (*unstructured.Unstructured, labels.Set) {
		thing := r.apply(strings.Replace(parent("Thing", name+", finalizers: [metacontroller.io/compositecontroller-NS]", spec), "managed: 'yes'", "test: NS", 1))
		return thing, labels.Set{"controller-uid": string(thing.GetUID())}
	}
	thing, selector := newParent("p", wants("one", "80", "{kept: a, dropped: b}"))
	inherited := map[string]*unstructured.Unstructured{}
	for what, text := range map[string]string{
		"Pod a": podRunning("a", "one"), "Pod b": podRunning("b", "one"), "Service web": service("80"),
		"Secret s": "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {kept: a, dropped: b}}",
	} {
		inherited[what] = r.createAsMetacontroller(thing, text, selector, nil)
	}
	r.reportReady("Pod a", "True", "")
	r.reportReady("Pod b", "True", "")
	r.createAsMetacontroller(thing, podRunning("unwanted", "one"), selector, nil)
	serverSide := &unstructured.Unstructured{}
	cluster.Must(t, serverSide.UnmarshalJSON(toJSON(podRunning("applied-on-the-server, "+controlledBy(thing), "one"))))
	_, err := c.Client(t, "v1", "Pod", r.ns).Apply(t.Context(), serverSide.GetName(), serverSide, metav1.ApplyOptions{FieldManager: "metacontroller"})
	cluster.Must(t, err)
	ofAnotherTool := r.apply("{apiVersion: v1, kind: Secret, metadata: {name: of-another-tool, " + controlledBy(thing) + "}}")
	attachment := r.createAsMetacontroller(thing, podRunning("attachment", "one"), nil, labels.Set{"metacontroller.k8s.io/decorator-controller": "another"})
	deleted, deletedSelector := newParent("deleted", "{finalize: {finalized: true}}")
	r.createAsMetacontroller(deleted, podRunning("of-deleted", "one"), deletedSelector, nil)
	r.delete("Thing deleted")

	// Take over.
	spec := r.convert()
	r.run(spec, r.leastRights(spec))
	r.await("Thing p", upToDate, rolledOut, has(r.fill("[children.watchwright.dev/NS]"), "metadata", "finalizers"))
	r.gone("Pod unwanted", "Pod applied-on-the-server", "Thing deleted", "Pod of-deleted")
	cluster.Must(t, equal("sent to the finalize hook", r.callsTo("/finalize")[0].Children.String(), "map[Pod.v1:[of-deleted] Secret.v1:[] Service.v1:[]]"))
	r.restsAcrossRestart()
	labelled := has(string(thing.GetUID()), "metadata", "labels", "controller-uid")
	for what, old := range inherited {
		r.await(what, sameObject(old), labelled, has(r.ns, "metadata", "labels", "watchwright.dev/handler"))
	}

	// Change and roll.
	b := r.await("Pod b")
	r.patch("Thing p", "spec: "+wants("two", "81", "{kept: a}"))
	r.await("Service web", sameObject(inherited["Service web"]), has("[map[name:http port:81 protocol:TCP targetPort:81]]", "spec", "ports"))
	r.await("Secret s", has("map[kept:YQ==]", "data"), has("<nil>", "metadata", "annotations", "metacontroller.k8s.io/last-applied-configuration"))
	r.await("Pod a", runs("two"), replaces(inherited["Pod a"]), labelled)
	r.await("Thing p", updated("False RolloutWaiting: Pod a has no Ready condition"))
	r.untouched(b, attachment, ofAnotherTool)
	r.reportReady("Pod a", "True", "")
	r.await("Pod b", runs("two"), replaces(b))

	// Delete.
	r.delete("Thing p")
	r.gone("Thing p", "Pod a", "Pod b", "Service web", "Secret s")
}

func TestHookTakesOverFromADecoratorController(t *testing.T) {
	r := newHookRig(t, func(c call, _ http.ResponseWriter, _ *http.Request) string {
		if c.Finalizing {
			return "{finalized: true, attachments: []}"
		}
		return "{attachments: [" + podRunning(c.Object.GetName(), "one") + "]}"
	})
	r.server.Start()
	file, err := c.WriteFile("controller", toJSON(r.fill(fmt.Sprintf(`{apiVersion: metacontroller.k8s.io/v1alpha1, kind: DecoratorController,
  metadata: {name: NS}, spec: {
    resources: [{apiVersion: children.test/v1, resource: things, annotationSelector: {matchAnnotations: {test: NS}}}],
    attachments: [{apiVersion: v1, resource: pods, updateStrategy: {method: Recreate}}],
    hooks: {sync: {webhook: {url: '%[1]s/sync'}}, finalize: {webhook: {url: '%[1]s/finalize'}}}}}`, r.server.URL))))
	cluster.Must(t, err)
	const finalizer = ", finalizers: [metacontroller.io/decoratorcontroller-NS]"
	by := func(name string) labels.Set { return labels.Set{"metacontroller.k8s.io/decorator-controller": name} }
	thing := r.apply(parent("Thing", "p, annotations: {test: NS}"+finalizer, "{}"))
	wanted := r.createAsMetacontroller(thing, podRunning("p", "one"), nil, by(r.ns))
	r.createAsMetacontroller(thing, podRunning("unwanted", "one"), nil, by(r.ns))
	ofAnother := r.createAsMetacontroller(thing, podRunning("of-another", "one"), nil, by("another"))
	ofComposite := r.createAsMetacontroller(thing, podRunning("of-composite", "one"), nil, nil)
	r.createAsMetacontroller(r.apply(parent("Thing", "left"+finalizer, "{}")), podRunning("left", "one"), nil, by(r.ns))
	unselected := r.apply(parent("Thing", "unselected", "{}"))

	spec := r.convert(file)
	r.run(spec, r.leastRights(spec))
	r.gone("Pod unwanted", "Pod left")
	r.await("Thing left", noFinalizer)
	r.await("Thing p", has(r.fill("[children.watchwright.dev/NS]"), "metadata", "finalizers"))
	r.restsAcrossRestart()
	r.await("Pod p", sameObject(wanted), has(r.ns, "metadata", "labels", "watchwright.dev/handler"))

	r.patch("Thing p", "metadata: {annotations: {test: null}}")
	r.gone("Pod p")
	r.await("Thing p", noFinalizer)
	r.untouched(ofAnother, ofComposite, unselected)
}

func TestHookKeepsAnInheritedControllerUIDLabel(t *testing.T) {
	r := newHookRig(t, fromSpec)
	thing := r.apply(parent("Thing", "p", wanting(podRunning("old", "one"), podRunning("new", "one"))))
	old := r.createAsMetacontroller(thing, podRunning("old", "one"), labels.Set{"controller-uid": string(thing.GetUID())}, nil)
	r.serve(things, "takeOver: old, children: [{apiVersion: v1, kind: Pod, updateStrategy: Recreate}]")
	r.await("Pod new", has("<nil>", "metadata", "labels", "controller-uid"))
	r.await("Thing p", upToDate)
	r.restsAcrossRestart()
	r.await("Pod old", sameObject(old), has(string(thing.GetUID()), "metadata", "labels", "controller-uid"))
	cluster.Must(t, equal("the controller's name", r.callsTo("/sync")[0].Controller.GetName(), "old"))
}
