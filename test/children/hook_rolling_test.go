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

func podRunning(name, image string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: " + name + "}, spec: {containers: [{name: a, image: " + image + "}]}}"
}

func runs(image string) check {
	return func(pod *unstructured.Unstructured) error {
		containers, _, _ := unstructured.NestedSlice(pod.Object, "spec", "containers")
		return equal("image", fmt.Sprint(containers[0].(map[string]any)["image"]), image)
	}
}

// updated checks the Updated condition, as "status reason: message".
func updated(want string) check {
	return func(obj *unstructured.Unstructured) error {
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		var got []string
		for _, item := range conditions {
			if c := item.(map[string]any); c["type"] == "Updated" {
				got = append(got, fmt.Sprint(c["status"], " ", c["reason"], ": ", c["message"]))
			}
		}
		return equal("the Updated condition", strings.Join(got, "; "), want)
	}
}

var rolledOut = updated("True OnLatestRevision: no child is outdated")

// reportReady does the kubelet's job.
func (r *rig) reportReady(pod, status, reason string) {
	r.t.Helper()
	patch := fmt.Sprintf("status: {observedGeneration: %d, conditions: [{type: Ready, status: '%s', reason: '%s'}]}", r.await(pod).GetGeneration(), status, reason)
	client, name := r.locate(pod)
	_, err := client.Patch(r.t.Context(), name, types.MergePatchType, toJSON(patch), metav1.PatchOptions{}, "status")
	cluster.Must(r.t, err)
}

func TestHookRollsOneChildAtATime(t *testing.T) {
	t.Parallel()
	for strategy, firstObstacle := range map[string]string{
		"RollingRecreate": "has no Ready condition", "RollingInPlace": "has a status from before its last update",
	} {
		t.Run(strategy, func(t *testing.T) {
			r := newHookRig(t, func(c call, _ http.ResponseWriter, _ *http.Request) string {
				image := strings.Trim(c.spec("image"), `"`)
				return fmt.Sprintf("{children: [%s, %s, %s, %s]}", podRunning("c", image), podRunning("b", image), podRunning("a", image), configMap("m", image))
			})
			r.serve(things, `children: [{apiVersion: v1, kind: ConfigMap, updateStrategy: InPlace}, {apiVersion: v1, kind: Pod,
  updateStrategy: `+strategy+`, statusChecks: {conditions: [{type: Ready, status: 'True', reason: Up}]}}]`)
			waitsFor := func(obstacle string) {
				t.Helper()
				r.await("Thing p", updated("False RolloutWaiting: "+obstacle))
				r.settle()
			}
			r.apply(parent("Thing", "p", "{image: one}"))
			for _, pod := range []string{"Pod a", "Pod b", "Pod c"} {
				r.reportReady(pod, "True", "Up")
			}
			r.await("Thing p", rolledOut)
			r.settle()
			a, b, first := r.await("Pod a"), r.await("Pod b"), r.await("Pod c")

			// The order is the reply's, and a kind that does not roll does not wait.
			r.patch("Thing p", "spec: {image: bad}")
			cluster.Must(t, equal("the Pod is replaced", r.await("Pod c", runs("bad")).GetUID() != first.GetUID(), strategy == "RollingRecreate"))
			r.await("ConfigMap m", has("bad", "data", "k"))
			waitsFor("Pod c " + firstObstacle)
			r.reportReady("Pod c", "False", "Up")
			waitsFor("Pod c has Ready=False, not True")
			r.Stop()
			r.start()
			r.reportReady("Pod c", "True", "Starting")
			waitsFor(`Pod c has Ready with the reason "Starting", not "Up"`)
			r.untouched(a, b)

			r.patch("Thing p", "spec: {image: two}")
			r.await("Pod c", runs("two"))
			waitsFor("Pod c " + firstObstacle)
			r.untouched(a, b)
			r.reportReady("Pod c", "True", "Up")
			r.await("Pod b", runs("two"))
			waitsFor("Pod b " + firstObstacle)
			r.untouched(a)
			r.reportReady("Pod b", "True", "Up")
			r.await("Pod a", runs("two"))
			r.await("Thing p", rolledOut)
			r.restsAcrossRestart()
		})
	}
}

func TestHookRolloutWaitsForATerminatingChild(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, "children: [{apiVersion: v1, kind: Pod, updateStrategy: RollingRecreate}]")
	pods := func(image string) string {
		return parent("Thing", "p", wanting(podRunning("a", image), podRunning("b", image), podRunning("c", image)))
	}
	r.apply(pods("one"))
	r.await("Thing p", upToDate)
	r.patch("Pod a", "metadata: {finalizers: [children.test/slow]}")
	b := r.await("Pod b")
	r.apply(pods("two"))
	r.await("Thing p", updated("False RolloutWaiting: Pod a is terminating"))
	r.settle()
	r.untouched(b)

	// With no status checks, nothing else holds the rollout up.
	r.patch("Pod a", "metadata: {finalizers: null}")
	r.await("Pod c", runs("two"))
	r.await("Thing p", rolledOut)
}
