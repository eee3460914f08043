package children_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	inPlaceKinds = `children: [{apiVersion: v1, kind: Service, updateStrategy: InPlace}, {apiVersion: v1, kind: Secret, updateStrategy: InPlace},
  {apiVersion: apps/v1, kind: Deployment, updateStrategy: InPlace}, {apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}]`
	podKind = "children: [{apiVersion: v1, kind: Pod, updateStrategy: %s}]"
)

func serviceWith(metadata, ports string) string {
	return "{apiVersion: v1, kind: Service, metadata: {name: s, " + metadata + "}, spec: {clusterIP: None, ports: " + ports + "}}"
}

func deploymentWith(metadata, container string) string {
	return "{apiVersion: apps/v1, kind: Deployment, metadata: {name: app, " + metadata + "}, spec: {selector: {matchLabels: {app: a}}, " +
		"template: {metadata: {labels: {app: a}}, spec: {containers: [{image: a, " + container + "}]}}}}"
}

func podWith(metadata, image string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: p, " + metadata + "}, spec: {tolerations: [{key: ours, operator: Exists}], " +
		"containers: [{name: a, image: " + image + ", resources: {requests: {cpu: 0.5}}}]}}"
}

// lists checks one field of each item in a list.
func lists(want, field string, path ...string) check {
	return func(obj *unstructured.Unstructured) error {
		items, _, _ := unstructured.NestedSlice(obj.Object, path...)
		var got []any
		for _, item := range items {
			got = append(got, item.(map[string]any)[field])
		}
		return equal(strings.Join(path, ".")+"."+field, fmt.Sprint(got), want)
	}
}

var containers = []string{"spec", "template", "spec", "containers"}

// edit takes a JSON patch as YAML.
func (r *rig) edit(what, patch string) *unstructured.Unstructured {
	r.t.Helper()
	client, name := r.locate(what)
	obj, err := client.Patch(r.t.Context(), name, types.JSONPatchType, toJSON(patch), metav1.PatchOptions{FieldManager: "kubectl-edit"})
	cluster.Must(r.t, err)
	return obj
}

// create makes an object as a controller does that does not use server-side apply.
func (r *rig) create(text string) *unstructured.Unstructured {
	r.t.Helper()
	objects, err := cluster.Decode("---\n" + r.fill(text))
	cluster.Must(r.t, err)
	client, _ := r.locate(objects[0].GetKind() + " " + objects[0].GetName())
	obj, err := client.Create(r.t.Context(), objects[0], metav1.CreateOptions{FieldManager: "earlier"})
	cluster.Must(r.t, err)
	return obj
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestAnEditedListKeyIsPutBack(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, inPlaceKinds)
	r.apply(parent("Thing", "p", wanting(serviceWith("", "[{port: 80}]"))))
	r.await("Service s")
	r.edit("Service s", "[{op: replace, path: /spec/ports/0/port, value: 81}]")
	r.await("Service s", lists("[80]", "port", "spec", "ports"))
	r.warned("p", "FieldsRemoved", "port=81")

	// What the repair wrote is removed like anything else when it is no longer desired.
	r.apply(parent("Thing", "p", wanting(serviceWith("", "[{name: web, port: 90}]"))))
	r.await("Service s", lists("[90]", "port", "spec", "ports"))
	r.edit("Service s", "[{op: replace, path: /spec/ports/0/port, value: 91}, {op: add, path: /spec/ports/-, value: {name: theirs, port: 9000}}]")
	r.await("Service s", lists("[9000 90]", "port", "spec", "ports"))
	r.restsAcrossRestart()
}

func TestAdoptedChildrenFollowTheHook(t *testing.T) {
	r := newHookRig(t, fromSpec)
	objects := func(metadata, port, container, keys string) []string {
		return []string{
			serviceWith(metadata, "[{name: web, port: "+port+"}]"), deploymentWith(metadata, "name: "+container),
			"{apiVersion: v1, kind: Secret, metadata: {name: s, " + metadata + "}, stringData: {" + keys + "}}",
		}
	}
	thing := r.apply(parent("Thing", "p", wanting(objects("", "80", "old", "a: a, b: b")...)))
	for _, text := range objects("labels: {controller-uid: selected-by}, "+controlledBy(thing), "80", "old", "a: a, b: b") {
		r.create(text)
	}
	r.edit("Secret s", "[{op: add, path: /data/theirs, value: YQ==}]")
	before := r.edit("Deployment app", "[{op: replace, path: /spec/replicas, value: 5}]")
	r.serve(things, inPlaceKinds)
	r.await("Thing p", upToDate)
	r.restsAcrossRestart()
	r.await("Deployment app", has(fmt.Sprint(before.Object["spec"]), "spec"), has("selected-by", "metadata", "labels", "controller-uid"))

	r.apply(parent("Thing", "p", wanting(objects("", "81", "new", "a: a")...)))
	r.await("Service s", lists("[81]", "port", "spec", "ports"))
	r.await("Deployment app", lists("[new]", "name", containers...), has("5", "spec", "replicas"))
	r.await("Secret s", has("map[a:YQ== theirs:YQ==]", "data"))
	cluster.Must(t, equal("Warning Events", strings.Count(r.events(), "Warning"), 0))
}

func TestAnAddedTolerationIsNoDrift(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"Recreate", "InPlace"} {
		for _, adopted := range []bool{false, true} {
			t.Run(fmt.Sprint(strategy, " adopted=", adopted), func(t *testing.T) {
				const toleration = "[{op: add, path: /spec/tolerations/-, value: {key: %s, operator: Exists}}]"
				r := newHookRig(t, fromSpec)
				thing := r.apply(parent("Thing", "p", wanting(podWith("", "one"))))
				var first *unstructured.Unstructured
				if adopted {
					r.create(podWith(controlledBy(thing), "one"))
					first = r.edit("Pod p", fmt.Sprintf(toleration, "early"))
				}
				r.serve(things, fmt.Sprintf(podKind, strategy))
				r.await("Thing p", upToDate)
				r.settle()
				if adopted {
					r.await("Pod p", has(string(first.GetUID()), "metadata", "uid"))
				}
				pod := r.edit("Pod p", fmt.Sprintf(toleration, "theirs"))
				r.shown(func(c call) error {
					return equal("version", c.Children["Pod.v1"]["p"].GetResourceVersion(), pod.GetResourceVersion())
				})
				r.restsAcrossRestart()
				r.untouched(pod)
				cluster.Must(t, equal("Events", r.events(), ""))

				r.apply(parent("Thing", "p", wanting(podWith("", "two"))))
				updated := r.await("Pod p", lists("[two]", "image", "spec", "containers"))
				cluster.Must(t, equal("replaced", updated.GetUID() != pod.GetUID(), strategy == "Recreate"))
			})
		}
	}
}

func TestAListThatCannotShrinkIsReported(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, fmt.Sprintf(podKind, "InPlace"))
	r.apply(parent("Thing", "p", wanting(podWith("", "one, args: [a, b]"))))
	pod := r.await("Pod p")
	r.apply(parent("Thing", "p", wanting(podWith("", "one, args: [a]"))))
	r.warned("p", "SyncFailed", "pod updates may not change")
	r.untouched(pod)
}

func TestChildrenThatApplyRefusesAreStillManaged(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, inPlaceKinds)
	env := func(want string) check {
		return func(obj *unstructured.Unstructured) error {
			list, _, _ := unstructured.NestedSlice(obj.Object, containers...)
			return lists(want, "value", "env")(&unstructured.Unstructured{Object: list[0].(map[string]any)})
		}
	}
	const misspelt = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: v}, imutable: true}"
	for _, step := range []struct{ env, want string }{
		{"[{name: A, value: a}, {name: A, value: b}, {name: C, value: c}]", "[a b c]"},
		{"[{name: A, value: a}, {name: A, value: d}]", "[a d]"},
		{"[{name: B, value: e}]", "[e]"},
		{"[{name: B, value: e}, {name: B, value: f}]", "[e f]"},
	} {
		r.apply(parent("Thing", "p", wanting(deploymentWith("", "name: a, env: "+step.env), misspelt)))
		r.await("Deployment app", env(step.want))
	}
	r.await("Secret s", has("map[k:dg==]", "data"))
	r.warned("p", "ApplyRefused", "duplicate entries")
	r.edit("Deployment app", "[{op: replace, path: /spec/template/spec/containers/0/env/1/value, value: drifted}]")
	r.await("Deployment app", env("[e f]"))
	r.restsAcrossRestart()
}

func TestEveryDeletionHasAnEvent(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, "children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: Recreate}]")
	const pruned = 30 // More than one object's burst of Events.
	all := []string{configMap("replaced", "1")}
	for i := range pruned {
		all = append(all, configMap(fmt.Sprint("pruned-", i), "1"))
	}
	r.apply(parent("Thing", "p", wanting(all...)))
	r.await("Thing p", upToDate)
	r.apply(parent("Thing", "p", wanting(configMap("replaced", "2"))))
	r.await("Thing p", upToDate)
	events := r.events()
	cluster.Must(t, equal("Events about children", strings.Count(events, " Normal Deleted: "), pruned+1))
	wantText(t, events, "p Normal ChildrenDeleted: Deleted ConfigMap "+r.ns+"/replaced (it differs", "(it is no longer desired) and 26 more")
}

func TestRequestsDoNotGrowWithTheChildren(t *testing.T) {
	r := newHookRig(t, func(c call, _ http.ResponseWriter, _ *http.Request) string {
		var all []string
		size, _, _ := unstructured.NestedInt64(c.Parent.Object, "spec", "size")
		for i := range size {
			all = append(all, configMap(fmt.Sprint(c.Parent.GetName(), "-", i), "1"))
		}
		return fmt.Sprintf("{status: {ready: %d}, children: [%s]}", len(c.Children["ConfigMap.v1"]), strings.Join(all, ", "))
	})
	r.serve(things, configMaps)
	r.apply(parent("Thing", "first", "{size: 1}")) // It starts the watch on ConfigMaps.
	r.await("Thing first", has("1", "status", "ready"))
	r.WaitSynced()
	// requests leaves out the reads that the engine sends when a loaded server is slow to deliver an event for a write.
	requests := func(change func()) string {
		r.settle()
		r.proxy.Reset()
		change()
		r.settle()
		counts := map[string]int{}
		written := map[string]bool{}
		for _, req := range r.proxy.Requests(nil) {
			if req.Verb != "get" || !written[req.Name] {
				counts[req.Verb+" "+req.Resource+req.Subresource]++
			}
			written[req.Name] = written[req.Name] || cluster.Writes(req)
		}
		return fmt.Sprint(counts)
	}
	for _, size := range []int{5, 50} {
		name := fmt.Sprint("of", size)
		cluster.Must(t, equal("requests for a new parent", requests(func() {
			r.apply(parent("Thing", name, fmt.Sprintf("{size: %d}", size)))
			r.await("Thing "+name, has(fmt.Sprint(size), "status", "ready"))
		}), fmt.Sprintf("map[apply configmaps:%d patch things:2 patch thingsstatus:2]", size)))
		cluster.Must(t, equal("requests for an edit", requests(func() {
			r.patch("ConfigMap "+name+"-3", "data: {k: drifted}")
			r.await("ConfigMap "+name+"-3", has("1", "data", "k"))
		}), "map[apply configmaps:1]"))
	}
}

// A new parent takes a name to be free if the cache lacks it.
func TestANewParentLeavesATakenNameAlone(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, configMaps)
	r.apply(parent("Thing", "first", wanting(configMap("first", "1"))))
	r.await("Thing first", upToDate)
	r.WaitSynced()
	theirs := r.apply(configMap("taken", "theirs"))
	r.apply(parent("Thing", "p", wanting(configMap("taken", "1"))))
	r.warned("p", "SyncFailed", "not made for this parent")
	r.await("Thing p", has("<nil>", "metadata", "annotations", r.inventoryKey()))
	r.untouched(theirs)
}
