package children_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/watchwright/watchwright/test/childrentest"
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
func lists(want, field string, path ...string) Check {
	return func(obj *unstructured.Unstructured) error {
		items, _, _ := unstructured.NestedSlice(obj.Object, path...)
		var got []any
		for _, item := range items {
			got = append(got, item.(map[string]any)[field])
		}
		return Equal(strings.Join(path, ".")+"."+field, fmt.Sprint(got), want)
	}
}

var containers = []string{"spec", "template", "spec", "containers"}

// edit takes a JSON patch as YAML.
func edit(r *Scenario, what, patch string) *unstructured.Unstructured {
	r.T.Helper()
	client, name := r.Locate(what)
	obj, err := client.Patch(r.T.Context(), name, types.JSONPatchType, ToJSON(patch), metav1.PatchOptions{FieldManager: "kubectl-edit"})
	cluster.Must(r.T, err)
	return obj
}

// create makes an object as a controller does that does not use server-side apply.
func create(r *Scenario, text string) *unstructured.Unstructured {
	r.T.Helper()
	objects, err := cluster.Decode("---\n" + r.Fill(text))
	cluster.Must(r.T, err)
	client, _ := r.Locate(objects[0].GetKind() + " " + objects[0].GetName())
	obj, err := client.Create(r.T.Context(), objects[0], metav1.CreateOptions{FieldManager: "earlier"})
	cluster.Must(r.T, err)
	return obj
}

func TestAnEditedListKeyIsPutBack(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, inPlaceKinds)
	r.Apply(Parent("Thing", "p", Wanting(serviceWith("", "[{port: 80}]"))))
	r.Await("Service s")
	edit(r.Scenario, "Service s", "[{op: replace, path: /spec/ports/0/port, value: 81}]")
	r.Await("Service s", lists("[80]", "port", "spec", "ports"))
	r.Warned("p", "FieldsRemoved", "port=81")

	// What the repair wrote is removed like anything else when it is no longer desired.
	r.Apply(Parent("Thing", "p", Wanting(serviceWith("", "[{name: web, port: 90}]"))))
	r.Await("Service s", lists("[90]", "port", "spec", "ports"))
	edit(r.Scenario, "Service s", "[{op: replace, path: /spec/ports/0/port, value: 91}, {op: add, path: /spec/ports/-, value: {name: theirs, port: 9000}}]")
	r.Await("Service s", lists("[9000 90]", "port", "spec", "ports"))
	r.RestsAcrossRestart()
}

func TestAdoptedChildrenFollowTheHook(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	objects := func(metadata, port, container, keys string) []string {
		return []string{
			serviceWith(metadata, "[{name: web, port: "+port+"}]"), deploymentWith(metadata, "name: "+container),
			"{apiVersion: v1, kind: Secret, metadata: {name: s, " + metadata + "}, stringData: {" + keys + "}}",
		}
	}
	thing := r.Apply(Parent("Thing", "p", Wanting(objects("", "80", "old", "a: a, b: b")...)))
	for _, text := range objects("labels: {controller-uid: selected-by}, "+ControlledBy(thing), "80", "old", "a: a, b: b") {
		create(r.Scenario, text)
	}
	edit(r.Scenario, "Secret s", "[{op: add, path: /data/theirs, value: YQ==}]")
	before := edit(r.Scenario, "Deployment app", "[{op: replace, path: /spec/replicas, value: 5}]")
	r.Serve(Things, inPlaceKinds)
	r.Await("Thing p", UpToDate)
	r.RestsAcrossRestart()
	r.Await("Deployment app", Has(fmt.Sprint(before.Object["spec"]), "spec"), Has("selected-by", "metadata", "labels", "controller-uid"))

	r.Apply(Parent("Thing", "p", Wanting(objects("", "81", "new", "a: a")...)))
	r.Await("Service s", lists("[81]", "port", "spec", "ports"))
	r.Await("Deployment app", lists("[new]", "name", containers...), Has("5", "spec", "replicas"))
	r.Await("Secret s", Has("map[a:YQ== theirs:YQ==]", "data"))
	cluster.Must(t, Equal("Warning Events", strings.Count(r.Events(), "Warning"), 0))
}

func TestAnAddedTolerationIsNoDrift(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"Recreate", "InPlace"} {
		for _, adopted := range []bool{false, true} {
			t.Run(fmt.Sprint(strategy, " adopted=", adopted), func(t *testing.T) {
				const toleration = "[{op: add, path: /spec/tolerations/-, value: {key: %s, operator: Exists}}]"
				r := NewHookScenario(t, FromSpec)
				thing := r.Apply(Parent("Thing", "p", Wanting(podWith("", "one"))))
				var first *unstructured.Unstructured
				if adopted {
					create(r.Scenario, podWith(ControlledBy(thing), "one"))
					first = edit(r.Scenario, "Pod p", fmt.Sprintf(toleration, "early"))
				}
				r.Serve(Things, fmt.Sprintf(podKind, strategy))
				r.Await("Thing p", UpToDate)
				r.Settle()
				if adopted {
					r.Await("Pod p", Has(string(first.GetUID()), "metadata", "uid"))
				}
				pod := edit(r.Scenario, "Pod p", fmt.Sprintf(toleration, "theirs"))
				r.Shown(func(c Call) error {
					return Equal("version", c.Children["Pod.v1"]["p"].GetResourceVersion(), pod.GetResourceVersion())
				})
				r.RestsAcrossRestart()
				r.Untouched(pod)
				cluster.Must(t, Equal("Events", r.Events(), ""))

				r.Apply(Parent("Thing", "p", Wanting(podWith("", "two"))))
				updated := r.Await("Pod p", lists("[two]", "image", "spec", "containers"))
				cluster.Must(t, Equal("replaced", updated.GetUID() != pod.GetUID(), strategy == "Recreate"))
			})
		}
	}
}

func TestAListThatCannotShrinkIsReported(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, fmt.Sprintf(podKind, "InPlace"))
	r.Apply(Parent("Thing", "p", Wanting(podWith("", "one, args: [a, b]"))))
	pod := r.Await("Pod p")
	r.Apply(Parent("Thing", "p", Wanting(podWith("", "one, args: [a]"))))
	r.Warned("p", "SyncFailed", "pod updates may not change")
	r.Untouched(pod)
}

func TestChildrenThatApplyRefusesAreStillManaged(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, inPlaceKinds)
	env := func(want string) Check {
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
		r.Apply(Parent("Thing", "p", Wanting(deploymentWith("", "name: a, env: "+step.env), misspelt)))
		r.Await("Deployment app", env(step.want))
	}
	r.Await("Secret s", Has("map[k:dg==]", "data"))
	r.Warned("p", "ApplyRefused", "duplicate entries")
	edit(r.Scenario, "Deployment app", "[{op: replace, path: /spec/template/spec/containers/0/env/1/value, value: drifted}]")
	r.Await("Deployment app", env("[e f]"))
	r.RestsAcrossRestart()
}

func TestEveryDeletionHasAnEvent(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, "children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: Recreate}]")
	const pruned = 30 // More than one object's burst of Events.
	all := []string{ConfigMap("replaced", "1")}
	for i := range pruned {
		all = append(all, ConfigMap(fmt.Sprint("pruned-", i), "1"))
	}
	r.Apply(Parent("Thing", "p", Wanting(all...)))
	r.Await("Thing p", UpToDate)
	r.Apply(Parent("Thing", "p", Wanting(ConfigMap("replaced", "2"))))
	r.Await("Thing p", UpToDate)
	events := r.Events()
	cluster.Must(t, Equal("Events about children", strings.Count(events, " Normal Deleted: "), pruned+1))
	WantText(t, events, "p Normal ChildrenDeleted: Deleted ConfigMap "+r.NS+"/replaced (it differs", "(it is no longer desired) and 26 more")
}

func TestRequestsDoNotGrowWithTheChildren(t *testing.T) {
	r := NewHookScenario(t, func(c Call, _ http.ResponseWriter, _ *http.Request) string {
		var all []string
		size, _, _ := unstructured.NestedInt64(c.Parent.Object, "spec", "size")
		for i := range size {
			all = append(all, ConfigMap(fmt.Sprint(c.Parent.GetName(), "-", i), "1"))
		}
		return fmt.Sprintf("{status: {ready: %d}, children: [%s]}", len(c.Children["ConfigMap.v1"]), strings.Join(all, ", "))
	})
	r.Serve(Things, ConfigMaps)
	r.Apply(Parent("Thing", "first", "{size: 1}")) // It starts the watch on ConfigMaps.
	r.Await("Thing first", Has("1", "status", "ready"))
	r.WaitSynced()
	// A parent created in the second of the handler's start may be older than that, so its children are searched for with a list.
	started := time.Now().Unix()
	cluster.Eventually(t, func() error { return Equal("that second has passed", time.Now().Unix() > started, true) })
	// requests leaves out the reads that the engine sends when a loaded server is slow to deliver an event for a write.
	requests := func(change func()) string {
		r.Settle()
		r.Proxy.Reset()
		change()
		r.Settle()
		counts := map[string]int{}
		written := map[string]bool{}
		for _, req := range r.Proxy.Requests(nil) {
			if req.Verb != "get" || !written[req.Name] {
				counts[req.Verb+" "+req.Resource+req.Subresource]++
			}
			written[req.Name] = written[req.Name] || cluster.Writes(req)
		}
		return fmt.Sprint(counts)
	}
	for _, size := range []int{5, 50} {
		name := fmt.Sprint("of", size)
		cluster.Must(t, Equal("requests for a new parent", requests(func() {
			r.Apply(Parent("Thing", name, fmt.Sprintf("{size: %d}", size)))
			r.Await("Thing "+name, Has(fmt.Sprint(size), "status", "ready"))
		}), fmt.Sprintf("map[apply configmaps:%d patch things:2 patch thingsstatus:2]", size)))
		cluster.Must(t, Equal("requests for an edit", requests(func() {
			r.Patch("ConfigMap "+name+"-3", "data: {k: drifted}")
			r.Await("ConfigMap "+name+"-3", Has("1", "data", "k"))
		}), "map[apply configmaps:1]"))
	}
}

// A new parent takes a name to be free if the cache lacks it.
func TestANewParentLeavesATakenNameAlone(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, ConfigMaps)
	r.Apply(Parent("Thing", "first", Wanting(ConfigMap("first", "1"))))
	r.Await("Thing first", UpToDate)
	r.WaitSynced()
	theirs := r.Apply(ConfigMap("taken", "theirs"))
	r.Apply(Parent("Thing", "p", Wanting(ConfigMap("taken", "1"))))
	r.Warned("p", "SyncFailed", "not made for this parent")
	r.Await("Thing p", Has("<nil>", "metadata", "annotations", r.InventoryKey()))
	r.Untouched(theirs)
}
